"""Decide whether a gradient is really wrong, or only one of several right ones."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from gradsmith.checking.errors import InconclusiveError, UntestableError
from gradsmith.checking.execution.run import Gradients, Run, Upstream
from gradsmith.checking.inputs.case import Case
from gradsmith.checking.inputs.generator import RandomGenerator
from gradsmith.checking.mismatch import Symptom, WrongGradient
from gradsmith.checking.numerics.differences import Differences
from gradsmith.checking.numerics.kinks import Neighbourhood, Tie
from gradsmith.checking.numerics.tolerances import Precision, differing, scale_of
from gradsmith.checking.tensors import as_real, is_finite, like

Masks = dict[int, Tensor]


@dataclass
class Claim:
    """The gradients that backward gave in `run`."""

    run: Run
    upstream: Upstream
    actual: Gradients
    precision: Precision
    rng: RandomGenerator
    #: What has been reported already, and need not be examined again.
    known: frozenset[Symptom]

    def against(
        self, expected: Gradients, guide: Callable[[Case], Run] | None, *, is_surrogate: bool
    ) -> WrongGradient | None:
        """Compare with `expected`. The `guide` that gave it shows where the kinks are."""
        case, actual, precision = self.run.case, self.actual, self.precision
        doubtful = [
            i for i in self._open() if differing(actual[i], expected[i], precision) is not None
        ]
        if not doubtful:
            return None
        scale = scale_of([*case.items, *self.run.values]) * scale_of(self.upstream)
        masks = {i: differing(actual[i], expected[i], precision, scale) for i in doubtful}
        wrong = self._new({i: mask for i, mask in masks.items() if mask is not None})
        if not wrong or guide is None:
            return self._mismatch(expected, wrong)
        around = Neighbourhood(
            lambda c: guide(c).backward(self.upstream),
            case, expected, precision, scale, self.rng, actual,
        )  # fmt: skip
        if around.cleared:
            return None
        left = _without(wrong, around.within_range(actual))
        left = left and _without(left, around.entangled(actual))
        if left and is_surrogate and not _without(left, around.jumps(actual)):
            left = _without(left, around.within_summed_range(actual, guide, self.upstream))
        tie = None if left else self._tie(around)
        return self._mismatch(expected, wrong if tie else left, tie)

    def against_differences(
        self, slopes: Differences, own: Callable[[Case], Run]
    ) -> WrongGradient | None:
        """Raises `InconclusiveError` if the function is smooth nowhere, and nothing is wrong."""
        case, actual, rng = self.run.case, self.actual, self.rng
        expected, wrong, smooth = dict(actual), {}, []
        for i in self._open():
            if slopes.test(i, actual[i], rng) == "agrees":
                smooth.append(True)
                continue
            corrected, wrong[i], smooth_here = slopes.entries(i, actual[i], rng)
            expected[i] = like(corrected, actual[i])
            smooth += smooth_here
        wrong = self._new(wrong)
        if all(smooth) and not wrong:
            return None
        around = Neighbourhood(
            lambda c: own(c).backward(self.upstream), case, expected, self.precision, 1.0, rng
        )
        if not all(map(is_finite, actual.values())):
            # At a singular matrix each single entry can have a slope, and the whole have none.
            if not all(smooth) or around.is_erratic():
                raise UntestableError("The function has no finite slope at these inputs.")
            return self._mismatch(expected, wrong)
        excuses = [around.jumps(actual), around.entangled(actual)]
        if case.note:
            # Autograd itself is off at isolated points, such as relu(x) - relu(-x) at 0.
            excuses.append(around.matches_expected())
        left = _without(wrong, *excuses)
        if tie := None if left else self._tie(around):
            left = {tie.position: as_real(case.items[tie.position]) == tie.value}
        if not left and not any(smooth):
            raise InconclusiveError("The function has a kink or a jump at every entry.")
        return self._mismatch(expected, left, tie)

    def _open(self) -> list[int]:
        """A gradient that is known to be wrong is only looked at for NaN and infinity."""
        wrt = self.run.case.wrt
        if not self.known:
            return list(wrt)
        return [
            i
            for i in wrt
            if ("wrong-formula", i) not in self.known or not is_finite(self.actual[i])
        ]

    def _new(self, wrong: Masks) -> Masks:
        for i in wrong if self.known else ():
            finite = as_real(self.actual[i]).isfinite()
            for kind, entries in (("wrong-formula", finite), ("non-finite-gradient", ~finite)):
                if (kind, i) in self.known:
                    wrong[i] = wrong[i] & ~entries
        return _without(wrong)

    def _tie(self, around: Neighbourhood) -> Tie | None:
        echo = any(kind in ("wrong-formula", "miscounted-ties") for kind, _ in self.known)
        return None if echo else around.miscounted_tie(self.actual)

    def _mismatch(
        self, expected: Gradients, wrong: Masks, tie: Tie | None = None
    ) -> WrongGradient | None:
        if not wrong:
            return None
        absent = frozenset(self.run.absent)
        return WrongGradient(
            self.run.case, self.upstream, self.actual, expected, wrong, absent, tie
        )


def _without(wrong: Masks, *excuses: Masks) -> Masks:
    for excuse in excuses:
        wrong = {i: mask & ~excuse[i] for i, mask in wrong.items()}
    return {i: mask for i, mask in wrong.items() if mask.any()}

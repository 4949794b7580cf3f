"""Run the function and its reference on one case, and say whether they really disagree."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from gradsmith.checking.case import Case, is_continuous
from gradsmith.checking.differences import Differences
from gradsmith.checking.kinks import Neighbourhood, unsettled_outputs
from gradsmith.checking.mismatch import Mismatch, Raised, Unusable, WrongGradient, WrongOutput
from gradsmith.checking.numbers import (
    DOUBLE,
    Dice,
    Precision,
    coarsest,
    differing,
    finite_peak,
    like,
    peak,
)
from gradsmith.checking.options import AnyFunction, Options
from gradsmith.checking.run import Crash, Gradients, Run, Upstream
from gradsmith.checking.subject import Subject


@dataclass(frozen=True)
class Bench:
    """The function under test, and the best account that there is of what it should do."""

    subject: Subject
    options: Options
    #: Gives the right values. Without it, the function's own values stand.
    reference: AnyFunction | None
    #: Its autograd gives the right gradients. Without it, finite differences do.
    guide: AnyFunction | None
    #: The finest precision that the function really computes in.
    precision: Precision = DOUBLE
    #: Whether the result depends on the random generators.
    random: bool = False
    dice: Dice = field(default_factory=lambda: Dice(0))

    def run(self, case: Case, function: AnyFunction | None = None, reseed: int = 0) -> Run:
        call = self.subject.call if function is None else function
        return Run(call, case, self.options.seed + reseed)

    def gradients(self, case: Case, upstream: Upstream) -> Gradients:
        return self.run(case).backward(upstream)

    def same(self, actual: Tensor, expected: Tensor) -> bool:
        if actual.shape != expected.shape:
            return False
        return differing(actual, expected, coarsest([actual, expected], self.precision)) is None

    def same_outputs(self, a: Run, b: Run) -> bool:
        return len(a.outputs) == len(b.outputs) and all(
            isinstance(y, Tensor) and self.same(x.detach().nan_to_num(), y.detach().nan_to_num())
            for x, y in zip(a.outputs, b.outputs, strict=True)
            if isinstance(x, Tensor)
        )

    def upstream(self, run: Run) -> list[Tensor | None]:
        """A random `grad_output` for each differentiable output. All ones would hide mistakes."""
        # Without a reference, an output that the function leaves untracked beside tracked ones
        # is taken as declared non-differentiable.
        declared = self.reference is None and any(map(run.tracked, range(len(run.outputs))))
        drawn = [
            self.dice.signed(out)
            if is_continuous(out) and (out.requires_grad or not declared)
            else None
            for out in run.outputs
        ]
        return drawn if self.guide is not None else _off_infinities(drawn, run)

    def admit(self, case: Case) -> Run | None:
        """The reference's run on `case`. Raises `Unusable` if the case is out of bounds."""
        domain = self.options.domain
        if case.note and domain is not None:
            try:
                inside = bool(domain(*case.arguments(case.items)))
            except Exception:
                inside = False
            if not inside:
                raise Unusable("These inputs are outside the stated domain.")
        if self.reference is None:
            return None
        try:
            run = self.run(case, self.reference)
        except Crash as crash:
            raise Unusable(f"The reference raised {_quote(crash)}") from crash.error
        _need_finite(run, "The reference")
        return run

    def judge(self, case: Case, upstream: Upstream | None = None) -> Mismatch | None:
        """Compare values, then gradients. Raises `Unusable` if no comparison is possible."""
        model = self.admit(case)
        expected = None
        if model is not None and self.options.order:
            upstream = self.upstream(model) if upstream is None else upstream
            expected = self._guided(case, upstream, model)
        try:
            run = self.run(case)
        except Crash as crash:
            return Raised(case, crash)
        if model is None:
            _need_finite(run, self.subject.forward)
        elif wrong := self._compare_outputs(run, model):
            return wrong
        if not self.options.order:
            return None
        if upstream is None:
            upstream = self.upstream(run)
            expected = self._guided(case, upstream, None)
        try:
            actual = run.backward(upstream)
        except Crash as crash:
            return Raised(case, crash, upstream)
        precision = coarsest([*case.items, *run.outputs], self.precision)
        if expected is None:
            return self._against_differences(run, upstream, actual, precision)
        return self._against_guide(run, upstream, actual, expected, precision)

    def reference_is_refuted(self, case: Case) -> bool:
        """Whether finite differences disprove the reference's own gradient at `case`."""
        if self.reference is None or self.guide is not self.reference:
            return False
        try:
            run = self.run(case, self.reference)
            upstream = _off_infinities(self.upstream(run), run)
            claimed = run.backward(upstream)
        except Crash:
            return False
        if all(grad is None for grad in upstream):
            return False
        precision = coarsest([*case.items, *run.outputs], self.precision)
        slopes = Differences(self.reference, case, upstream, precision, self.options.seed)
        return any(slopes.test(i, claimed[i], self.dice) == "refuted" for i in case.wrt)

    def _guided(self, case: Case, upstream: Upstream, model: Run | None) -> Gradients | None:
        if self.guide is None:
            return None
        who = "The reference" if self.guide is self.reference else "The surrogate"
        try:
            run = model if model and self.guide is self.reference else self.run(case, self.guide)
            if len(run.outputs) != len(upstream):
                raise Unusable(f"{who} has {len(run.outputs)} outputs, not {len(upstream)}.")
            expected = run.backward(upstream)
        except Crash as crash:
            raise Unusable(f"{who}'s {crash.stage} raised {_quote(crash)}") from crash.error
        for i, grad in expected.items():
            if not math.isfinite(peak(grad)):
                raise Unusable(f"{who}'s gradient for {case.names[i]} is not finite.")
        return expected

    def _compare_outputs(self, run: Run, model: Run) -> WrongOutput | None:
        case, actual, expected = run.case, run.outputs, model.outputs
        if len(actual) != len(expected):
            return WrongOutput(case, actual, expected, None)
        precision = coarsest([*case.items, *expected], self.precision)
        for k, (mine, right) in enumerate(zip(actual, expected, strict=True)):
            if not _same_sort(mine, right):
                return WrongOutput(case, actual, expected, k)
            if not isinstance(right, Tensor):
                continue
            mine = mine.detach().to(right.dtype)
            if differing(mine, right, precision) is None:
                continue
            wrong = differing(mine, right, precision, _scale(case.items))
            if wrong is not None and case.wrt:
                wrong &= ~unsettled_outputs(
                    lambda c: self.run(c, self.reference), case, k, mine, precision, self.dice
                )
            if wrong is not None and wrong.any():
                return WrongOutput(case, actual, expected, k, wrong)
        return None

    def _against_guide(
        self,
        run: Run,
        upstream: Upstream,
        actual: Gradients,
        expected: Gradients,
        precision: Precision,
    ) -> WrongGradient | None:
        case = run.case
        if all(differing(actual[i], expected[i], precision) is None for i in case.wrt):
            return None
        scale = _scale([*case.items, *run.outputs]) * _scale(upstream)
        masks = {i: differing(actual[i], expected[i], precision, scale) for i in case.wrt}
        wrong = {i: mask for i, mask in masks.items() if mask is not None}
        if not wrong:
            return None
        around = Neighbourhood(
            lambda c: self.run(c, self.guide).backward(upstream),
            case, expected, precision, scale, self.dice, actual,
        )  # fmt: skip
        left = _without(wrong, around.within_range(actual), around.entangled(actual))
        if left and self.options.surrogate is not None and not _without(left, around.jumps()):
            mixed = around.within_summed_range(actual, lambda c: self.run(c, self.guide), upstream)
            left = _without(left, mixed)
        tie = None if left else around.miscounted_tie(actual)
        if not left and not tie:
            return None
        absent = frozenset(run.absent)
        return WrongGradient(case, upstream, actual, expected, left or wrong, absent, tie)

    def _against_differences(
        self, run: Run, upstream: Upstream, actual: Gradients, precision: Precision
    ) -> WrongGradient | None:
        case = run.case
        if all(grad is None for grad in upstream):
            return None
        if precision.step is None:
            raise Unusable("Finite differences prove nothing in 16 bits. Give a reference.")
        function = self.reference or self.subject.call
        slopes = Differences(function, case, upstream, precision, self.options.seed)
        doubtful = [i for i in case.wrt if slopes.test(i, actual[i], self.dice) != "agrees"]
        expected, wrong, smooth = dict(actual), {}, True
        for i in doubtful:
            corrected, wrong[i], smooth_here = slopes.entries(i, actual[i], self.dice)
            expected[i], smooth = like(corrected, actual[i]), smooth and smooth_here
        wrong = _without(wrong)
        if smooth and not wrong:
            return None
        absent = frozenset(run.absent)
        if not all(math.isfinite(peak(grad)) for grad in actual.values()):
            if not smooth:
                raise Unusable("The function has no finite slope at these inputs.")
            return WrongGradient(case, upstream, actual, expected, wrong, absent)
        around = Neighbourhood(
            lambda c: self.gradients(c, upstream), case, expected, precision, 1.0, self.dice
        )
        excuses = [around.jumps(), around.entangled(actual)]
        if case.note:
            # Autograd itself is off at isolated points, such as relu(x) - relu(-x) at 0.
            excuses.append(around.matches_expected())
        left = _without(wrong, *excuses)
        tie = None if left else around.miscounted_tie(actual)
        if tie:
            left = {tie.position: case.items[tie.position] == tie.value}
        return WrongGradient(case, upstream, actual, expected, left, absent, tie) if left else None


def _off_infinities(upstream: list[Tensor | None], run: Run) -> list[Tensor | None]:
    """Finite differences cannot see an infinite output move, so give those no weight."""
    return [
        grad if grad is None or math.isfinite(peak(out)) else grad.masked_fill(out.isinf(), 0)
        for grad, out in zip(upstream, run.outputs, strict=True)
    ]


def _without(wrong: dict[int, Tensor], *excuses: dict[int, Tensor]) -> dict[int, Tensor]:
    for excuse in excuses:
        wrong = {i: mask & ~excuse[i] for i, mask in wrong.items()}
    return {i: mask for i, mask in wrong.items() if mask.any()}


def _scale(values: Sequence[Any]) -> float:
    """How big the numbers in play are, which bounds the rounding in a result that cancels."""
    return min(1e3, max([1.0, *(finite_peak(v) for v in values if is_continuous(v))]))


def _same_sort(mine: Any, right: Any) -> bool:
    """Whether entries can be compared at all. A difference in precision is judged separately."""
    if not isinstance(right, Tensor):
        return not isinstance(mine, Tensor) and repr(mine) == repr(right)
    return (
        isinstance(mine, Tensor)
        and mine.shape == right.shape
        and mine.device == right.device
        and mine.is_complex() == right.is_complex()
        and mine.is_floating_point() == right.is_floating_point()
    )


def _need_finite(run: Run, who: str) -> None:
    for output in filter(is_continuous, run.outputs):
        if output.layout != torch.strided:
            raise Unusable(f"{who} returns a tensor that is not dense.")
        top = peak(output)
        # The caller may mean an infinity, as in a row that is wholly masked.
        if math.isnan(top) or (run.case.note and (math.isinf(top) or not output.numel())):
            raise Unusable(f"{who} returns NaN for these inputs.")


def _quote(crash: Crash) -> str:
    first_line = (str(crash.error).splitlines() or [""])[0]
    return f"{type(crash.error).__name__}: {first_line}"

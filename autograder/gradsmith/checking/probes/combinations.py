"""The probe that varies several aspects at once, for code paths that no single change reaches."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import combinations, islice

import torch

from gradsmith.checking.context import Context, in_low_precision
from gradsmith.checking.errors import CallError, TimeLimitError, UntestableError
from gradsmith.checking.inputs import layouts, scalars, shapes, values
from gradsmith.checking.inputs.case import BIG, Case
from gradsmith.checking.inputs.generator import RandomGenerator
from gradsmith.checking.numerics.tolerances import DOUBLE, coarsest
from gradsmith.checking.probes.probe import Outcome, Passed
from gradsmith.checking.probes.screening import Trial
from gradsmith.checking.probes.trials import TOO_BIG, Trials

#: An aspect, and one change of it. The change gives None where it does not apply.
Step = tuple[str, Callable[[Case, RandomGenerator], Case | None]]


_NEGATIVE_AXIS = "negative axis"
_OF_SHAPE = ("sizes", "broadcasting", "ranks")


def _steps(context: Context) -> list[Step]:
    """In the order in which they have to be applied."""
    base = context.base

    def first_for_each_argument(cases: Iterator[Case]) -> list[Step]:
        found: dict[int, Case] = {}
        for other in cases:
            found.setdefault(
                next(i for i, x in enumerate(other.items) if x is not base.items[i]), other
            )
        return [("scalars", partial(_with_item, i, other)) for i, other in islice(found.items(), 3)]

    def strided(case: Case, _: RandomGenerator) -> Case | None:
        for word in ("a transpose", "a strided slice"):
            if laid := layouts.laid_out(case, word):
                return case.changed(laid, f"every input laid out like {word}")
        return None

    steps: list[Step] = [
        *first_for_each_argument(scalars.other_scalars(base)),
        *[
            (_NEGATIVE_AXIS, step)
            for _, step in first_for_each_argument(scalars.negative_axes(base))
        ],
        ("sizes", lambda case, rng: shapes.grown(case, rng) if shapes.sizes(case) else None),
        ("broadcasting", _last_broadcast),
        ("ranks", lambda case, rng: next(shapes.with_a_leading_axis(case, rng), None)),
        ("values", lambda case, rng: values.mixed_signs(case, rng) if case.free else None),
    ]
    if coarsest(base.items) is DOUBLE:
        steps.append(("dtypes", lambda case, _: case.cast(torch.float32, "torch.float32 inputs")))
    if not (context.baseline and context.baseline.sparse):
        steps.append(("strides", strided))
    applies = {"broadcasting": len(base.tensors()) > 1}
    return [s for s in steps if _aspect(s) in context.options.vary and applies.get(s[0], True)]


def _with_item(i: int, source: Case, case: Case, _: RandomGenerator) -> Case:
    return case.changed({i: source.items[i]}, source.note)


def _aspect(step: Step) -> str:
    return "scalars" if step[0] == _NEGATIVE_AXIS else step[0]


def _last_broadcast(case: Case, rng: RandomGenerator) -> Case | None:
    """The last differentiated argument, stretched along its first axis."""
    for i in case.free[-1:]:
        shape = case.items[i].shape
        if len(shape) > 1 and shape[0] > 1:
            return shapes.reshaped(case, {i: (1, *shape[1:])}, rng)
    return None


class _Combiner:
    """Applies steps to the base case. Groups that start alike share that work."""

    def __init__(self, context: Context) -> None:
        self._seed = context.options.seed
        self._made: dict[tuple[Step, ...], tuple[Case, list[str]]] = {(): (context.base, [])}

    def __call__(self, steps: Sequence[Step]) -> Case:
        case, notes = self._apply(tuple(steps))
        return case.changed({}, ", and ".join(notes))

    def _apply(self, steps: tuple[Step, ...]) -> tuple[Case, list[str]]:
        if steps not in self._made:
            (case, notes), (aspect, change) = self._apply(steps[:-1]), steps[-1]
            # The same change whatever it is combined with, so that it can be tried alone.
            if changed := change(case, RandomGenerator(self._seed, f"with {aspect}")):
                # A note on shapes gives them all, and so replaces an earlier one.
                earlier = (
                    notes[:-1]
                    if aspect in _OF_SHAPE and steps[1:] and steps[-2][0] in _OF_SHAPE
                    else notes
                )
                case, notes = changed, [*earlier, changed.note]
            self._made[steps] = case, notes
        return self._made[steps]


def _trials(context: Context, steps: list[Step], case: Case) -> Trials:
    aspects = [_aspect(step) for step in steps]
    kinds = {"dtypes": "hard-coded-dtype", "strides": "assumes-contiguous"}
    kind = next((kinds[aspect] for aspect in aspects if aspect in kinds), None)
    comparison = context.comparison
    if "dtypes" in aspects:
        comparison.check_domain(case)
        comparison = in_low_precision(comparison, case)
    return Trials(context, *aspects, kind=kind, comparison=comparison)


def _trial(context: Context, steps: list[Step], case: Case) -> Trial:
    """With strided inputs, `grad_output` is strided too."""
    if steps[-1][0] != "strides" or not context.options.order:
        return Trial(case)
    comparison = context.comparison
    try:
        upstream = comparison.upstream(comparison.admit(case, lean=True) or comparison.run(case))
    except CallError:
        return Trial(case)
    laid = [
        g if g is None else (layouts.transposed if g.dim() > 1 else layouts.gapped)(g)
        for g in upstream
    ]
    return Trial(case.changed({}, f"{case.note}, as is grad_output"), laid)


def _passes(context: Context, steps: list[Step], case: Case) -> bool:
    with suppress(UntestableError):
        trials, trial = _trials(context, steps, case), _trial(context, steps, case)
        if not (screened := trials.screen([trial])):
            raise TimeLimitError
        return screened[0] is Passed.INPUT or (not screened[0] and not trials.compare(trial))
    return False


def _groups(steps: list[Step]) -> list[list[Step]]:
    """float32 hides small errors, and a strided input leaves the contiguous path untried."""
    # With an axis to negate, one group does that, and the other steps it.
    first = [step for step in steps if step[0] not in ("dtypes", _NEGATIVE_AXIS)]
    second = [step for step in steps if step[0] != "strides"]
    groups = [first] if first == second else [first, second]
    if any(step[0] == _NEGATIVE_AXIS for step in steps) or min(map(len, groups)) < 2:
        groups.append(steps)
    return [group for group in groups if len(group) > 1]


def works_for_combinations(context: Context) -> Iterator[Outcome]:
    """Most of the time a few trials with everything changed stand in for every pair."""
    steps, combined = _steps(context), _Combiner(context)
    if len(steps) < 2:
        return
    if context.base.size > BIG:
        raise UntestableError(TOO_BIG)

    def passes(group: list[Step]) -> bool:
        return _passes(context, group, combined(group))

    if all(map(passes, _groups(steps))):
        yield from [Passed.INPUT] * len(_groups(steps))
        return
    # What is wrong or refused alone is another probe's to report.
    sound = [step for step in steps if passes([step])]
    if sound != steps and all(map(passes, _groups(sound))):
        yield from [Passed.INPUT] * len(_groups(sound))
        return
    for pair in map(list, combinations(sound, 2)):
        case = combined(pair)
        with suppress(UntestableError):
            outcomes = _trials(context, pair, case).one(_trial(context, pair, case))
            yield from (o for o in outcomes if not isinstance(o, UntestableError))

"""Clear many trials at once. Most pass, and one backward pass for them all costs far less.

This can only confirm. Whatever it does not confirm is judged alone, with every excuse.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from gradsmith.checking.compare import Comparison, same_sort
from gradsmith.checking.context import Baseline
from gradsmith.checking.errors import CallError, TimeLimitError, UntestableError
from gradsmith.checking.execution.run import Gradients, Run, Upstream, backward_together
from gradsmith.checking.inputs.case import Case
from gradsmith.checking.numerics.tolerances import Precision, differing
from gradsmith.checking.probes.probe import Passed


@dataclass(frozen=True)
class Trial:
    case: Case
    #: None draws a random one.
    upstream: Upstream | None = None
    #: The result must be the baseline's, with its gradients times this. None if it may differ.
    like_baseline: float | None = None


#: None leaves the trial to be judged alone.
Screened = Passed | UntestableError | None


@dataclass
class _Pending:
    """A trial whose values are right, and whose gradients are still to be compared."""

    position: int
    run: Run
    upstream: Upstream
    #: The expected gradients, or the guide's run that will give them.
    expected: Gradients | Run
    precision: Precision


def screen(
    comparison: Comparison, baseline: Baseline | None, trials: Sequence[Trial]
) -> list[Screened]:
    """One result for each trial. The list ends early at a forward that does not return."""
    results: list[Screened] = []
    pending: list[_Pending] = []
    drawn: dict[object, Upstream] = {}
    for position, trial in enumerate(trials):
        try:
            pending += filter(None, [_forward(comparison, baseline, trial, position, drawn)])
            results.append(None)
        except UntestableError as reason:
            results.append(reason)
        except CallError:
            results.append(None)
        except TimeLimitError:
            break
    if not pending or not comparison.options.order:
        for one in pending:
            results[one.position] = Passed.INPUT
        return results
    guides = [(p.expected, p.upstream) for p in pending if isinstance(p.expected, Run)]
    try:
        found = backward_together([(p.run, p.upstream) for p in pending])
        # What was drawn here is not needed again, so the guides can have it uncopied.
        guided = iter(backward_together(guides, lend=not any(t.upstream for t in trials)))
    except (CallError, TimeLimitError):
        return results
    for one, gradients in zip(pending, found, strict=True):
        expected = next(guided) if isinstance(one.expected, Run) else one.expected
        right = [expected[i] for i in gradients]
        if _agree(list(gradients.values()), right, one.precision):
            results[one.position] = Passed.INPUT
    return results


def _forward(
    comparison: Comparison,
    baseline: Baseline | None,
    trial: Trial,
    position: int,
    drawn: dict[object, Upstream],
) -> _Pending | None:
    case, factor, upstream = trial.case, trial.like_baseline, trial.upstream or ()
    expected: Gradients | Run
    if factor is not None and baseline is not None:
        comparison.check_domain(case)
        values = baseline.values
        expected = {i: g if factor == 1 else g * factor for i, g in baseline.gradients.items()}
    elif (
        comparison.options.order
        and comparison.guide is None
        or (model := comparison.admit(case, lean=True)) is None
    ):
        return None
    else:
        values, expected = model.values, model
        if comparison.options.order and not upstream:
            # Results of one shape share a grad_output, of which each backward gets a copy.
            sort = tuple([(y.shape, y.dtype) if isinstance(y, Tensor) else None for y in values])
            upstream = drawn[sort] = drawn.get(sort) or comparison.upstream(model)
        if comparison.options.order and comparison.guide is not comparison.reference:
            expected = comparison.run(case, comparison.guide, lean=True)
    run = comparison.run(case, lean=True)
    precision = comparison.precision_of(case.items)
    agree = _agree(run.values, values, precision)
    return _Pending(position, run, upstream, expected, precision) if agree else None


def _agree(actual: list[Any], expected: list[Any], precision: Precision) -> bool:
    if len(actual) != len(expected):
        return False
    for mine, right in zip(actual, expected, strict=True):
        if not same_sort(mine, right):
            return False
        if isinstance(right, Tensor) and differing(mine, right, precision) is not None:
            return False
    return True

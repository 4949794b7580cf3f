"""Probes that keep every value, and change where it lies in memory."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from torch import Tensor

from gradsmith.checking.causes.evidence import reproduction
from gradsmith.checking.context import Context
from gradsmith.checking.errors import CallError, UntestableError
from gradsmith.checking.execution.run import Upstream
from gradsmith.checking.findings import Finding
from gradsmith.checking.inputs import layouts
from gradsmith.checking.probes.probe import Outcome
from gradsmith.checking.probes.reuse import same_gradients
from gradsmith.checking.probes.screening import Trial
from gradsmith.checking.probes.trials import Trials
from gradsmith.checking.probes.writes import writes_of


def _each(context: Context, trials: list[Trial]) -> Iterator[Outcome]:
    yield from Trials(context, "strides", kind="assumes-contiguous", may_refuse=False).each(trials)
    for trial in (trial for trial in trials if context.known and trial.like_baseline):
        yield from _beside_a_wrong_formula(context, trial)


def _beside_a_wrong_formula(context: Context, trial: Trial) -> Iterator[Finding]:
    """A gradient that is wrong anyway must still be the same in every layout."""
    comparison, baseline, case = context.comparison, context.baseline, trial.case
    if baseline is None or trial.upstream is None or case.calling.random:
        return
    with suppress(CallError, UntestableError):
        comparison.check_domain(case)
        if not same_gradients(
            comparison, comparison.gradients(case, trial.upstream), baseline.gradients
        ):
            yield Finding(
                "assumes-contiguous",
                f"{context.subject.backward} depends on the layout in memory.",
                (f"With {case.note}, the same values give another gradient.",),
                "look for a view, a raw pointer or a ravel that takes memory order for granted.",
                advice=not context.options.fails_on("assumes-contiguous"),
                reproduction=reproduction(case, trial.upstream),
            )


def works_for_strided_inputs(context: Context) -> Iterator[Outcome]:
    baseline = context.baseline
    if baseline and baseline.sparse:
        raise UntestableError("torch cannot pass a sparse gradient back through a strided copy.")
    upstream = baseline.upstream if baseline else None
    cases = layouts.other_strides(context.base)
    yield from _each(context, [Trial(case, upstream, 1) for case in cases])


def works_for_strided_grad_output(context: Context) -> Iterator[Outcome]:
    base, baseline, trials = context.base, context.baseline, []
    if baseline is None:
        return
    for word, layout in layouts.LAYOUTS.items():
        if (laid := _laid_out(baseline.upstream, layout)) is None:
            continue
        trials.append(Trial(base.changed({}, f"grad_output laid out like {word}"), laid, 1))
        # A kernel may have a fast path for when both are laid out alike.
        alike = layout is not layouts.gapped and not baseline.sparse
        if alike and (inputs := layouts.laid_out(base, word)):
            both = base.changed(inputs, f"the inputs and grad_output laid out like {word}")
            trials.append(Trial(both, laid, 1))
    yield from _each(context, trials)
    if (laid := _laid_out(baseline.upstream, layouts.expanded)) is not None:
        summed = base.changed({}, "grad_output laid out like the gradient of a sum")
        for outcome in _each(context, [Trial(summed, laid)]):
            # A write into an expanded tensor raises, which is that other mistake over again.
            found = isinstance(outcome, Finding)
            if not (
                found and writes_of(context.comparison, context.subject.call, base).grad_output
            ):
                yield outcome


def _laid_out(upstream: Upstream, layout: Callable[[Tensor], Tensor]) -> Upstream | None:
    """None if it leaves every gradient contiguous."""
    laid = [None if grad is None else layout(grad) for grad in upstream]
    return None if all(grad is None or grad.is_contiguous() for grad in laid) else laid

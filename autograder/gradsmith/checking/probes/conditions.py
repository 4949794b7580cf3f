"""Probes of conditions that the example never claimed. They advise, unless `vary=` names them."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from gradsmith.checking.causes import tracebacks
from gradsmith.checking.causes.evidence import input_line, observation, reproduction
from gradsmith.checking.causes.explain import reproducible
from gradsmith.checking.causes.wording import culprit, setting
from gradsmith.checking.context import Context
from gradsmith.checking.errors import CallError, UntestableError
from gradsmith.checking.findings import Finding
from gradsmith.checking.inputs import shapes, values
from gradsmith.checking.inputs.case import Case
from gradsmith.checking.inputs.nesting import flatten
from gradsmith.checking.kinds import CONDITIONS
from gradsmith.checking.mismatch import Raised
from gradsmith.checking.options import AnyFunction
from gradsmith.checking.probes.doubts import is_elementwise
from gradsmith.checking.probes.probe import Outcome, Passed
from gradsmith.checking.probes.trials import confirmed
from gradsmith.checking.tensors import is_continuous, is_finite, peak

#: bfloat16 keeps two or three digits, so only an error of this share of the largest entry counts.
_BEYOND_ROUNDING = 0.3


def _finding(
    context: Context,
    condition: str,
    summary: str,
    details: Iterable[str],
    step: str,
    code: str = "",
) -> Finding:
    advice = condition not in context.options.insisted
    reason = f'The example does not claim this. To insist on it, name "{condition}" in vary=.'
    lines = (*details, reason * advice)
    return Finding(CONDITIONS[condition], summary, lines, step, advice, reproduction=code)


def _is_a_refusal(context: Context, condition: str, failure: CallError) -> bool:
    if failure.stage == "backward" or condition in context.options.insisted:
        return False
    return context.options.reference is None or tracebacks.is_deliberate(failure.error)


def _judged(
    context: Context, condition: str, cases: Iterable[Case], where: str, step: str
) -> Iterator[Outcome]:
    comparison = context.comparison
    for case in cases:
        try:
            seen = comparison.judge(case, infinite=True)
            seen = seen and confirmed(comparison, seen, compare_draws=False)
            if isinstance(seen, Raised) and _is_a_refusal(context, condition, seen.failure):
                raise UntestableError(f"Forward raised {seen.failure.message}")
        except UntestableError as reason:
            yield reason
            continue
        if seen is None:
            yield Passed.INPUT
        else:
            details = (setting(case), *observation(comparison, seen))
            finding = _finding(
                context, condition, f"{culprit(comparison, seen)} fails {where}.", details, step
            )
            yield reproducible(comparison, finding, seen)
        return


def works_for_an_empty_batch(context: Context) -> Iterator[Outcome]:
    cases = shapes.empty_batches(context.base, context.comparison.rng)
    step = "look for a reshape to -1, a division by a length, or a maximum over no entries."
    yield from _judged(context, "empty", cases, "for an empty batch", step)


def works_for_masked_logits(context: Context) -> Iterator[Outcome]:
    comparison, insisted = context.comparison, "infinite" in context.options.insisted
    if not insisted and not _levels_off(context):
        return
    step = "look for inf - inf or 0 * inf, as when a running maximum is still -inf."
    cases = values.masked_logits(context.base)
    for outcome in _judged(context, "infinite", cases, "for entries of -inf", step):
        if isinstance(outcome, Finding) and not insisted:
            # Without a reference, nothing says that an elementwise function takes logits.
            if comparison.reference is None and is_elementwise(comparison, context.base):
                return
            # If a very low entry is enough, another probe has the mistake in hand.
            with suppress(UntestableError):
                if comparison.judge(next(values.masked_logits(context.base, -1e3))):
                    return
        yield outcome


def _levels_off(context: Context) -> bool:
    """Whether very low entries drop out, as in a softmax. Otherwise -inf means nothing here."""
    comparison, results = context.comparison, list[Tensor]()
    for low in (-1e4, -2e4):
        for case in values.masked_logits(context.base, low):
            with suppress(CallError, UntestableError):
                comparison.check_domain(case)
                outputs = comparison.run(case, comparison.reference).values
                results += [y for y in outputs if is_continuous(y) and not y.is_complex()][:1]
    if len(results) < 2:
        return False
    first, second = results
    if comparison.same(first, second):
        return True
    # Log-probabilities go down with their entries, and it is the probabilities that level off.
    return first.dim() > 0 and peak(first.logsumexp(-1)) < 1e-3


def works_under_autocast(context: Context) -> Iterator[Outcome]:
    """Forward runs under autocast and backward outside it, as in a training loop."""
    base, baseline = context.base, context.baseline
    if baseline is None or base.calling.autocast is not None:
        return
    if not torch.amp.is_autocast_available(base.device.type):
        raise UntestableError("This device has no autocast.")
    single = base.cast(torch.float32, "float32 inputs under autocast to bfloat16")
    cases = [single.called(autocast=torch.bfloat16)]
    floats = [i for i, item in enumerate(base.items) if is_continuous(item)]
    if base.free and len(floats) > 1 and not base.items[first := base.free[0]].is_complex():
        # An earlier layer hands on bfloat16, while the weights stay in float32.
        note = f"{base.names[first]} in bfloat16 and the rest in float32, under autocast"
        cases.append(cases[0].changed({first: base.items[first].bfloat16()}, note))
    for case in cases:
        context.comparison.check_domain(case)
        problem = _under_autocast(context, case, context.subject.call)
        if problem is None:
            yield Passed.INPUT
            continue
        # If it does the same without autocast, or the reference does too, autocast is not to blame.
        plain = _under_autocast(context, single, context.subject.call)
        guide = context.comparison.guide or context.comparison.reference
        if plain or (guide and _under_autocast(context, case, guide)):
            raise UntestableError("The result is not stable in lower precisions anyway.")
        if isinstance(problem, CallError):
            if _is_a_refusal(context, "autocast", problem):
                raise UntestableError(f"Forward raised {problem.message}")
            seen = Raised(case, problem, baseline.upstream)
            who, lines = culprit(context.comparison, seen), observation(context.comparison, seen)
        else:
            who, lines = context.subject.name, [input_line(case), problem]
        yield _finding(
            context,
            "autocast",
            f"{who} fails under torch.autocast.",
            (setting(case), *lines, "Backward runs outside autocast, so it can meet mixed dtypes."),
            "decorate with torch.amp.custom_fwd and custom_bwd, or cast in backward yourself.",
            reproduction(case, baseline.upstream),
        )
        return


def _under_autocast(context: Context, case: Case, function: AnyFunction) -> CallError | str | None:
    """The error, or how the result differs from the baseline's beyond rounding."""
    comparison, baseline = context.comparison, context.baseline
    assert baseline is not None
    try:
        run = comparison.run(case, function)
        gradients = run.backward(baseline.upstream) if context.options.order else {}
    except CallError as failure:
        return failure
    for i, grad in gradients.items():
        name, right = case.names[i], baseline.gradients[i]
        if not is_finite(grad):
            return f"The gradient for {name} is not finite."
        # A draw may depend on the dtype, and one entry may cross a kink.
        gap = torch.dist(grad.to(right.dtype), right).item()
        if not case.calling.random and gap > _BEYOND_ROUNDING * float(right.norm()) + 0.01:
            share = gap / (float(right.norm()) or 1.0)
            return f"The gradient for {name} is off by {share:.0%} of its norm."
    return None


def allows_an_inplace_step(context: Context) -> Iterator[Outcome]:
    """The next layer may write into the result, as `relu_` and `+=` do."""
    comparison, baseline = context.comparison, context.baseline
    if baseline is None or comparison.unrepeatable:
        return
    case = context.base.changed({}, "the result multiplied by 2 in place")

    def problem(function: AnyFunction) -> CallError | str | None:
        def then_doubled(*arguments: Any) -> list[Any]:
            outputs = flatten(function(*arguments))
            tracked = {id(y): y for y in outputs if isinstance(y, Tensor) and y.requires_grad}
            for y in tracked.values():
                y.mul_(2)
            return outputs

        try:
            gradients = comparison.run(case, then_doubled).backward(baseline.upstream)
        except CallError as failure:
            return failure
        for i, grad in gradients.items():
            if not comparison.same(grad, 2 * baseline.gradients[i]):
                return f"The gradient for {case.names[i]} should double, and does not."
        return None

    found = problem(context.subject.call)
    if found is None:
        yield Passed.INPUT
        return
    insisted, guide = "inplace" in context.options.insisted, comparison.guide
    # Autograd rightly objects if backward needs the result, as it does for torch's own sigmoid.
    needed = isinstance(found, CallError) and "modified by an inplace operation" in found.message
    needed = needed and isinstance(found, CallError) and found.stage == "backward"
    if not insisted and (needed if guide is None else problem(guide) is not None):
        return
    yield _finding(
        context,
        "inplace",
        f"The result of {context.subject.name} cannot be changed in place.",
        (
            "This shows when the next step writes into the result, as relu_ or += does.",
            found.message if isinstance(found, CallError) else found,
        ),
        "backward could work from the inputs, and not from the saved result."
        if needed
        else "return a new tensor, and not a view, an input or something that backward reads.",
    )

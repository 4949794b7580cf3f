"""Probes that keep the example, and change how its result is used."""

from collections.abc import Iterator
from dataclasses import replace

from gradsmith.checking.causes.wording import listed, output_name
from gradsmith.checking.context import Context, is_constant
from gradsmith.checking.errors import UntestableError
from gradsmith.checking.execution.run import scaled
from gradsmith.checking.findings import Finding
from gradsmith.checking.inputs.case import Case
from gradsmith.checking.inputs.values import mixed_signs
from gradsmith.checking.probes.probe import Outcome
from gradsmith.checking.probes.screening import Trial
from gradsmith.checking.probes.trials import Trials


def works_for_any_grad_output(context: Context) -> Iterator[Outcome]:
    if context.baseline is None:
        return
    factors = {"a large": 1e4, "a negated": -1.0, "a zero": 0.0}
    yield from Trials(context).each(
        Trial(
            context.base.changed({}, f"{word} grad_output"), scaled(context.baseline.upstream, f), f
        )
        for word, f in factors.items()
    )


def works_with_frozen_inputs(context: Context) -> Iterator[Outcome]:
    case = context.base
    if len(case.wrt) < 2 or context.baseline is None:
        return
    upstream, held = context.baseline.upstream, tuple(i for i in case.wrt if i not in case.free)
    # A module's parameters are frozen together, as they are for fine-tuning.
    parts = [*((i,) for i in case.free[:6]), *[held] * bool(held)]
    groups = [*parts, *(tuple(i for i in case.wrt if i not in part) for part in parts)]

    def trial(group: tuple[int, ...]) -> Trial:
        names = [case.names[i] for i in group if i not in held] + ["the parameters"] * (
            group[-1] in held
        )
        frozen = case.only(group, f"only {listed(names)} requiring grad")
        return Trial(frozen, upstream, 1)

    limit = "It serves only .backward(), and such layers often need every input to require grad."
    trials = Trials(context, may_refuse=False, advice=limit * case.calling.accumulate)
    yield from trials.each(trial(g) for g in dict.fromkeys(groups) if g and g != case.wrt)


def works_with_unused_outputs(context: Context) -> Iterator[Outcome]:
    upstream = context.baseline.upstream if context.baseline else []
    used = [k for k, grad in enumerate(upstream) if grad is not None]
    trials = (
        Trial(
            context.base.changed({}, f"only {output_name(k, 2)} used"),
            [grad if n == k else None for n, grad in enumerate(upstream)],
        )
        for k in used[:6]
    )
    yield from Trials(context).each(trials if len(used) > 1 else ())


def declares_constant_outputs(context: Context) -> Iterator[Outcome]:
    """An output that has no gradient in the reference, and yet requires grad."""
    comparison, base = context.comparison, context.base
    source = comparison.guide or comparison.reference
    if source is None or context.baseline is None:
        return
    tracked, model = context.baseline.tracked, comparison.run(base, source)
    for k in (k for k in range(min(len(tracked), len(model.outputs))) if tracked[k]):
        finding = Finding(
            "dropped-output-gradient",
            f"{output_name(k, len(tracked))} of {context.subject.name} requires grad, "
            "but has no gradient.",
            ("Code that uses it builds a graph for nothing, and silently gets zeros.",),
            "declare it with ctx.mark_non_differentiable.",
        )
        if not model.tracked(k):
            # A reference in NumPy tracks nothing, so there the values have to show it.
            if comparison.guide is not None or _is_always_constant(context, k):
                yield finding
            continue
        # torch's own sign and round are tracked and flat too, so this can only be advice.
        beside_others = len(tracked) > 1 and context.baseline.has_custom_node
        if beside_others and source is comparison.reference and _is_always_constant(context, k):
            yield replace(finding, advice=True)


def _is_always_constant(context: Context, k: int) -> bool:
    comparison, base = context.comparison, context.base
    if not is_constant(comparison, comparison.reference, base, k):
        return False
    others = (mixed_signs(base, comparison.rng) for _ in range(3))
    return all(
        is_constant(comparison, None, other, k) for other in others if _admits(context, other)
    )


def _admits(context: Context, case: Case) -> bool:
    try:
        context.comparison.admit(case)
    except UntestableError:
        return False
    return True

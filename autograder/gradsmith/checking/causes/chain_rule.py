"""Causes of a wrong gradient that lie in how backward treats `grad_output` and its arguments."""

import math

import torch

from gradsmith.checking.bench import Bench
from gradsmith.checking.causes.wording import (
    contrast,
    entry,
    evidence,
    number,
    output_name,
    setting,
    why_untracked,
    worst,
)
from gradsmith.checking.isolation import seed_everything
from gradsmith.checking.mismatch import WrongGradient
from gradsmith.checking.numbers import as_real, finite_peak, peak
from gradsmith.checking.report import Finding
from gradsmith.checking.run import Upstream, is_custom
from gradsmith.checking.variations import nearby


def scaled(upstream: Upstream, factor: float) -> Upstream:
    return [None if grad is None else grad * factor for grad in upstream]


def rng_not_replayed(bench: Bench, seen: WrongGradient) -> Finding | None:
    i = seen.position

    def after_seed(seed: int) -> torch.Tensor:
        run = bench.run(seen.case)
        seed_everything(seed, seen.case.device)
        return run.backward(seen.upstream)[i].nan_to_num()

    drawn = [after_seed(seed) for seed in range(5)]
    if all(bench.same(drawn[0], other) for other in drawn[1:]):
        return None
    # Stray memory varies from call to call too, but it does not follow the seeds in another order.
    shuffled = (2, 0, 3, 1, 4, 4, 1, 3, 0, 2)
    if not all(bench.same(drawn[seed], after_seed(seed)) for seed in shuffled):
        return None
    return Finding(
        "rng-not-replayed",
        f"{bench.subject.backward} draws new random numbers.",
        (
            f"After the same forward, the gradient for {seen.case.names[i]} changes with the seed.",
            "The gradient has to belong to the draw that forward made.",
        ),
        "keep forward's draw, or the generator's state, for backward.",
    )


def ignores_grad_output(bench: Bench, seen: WrongGradient) -> Finding | None:
    case = seen.case
    idle = bench.gradients(case, scaled(seen.upstream, 0))
    i = next(
        (i for i in seen.wrong if finite_peak(idle[i]) > 1e-6 * finite_peak(seen.actual[i])), None
    )
    if i is None:
        return None
    at = worst(as_real(idle[i]).isfinite(), idle[i], torch.zeros_like(idle[i]))
    name, wholly = case.names[i], bench.same(idle[i], seen.actual[i])
    scope = "" if len(seen.wrong) == len(case.wrt) else f" for {name}"
    return Finding(
        "ignores-grad-output",
        f"{bench.subject.backward} does not use grad_output{scope}."
        if wholly
        else f"{bench.subject.backward} has a term that is not multiplied by grad_output.",
        (
            setting(case),
            f"With grad_output = 0, the gradient for {name} should be 0. "
            f"Yours is {number(idle[i][at])} at {entry(name, at)} = {number(case.items[i][at])}.",
            "The local slope is not enough: the chain rule also needs the gradient that arrives "
            "from the rest of the graph.",
        ),
        "look at what backward returns.",
    )


def nonlinear_in_grad_output(bench: Bench, seen: WrongGradient) -> Finding | None:
    case, i = seen.case, seen.position
    ones = [None if grad is None else torch.ones_like(grad) for grad in seen.upstream]
    other = [None if grad is None else bench.dice.signed(grad) for grad in seen.upstream]
    both = [
        None if a is None or b is None else a + b for a, b in zip(seen.upstream, other, strict=True)
    ]
    unit = bench.gradients(case, ones)[i]
    laws = [(f"{c:g}", scaled(ones, c), c * unit) for c in (-1, 1000, 0.001)]
    laws.append(("", both, seen.actual[i] + bench.gradients(case, other)[i]))
    for factor, upstream, expected in laws:
        actual = bench.gradients(case, upstream)[i]
        if not bench.same(actual, expected) and math.isfinite(peak(expected)):
            at = worst(torch.ones_like(as_real(actual), dtype=torch.bool), actual, expected)
            right, mine = contrast(expected[at], actual[at])
            law = "the sum of two grad_outputs should give the sum of their gradients,"
            if factor:
                law = f"grad_output = 1 gives you {number(unit[at])}, so {factor} should give"
            where = f"{entry(case.names[i], at)} = {number(case.items[i][at])}"
            return Finding(
                "nonlinear-in-grad-output",
                f"{bench.subject.backward} is not proportional to grad_output.",
                (
                    f"At {where}, {law} {right}. Yours gives {mine}.",
                    "grad_output is only ever multiplied by slopes and summed. The slopes, and "
                    "any condition, come from the values in forward.",
                ),
                "look for a test, a clamp or a function that is applied to grad_output.",
            )
    return None


def mishandles_none(bench: Bench, seen: WrongGradient) -> Finding | None:
    run = bench.run(seen.case)
    zeros = [
        torch.zeros_like(run.outputs[k]) if grad is None and run.tracked(k) else grad
        for k, grad in enumerate(seen.upstream)
    ]
    if all(a is b for a, b in zip(zeros, seen.upstream, strict=True)) or bench.judge(
        seen.case, zeros
    ):
        return None
    return Finding(
        "unhandled-none-grad",
        f"{bench.subject.backward} goes wrong when an output is not used.",
        (
            setting(seen.case),
            evidence(bench, seen),
            "It is right if the unused output's gradient is zeros. None has to mean the same.",
        ),
        "follow backward by hand with that grad_output as None.",
    )


def dropped_output_gradient(bench: Bench, seen: WrongGradient) -> Finding | None:
    used = [k for k, grad in enumerate(seen.upstream) if grad is not None]
    if len(used) < 2:
        return None
    i, dropped, heard = seen.position, [], False
    for k in used:
        alone = [grad if n == k else None for n, grad in enumerate(seen.upstream)]
        if peak(bench.gradients(seen.case, alone)[i]) > 0:
            heard = True
        elif isinstance(wrong := bench.judge(seen.case, alone), WrongGradient) and i in wrong.wrong:
            dropped.append(k)
    if not dropped or not heard:
        return None
    output, name = output_name(dropped[0], len(seen.upstream)), seen.case.names[i]
    return Finding(
        "dropped-output-gradient",
        f"{bench.subject.backward} drops the gradient that arrives through {output}.",
        (
            f"When only {output} is used, your gradient for {name} is zero. It should not be.",
            "backward runs once, and must add up what every output sends back.",
        ),
        "check that each of backward's arguments reaches the result.",
    )


def missing_gradient(bench: Bench, seen: WrongGradient) -> Finding | None:
    case = seen.case
    i = next((i for i in seen.wrong if peak(seen.actual[i]) == 0), None)
    if i is None:
        return None
    name, run = case.names[i], bench.run(case)
    if not any(map(run.tracked, range(len(run.outputs)))):
        return Finding(
            "missing-gradient",
            f"The result of {bench.subject.name} is cut off from the graph.",
            (setting(case), f"It depends on {name}, yet it does not require grad."),
            why_untracked(run),
        )
    if any(node.name().endswith("WarnNotImplemented") for node in run.nodes()):
        return Finding(
            "missing-gradient",
            f"{bench.subject.name} has no autograd kernel, so {name} gets no gradient.",
            ("The dispatcher used its fallback, whose node only warns.",),
            "register a Function under the Autograd key.",
        )
    if i not in seen.absent:
        # Zeros may be one branch of a formula. They are a missing gradient only if they persist.
        far = case.mapped(lambda x: bench.dice.signed(x, 0.1, 2.5))
        for other in (nearby(case, bench.dice), far):
            if finite_peak(bench.gradients(other, seen.upstream)[i]) > 0:
                return None
    details = (setting(case), evidence(bench, seen), f"Nothing that feeds {name} would learn.")
    if not bench.subject.is_class and not any(map(is_custom, run.nodes())):
        return Finding(
            "missing-gradient",
            f"{bench.subject.name} gives no gradient for {name}, which needs one.",
            details,
            f"follow {name} to the result. Is every path missing, detached, flat or cancelled?",
        )
    what = "None" if i in seen.absent else "only zeros"
    frozen = "requiring grad" in case.note
    return Finding(
        "missing-gradient",
        f"{bench.subject.backward} returns {what} for {name}, which needs a gradient.",
        details,
        "check which entry of ctx.needs_input_grad guards it."
        if frozen
        else f"look at what backward returns in the place of {name}.",
    )


def non_finite_gradient(bench: Bench, seen: WrongGradient) -> Finding | None:
    i = next((i for i in seen.wrong if not math.isfinite(peak(seen.actual[i]))), None)
    if i is None:
        return None
    case, actual = seen.case, seen.actual[i]
    at = worst(~as_real(actual).isfinite(), actual, seen.expected[i])
    where = f"{entry(case.names[i], at)} = {number(case.items[i][at])}"
    return Finding(
        "non-finite-gradient",
        f"{bench.subject.backward} returns {number(actual[at])} where the gradient is finite.",
        (
            setting(case),
            f"At {where}, the gradient should be {number(seen.expected[i][at])}.",
            "NaN comes from 0/0, from inf/inf or 0 * inf after an overflow, and from 0 * NaN.",
        ),
        "put that value through backward by hand, one operation at a time.",
    )


def miscounted_ties(bench: Bench, seen: WrongGradient) -> Finding | None:
    tie = seen.tie
    if tie is None:
        return None
    simple = bench.judge(
        seen.case, [None if g is None else torch.ones_like(g) for g in seen.upstream]
    )
    lead = "a random grad_output"
    if isinstance(simple, WrongGradient) and simple.tie:
        tie, lead = simple.tie, "grad_output = 1"
    right, mine = contrast(tie.expected_total, tie.total)
    return Finding(
        "miscounted-ties",
        f"{bench.subject.backward} hands out the wrong total at a tie.",
        (
            setting(seen.case),
            f"With {lead}, the gradients of all {tie.count} entries that equal {number(tie.value)} "
            f"should add up to {right}. Yours add up to {mine}.",
            "Tied entries may share the gradient in any way, but it is given out exactly once.",
        ),
        "check what your comparison selects when two values are equal.",
    )

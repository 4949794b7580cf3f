"""Causes of a wrong gradient that lie in how backward treats `grad_output`, or in a new draw."""

import torch

from gradsmith.checking.causes.evidence import evidence, input_line, reproduction
from gradsmith.checking.causes.wording import contrast, entry, number, setting, worst
from gradsmith.checking.compare import Comparison
from gradsmith.checking.execution.run import one_hot, ones_like, scaled, seed_call
from gradsmith.checking.findings import Finding
from gradsmith.checking.mismatch import WrongGradient
from gradsmith.checking.tensors import as_real, finite_peak, is_finite, peak


def rng_not_replayed(comparison: Comparison, seen: WrongGradient) -> Finding | None:
    i = seen.position

    def after_seed(seed: int) -> torch.Tensor:
        run = comparison.run(seen.case.called(random=True))
        seed_call(run.case, seed)
        return run.backward(seen.upstream)[i].nan_to_num()

    drawn = [after_seed(seed) for seed in range(5)]
    if all(comparison.same(drawn[0], other) for other in drawn[1:]):
        return None
    # Stray memory varies from call to call too, but it does not follow the seeds in another order.
    shuffled = (2, 0, 3, 1, 4, 4, 1, 3, 0, 2)
    if not all(comparison.same(drawn[seed], after_seed(seed)) for seed in shuffled):
        return None
    return Finding(
        "rng-not-replayed",
        f"{comparison.subject.backward} draws new random numbers.",
        (
            f"After the same forward, the gradient for {seen.case.names[i]} changes with the seed.",
            "The gradient has to belong to the draw that forward made.",
        ),
        "keep forward's draw, or the generator's state, for backward.",
    )


def ignores_grad_output(comparison: Comparison, seen: WrongGradient) -> Finding | None:
    case, i, zeros = seen.case, seen.position, scaled(seen.upstream, 0)
    idle = comparison.gradients(case, zeros)
    deaf = [n for n in case.wrt if finite_peak(idle[n]) > 1e-6 * finite_peak(seen.actual[n])]
    if i not in deaf:
        return None
    at = worst(as_real(idle[i]).isfinite(), idle[i], torch.zeros_like(idle[i]))
    name, wholly = case.names[i], comparison.same(idle[i], seen.actual[i])
    scope = "" if len(deaf) == len(case.wrt) else f" for {name}"
    return Finding(
        "ignores-grad-output",
        f"{comparison.subject.backward} does not use grad_output{scope}."
        if wholly
        else f"{comparison.subject.backward} has a term that is not multiplied by grad_output.",
        (
            setting(case),
            input_line(case) if case.note else "",
            f"With grad_output = 0, the gradient for {name} should be 0. "
            f"Yours is {number(idle[i][at])} at {entry(name, at)} = {number(case.items[i][at])}.",
            "The local slope is not enough: the chain rule also needs the gradient that arrives "
            "from the rest of the graph.",
        ),
        "look at what backward returns.",
        reproduction=reproduction(case, zeros),
    )


def reads_part_of_grad_output(comparison: Comparison, seen: WrongGradient) -> Finding | None:
    """Right for every constant `grad_output`, and deaf to some of its entries."""
    case, i = seen.case, seen.position
    if comparison.judge(case, ones_like(seen.upstream)) is not None:
        return None
    for row in one_hot(seen.upstream, most=12):
        if peak(comparison.gradients(case, row)[i]) == 0:
            unheard = comparison.judge(case, row)
            if isinstance(unheard, WrongGradient) and i in unheard.wrong:
                return Finding(
                    "ignores-grad-output",
                    f"{comparison.subject.backward} reads only part of grad_output.",
                    (
                        setting(case),
                        *evidence(comparison, seen),
                        "It is right when all entries of grad_output are equal, as after a sum. "
                        "Some entries change nothing, although each output has its own weight.",
                    ),
                    "look for an index, a slice or an .item() that is applied to grad_output.",
                )
    return None


def nonlinear_in_grad_output(comparison: Comparison, seen: WrongGradient) -> Finding | None:
    case, i = seen.case, seen.position
    ones = ones_like(seen.upstream)
    other = [None if grad is None else comparison.rng.weights(grad) for grad in seen.upstream]
    both = [
        None if a is None or b is None else a + b for a, b in zip(seen.upstream, other, strict=True)
    ]
    unit = comparison.gradients(case, ones)[i]
    laws = [(f"{c:g}", scaled(ones, c), c * unit) for c in (-1, 1000, 0.001)]
    laws.append(("", both, seen.actual[i] + comparison.gradients(case, other)[i]))
    parts = {f"first_part{k}": grad for k, grad in enumerate(seen.upstream)}
    for factor, upstream, expected in laws:
        actual = comparison.gradients(case, upstream)[i]
        if not comparison.same(actual, expected) and is_finite(expected):
            at = worst(torch.ones_like(as_real(actual), dtype=torch.bool), actual, expected)
            right, mine = contrast(expected[at], actual[at])
            law = "the sum of two grad_outputs should give the sum of their gradients,"
            if factor:
                law = f"grad_output = 1 gives you {number(unit[at])}, so {factor} should give"
            where = f"{entry(case.names[i], at)} = {number(case.items[i][at])}"
            return Finding(
                "nonlinear-in-grad-output",
                f"{comparison.subject.backward} is not proportional to grad_output.",
                (
                    setting(case),
                    input_line(case),
                    f"At {where}, {law} {right}. Yours gives {mine}.",
                    "grad_output is only ever multiplied by slopes and summed. The slopes, and "
                    "any condition, come from the values in forward.",
                ),
                "look for a test, a clamp or a function that is applied to grad_output.",
                reproduction=reproduction(case, upstream, **({} if factor else parts)),
            )
    return None

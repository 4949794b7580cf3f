"""Causes of a wrong gradient in which a gradient is lost, on its way in or out of backward."""

import torch

from gradsmith.checking import torch_compat
from gradsmith.checking.causes.evidence import evidence
from gradsmith.checking.causes.wording import output_name, setting, why_untracked
from gradsmith.checking.compare import Comparison
from gradsmith.checking.findings import Finding
from gradsmith.checking.inputs.values import nearby
from gradsmith.checking.mismatch import WrongGradient
from gradsmith.checking.tensors import finite_peak, peak


def mishandles_none(comparison: Comparison, seen: WrongGradient) -> Finding | None:
    run = comparison.run(seen.case)
    zeros = [
        torch.zeros_like(run.outputs[k]) if grad is None and run.tracked(k) else grad
        for k, grad in enumerate(seen.upstream)
    ]
    if all(a is b for a, b in zip(zeros, seen.upstream, strict=True)) or comparison.judge(
        seen.case, zeros
    ):
        return None
    return Finding(
        "unhandled-none-grad",
        f"{comparison.subject.backward} goes wrong when an output is not used.",
        (
            setting(seen.case),
            *evidence(comparison, seen),
            "It is right if the unused output's gradient is zeros. None has to mean the same.",
        ),
        "follow backward by hand with that grad_output as None.",
    )


def dropped_output_gradient(comparison: Comparison, seen: WrongGradient) -> Finding | None:
    used = [k for k, grad in enumerate(seen.upstream) if grad is not None]
    if len(used) < 2:
        return None
    i, dropped, heard = seen.position, [], False
    for k in used:
        alone = [grad if n == k else None for n, grad in enumerate(seen.upstream)]
        if peak(comparison.gradients(seen.case, alone)[i]) > 0:
            heard = True
        elif (
            isinstance(wrong := comparison.judge(seen.case, alone), WrongGradient)
            and i in wrong.wrong
        ):
            dropped.append(k)
    if not dropped or not heard:
        return None
    output, name = output_name(dropped[0], len(seen.upstream)), seen.case.names[i]
    return Finding(
        "dropped-output-gradient",
        f"{comparison.subject.backward} drops the gradient that arrives through {output}.",
        (
            f"When only {output} is used, your gradient for {name} is zero. It should not be.",
            "backward runs once, and must add up what every output sends back.",
        ),
        "check that each of backward's arguments reaches the result.",
    )


def missing_gradient(comparison: Comparison, seen: WrongGradient) -> Finding | None:
    case = seen.case
    i = seen.position
    if peak(seen.actual[i]) != 0:
        return None
    name, run = case.names[i], comparison.run(case)
    if not any(map(run.tracked, range(len(run.outputs)))):
        return Finding(
            "missing-gradient",
            f"The result of {comparison.subject.name} is cut off from the graph.",
            (setting(case), f"It depends on {name}, yet it does not require grad."),
            why_untracked(run),
        )
    if any(node.name().endswith("WarnNotImplemented") for node in run.nodes()):
        return Finding(
            "missing-gradient",
            f"{comparison.subject.name} has no autograd kernel, so {name} gets no gradient.",
            ("The dispatcher used its fallback, whose node only warns.",),
            "register a Function under the Autograd key.",
        )
    if i not in seen.absent:
        # Zeros may be one branch of a formula. They are a missing gradient only if they persist.
        far = case.mapped(lambda x: comparison.rng.signed(x, 0.1, 2.5))
        for other in (nearby(case, comparison.rng), far):
            if finite_peak(comparison.gradients(other, seen.upstream)[i]) > 0:
                return None
    details = (
        setting(case),
        *evidence(comparison, seen),
        f"Nothing that feeds {name} would learn.",
    )
    if not comparison.subject.is_class and not any(map(torch_compat.is_custom, run.nodes())):
        return Finding(
            "missing-gradient",
            f"{comparison.subject.name} gives no gradient for {name}, which needs one.",
            details,
            f"follow {name} to the result. Is every path missing, detached, flat or cancelled?",
        )
    what = "None" if i in seen.absent else "only zeros"
    step = f"look at what backward returns in the place of {name}."
    if "requiring grad" in case.note:
        step = "check which entry of ctx.needs_input_grad guards it."
    elif i in seen.absent and i in case.free and len(case.free) > 1 and not comparison.reference:
        step += " If it is a constant, set requires_grad on the other inputs only."
    return Finding(
        "missing-gradient",
        f"{comparison.subject.backward} returns {what} for {name}, which needs a gradient.",
        details,
        step,
    )

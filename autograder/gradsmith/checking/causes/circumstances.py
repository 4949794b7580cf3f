"""Causes that can show as a crash, a wrong value or a wrong gradient."""

import dis
import inspect
from dataclasses import replace
from itertools import permutations
from typing import Any

import torch

from gradsmith.checking.bench import Bench
from gradsmith.checking.causes import tracebacks
from gradsmith.checking.causes.wording import contrast, entry, output_name, setting, worst
from gradsmith.checking.mismatch import Mismatch, Raised, WrongGradient, WrongOutput
from gradsmith.checking.numbers import DOUBLE, coarsest
from gradsmith.checking.report import Finding
from gradsmith.checking.subject import describe


def observation(seen: Mismatch) -> list[str]:
    if isinstance(seen, Raised):
        return [tracebacks.message(seen.crash.error), *tracebacks.own_line(seen.crash.error)]
    if isinstance(seen, WrongGradient):
        i = seen.position
        at = worst(seen.wrong[i], seen.actual[i], seen.expected[i])
        right, mine = contrast(seen.expected[i][at], seen.actual[i][at])
        return [
            f"The gradient at {entry(seen.case.names[i], at)} should be {right}. Yours is {mine}."
        ]
    if seen.position is None or seen.wrong is None:
        return []
    actual: Any = seen.actual[seen.position]
    expected: Any = seen.expected[seen.position]
    at = worst(seen.wrong, actual, expected)
    right, mine = contrast(expected[at], actual[at])
    name = entry(output_name(seen.position, len(seen.expected)), at)
    return [f"{name if at else 'The ' + name} should be {right}. Yours is {mine}."]


def culprit(bench: Bench, seen: Mismatch) -> str:
    subject = bench.subject
    if isinstance(seen, Raised) and seen.crash.stage == "forward":
        error = seen.crash.error
        # torch looks at what was saved only after the method that saved it has returned.
        refused = "save_for_backward can only save" in tracebacks.message(error)
        saving = refused or tracebacks.came_through(error, subject.setup_context)
        return subject.saver if saving else subject.forward
    return subject.forward if isinstance(seen, WrongOutput) else subject.backward


def stray_global(bench: Bench) -> str:
    """A remark for a Function that has already failed. It decides neither verdict nor kind.

    In a notebook, a name that backward forgot to unpack often finds an earlier cell's tensor.
    """
    owner = getattr(bench.subject.call, "__self__", None)
    forward, backward = (getattr(owner, name, None) for name in ("forward", "backward"))
    if not (inspect.isfunction(forward) and inspect.isfunction(backward)):
        return ""
    for step in dis.get_instructions(backward):
        name = step.argval if step.opname == "LOAD_GLOBAL" else None
        if name in forward.__code__.co_varnames and name in backward.__globals__:
            return f"Note that {name} in backward is a global variable, and not forward's {name}."
    return ""


def assumes_contiguous(bench: Bench, seen: Mismatch) -> Finding | None:
    case, upstream = seen.case, getattr(seen, "upstream", None) or None
    strided = {i: t for i, t in case.tensors().items() if not t.is_contiguous()}
    names = [case.names[i] for i in strided]
    if upstream and not all(grad is None or grad.is_contiguous() for grad in upstream):
        names.append("grad_output")
        upstream = [None if grad is None else grad.contiguous() for grad in upstream]
    if not names:
        return None
    if bench.judge(case.changed({i: t.contiguous() for i, t in strided.items()}), upstream):
        return None
    return Finding(
        "assumes-contiguous",
        f"{culprit(bench, seen)} works only when {' and '.join(names)} is contiguous in memory.",
        (
            setting(case),
            *observation(seen),
            "The same values pass when they are stored contiguously. Transposes, slices and "
            "the gradient of a sum are not.",
        ),
        "look for a view, a raw pointer or a ravel that takes memory order for granted.",
    )


def hard_coded_dtype(bench: Bench, seen: Mismatch) -> Finding | None:
    in_double = coarsest(seen.case.items) is DOUBLE
    if in_double and not isinstance(seen, Raised):
        return None  # float32's looser tolerance would hide a small error, not explain it.
    other = torch.float32 if in_double else torch.float64
    if bench.judge(seen.case.cast(other)):
        return None
    return dtype_finding(bench, seen, f"The same values pass in {other}.")


def dtype_finding(bench: Bench, seen: Mismatch, contrasting: str) -> Finding:
    dtype = seen.case.items[seen.case.wrt[0]].dtype
    return Finding(
        "hard-coded-dtype",
        f"{culprit(bench, seen)} fails for {dtype} inputs.",
        (*observation(seen), contrasting),
        "look for a step that assumes one dtype, or that cannot take this one.",
    )


def swapped_gradients(bench: Bench, seen: Raised | WrongGradient) -> Finding | None:
    names = seen.case.names
    order = _matching_order(bench, seen) if isinstance(seen, WrongGradient) else None
    if order is None and (isinstance(seen, Raised) or seen.absent):
        order = _repairing_order(bench, seen)
    if order is None:
        return None
    i, j = next((i, j) for i, j in order.items() if i != j and i in seen.case.wrt)
    opposite = isinstance(seen, WrongGradient) and bench.same(seen.actual[i], -seen.expected[i])
    return Finding(
        "swapped-gradients",
        f"{bench.subject.backward} returns its gradients in the wrong order.",
        (
            f"The gradient that belongs to {names[i]} is in the place of {names[j]}.",
            "They are each other's negatives, so wrong signs would look the same." * opposite,
            f"Autograd matches them to the arguments by position: ({', '.join(names)}).",
        ),
        "compare backward's return line with forward's arguments.",
    )


def _matching_order(bench: Bench, seen: WrongGradient) -> dict[int, int] | None:
    """For each wrong argument, the other one that received its gradient."""
    order: dict[int, int] = {}
    for i in seen.wrong:
        taken = {i, *order.values()}
        free = (j for j in seen.wrong if j not in taken)
        match = next((j for j in free if bench.same(seen.actual[j], seen.expected[i])), None)
        if match is None:
            return None
        order[i] = match
    return order


def _repairing_order(bench: Bench, seen: Mismatch) -> dict[int, int] | None:
    """A reordering of backward's results that makes the Function right."""
    count = len(seen.case.items)
    if not bench.subject.is_class or seen.case.nesting is not None or not 1 < count <= 4:
        return None
    original: Any = bench.subject.call.__self__  # type: ignore[attr-defined]
    for order in list(permutations(range(count)))[1:]:

        def backward(ctx: Any, *grads: Any, order: tuple[int, ...] = order) -> Any:
            returned = original.backward(ctx, *grads)
            return (*(returned[j] for j in order), *returned[count:])

        repaired = type(original)("Reordered", (original,), {"backward": staticmethod(backward)})
        if replace(bench, subject=describe(repaired, None)).judge(seen.case) is None:
            return dict(enumerate(order))
    return None

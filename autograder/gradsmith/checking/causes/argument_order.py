"""Gradients that are right, and are returned in each other's places."""

from dataclasses import replace
from itertools import permutations
from typing import Any

from gradsmith.checking.compare import Comparison
from gradsmith.checking.findings import Finding
from gradsmith.checking.mismatch import Mismatch, Raised, WrongGradient
from gradsmith.checking.subject import describe


def swapped_gradients(comparison: Comparison, seen: Raised | WrongGradient) -> Finding | None:
    names = seen.case.names
    arguments = names[: seen.case.calling.arity]
    order = _matching_order(comparison, seen) if isinstance(seen, WrongGradient) else None
    if order is None and (isinstance(seen, Raised) or seen.absent):
        order = _repairing_order(comparison, seen)
    if order is None:
        return None
    i, j = next((i, j) for i, j in order.items() if i != j and i in seen.case.wrt)
    opposite = isinstance(seen, WrongGradient) and comparison.same(
        seen.actual[i], -seen.expected[i]
    )
    return Finding(
        "swapped-gradients",
        f"{comparison.subject.backward} returns its gradients in the wrong order.",
        (
            f"The gradient that belongs to {names[i]} is in the place of {names[j]}.",
            "They are each other's negatives, so wrong signs would look the same." * opposite,
            f"Autograd matches them to the arguments by position: ({', '.join(arguments)}).",
        ),
        "compare backward's return line with forward's arguments.",
    )


def _matching_order(comparison: Comparison, seen: WrongGradient) -> dict[int, int] | None:
    """For each wrong argument, the other one that received its gradient."""
    order: dict[int, int] = {}
    for i in seen.wrong:
        taken = {i, *order.values()}
        free = (j for j in seen.wrong if j not in taken)
        match = next((j for j in free if comparison.same(seen.actual[j], seen.expected[i])), None)
        if match is None:
            return None
        order[i] = match
    return order


def _repairing_order(comparison: Comparison, seen: Mismatch) -> dict[int, int] | None:
    """A reordering of backward's results that makes the Function right."""
    count = seen.case.calling.arity
    if (
        not comparison.subject.is_class
        or seen.case.calling.nesting is not None
        or not 1 < count <= 4
    ):
        return None
    original: Any = comparison.subject.call.__self__  # type: ignore[attr-defined]
    for order in list(permutations(range(count)))[1:]:

        def backward(ctx: Any, *grads: Any, order: tuple[int, ...] = order) -> Any:
            returned = original.backward(ctx, *grads)
            return (*(returned[j] for j in order), *returned[count:])

        repaired = type(original)("Reordered", (original,), {"backward": staticmethod(backward)})
        if replace(comparison, subject=describe(repaired, None)).judge(seen.case) is None:
            return dict(enumerate(order))
    return None

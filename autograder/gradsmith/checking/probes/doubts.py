"""Whether a mismatch on an input that the checker chose proves a mistake, or is only advice.

This is the table under "What fails" in docs/variations.md.
"""

import math
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor

from gradsmith.checking.causes import tracebacks
from gradsmith.checking.compare import Comparison
from gradsmith.checking.context import Context
from gradsmith.checking.errors import CallError, UntestableError
from gradsmith.checking.inputs.case import Case
from gradsmith.checking.inputs.properties import Property, Sort, lost_properties
from gradsmith.checking.inputs.shapes import sizes
from gradsmith.checking.mismatch import Mismatch, Raised, WrongGradient, WrongOutput, is_non_finite
from gradsmith.checking.numerics.tolerances import relative_error
from gradsmith.checking.tensors import finite_peak, is_continuous

#: An error of this share of the largest entry is more than any lossy mode would accept.
_LARGE = 0.2


def doubt(context: Context, case: Case, seen: Mismatch | None, aspects: Collection[str]) -> str:
    """Why right code might give this mismatch, or "" if none could.

    With None for `seen`, it is asked about a crash that has not happened yet. Raises
    `UntestableError` if the input makes no sense at all.
    """
    comparison, base, options = (
        context.comparison.for_purpose("doubt"),
        context.base,
        context.options,
    )
    insisted = bool(aspects) and options.insisted.issuperset(aspects)
    lost = lost_properties(base, case)
    for link in (p for p in lost if p.sort is Sort.LINK):
        raise UntestableError(f"In the example, {link.text}.")
    if isinstance(seen, Raised) and tracebacks.needs_another_environment(seen.failure.error):
        return "This input needs a library, a device or a process group that is not there."
    if "broadcasting" in aspects and not insisted and not _broadcast_together(base):
        return "The example's arguments do not broadcast together, so this may work by accident."
    changed = [i for i in range(base.calling.arity) if _is_a_changed_scalar(base, case, i)]
    # A reference that ignores an argument, such as a chunk size, accepts nothing by that.
    if options.reference is not None:
        asked = not any(_reference_ignores(comparison, base, case, i) for i in changed)
    else:  # A surrogate states the gradient for every value, though not for every shape.
        asked = options.surrogate is not None and set(aspects) == {"values"}
    if asked:
        lost = [p for p in lost if _outweighs_the_reference(context, p, seen, insisted)]
    else:
        lost = _without_a_reference(comparison, case, seen, lost, insisted)
    if lost:
        return f"In the example, {lost[0].text}. This input may be outside the domain."

    if not asked:
        for i in changed:
            if not isinstance(base.items[i], float) and not _is_gross(base, case, i, seen):
                return (
                    f"The example has {base.names[i]} = {base.items[i]}. Another value may be "
                    "outside the domain, or ask for an approximation."
                )
        if "sizes" in aspects and seen and _is_ill_formed(comparison, base, seen):
            return "This shape may be outside the domain."
    if seen and aspects and not insisted and _is_beyond_the_tolerance(comparison, base, seen):
        return "The function is an approximation, and rtol= or atol= may not cover this input."
    return ""


def _broadcast_together(case: Case) -> bool:
    try:
        torch.broadcast_shapes(*(tensor.shape for tensor in case.tensors().values()))
    except RuntimeError:
        return False
    return True


def _is_gross(base: Case, case: Case, i: int, seen: Mismatch | None) -> bool:
    """For a flag or an integer: whether no lossy mode, pole or uneven split can explain it."""
    if not isinstance(seen, Raised):
        return _error(seen) >= _LARGE
    old, new = base.items[i], case.items[i]
    if type(old) is int and old > 1 and new > 1:
        lengths = [n for n in sizes(base) if not n % old]
        if lengths and all(n % new for n in lengths):
            return False
    return not isinstance(seen.failure.error, ZeroDivisionError)


def _is_a_changed_scalar(base: Case, case: Case, i: int) -> bool:
    old = base.items[i]
    return type(old) in (bool, int, float, tuple, list) and old is not case.items[i]


def _reference_ignores(comparison: Comparison, base: Case, case: Case, i: int) -> bool:
    old = base.items[i]
    if isinstance(old, tuple | list):
        return False
    # An axis that is counted from the other end changes nothing either, so try a third value.
    others = [case.items[i], not old if isinstance(old, bool) else old + 1]
    with suppress(CallError, UntestableError):
        centre = comparison.run(base, comparison.reference)
        upstream = comparison.upstream(centre) if comparison.guide else []
        gradients = comparison.run(base, comparison.guide).backward(upstream) if upstream else {}
        for other in (base.changed({i: value}, case.note) for value in others):
            comparison.check_domain(other)
            if not comparison.same_outputs(centre, comparison.run(other, comparison.reference)):
                return False
            again = comparison.run(other, comparison.guide).backward(upstream) if upstream else {}
            if not all(comparison.same(again[n], gradients[n]) for n in again):
                return False
        return True
    return False


def _outweighs_the_reference(
    context: Context, lost: Property, seen: Mismatch | None, insisted: bool
) -> bool:
    """A reference that accepts an input nearly always settles the matter."""
    if lost.sort is Sort.SCALAR_SIGN:
        # The reference says nothing about what a surrogate rule means for a negative width.
        return context.options.surrogate is not None or _forward_needs_the_sign(context, seen)
    if lost.sort is Sort.STRUCTURE:
        # Forward itself departs from a more general reference, as a Cholesky solve does.
        return isinstance(seen, WrongOutput) and not insisted
    # A quantiser's rule is written for its one step size, and may mean nothing for many.
    return (
        lost.sort is Sort.SINGLE_NUMBER and context.options.surrogate is not None and not insisted
    )


def _forward_needs_the_sign(context: Context, seen: Mismatch | None) -> bool:
    """Whether forward gives NaN for a negative scalar, or clamps it as `max(eps, 1e-12)` does."""
    if not isinstance(seen, WrongOutput) or seen.wrong is None:
        return False
    case, comparison = seen.case, context.comparison
    pairs = enumerate(zip(context.base.items, case.items, strict=True))
    doubled = {i: 2 * new for i, (old, new) in pairs if type(old) is float and old * new < 0}
    with suppress(CallError):
        return bool(doubled) and (
            not seen.is_finite
            or comparison.same_outputs(comparison.run(case), comparison.run(case.changed(doubled)))
        )
    return False


def _without_a_reference(
    comparison: Comparison, case: Case, seen: Mismatch | None, lost: list[Property], insisted: bool
) -> list[Property]:
    if (
        insisted
    ):  # The caller claims the aspect, though not that a matrix or a scale may be anything.
        return [p for p in lost if p.sort in (Sort.STRUCTURE, Sort.SCALAR_SIGN)]
    if seen is None:
        return lost
    if is_non_finite(seen):  # Forward is finite and smooth here, so it serves this sign.
        lost = [p for p in lost if p.sort is not Sort.SIGN]
    if any(p.sort is Sort.ARRANGEMENT for p in lost) and is_elementwise(comparison, case):
        lost = [p for p in lost if p.sort is not Sort.ARRANGEMENT]
    return lost


def _error(seen: Mismatch | None) -> float:
    """NaN unless ordinary numbers differ."""
    if isinstance(seen, WrongGradient):
        return max(relative_error(seen.actual[i], seen.expected[i]) for i in seen.wrong)
    if isinstance(seen, WrongOutput) and seen.position is not None and seen.wrong is not None:
        return relative_error(seen.actual[seen.position], seen.expected[seen.position])
    return math.nan


def _is_beyond_the_tolerance(comparison: Comparison, base: Case, seen: Mismatch) -> bool:
    """An approximation's error depends on its input, and a tolerance speaks of the example."""
    options, case = comparison.options, seen.case
    if (options.rtol is None and options.atol is None) or is_non_finite(seen):
        return False
    peaks = ((finite_peak(case.items[i]), finite_peak(base.items[i])) for i in base.free)
    growth = max((now / (was or 1) for now, was in peaks), default=1)
    if growth > 20:  # A solver that is exact on the example may not converge at all here.
        return True
    pairs = zip(base.items, case.items, strict=True)
    harder = growth > 2 or any(type(old) in (int, float) and old != new for old, new in pairs)
    exact = replace(comparison, options=replace(options, rtol=None, atol=None))
    with suppress(UntestableError):
        return _error(seen) < (math.inf if harder else _LARGE) and exact.judge(base) is not None
    return False


def _is_ill_formed(comparison: Comparison, base: Case, seen: Mismatch) -> bool:
    if is_non_finite(seen):  # As when a matrix is no longer of the rank that a solver counts on.
        return not is_elementwise(comparison, seen.case)
    return _ignores_an_edge(comparison, base, seen.case)


def is_elementwise(comparison: Comparison, case: Case) -> bool:
    """Then no axis and no order is special, and every shape that broadcasts is in its domain."""
    tensors = case.tensors()
    with suppress(CallError, RuntimeError):
        whole = comparison.run(case).values
        flat = [tensor.flatten() for tensor in torch.broadcast_tensors(*tensors.values())]
        count = len(flat[0])
        picks = torch.arange(count - 1, -1, -2, device=flat[0].device)
        some = case.changed({i: tensor[picks] for i, tensor in zip(tensors, flat, strict=True)})
        return count > 1 and all(
            isinstance(part, Tensor)
            and y.numel() == count
            and comparison.same(part, y.flatten()[picks])
            for y, part in zip(whole, comparison.run(some).values, strict=False)
        )
    return False


def _ignores_an_edge(comparison: Comparison, base: Case, case: Case) -> bool:
    """Whether the last slice along a changed axis has no effect, as the odd row of pairs has."""

    def ignored(on: Case, i: int, axis: int) -> bool:
        centre = comparison.run(on)
        for sign in (1, -1):
            moved = on.items[i].clone()
            edge = moved.select(axis, -1)
            edge += sign * comparison.rng.signed(edge, 1.0, 3.0) * (1 + moved.abs().max())
            if not comparison.same_outputs(centre, comparison.run(on.changed({i: moved}))):
                return False
        return True

    for i in base.free:
        old, new = base.items[i], case.items[i]
        if old.dim() == new.dim() and is_continuous(new) and new.numel():
            for axis in (a for a in range(new.dim()) if old.shape[a] != new.shape[a]):
                with suppress(CallError):
                    if ignored(case, i, axis) and not ignored(base, i, axis):
                        return True
    return False

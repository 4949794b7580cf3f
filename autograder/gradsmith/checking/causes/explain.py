"""The order in which causes are tried. The first that an experiment confirms is reported.

A cause chooses the words and the kind. It never decides whether something is wrong.
"""

import dis
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from gradsmith.checking.causes import (
    argument_order,
    chain_rule,
    exceptions,
    factors_and_transposes,
    formula,
    layout_and_dtype,
    missing,
    reductions,
)
from gradsmith.checking.causes.evidence import reproduction, simplest
from gradsmith.checking.causes.outputs import wrong_forward
from gradsmith.checking.compare import Comparison
from gradsmith.checking.errors import CallError, UntestableError
from gradsmith.checking.findings import Finding
from gradsmith.checking.mismatch import Mismatch, Raised, WrongGradient, WrongOutput

Cause = Callable[[Comparison, Any], Finding | None]

_OF_AN_EXCEPTION: list[Cause] = [
    exceptions.not_attempted,
    exceptions.wrong_gradient_count,
    exceptions.gradient_is_not_a_tensor,
    exceptions.gradient_for_a_constant,
    exceptions.wrong_gradient_shape,
    exceptions.unhandled_none_grad,
    layout_and_dtype.assumes_contiguous,
    layout_and_dtype.hard_coded_dtype,
    exceptions.transpose_hidden_by_an_error,
]
_OF_A_WRONG_OUTPUT: list[Cause] = [
    layout_and_dtype.assumes_contiguous,
    layout_and_dtype.hard_coded_dtype,
]
# Randomness comes first because it would pass for almost any of the others.
_OF_A_WRONG_GRADIENT: list[Cause] = [
    chain_rule.rng_not_replayed,
    layout_and_dtype.assumes_contiguous,
    chain_rule.ignores_grad_output,
    layout_and_dtype.hard_coded_dtype,
    missing.mishandles_none,
    reductions.miscounted_ties,
    formula.non_finite_gradient,
    chain_rule.nonlinear_in_grad_output,
    argument_order.swapped_gradients,
    missing.dropped_output_gradient,
    missing.missing_gradient,
    formula.flat_forward,
    factors_and_transposes.missing_conjugate,
    reductions.overwritten_duplicates,
    reductions.wrong_reduction,
    factors_and_transposes.wrong_sign_or_factor,
    formula.small_error,
    factors_and_transposes.missing_transpose,
    reductions.wrong_grouping,
    reductions.overwritten_overlaps,
    chain_rule.reads_part_of_grad_output,
]
#: Each argument can have a mistake of its own, but beyond a few the report is no longer read.
_MOST_ARGUMENTS = 4


def explain(comparison: Comparison, seen: Mismatch) -> list[Finding]:
    """One finding, or one for each cause if several gradients are wrong."""
    comparison = comparison.for_purpose("explanation")
    if isinstance(seen, WrongGradient):
        findings = list(_of_each_gradient(comparison, seen))
    elif isinstance(seen, WrongOutput):
        causes = () if seen.case.calling.random else _OF_A_WRONG_OUTPUT
        finding = _first(causes, comparison, seen) or wrong_forward(comparison, seen)
        return [reproducible(comparison, finding, seen)]
    else:
        finding = _first(_OF_AN_EXCEPTION, comparison, seen) or exceptions.exception(
            comparison, seen
        )
        findings = [reproducible(comparison, finding, seen)]
    findings[0] = replace(findings[0], details=(*findings[0].details, _stray_global(comparison)))
    return findings


def reproducible(comparison: Comparison, finding: Finding, seen: Mismatch) -> Finding:
    """With the code for its input, unless it has chosen its own or the example is all it takes."""
    if finding.reproduction or (isinstance(seen, Raised) and not seen.case.note):
        return finding
    shown = simplest(comparison, seen) if isinstance(seen, WrongGradient) else seen
    return replace(finding, reproduction=reproduction(shown.case, shown.upstream))


def _of_each_gradient(comparison: Comparison, seen: WrongGradient) -> Iterator[Finding]:
    if comparison.unrepeatable:  # Every experiment would meet another draw.
        yield formula.does_not_fit_its_mask(comparison, seen)
        return
    positions = [seen.tie.position] if seen.tie else list(seen.wrong)[:_MOST_ARGUMENTS]
    left = [replace(seen, wrong={i: seen.wrong[i]}) for i in positions if i in seen.wrong] or [seen]
    for cause in _OF_A_WRONG_GRADIENT:
        if cause is argument_order.swapped_gradients:  # The one cause that spans arguments.
            if left and (finding := _first([cause], comparison, seen)):
                yield reproducible(comparison, finding, left[0])
                return
            continue
        for one in list(left):
            if finding := _first([cause], comparison, one):
                left.remove(one)
                yield reproducible(comparison, finding, one)
    for one in left[:1]:
        small = formula.shrunk(comparison, one)
        # On a long axis, indices have to repeat, and only a short one can show that as the cause.
        named = (
            _first([reductions.overwritten_duplicates], comparison, small)
            if one.case.note
            else None
        )
        yield (
            reproducible(comparison, named, small)
            if named
            else formula.wrong_formula(comparison, one, small)
        )


def _first(causes: Sequence[Cause], comparison: Comparison, seen: Mismatch) -> Finding | None:
    for cause in causes:
        # An experiment that cannot be run confirms nothing.
        with suppress(UntestableError, CallError):
            if finding := cause(comparison, seen):
                return finding
    return None


def _stray_global(comparison: Comparison) -> str:
    """In a notebook, a name that backward forgot to unpack often finds an earlier cell's tensor."""
    owner = getattr(comparison.subject.call, "__self__", None)
    forward, backward = (getattr(owner, name, None) for name in ("forward", "backward"))
    if not (inspect.isfunction(forward) and inspect.isfunction(backward)):
        return ""
    for step in dis.get_instructions(backward):
        name = step.argval if step.opname == "LOAD_GLOBAL" else None
        if name in forward.__code__.co_varnames and name in backward.__globals__:
            return f"Note that {name} in backward is a global variable, and not forward's {name}."
    return ""

"""The order in which causes are tried. The first that an experiment confirms is reported."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from gradsmith.checking.bench import Bench
from gradsmith.checking.causes import chain_rule, circumstances, crashes, structure, sums
from gradsmith.checking.causes.formula import wrong_formula
from gradsmith.checking.causes.outputs import wrong_forward
from gradsmith.checking.mismatch import Mismatch, Raised, Unusable, WrongOutput
from gradsmith.checking.report import Finding
from gradsmith.checking.run import Crash

Cause = Callable[[Bench, Any], Finding | None]

_OF_A_CRASH: list[Cause] = [
    crashes.not_attempted,
    crashes.needs_accumulating_backward,
    crashes.wrong_gradient_count,
    crashes.gradient_is_not_a_tensor,
    crashes.gradient_for_a_constant,
    crashes.wrong_gradient_shape,
    crashes.unhandled_none_grad,
    circumstances.assumes_contiguous,
    circumstances.hard_coded_dtype,
    crashes.transpose_hidden_by_a_crash,
]
_OF_A_WRONG_OUTPUT: list[Cause] = [circumstances.assumes_contiguous, circumstances.hard_coded_dtype]
# Randomness comes first because it would pass for almost any of the others.
_OF_A_WRONG_GRADIENT: list[Cause] = [
    chain_rule.rng_not_replayed,
    circumstances.assumes_contiguous,
    chain_rule.ignores_grad_output,
    circumstances.hard_coded_dtype,
    chain_rule.mishandles_none,
    chain_rule.miscounted_ties,
    chain_rule.non_finite_gradient,
    chain_rule.nonlinear_in_grad_output,
    circumstances.swapped_gradients,
    chain_rule.dropped_output_gradient,
    chain_rule.missing_gradient,
    structure.missing_conjugate,
    sums.overwritten_duplicates,
    sums.wrong_reduction,
    structure.wrong_sign_or_factor,
    structure.missing_transpose,
    sums.wrong_grouping,
    sums.overwritten_overlaps,
]


def explain(bench: Bench, seen: Mismatch) -> Finding:
    if isinstance(seen, WrongOutput):
        return _first(_OF_A_WRONG_OUTPUT, bench, seen) or wrong_forward(bench, seen)
    if isinstance(seen, Raised):
        finding = _first(_OF_A_CRASH, bench, seen) or crashes.exception(bench, seen)
    else:
        finding = _first(_OF_A_WRONG_GRADIENT, bench, seen) or wrong_formula(bench, seen)
    return replace(finding, details=(*finding.details, circumstances.stray_global(bench)))


def _first(causes: Sequence[Cause], bench: Bench, seen: Mismatch) -> Finding | None:
    for cause in causes:
        with suppress(Unusable, Crash):  # An experiment that cannot be run confirms nothing.
            if finding := cause(bench, seen):
                return finding
    return None

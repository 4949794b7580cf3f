"""Causes that lie in how the inputs are stored. They show as errors, values or gradients."""

import torch

from gradsmith.checking.causes.evidence import observation
from gradsmith.checking.causes.wording import culprit, setting
from gradsmith.checking.compare import Comparison
from gradsmith.checking.findings import Finding
from gradsmith.checking.mismatch import Mismatch, Raised
from gradsmith.checking.numerics.tolerances import DOUBLE, coarsest
from gradsmith.checking.tensors import in_precision


def assumes_contiguous(comparison: Comparison, seen: Mismatch) -> Finding | None:
    case, upstream = seen.case, seen.upstream or None
    strided = {i: t for i, t in case.tensors().items() if not t.is_contiguous()}
    names = [case.names[i] for i in strided]
    if upstream and not all(grad is None or grad.is_contiguous() for grad in upstream):
        names.append("grad_output")
        upstream = [None if grad is None else grad.contiguous() for grad in upstream]
    if not names:
        return None
    again = comparison.judge(
        case.changed({i: t.contiguous() for i, t in strided.items()}), upstream
    )
    if again and (again.symptoms & seen.symptoms or isinstance(again, Raised)):
        return None
    return layout_finding(comparison, seen, names, observation(comparison, seen))


def layout_finding(
    comparison: Comparison, seen: Mismatch, names: list[str], observed: list[str]
) -> Finding:
    return Finding(
        "assumes-contiguous",
        f"{culprit(comparison, seen)} works only when {' and '.join(names)} "
        f"{'are' if names[1:] else 'is'} contiguous in memory.",
        (
            setting(seen.case),
            *observed,
            "This does not happen when the same values are stored contiguously. Transposes, "
            "slices and the gradient of a sum are not.",
        ),
        "look for a view, a raw pointer or a ravel that takes memory order for granted.",
    )


def hard_coded_dtype(comparison: Comparison, seen: Mismatch) -> Finding | None:
    if seen.case.calling.random and not isinstance(seen, Raised):
        return None  # Another dtype may mean another draw.
    in_double = coarsest(seen.case.items) is DOUBLE
    if in_double and not isinstance(seen, Raised):
        return None  # float32's looser tolerance would hide a small error, not explain it.
    other = torch.float32 if in_double else torch.float64
    upstream = [None if g is None else in_precision(g, other) for g in seen.upstream] or None
    if comparison.judge(seen.case.cast(other), upstream):
        return None
    return dtype_finding(comparison, seen, f"The same values pass in {other}.")


def dtype_finding(comparison: Comparison, seen: Mismatch, contrasting: str) -> Finding:
    dtype = seen.case.items[seen.case.wrt[0]].dtype
    return Finding(
        "hard-coded-dtype",
        f"{culprit(comparison, seen)} fails for {dtype} inputs.",
        (*observation(comparison, seen), contrasting),
        "look for a step that assumes one dtype, or that cannot take this one.",
    )

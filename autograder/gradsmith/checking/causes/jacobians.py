"""Dense Jacobians, for small cases only."""

import torch
from torch import Tensor

from gradsmith.checking.causes.wording import entry, unravel
from gradsmith.checking.compare import Comparison
from gradsmith.checking.errors import CallError, UntestableError
from gradsmith.checking.execution.run import one_hot
from gradsmith.checking.findings import Jacobian
from gradsmith.checking.mismatch import WrongGradient

_READABLE = 9


def jacobian(
    comparison: Comparison, seen: WrongGradient, limit: int
) -> tuple[Tensor, Tensor] | None:
    """Yours and the expected one, for the first wrong argument. None if either side is too long."""
    i, used = seen.position, [grad for grad in seen.upstream if grad is not None]
    if max(seen.actual[i].numel(), sum(grad.numel() for grad in used)) > limit:
        return None
    if any(tensor.is_complex() for tensor in (seen.actual[i], *used)):
        return None
    yours, expected = [], []
    try:
        for row in one_hot(seen.upstream):
            yours.append(comparison.gradients(seen.case, row)[i].flatten())
            if comparison.guide is not None and not seen.case.calling.random:
                right = comparison.run(seen.case, comparison.guide).backward(row)[i]
            else:
                wrong = comparison.judge(seen.case, row)
                right = wrong.expected[i] if isinstance(wrong, WrongGradient) else yours[-1]
            expected.append(right.flatten())
    except (CallError, UntestableError):
        return None
    return torch.stack(yours), torch.stack(expected)


def to_show(comparison: Comparison, seen: WrongGradient) -> Jacobian | None:
    matrices = jacobian(comparison, seen, _READABLE)
    if matrices is None:
        return None
    x, name = seen.case.items[seen.position], seen.case.names[seen.position]
    rows = [
        entry("out" if len(seen.upstream) == 1 else f"out{k}", unravel(n, grad.shape))
        for k, grad in enumerate(seen.upstream)
        if grad is not None
        for n in range(grad.numel())
    ]
    columns = [entry(name, unravel(n, x.shape)) for n in range(x.numel())]
    yours, expected = (tuple(map(tuple, matrix.tolist())) for matrix in matrices)
    return Jacobian(tuple(rows), tuple(columns), yours, expected)

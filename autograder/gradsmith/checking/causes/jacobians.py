"""Dense Jacobians, for small cases only."""

import torch
from torch import Tensor

from gradsmith.checking.bench import Bench
from gradsmith.checking.causes.wording import entry, unravel
from gradsmith.checking.mismatch import Unusable, WrongGradient
from gradsmith.checking.report import Jacobian
from gradsmith.checking.run import Crash, Upstream

_READABLE = 9


def one_hot(upstream: Upstream) -> list[Upstream]:
    """An upstream for each output entry: 1 there, and 0 everywhere else."""
    rows: list[Upstream] = []
    for k, grad in enumerate(upstream):
        for n in range(0 if grad is None else grad.numel()):
            row = [None if g is None else g.new_zeros(g.shape) for g in upstream]
            row[k].view(-1)[n] = 1  # type: ignore[union-attr]
            rows.append(row)
    return rows


def jacobian(bench: Bench, seen: WrongGradient, limit: int) -> tuple[Tensor, Tensor] | None:
    """Yours and the expected one, for the first wrong argument. None if either side is too long."""
    i, used = seen.position, [grad for grad in seen.upstream if grad is not None]
    if max(seen.actual[i].numel(), sum(grad.numel() for grad in used)) > limit:
        return None
    if any(tensor.is_complex() for tensor in (seen.actual[i], *used)):
        return None
    yours, expected = [], []
    try:
        for row in one_hot(seen.upstream):
            yours.append(bench.gradients(seen.case, row)[i].flatten())
            if bench.guide is not None:
                right = bench.run(seen.case, bench.guide).backward(row)[i]
            else:
                wrong = bench.judge(seen.case, row)
                right = wrong.expected[i] if isinstance(wrong, WrongGradient) else yours[-1]
            expected.append(right.flatten())
    except (Crash, Unusable):
        return None
    return torch.stack(yours), torch.stack(expected)


def to_show(bench: Bench, seen: WrongGradient) -> Jacobian | None:
    matrices = jacobian(bench, seen, _READABLE)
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

"""The example with other flags, numbers and axes."""

from collections.abc import Iterator
from typing import Any

import torch

from gradsmith.checking.inputs.case import Case
from gradsmith.checking.tensors import is_continuous


def scalars(case: Case) -> dict[int, Any]:
    """The plain numbers among the arguments, and the constant tensors that hold just one."""
    found = {}
    for i, item in enumerate(case.items[: case.calling.arity]):
        if isinstance(item, int | float):
            found[i] = item
        elif is_continuous(item) and i not in case.wrt and not item.dim() and not item.is_complex():
            found[i] = float(item)
    return found


def _with_scalar(case: Case, i: int, value: Any) -> Case:
    old = case.items[i]
    new = torch.full_like(old, value) if isinstance(old, torch.Tensor) else value
    return case.changed({i: new}, f"{case.names[i]} = {value!r}")


def other_scalars(case: Case) -> Iterator[Case]:
    """Each flag is flipped, and each integer stepped. A float stays on its side of 0 and of 1."""
    for i, value in scalars(case).items():
        for other in _neighbours(value):
            yield _with_scalar(case, i, other)


def _neighbours(value: float) -> list[float]:
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int):
        # One step changes a large divisor or count by too little to be sure of.
        return [value + 1, value - 1, *[2 * value] * (value > 3)] if value else [1]
    size, sign = abs(value), -1 if value < 0 else 1
    if size in (0, 1):
        others = [0.6, 1.7] if size else [0.3]
    elif size < 1:
        others = [0.37 * size, 0.6 + 0.4 * size]
    else:
        others = [0.4 + 0.6 * size, 1.7 * size]
    return [sign * float(f"{other:.4g}") for other in others]


def _rank(case: Case) -> int:
    return max((tensor.dim() for tensor in case.tensors().values()), default=0)


def negative_axes(case: Case) -> Iterator[Case]:
    """Each integer that could name an axis, set to -1, at which [dim + 1:] goes wrong."""
    for i, value in scalars(case).items():
        if type(value) is int and 0 <= value < _rank(case):
            yield _with_scalar(case, i, -1)


def other_signs(case: Case) -> Iterator[Case]:
    """Numbers with the opposite sign, and axes counted from the other end."""
    rank = _rank(case)

    def from_the_other_end(axis: int) -> int:
        return axis - rank if axis >= 0 else axis + rank

    for i, value in scalars(case).items():
        others = [] if isinstance(value, bool) or not value else [-value]
        if type(value) is int and -rank <= value < rank:
            others = [from_the_other_end(value), *[-1] * (value != -1), *others]
        for other in dict.fromkeys(others):
            yield _with_scalar(case, i, other)
    for i, axes in enumerate(case.items[: case.calling.arity]):
        if type(axes) in (tuple, list) and all(type(a) is int and -rank <= a < rank for a in axes):
            for turned in [*({n} for n in range(len(axes))), *[range(len(axes))] * (len(axes) > 1)]:
                new = (from_the_other_end(a) if n in turned else a for n, a in enumerate(axes))
                yield _with_scalar(case, i, type(axes)(new))


def integers_among_indices(case: Case) -> Iterator[Case]:
    """An integer argument set to one of the indices, as `padding_idx` or `ignore_index` may be."""
    firsts = [int(tensor.flatten()[0]) for tensor in case.indices().values() if tensor.numel()]
    for i, value in scalars(case).items():
        if type(value) is int and firsts and firsts[0] != value:
            yield _with_scalar(case, i, firsts[0])

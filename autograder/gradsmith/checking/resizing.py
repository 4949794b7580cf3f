"""The same example at other sizes."""

from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor

from gradsmith.checking.case import Case
from gradsmith.checking.numbers import Dice, as_real, like


def sizes(case: Case) -> list[int]:
    """The distinct axis lengths above 1, smallest first."""
    return sorted({n for tensor in case.tensors().values() for n in tensor.shape if n > 1})


def shapes_note(case: Case) -> str:
    tensors = case.tensors().items()
    return ", ".join(f"{case.names[i]} of shape {tuple(t.shape)}" for i, t in tensors)


def reshaped(case: Case, shapes: Mapping[int, Sequence[int]], dice: Dice, start: int = 0) -> Case:
    """Crop or repeat each tensor to a shape, aligning axes from the right as broadcasting does."""
    items = {}
    for i, shape in shapes.items():
        old = case.items[i]
        new = _fit(old, shape, start)
        if i in case.wrt and new.numel() > old.numel():
            # Plain repeats would be ties, and would hide a mix-up between rows.
            new = like(as_real(new) * dice.uniform(as_real(new), 0.8, 1.0), new)
        items[i] = new
    changed = case.changed(items)
    return changed.changed({}, shapes_note(changed))


def resized(case: Case, new_size: Mapping[int, int], dice: Dice, start: int = 0) -> Case:
    """Change every axis of one length alike, so that shapes which matched still match."""
    shapes = {i: [new_size.get(n, n) for n in t.shape] for i, t in case.tensors().items()}
    result = reshaped(case, shapes, dice, start)
    indices = {}
    for i, tensor in result.indices().items():
        if tensor.numel():
            # Integers may index an axis. Keep them inside the shortest one that they fitted.
            top = int(case.items[i].max())
            axis = next((n for n in sizes(case) if n > top), None)
            if axis is not None and new_size.get(axis, axis) < axis:
                indices[i] = torch.where(tensor < 0, tensor, tensor % new_size[axis])
    return result.changed(indices)


def reductions(case: Case, dice: Dice) -> Iterator[Case]:
    """Small versions of a big example, smallest first. The function may accept only some."""
    old = sizes(case)
    yield resized(case, {n: min(n, 3 + rank) for rank, n in enumerate(old)}, dice)
    for keep in (8, 64):
        big = [n for n in old if n > keep]
        if big:
            yield resized(case, {n: min(n, keep + 1 + rank) for rank, n in enumerate(big)}, dice)
    for n in reversed(old[-4:]):
        if n > 3:
            yield resized(case, {n: 3}, dice)


def _fit(tensor: Tensor, shape: Sequence[int], start: int) -> Tensor:
    while tensor.dim() > len(shape):
        tensor = tensor[0]
    tensor = tensor[(None,) * (len(shape) - tensor.dim())]
    for axis, n in enumerate(shape):
        have = tensor.shape[axis]
        if n < have:
            tensor = tensor.narrow(axis, min(start, have - n), n)
        elif n > have > 0:
            tensor = tensor.index_select(axis, torch.arange(n, device=tensor.device) % have)
    return tensor.clone(memory_format=torch.contiguous_format)

"""The example with other sizes, other numbers of axes, and other broadcasting."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, islice

import torch
from torch import Tensor

from gradsmith.checking.inputs.case import Case
from gradsmith.checking.inputs.generator import RandomGenerator
from gradsmith.checking.inputs.properties import is_symmetric
from gradsmith.checking.tensors import as_real, like

#: Just past the usual sizes of a chunk, a tile or a block of threads, longest first.
LONG_AXES = (1030, 520, 260, 130, 66)
_MOST_ENTRIES_WHEN_LONG = 16_000


def sizes(case: Case) -> list[int]:
    """The distinct axis lengths above 1, smallest first."""
    return sorted({n for tensor in case.tensors().values() for n in tensor.shape if n > 1})


def shapes_note(case: Case) -> str:
    tensors = case.tensors().items()
    return ", ".join([f"{case.names[i]} of shape {tuple(t.shape)}" for i, t in tensors])


def reshaped(
    case: Case, shapes: Mapping[int, Sequence[int]], rng: RandomGenerator, start: int = 0
) -> Case:
    """Crop or repeat each tensor to a shape, aligning axes from the right as broadcasting does."""
    items = {}
    for i, shape in shapes.items():
        old = case.items[i]
        if old.shape == tuple(shape):
            continue
        new = _fit(old, shape, start)
        if i in case.wrt and new.numel() > old.numel():
            # Plain repeats would be ties, and would hide a mix-up between rows.
            new = like(as_real(new) * rng.uniform(as_real(new), 0.8, 1.0), new)
            if new.dim() > 1 and new.shape[-1] == new.shape[-2] and is_symmetric(old):
                new = _as_definite_as(old, (new + new.mH) / 2)
        items[i] = new
    changed = case.changed(items)
    return changed.changed({}, shapes_note(changed))


def _as_definite_as(old: Tensor, new: Tensor) -> Tensor:
    """A repeated matrix is nearly singular. Lift its spectrum if the example's was positive."""
    least, now = (float(torch.linalg.eigvalsh(m.to(torch.complex128)).min()) for m in (old, new))
    if not least > 0 or now >= least:
        return new
    return new + (least - now) * torch.eye(new.shape[-1], dtype=new.dtype, device=new.device)


def resized(case: Case, new_size: Mapping[int, int], rng: RandomGenerator, start: int = 0) -> Case:
    """Change every axis of one length alike, so that shapes which matched still match."""
    shapes = {i: [new_size.get(n, n) for n in t.shape] for i, t in case.tensors().items()}
    result = reshaped(case, shapes, rng, start)
    indices = {}
    for i, tensor in result.indices().items():
        if tensor.numel():
            # Integers may index an axis. Keep them inside the shortest one that they fitted.
            top = int(case.items[i].max())
            axis = next((n for n in sizes(case) if n > top), None)
            if axis is not None and 0 < new_size.get(axis, axis) < axis:
                indices[i] = torch.where(tensor < 0, tensor, tensor % new_size[axis])
    return result.changed(indices) if indices else result


def crops(case: Case, rng: RandomGenerator) -> Iterator[Case]:
    """Small versions of a big example, smallest first. The function may accept only some."""
    old = sizes(case)
    yield resized(case, {n: min(n, 3 + rank) for rank, n in enumerate(old)}, rng)
    for keep in (8, 64):
        big = [n for n in old if n > keep]
        if big:
            yield resized(case, {n: min(n, keep + 1 + rank) for rank, n in enumerate(big)}, rng)
    for n in reversed(old[-4:]):
        if n > 3:
            yield resized(case, {n: 3}, rng)


def grown(case: Case, rng: RandomGenerator) -> Case:
    """Every axis a little longer, and unequal ones still unequal."""
    return resized(case, {n: n + 1 + rank for rank, n in enumerate(sizes(case))}, rng)


def other_sizes(case: Case, rng: RandomGenerator) -> Iterator[Case]:
    old, tensors = sizes(case), case.tensors()
    if old:
        yield grown(case, rng)
    for n in old[:3]:
        # A multiple keeps what the example shows of a length, such as that it is even.
        yield resized(case, {n: next(m for m in range(2 * n, 99 * n, n) if m not in old)}, rng)
        yield resized(case, {n: 1}, rng)
    yield from _with_ones_grown(case, rng)
    for n in old[:2]:
        # Axes of equal length can stand in for each other unnoticed. Pull them apart.
        if any(t.shape.count(n) > 1 for t in tensors.values()):
            axes = _axes_of_length(case, n)
            groups = [*_aligned(case, axes), *combinations(axes, 1), *combinations(axes, 2)]
            for group in islice(dict.fromkeys(groups), 14):
                yield _with_axes(case, group, n + 1, rng)


def _axes_of_length(case: Case, n: int) -> list[tuple[int, int]]:
    tensors = case.tensors().items()
    return [(i, axis) for i, t in tensors for axis, size in enumerate(t.shape) if size == n]


def _aligned(case: Case, axes: list[tuple[int, int]]) -> list[tuple[tuple[int, int], ...]]:
    """The axes in groups that broadcasting lines up with each other."""
    places = sorted({axis - case.items[i].dim() for i, axis in axes})
    return [tuple((i, a) for i, a in axes if a - case.items[i].dim() == p) for p in places]


def _with_axes(case: Case, axes: Sequence[tuple[int, int]], n: int, rng: RandomGenerator) -> Case:
    shapes = {
        i: [n if (i, axis) in axes else size for axis, size in enumerate(t.shape)]
        for i, t in case.tensors().items()
    }
    return reshaped(case, shapes, rng)


def _with_ones_grown(case: Case, rng: RandomGenerator) -> Iterator[Case]:
    """A batch or a channel of one hides much. An axis that is only there to broadcast stays."""
    ones, tensors = _axes_of_length(case, 1), case.tensors().values()

    def is_stretched(i: int, axis: int) -> bool:
        place = axis - case.items[i].dim()
        return any(t.dim() >= -place and t.shape[place] > 1 for t in tensors)

    leading = tuple(one for one in ones if not one[1])
    groups = [leading] if leading and (next(iter(case.tensors())), 0) in leading else []
    groups += [group for group in _aligned(case, ones) if not is_stretched(*group[0])]
    # Another length may match by chance, and turn an error into a wrong result, or the reverse.
    length = next(n for n in range(2, 99) if n not in sizes(case))
    for group in islice(dict.fromkeys(groups), 4):
        yield _with_axes(case, group, length, rng)


def with_a_long_axis(case: Case, n: int, most: int, rng: RandomGenerator) -> Case | None:
    """Every axis of length `n` as long as is affordable, and a multiple of what it was."""
    for least in (length for length in LONG_AXES if n < length <= most):
        length = n * -(-least // n)
        shapes = ([length if m == n else m for m in t.shape] for t in case.tensors().values())
        if sum(map(math.prod, shapes)) <= _MOST_ENTRIES_WHEN_LONG:
            return resized(case, {n: length}, rng)
    return None


def _widest(case: Case) -> list[tuple[int, ...]]:
    """The groups of arguments that may share a batch axis."""
    shapes = {i: t.shape for i, t in case.tensors().items()}
    rank = max(map(len, shapes.values()), default=0)
    widest = tuple(i for i, shape in shapes.items() if len(shape) == rank)
    alike = tuple(i for i in widest if shapes[i] == shapes[widest[0]])
    return [group for group in dict.fromkeys([widest, alike]) if group]


def with_a_leading_axis(case: Case, rng: RandomGenerator) -> Iterator[Case]:
    for group in _widest(case):
        yield reshaped(case, {i: (2, *case.items[i].shape) for i in group}, rng)


def other_ranks(case: Case, rng: RandomGenerator) -> Iterator[Case]:
    yield from with_a_leading_axis(case, rng)
    for group in _widest(case):
        rank = case.items[group[0]].dim()
        if rank > 1:
            yield reshaped(case, {i: case.items[i].shape[1:] for i in group}, rng)
            for axis in dict.fromkeys([1, rank - 1]):
                middle = case.changed({i: case.items[i].unsqueeze(axis) for i in group})
                yield middle.changed({}, shapes_note(middle))


def other_broadcasts(case: Case, rng: RandomGenerator) -> Iterator[Case]:
    shapes = {i: tuple(t.shape) for i, t in case.tensors().items()}
    if len(shapes) < 2:
        return
    full = max(shapes.values(), key=lambda shape: (len(shape), sum(shape)))
    thin = [(*full[:axis], 1, *full[axis + 1 :]) for axis in range(len(full))][-3:]
    for i in case.free[:4]:
        for shape in dict.fromkeys([*thin, full[1:], full, (), (2, *full)]):
            if shape != shapes[i]:
                yield reshaped(case, {i: shape}, rng)


def empty_batches(case: Case, rng: RandomGenerator) -> Iterator[Case]:
    """The first argument with no rows: alone, or with the others whose rows match its own."""
    tensors = {i: t for i, t in case.tensors().items() if t.dim()}
    for first, tensor in islice(tensors.items(), 1):
        alike = tuple(i for i, t in tensors.items() if len(t) == len(tensor))
        for group in dict.fromkeys([alike, (first,)]):
            yield reshaped(case, {i: (0, *tensors[i].shape[1:]) for i in group}, rng)


def _fit(tensor: Tensor, shape: Sequence[int], start: int) -> Tensor:
    while tensor.dim() > len(shape):
        tensor = tensor[0] if len(tensor) else tensor.sum(0)
    if tensor.dim() < len(shape):
        tensor = tensor[(None,) * (len(shape) - tensor.dim())]
    have = tensor.shape
    for axis, n in enumerate(shape):
        if n > have[axis] > 0:
            tensor = torch.cat([tensor] * -(-n // have[axis]), axis)
        if n < tensor.shape[axis]:
            tensor = tensor.narrow(axis, min(start, max(0, have[axis] - n)), n)
    return tensor.contiguous()

"""Other inputs to try, made from the caller's example.

Floating tensors that need no gradient keep their values: they may be masks, labels or
probabilities, and a function is entitled to rely on that.
"""

from collections.abc import Callable, Iterator
from itertools import combinations, islice

import torch
from torch import Tensor

from gradsmith.checking.case import Case, is_continuous
from gradsmith.checking.numbers import Dice, as_real, finite_peak, like
from gradsmith.checking.resizing import reshaped, resized, sizes

Change = Callable[[Tensor], Tensor]


def with_values(case: Case, change: Change, note: str, only: int | None = None) -> Case:
    """Change the real entries of every differentiated argument, or of `only` one."""
    positions = case.wrt if only is None else (only,)
    items = {i: like(change(as_real(case.items[i])), case.items[i]) for i in positions}
    return case.changed(items, f"{note} in {' and '.join(case.names[i] for i in positions)}")


def nearby(case: Case, dice: Dice) -> Case:
    """Slightly different values, with the same signs and no ties."""
    return with_values(case, lambda x: x * dice.uniform(x, 0.85, 1.0), "slightly different values")


def mixed_signs(case: Case, dice: Dice) -> Case:
    return with_values(case, lambda x: dice.signed(x, 0.1, 2.5), "values of both signs")


def _numbers(case: Case) -> list[float]:
    """The plain numbers among the arguments, which are often thresholds."""
    return [float(v) for v in case.items if type(v) in (int, float) and 0 < abs(v) < 1e6]


def value_changes(case: Case, dice: Dice) -> list[tuple[str, Change]]:
    """Ordinary values come first, so that a plain mistake is not blamed on an unusual input."""
    numbers = _numbers(case)
    landmarks = [1.0, -1.0, *numbers, *(-v for v in numbers), 0.5, -0.5, 2.0, -2.0, 3.0, -3.0, 6.0]

    def scaled(top: float) -> Change:
        return lambda x: x * (top / (finite_peak(x) or 1.0))

    def every_other(x: Tensor, fill: Tensor) -> Tensor:
        odd = torch.arange(x.numel(), device=x.device).view(x.shape) % 2 == 1
        return torch.where(odd, x, fill)

    def round_numbers(x: Tensor) -> Tensor:
        picks = torch.arange(x.numel(), device=x.device) % len(landmarks)
        return x.new_tensor(landmarks)[picks].view(x.shape)

    def two_levels(x: Tensor) -> Tensor:
        return torch.where(dice.uniform(x) < 0.5, x.max(), x.min()) * 0.937

    return [
        ("values of both signs", lambda x: dice.signed(x, 0.1, 2.5)),
        ("slightly different values", lambda x: x * dice.uniform(x, 0.85, 1.0)),
        ("values from 0 to 1", lambda x: dice.uniform(x, 0.03, 0.97)),
        ("the signs reversed", torch.neg),
        ("smaller values", scaled(0.2)),
        ("bigger values", scaled(8.5)),
        ("bigger values of both signs", lambda x: dice.signed(x, 2.0, 12.0)),
        ("round numbers", round_numbers),
        ("some ones", lambda x: every_other(x, torch.ones_like(x))),
        ("some zeros", lambda x: every_other(x, torch.zeros_like(x))),
        ("only zeros", torch.zeros_like),
        ("tied values", two_levels),
        ("all values equal", lambda x: torch.full_like(x, 0.937 * finite_peak(x) or 0.7)),
        ("values near 40", lambda x: dice.signed(x, 25.0, 55.0)),
        ("large positive values", lambda x: dice.uniform(x, 800.0, 1200.0)),
        ("large negative values", lambda x: dice.uniform(x, -1200.0, -800.0)),
        ("large values", scaled(1000.0)),
    ]


def coinciding_arguments(case: Case) -> Iterator[Case]:
    floats = [i for i, item in enumerate(case.items) if is_continuous(item)]
    for a, b in islice(combinations(floats, 2), 3):
        moved, fixed = (a, b) if a in case.wrt else (b, a)
        x, other = case.items[moved], case.items[fixed]
        if moved in case.wrt and x.shape == other.shape and x.dtype == other.dtype:
            name, other_name = case.names[moved], case.names[fixed]
            yield case.changed({moved: other}, f"{name} equal to {other_name}")
            for gap in dict.fromkeys([1.0, *_numbers(case)[:2]]):
                # Multiples of 1/8, so that the difference comes out exactly.
                note = f"{name} equal to {other_name} + {gap:g}"
                if fixed in case.wrt and not other.is_complex():
                    other = (other * 8).round() / 8
                yield case.changed({moved: other + gap, fixed: other}, note)


def repeated_indices(case: Case) -> Iterator[Case]:
    for i, tensor in case.indices().items():
        if tensor.numel() > 1:
            name, flat = case.names[i], tensor.flatten()
            yield case.changed({i: flat.flip(0).view(tensor.shape)}, f"{name} in reverse order")
            same = flat[:1].repeat(len(flat)).view(tensor.shape)
            yield case.changed({i: same}, f"a repeated value in {name}")


def other_scalars(case: Case) -> Iterator[Case]:
    for i, item in enumerate(case.items):
        boxed = (
            is_continuous(item) and i not in case.wrt and not item.dim() and not item.is_complex()
        )
        for value in _other_values(float(item) if boxed else item):
            new = torch.full_like(item, value) if boxed else value
            yield case.changed({i: new}, f"{case.names[i]} = {value!r}")


def _other_values(value: object) -> list[float]:
    """Floats keep their sign and their side of 1, which is where their meaning tends to change."""
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int):
        return [value + 1, value - 1] if value else [1]
    if not isinstance(value, float):
        return []
    size, sign = abs(value), -1 if value < 0 else 1
    if size in (0, 1):
        others = [0.6, 1.7] if size else [0.3]
    elif size < 1:
        others = [0.37 * size, 0.6 + 0.4 * size]
    else:
        others = [0.4 + 0.6 * size, 1.7 * size]
    return [sign * float(f"{other:.4g}") for other in others]


def other_sizes(case: Case, dice: Dice) -> Iterator[Case]:
    old, tensors = sizes(case), case.tensors()
    if old:
        yield resized(case, {n: n + 1 + rank for rank, n in enumerate(old)}, dice)
    for n in old[:3]:
        yield resized(case, {n: old[-1] + 2}, dice)
        yield resized(case, {n: 1}, dice)
    for n in old[:2]:
        # Axes of equal length can stand in for each other unnoticed. Pull them apart.
        axes = [(i, a) for i, t in tensors.items() for a, size in enumerate(t.shape) if size == n]
        if any(t.shape.count(n) > 1 for t in tensors.values()):
            places = sorted({a - tensors[i].dim() for i, a in axes})
            aligned = [tuple((i, a) for i, a in axes if a - tensors[i].dim() == p) for p in places]
            groups = dict.fromkeys([*aligned, *combinations(axes, 1), *combinations(axes, 2)])
            for group in islice(groups, 14):
                shapes = {
                    i: [size + ((i, a) in group) for a, size in enumerate(t.shape)]
                    for i, t in tensors.items()
                }
                yield reshaped(case, shapes, dice)


def other_ranks(case: Case, dice: Dice) -> Iterator[Case]:
    shapes = {i: tuple(t.shape) for i, t in case.tensors().items()}
    rank = max(map(len, shapes.values()))
    widest = [i for i, shape in shapes.items() if len(shape) == rank]
    alike = [i for i in widest if shapes[i] == shapes[widest[0]]]
    for group in dict.fromkeys([tuple(widest), tuple(alike)]):
        yield reshaped(case, {i: (2, *shapes[i]) for i in group}, dice)
        if rank > 1:
            yield reshaped(case, {i: shapes[i][1:] for i in group}, dice)


def other_broadcasts(case: Case, dice: Dice) -> Iterator[Case]:
    shapes = {i: tuple(t.shape) for i, t in case.tensors().items()}
    if len(shapes) < 2:
        return
    full = max(shapes.values(), key=lambda shape: (len(shape), sum(shape)))
    thin = [(*full[:axis], 1, *full[axis + 1 :]) for axis in range(len(full))][-3:]
    for i in case.wrt[:4]:
        for shape in dict.fromkeys([*thin, full[1:], full, (), (2, *full)]):
            if shape != shapes[i]:
                yield reshaped(case, {i: shape}, dice)


def transposed_layout(tensor: Tensor) -> Tensor:
    order = tuple(reversed(range(tensor.dim())))
    return tensor.permute(order).contiguous().permute(order)


def gapped_layout(tensor: Tensor) -> Tensor:
    if not tensor.dim():
        return tensor
    return torch.stack([tensor, torch.zeros_like(tensor)], dim=-1)[..., 0]


LAYOUTS = {"a transpose": transposed_layout, "a strided slice": gapped_layout}


def other_strides(case: Case) -> Iterator[Case]:
    for word, layout in LAYOUTS.items():
        laid = {i: layout(tensor) for i, tensor in case.tensors().items()}
        laid = {i: tensor for i, tensor in laid.items() if not tensor.is_contiguous()}
        for i, tensor in islice(laid.items(), 4):
            yield case.changed({i: tensor}, f"{case.names[i]} laid out like {word}")
        if len(laid) > 1:
            yield case.changed(laid, "no input contiguous")

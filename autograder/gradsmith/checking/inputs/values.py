"""The example with other values in its tensors.

Floating tensors that need no gradient keep their values: they may be masks, labels or
probabilities, and a function is entitled to rely on that.
"""

from collections.abc import Callable, Iterator
from itertools import combinations, islice

import torch
from torch import Tensor

from gradsmith.checking.inputs.case import Case
from gradsmith.checking.inputs.generator import RandomGenerator
from gradsmith.checking.inputs.properties import is_permutation, is_symmetric
from gradsmith.checking.tensors import as_real, finite_peak, is_continuous, like

Change = Callable[[Tensor], Tensor]


def with_values(case: Case, change: Change, note: str, only: int | None = None) -> Case:
    """Change the real entries of every differentiated argument, or of `only` one."""
    positions = case.free if only is None else (only,)
    items = {i: like(change(as_real(case.items[i])), case.items[i]) for i in positions}
    return case.changed(items, f"{note} in {' and '.join([case.names[i] for i in positions])}")


def nearby(case: Case, rng: RandomGenerator) -> Case:
    """Slightly different values, with the same signs and no ties. Symmetric matrices stay so."""
    moved = with_values(case, lambda x: x * rng.uniform(x, 0.85, 1.0), "slightly different values")
    return symmetrised(moved, case) or moved


def mixed_signs(case: Case, rng: RandomGenerator) -> Case:
    return with_values(case, lambda x: rng.signed(x, 0.1, 2.5), "values of both signs")


def other_parameters(case: Case, rng: RandomGenerator) -> Case:
    """Parameters as after some training. The zeros and ones that they start from hide mistakes."""
    items = {}
    for i in (i for i in case.wrt if i not in case.free):
        w = as_real(case.items[i])
        untrained = bool((w == w.flatten()[:1]).all() or (w == w.round()).all())
        moved = w + 0.2 * rng.uniform(w, 0.2, 1.0) if untrained else w * rng.uniform(w, 0.85, 1.0)
        items[i] = like(moved, case.items[i])
    return case.changed(items, "other values in the parameters")


def symmetrised(variation: Case, example: Case) -> Case | None:
    """The variation with the example's symmetry restored, or None if there is none to restore."""
    lost = (i for i in example.free if is_symmetric(example.items[i]))
    items = {i: (x + x.mH) / 2 for i in lost if not is_symmetric(x := variation.items[i])}
    return variation.changed(items, f"{variation.note}, kept symmetric") if items else None


def _numbers(case: Case) -> list[float]:
    """The plain numbers among the arguments, which are often thresholds."""
    return [float(v) for v in case.items if type(v) in (int, float) and 0 < abs(v) < 1e6]


def value_changes(case: Case, rng: RandomGenerator) -> list[tuple[str, Change]]:
    """Ordinary values come first, so that a plain mistake is not blamed on an unusual input."""
    numbers = _numbers(case)
    landmarks = [1.0, -1.0, *numbers, *(-v for v in numbers), 0.5, -0.5, 2.0, -2.0, 3.0, -3.0, 6.0]

    def scaled(top: float) -> Change:
        return lambda x: x * (top / (finite_peak(x) or 1.0))

    def every_other(value: float) -> Change:
        def change(x: Tensor) -> Tensor:
            result = x.clone(memory_format=torch.contiguous_format)
            result.view(-1)[::2] = value
            return result

        return change

    def round_numbers(x: Tensor) -> Tensor:
        picks = torch.arange(x.numel(), device=x.device) % len(landmarks)
        return x.new_tensor(landmarks)[picks].view(x.shape)

    def two_levels(x: Tensor) -> Tensor:
        return torch.where(rng.weights(x) < 0, x.max(), x.min()) * 0.937 if x.numel() else x

    return [
        ("values of both signs", lambda x: rng.signed(x, 0.1, 2.5)),
        ("slightly different values", lambda x: x * rng.uniform(x, 0.85, 1.0)),
        ("values from 0 to 1", lambda x: rng.uniform(x, 0.03, 0.97)),
        ("the signs reversed", torch.neg),
        ("smaller values", scaled(0.2)),
        ("bigger values", scaled(8.5)),
        ("bigger values of both signs", lambda x: rng.signed(x, 2.0, 12.0)),
        ("round numbers", round_numbers),
        ("some ones", every_other(1.0)),
        ("some zeros", every_other(0.0)),
        ("only zeros", torch.zeros_like),
        ("tied values", two_levels),
        ("all values equal", lambda x: torch.full_like(x, 0.937 * finite_peak(x) or 0.7)),
        ("values near 40", lambda x: rng.signed(x, 25.0, 55.0)),
        ("large positive values", lambda x: rng.uniform(x, 800.0, 1200.0)),
        ("large negative values", lambda x: rng.uniform(x, -1200.0, -800.0)),
        ("large values", scaled(1000.0)),
    ]


def coinciding_arguments(case: Case) -> Iterator[Case]:
    floats = [i for i, item in case.tensors().items() if is_continuous(item)]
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


def other_indices(case: Case) -> Iterator[Case]:
    indices = case.indices()
    for i, tensor in indices.items():
        if tensor.numel() > 1:
            name, flat = case.names[i], tensor.flatten()
            turned = {i: flat.flip(0).view(tensor.shape)}
            if is_permutation(tensor):
                inverses = (j for j in indices if j != i and tensor.argsort().equal(indices[j]))
                turned |= dict.fromkeys(inverses, turned[i].argsort())
            yield case.changed(turned, f"{name} in reverse order")
            same = flat[:1].repeat(len(flat)).view(tensor.shape)
            yield case.changed({i: same}, f"a repeated value in {name}")


def sentinel_indices(case: Case, *, invent: bool) -> Iterator[Case]:
    """Indices that mean "skip this": an integer argument, and with `invent` the usual ones."""
    given = [value for value in case.items if type(value) is int][:4]
    for i, tensor in case.indices().items():
        limits = torch.iinfo(tensor.dtype)
        for value in dict.fromkeys([*given, *((-1, -100) if invent else ())]):
            if tensor.numel() and limits.min <= value <= limits.max:
                marked = tensor.clone(memory_format=torch.contiguous_format)
                marked.view(-1)[tensor.numel() // 2] = value
                yield case.changed({i: marked}, f"the value {value} in {case.names[i]}")


def masked_logits(case: Case, low: float = -torch.inf) -> Iterator[Case]:
    """The first argument as after a mask: in turn, a row keeps only its end or only its start."""
    for i in case.free[:1]:
        x = case.items[i]
        if x.is_floating_point() and x.dim() and x.shape[-1] > 1 and x.numel():
            width = x.shape[-1]
            rows = x.clone(memory_format=torch.contiguous_format).view(-1, width)
            rows[::2, : max(1, width - 2 if width > 3 else width - 1)] = low
            rows[1::2, (width + 1) // 2 :] = low
            note = f"part of each row of {case.names[i]} set to {low:g}, as by a mask"
            yield case.changed({i: rows.view(x.shape)}, note).only([i])

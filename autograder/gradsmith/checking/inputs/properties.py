"""What an example shows about an operation's domain, and which of that a variation has lost."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from itertools import combinations, permutations

import torch
from torch import Tensor

from gradsmith.checking.inputs.case import Case
from gradsmith.checking.tensors import is_continuous, peak


class Sort(Enum):
    #: The sign of a whole tensor's values.
    SIGN = auto()
    #: The sign of one number, such as a scale.
    SCALAR_SIGN = auto()
    #: Something that suggests a narrower domain, such as values that could be probabilities.
    HINT = auto()
    #: An order or a shape, which an example often has by chance.
    ARRANGEMENT = auto()
    #: Something that no example has by chance, such as a definite matrix.
    STRUCTURE = auto()
    #: That an argument is one number, and not a tensor to broadcast.
    SINGLE_NUMBER = auto()
    #: That one argument was computed from another.
    LINK = auto()


@dataclass(frozen=True)
class Property:
    sort: Sort
    #: Reads after "In the example,".
    text: str


def _close(a: Tensor, b: Tensor | float) -> bool:
    # Examples are often made in float32.
    return peak(a - b) <= 1e-5 * max(1.0 if isinstance(b, float) else 0.0, peak(a))


def _is_square(x: Tensor) -> bool:
    return x.dim() > 1 and x.shape[-1] == x.shape[-2] > 1 and x.numel() > 0


def is_symmetric(x: Tensor) -> bool:
    """Hermitian, for complex numbers."""
    return _is_square(x) and _close(x, x.mH)


def is_permutation(x: Tensor) -> bool:
    if not x.dim() or x.shape[-1] < 2 or not x.numel():
        return False
    return bool((x.sort().values == torch.arange(x.shape[-1], device=x.device)).all())


def _is_definite(x: Tensor) -> bool:
    return is_symmetric(x) and not torch.linalg.cholesky_ex(x.to(torch.complex128)).info.any()


def _is_orthogonal(x: Tensor) -> bool:
    if x.dim() < 2 or min(x.shape[-2:]) < 2:
        return False
    gram = x.mH @ x if x.shape[-2] >= x.shape[-1] else x @ x.mH
    return _close(gram - torch.eye(gram.shape[-1], device=x.device), 0.0)


def _along_an_axis(test: Callable[[Tensor, int], bool]) -> Callable[[Tensor], bool]:
    return lambda x: any(n > 1 and test(x, axis) for axis, n in enumerate(x.shape))


def _is_increasing(x: Tensor) -> bool:
    return x.dim() > 0 and x.shape[-1] > 2 and bool((x.diff() > 0).all())


_Tests = dict[str, tuple[Sort, Callable[[Tensor], bool]]]
_OF_MATRICES: _Tests = {
    "is symmetric": (Sort.STRUCTURE, is_symmetric),
    "is positive definite": (Sort.STRUCTURE, _is_definite),
    "is skew-symmetric": (Sort.STRUCTURE, lambda x: _is_square(x) and _close(x, -x.mH)),
    "is lower triangular": (Sort.STRUCTURE, lambda x: _is_square(x) and not x.triu(1).any()),
    "is upper triangular": (Sort.STRUCTURE, lambda x: _is_square(x) and not x.tril(-1).any()),
    "is orthogonal": (Sort.STRUCTURE, _is_orthogonal),
}
_OF_REALS: _Tests = {
    "is a probability distribution": (
        Sort.STRUCTURE,
        _along_an_axis(lambda x, axis: bool((x >= 0).all()) and _close(x.sum(axis), 1.0)),
    ),
    "holds log-probabilities": (
        Sort.STRUCTURE,
        _along_an_axis(lambda x, axis: _close(x.logsumexp(axis), 0.0)),
    ),
    "holds unit vectors": (
        Sort.STRUCTURE,
        _along_an_axis(lambda x, axis: _close(x.square().sum(axis), 1.0)),
    ),
    "is sorted": (Sort.ARRANGEMENT, _is_increasing),
    "lies between 0 and 1": (
        Sort.HINT,
        lambda x: x.numel() > 3 and bool(((x >= 0) & (x <= 1)).all()),
    ),
    "is positive": (Sort.SIGN, lambda x: bool((x > 0).all())),
    "is never negative": (Sort.SIGN, lambda x: bool((x >= 0).all() and x.any())),
    "is negative": (Sort.SIGN, lambda x: bool((x < 0).all())),
}
_OF_INTEGERS: _Tests = {
    "is a permutation": (Sort.ARRANGEMENT, is_permutation),
    "is sorted": (Sort.ARRANGEMENT, lambda x: x.dim() > 0 and bool((x.diff() >= 0).all())),
    "is increasing": (Sort.ARRANGEMENT, _is_increasing),
}


def lost_properties(example: Case, variation: Case) -> list[Property]:
    """What holds for `example` and not for `variation`. Only asked for after a mismatch."""
    return [
        *_of_values(example, variation),
        *_of_links(example, variation),
        *_of_shapes(example, variation),
    ]


def _of_values(example: Case, variation: Case) -> Iterator[Property]:
    for i in range(len(example.items)):
        old, new, name = example.items[i], variation.items[i], example.names[i]
        if type(old) in (int, float) and old * new < 0:
            yield Property(Sort.SCALAR_SIGN, f"{name} is {'positive' if old > 0 else 'negative'}")
        if not isinstance(old, Tensor) or old is new or not old.numel() or not new.numel():
            continue
        tests: _Tests = {}
        if is_continuous(old):
            # torch.ones is symmetric and much else, and means none of it.
            plain = old.numel() > 1 and bool((old == old.flatten()[0]).all())
            tests = {} if plain else _OF_MATRICES
            if not old.is_complex():
                old, new, tests = old.cpu().double(), new.cpu().double(), tests | _OF_REALS
        elif old.dtype != torch.bool:
            tests = _OF_INTEGERS
            # An integer argument that turns up among the indices is no stranger.
            strangers = set(new[new < 0].tolist()) - {v for v in example.items if type(v) is int}
            if strangers and bool((old >= 0).all()):
                yield Property(Sort.STRUCTURE, f"{name} is never negative")
        for text, (sort, holds) in tests.items():
            if holds(old) and not holds(new):
                single = sort is Sort.SIGN and old.numel() == 1
                yield Property(Sort.SCALAR_SIGN if single else sort, f"{name} {text}")


def _of_links(example: Case, variation: Case) -> Iterator[Property]:
    def axes(case: Case, i: int, j: int) -> set[int]:
        """Those along which the one permutation undoes the other, counted from the end."""
        a, b = case.items[i], case.items[j]
        along = range(-a.dim(), 0) if a.shape == b.shape else ()
        return {n for n in along if is_permutation(a.movedim(n, -1)) and (a.argsort(n) == b).all()}

    integers = [
        (a, b) for a, b in zip(example.items, variation.items, strict=True) if type(a) is int
    ]
    for i, j in combinations(example.indices(), 2):
        rank, was = example.items[i].dim(), axes(example, i, j)
        # An integer that names the axis has to go on naming one that works.
        new_rank = variation.items[i].dim() or 1
        named = {b % new_rank - new_rank for a, b in integers if was and a % rank - rank in was}
        now = axes(variation, i, j)
        if was and not (now and named <= now):
            yield Property(Sort.LINK, f"{example.names[j]} is the inverse of {example.names[i]}")


def _of_shapes(example: Case, variation: Case) -> Iterator[Property]:
    #: Each length and integer argument: its name, its value in the example, and its value now.
    numbers: list[tuple[str, int, int]] = []
    tensors = example.tensors()
    for i, old in tensors.items():
        new, name = variation.items[i], example.names[i]
        beside_bigger = any(tensor.numel() > 1 for tensor in tensors.values())
        if is_continuous(old) and old.numel() == 1 < new.numel() and beside_bigger:
            yield Property(Sort.SINGLE_NUMBER, f"{name} is a single number")
        # Beside a longer axis, an axis of one is there to broadcast, and says along which axis.
        stretched = {
            place
            for place in range(-old.dim(), 0)
            if old.shape[place] == 1
            and any(t.dim() >= -place and t.shape[place] > 1 for t in tensors.values())
        }
        if any(new.dim() >= -place and new.shape[place] > 1 for place in stretched):
            yield Property(Sort.HINT, f"{name} has shape {tuple(old.shape)}")
        if old.dim() != new.dim():
            yield Property(Sort.ARRANGEMENT, f"{name} has shape {tuple(old.shape)}")
            continue
        for axis, (was, now) in enumerate(zip(old.shape, new.shape, strict=True)):
            numbers.append((f"{name}.shape[{axis}]", was, now))
            factor = was & -was  # The largest power of two that divides it.
            if was == 1 != now:
                yield Property(Sort.ARRANGEMENT, f"{name}.shape[{axis}] is 1")
            elif factor and now % factor:
                text = f"{name}.shape[{axis}] is a multiple of {factor}"
                yield Property(Sort.ARRANGEMENT, text)
    if all(was == now for _, was, now in numbers):
        return
    for name, value in zip(example.names, example.items, strict=True):
        members = value if isinstance(value, tuple | list) else [value]
        numbers += [(name, n, n) for n in members if type(n) is int]
    for (a, a_was, a_now), (b, b_was, b_now) in permutations(numbers[:60], 2):
        if a_was == b_was > 1 and a_now != b_now:
            yield Property(Sort.ARRANGEMENT, f"{a} equals {b}")
        elif a_was > 1 and not b_was % a_was and (not a_now or b_now % a_now):
            yield Property(Sort.ARRANGEMENT, f"{a} divides {b}")

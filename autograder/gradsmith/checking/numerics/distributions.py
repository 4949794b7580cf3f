"""Judge functions that draw random numbers, where two right ways to draw give different values."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gradsmith.checking.inputs.case import BIG
from gradsmith.checking.numerics.tolerances import coarsest
from gradsmith.checking.tensors import as_real, is_continuous

_DRAWS, _DRAWS_WHEN_BIG = 200, 10

#: Gives the results of a call under a seed.
Sampler = Callable[[int], Sequence[Any]]


def same_distribution(mine: Sampler, theirs: Sampler) -> bool:
    """Compare the results' sizes and spread over many draws, allowing six standard errors."""
    first = [value for value in mine(0) if isinstance(value, Tensor)]
    if not sum(value.numel() for value in first):
        return True
    count = _DRAWS if sum(value.numel() for value in first) <= BIG else _DRAWS_WHEN_BIG
    a, b = _moments(mine, count), _moments(theirs, count)
    rounding = coarsest(first).relative * (a.abs().mean(0) + b.abs().mean(0))
    error = ((a.var(0) + b.var(0)) / count).sqrt()
    return bool(((a.mean(0) - b.mean(0)).abs() <= 6 * error + rounding + 1e-6).all())


def _moments(sampler: Sampler, count: int) -> Tensor:
    def flat(seed: int) -> Tensor:
        parts = [as_real(v).flatten().double() for v in sampler(seed) if isinstance(v, Tensor)]
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    draws = [flat(seed) for seed in range(count)]
    rows = torch.nn.utils.rnn.pad_sequence(draws, batch_first=True).nan_to_num(0, 0, 0)
    mean, pair = rows.mean(1), rows[:, 0] * rows[:, min(1, rows.shape[1] - 1)]
    # The last two tell one draw for each entry from one draw for them all.
    return torch.stack([mean, rows.abs().mean(1), rows.square().mean(1), mean**2, pair], 1)


def is_mask(x: Tensor, sampler: Sampler) -> bool:
    """Whether each draw sets some entries of `x` to 0, and scales all the others by one number."""
    draws = [sampler(seed) for seed in range(40)]
    if not all(len(d) == 1 and is_continuous(d[0]) and d[0].shape == x.shape for d in draws):
        return False
    ratios = torch.stack([draw[0] / x for draw in draws])[:, x != 0]
    kept = ratios[ratios != 0]
    room = coarsest([x, *draws[0]]).relative
    return 0 < kept.numel() < ratios.numel() and bool(((kept / kept[0] - 1).abs() <= room).all())

"""A private source of random tensors, so that the caller's generator decides nothing."""

import zlib
from functools import lru_cache

import torch
from torch import Tensor

from gradsmith.checking.tensors import as_real, like

# Drawing costs more than most small functions do, so tensors are cut from numbers drawn once.
# Their count is prime, so that the repeats in a big tensor do not line up with any axis.
_COUNT = 10007


@lru_cache(maxsize=32)
@torch.inference_mode(False)
def _table(low: float, high: float, *, signed: bool, decimals: int | None = None) -> Tensor:
    """Twice over, so that a cut can start anywhere."""
    generator = torch.Generator().manual_seed(0)
    shape = (2, _COUNT)
    fractions, coins = torch.rand(shape, generator=generator, dtype=torch.float64, device="cpu")
    values = low + (high - low) * fractions
    values = values if decimals is None else values.round(decimals=decimals)
    return (torch.where(coins < 0.5, -values, values) if signed else values).repeat(2)


class RandomGenerator:
    """Its numbers depend only on `seed` and `purpose`, and not on what else has been drawn."""

    def __init__(self, seed: int, purpose: str = "") -> None:
        self._state = zlib.crc32(f"{seed} {purpose}".encode())

    def uniform(self, model: Tensor, low: float = 0.0, high: float = 1.0) -> Tensor:
        return like(self._cut(_table(low, high, signed=False), model), model)

    def signed(self, model: Tensor, low: float, high: float) -> Tensor:
        """Values of either sign, with magnitudes from `low` to `high`."""
        return like(self._cut(_table(low, high, signed=True), model), model)

    def weights(self, model: Tensor) -> Tensor:
        """Values of either sign near 1, for a `grad_output` or a direction."""
        # Three decimals, so that a finding can show them exactly.
        return like(self._cut(_table(0.4, 1.6, signed=True, decimals=3), model), model)

    def _cut(self, table: Tensor, model: Tensor) -> Tensor:
        # A linear congruential step, with Knuth's constants.
        self._state = (self._state * 6364136223846793005 + 1442695040888963407) % 2**64
        start, real = (self._state >> 32) % _COUNT, as_real(model)
        if (count := real.numel()) > _COUNT:
            table, start = table[start : start + _COUNT].repeat(-(-count // _COUNT)), 0
        values = torch.as_strided_copy(table, real.shape, _contiguous_strides(real.shape), start)
        if real.dtype is not torch.float64:
            values = values.to(real.dtype)
        return values if real.is_cpu else values.to(real.device)


@lru_cache(maxsize=1024)
def _contiguous_strides(shape: torch.Size) -> list[int]:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * max(1, shape[axis])
    return strides

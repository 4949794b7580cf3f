"""How close is close enough in each precision, and the random numbers that probes use."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Precision:
    eps: float
    #: Allowed error, as a share of the entry itself.
    relative: float
    #: Allowed error, as a share of the tensor's largest entry. Covers cancellation.
    of_largest: float
    #: Allowed error, as a share of the largest number that went in or came out (at least 1).
    floor: float
    #: A move small enough to leave a smooth result alone, yet big enough to cross a kink.
    nudge: float
    #: The finite-difference step, or None where finite differences prove nothing.
    step: float | None


# float64 is loose enough for a solver's tolerance or a constant typed to six digits, and tight
# enough to see an error of 0.01%.
PRECISIONS = {
    torch.float64: Precision(2.3e-16, 2e-5, 2e-6, 1e-11, 1e-9, 2e-6),
    torch.float32: Precision(1.2e-7, 2e-3, 1e-3, 1e-5, 1e-5, 4e-3),
    torch.float16: Precision(9.8e-4, 3e-2, 3e-2, 1e-2, 4e-3, None),
    torch.bfloat16: Precision(7.9e-3, 1e-1, 1e-1, 5e-2, 3e-2, None),
}
DOUBLE, SINGLE = PRECISIONS[torch.float64], PRECISIONS[torch.float32]


def coarsest(values: Iterable[object], finest: Precision = DOUBLE) -> Precision:
    found = finest
    for value in values:
        if isinstance(value, Tensor) and (value.is_floating_point() or value.is_complex()):
            precision = PRECISIONS.get(value.dtype.to_real(), PRECISIONS[torch.bfloat16])
            if precision.eps > found.eps:
                found = precision
    return found


def as_real(tensor: Tensor) -> Tensor:
    """A complex tensor gains a last axis for its two parts. Others are returned as they are."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def like(real: Tensor, model: Tensor) -> Tensor:
    """Undo `as_real`."""
    return torch.view_as_complex(real.contiguous()) if model.is_complex() else real


def peak(tensor: Tensor) -> float:
    """The largest magnitude; NaN or infinity if the tensor holds one."""
    if not tensor.numel():
        return 0.0
    low, high = torch.aminmax(as_real(tensor.detach()))
    return max(-float(low), float(high))


def finite_peak(tensor: Tensor) -> float:
    top = peak(tensor)
    return top if math.isfinite(top) else peak(as_real(tensor.detach()).nan_to_num(0, 0, 0))


def allowance(expected: Tensor, precision: Precision, scale: float) -> Tensor:
    flat = precision.of_largest * finite_peak(expected) + precision.floor * scale
    return expected.abs().nan_to_num_(0, 0, 0).mul_(precision.relative).add_(flat)


def differing(
    actual: Tensor, expected: Tensor, precision: Precision, scale: float = 1.0
) -> Tensor | None:
    """A mask of the real entries that are too far apart, or None if there are none."""
    if torch.equal(actual, expected):
        return None
    if not (expected.is_floating_point() or expected.is_complex()):
        return actual != expected
    actual, expected = as_real(actual.detach()), as_real(expected.detach())
    gap = actual - expected
    if peak(gap) <= precision.of_largest * finite_peak(expected) + precision.floor * scale:
        return None
    wrong = ~((gap.abs() <= allowance(expected, precision, scale)) | (actual == expected))
    return wrong if bool(wrong.any()) else None


def inner(a: Tensor, b: Tensor) -> float:
    """The real inner product that relates a gradient to a change of the input."""
    b = b if b.dtype == a.dtype else b.to(a.dtype)
    return float(torch.dot(as_real(a).reshape(-1), as_real(b).reshape(-1)))


class Dice:
    """A private source of random tensors, so that the caller's generator decides nothing."""

    # Drawing a million numbers costs more than most functions do, so big tensors repeat a block.
    # Its length is prime, so that the repeats do not line up with any axis.
    _BLOCK = 10007

    def __init__(self, seed: int) -> None:
        self._generator = torch.Generator().manual_seed(seed % 2**63)

    def uniform(self, model: Tensor, low: float = 0.0, high: float = 1.0) -> Tensor:
        block = self._empty(model).uniform_(low, high, generator=self._generator)
        return self._fill(block, model)

    def signed(self, model: Tensor, low: float = 0.4, high: float = 1.6) -> Tensor:
        """Values of either sign, with magnitudes from `low` to `high`."""
        block = self._empty(model).uniform_(low - high, high - low, generator=self._generator)
        return self._fill(block.add_(block.sign(), alpha=low), model)

    def indices(self, below: int, shape: Sequence[int], device: torch.device) -> Tensor:
        drawn = torch.randint(below, tuple(shape), generator=self._generator, device="cpu")
        return drawn.to(device)

    def _empty(self, model: Tensor) -> Tensor:
        count = min(model.numel() * (1 + model.is_complex()), self._BLOCK)
        return torch.empty(count, dtype=torch.float64, device="cpu")

    def _fill(self, block: Tensor, model: Tensor) -> Tensor:
        real = as_real(model)
        block = block.to(real.dtype).to(real.device)
        if real.numel() > self._BLOCK:
            block = block.repeat(-(-real.numel() // self._BLOCK))[: real.numel()]
        return like(block.view(real.shape), model)

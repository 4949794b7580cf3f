"""How close is close enough in each precision."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from gradsmith.checking.tensors import as_real, finite_peak, is_continuous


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
    #: Allowed error, whatever the size of the numbers.
    absolute: float = 0.0

    def with_tolerances(self, rtol: float | None, atol: float | None) -> "Precision":
        """In float64, `rtol` replaces ours. Other dtypes keep the room for their rounding."""
        result = self if atol is None else replace(self, absolute=atol)
        if rtol is None:
            return result
        if self.eps == DOUBLE.eps:
            return replace(result, relative=0.0, of_largest=max(rtol, 1e-13))
        return replace(result, of_largest=max(rtol, self.of_largest))


# float64 is loose enough for a solver's tolerance or a constant typed to six digits, and tight
# enough to see an error of 0.01%.
DOUBLE = Precision(2.3e-16, 2e-5, 2e-6, 1e-11, 1e-9, 2e-6)
SINGLE = Precision(1.2e-7, 2e-3, 1e-3, 1e-5, 1e-5, 4e-3)
_HALF = Precision(9.8e-4, 3e-2, 3e-2, 1e-2, 4e-3, None)
BFLOAT = Precision(7.9e-3, 1e-1, 1e-1, 5e-2, 3e-2, None)
_PRECISIONS = {
    torch.float64: DOUBLE,
    torch.complex128: DOUBLE,
    torch.float32: SINGLE,
    torch.complex64: SINGLE,
    torch.float16: _HALF,
    torch.complex32: _HALF,
}


def coarsest(values: Iterable[object], finest: Precision = DOUBLE) -> Precision:
    found = finest
    for value in values:
        if isinstance(value, Tensor) and value.dtype is not torch.float64 and is_continuous(value):
            precision = _PRECISIONS.get(value.dtype, BFLOAT)
            if precision.eps > found.eps:
                found = precision
    return found


def _common_allowance(expected: Tensor, precision: Precision, scale: float) -> float:
    largest = precision.of_largest * finite_peak(expected)
    return largest + precision.floor * scale + precision.absolute


def allowance(expected: Tensor, precision: Precision, scale: float) -> Tensor:
    common = _common_allowance(expected, precision, scale)
    return expected.abs().nan_to_num_(0, 0, 0).mul_(precision.relative).add_(common)


def differing(
    actual: Tensor, expected: Tensor, precision: Precision, scale: float = 1.0
) -> Tensor | None:
    """A mask of the real entries that are too far apart, or None if there are none."""
    if torch.equal(actual, expected):
        return None
    if not is_continuous(expected):
        return actual != expected
    if actual.is_complex():
        actual, expected = as_real(actual), as_real(expected)
    largest = torch.dist(actual, expected, math.inf).item()
    if largest <= precision.floor or largest <= _common_allowance(expected, precision, scale):
        return None
    close = (actual - expected).abs() <= allowance(expected, precision, scale)
    wrong = ~(close | (actual == expected))
    return wrong if bool(wrong.any()) else None


def relative_error(actual: Tensor, expected: Tensor) -> float:
    """The largest error, as a share of the largest entry. NaN if either is not finite."""
    if not expected.numel():
        return 0.0
    gap = torch.dist(as_real(actual).double(), as_real(expected).double(), math.inf).item()
    size = max(finite_peak(actual), finite_peak(expected))
    return gap / (size or 1.0) if math.isfinite(gap) else math.nan


def scale_of(values: Iterable[object]) -> float:
    """How big the numbers in play are, which bounds the rounding in a result that cancels."""
    return min(1e3, max([1.0, *(finite_peak(v) for v in values if is_continuous(v))]))

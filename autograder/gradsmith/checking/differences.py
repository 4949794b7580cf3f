"""Finite differences that know their own error, and so claim only what they can prove."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from gradsmith.checking.case import Case
from gradsmith.checking.numbers import Dice, Precision, as_real, finite_peak, inner, like, peak
from gradsmith.checking.options import AnyFunction
from gradsmith.checking.run import Crash, Run, Upstream

#: Above this many entries, an argument is searched by halving and not entry by entry.
_EXHAUSTIVE = 128


@dataclass(frozen=True)
class Slope:
    value: float
    #: How much the estimate moved with the step, or differed between the two sides.
    wobble: float
    #: The error that rounding alone can cause.
    rounding: float

    @property
    def smooth(self) -> bool:
        return self.wobble <= 0.01 * abs(self.value) + 10 * self.rounding + 1e-9

    def allows(self, claimed: float, precision: Precision) -> bool:
        room = self.wobble + self.rounding + precision.relative * abs(self.value)
        return abs(claimed - self.value) <= room + 100 * precision.floor


_UNKNOWN = Slope(math.nan, math.inf, 0.0)


class Differences:
    """Slopes of `sum(upstream * function(case))`."""

    def __init__(
        self, function: AnyFunction, case: Case, upstream: Upstream, precision: Precision, seed: int
    ) -> None:
        self._function, self._case, self._seed = function, case, seed
        self._precision = precision
        self._used = {k: grad for k, grad in enumerate(upstream) if grad is not None}
        self._weights = self._joined(upstream)
        self._centre = self._joined(Run(function, case, seed).outputs)
        # An output of -inf, as from a mask, never moves. It would turn each difference into NaN.
        self._infinite = None if math.isfinite(peak(self._centre)) else self._centre.isinf()
        self._centre = self._masked(self._centre)

    def test(self, i: int, claimed: Tensor, dice: Dice) -> Literal["agrees", "refuted", "unsure"]:
        """Try the `claimed` gradient for argument `i` along one random direction."""
        direction = dice.signed(self._case.items[i])
        claim = inner(claimed, direction)
        slope = self._slope(i, direction, enough=claim)
        if not slope.smooth:
            return "unsure"
        return "refuted" if self._refutes(i, direction, slope, claim) else "agrees"

    def entries(self, i: int, claimed: Tensor, dice: Dice) -> tuple[Tensor, Tensor, bool]:
        """The gradient for argument `i`, entry by entry, as real numbers.

        Returns `claimed` with its disproved entries corrected, a mask of those entries, and
        whether the function was smooth at every entry tried.
        """
        template = self._case.items[i]
        claims = as_real(claimed).reshape(-1)
        corrected, wrong = claims.clone(), torch.zeros_like(claims, dtype=torch.bool)

        def direction(fill: Callable[[Tensor], object]) -> Tensor:
            flat = torch.zeros_like(claims)
            fill(flat)
            return like(flat.view(as_real(template).shape), template)

        smooth = True
        for n in self._suspects(i, claims, direction, dice):
            along = direction(lambda flat, n=n: flat[n].fill_(1))  # type: ignore[misc]
            slope = self._slope(i, along)
            smooth = smooth and slope.smooth
            if slope.smooth and self._refutes(i, along, slope, float(claims[n])):
                corrected[n], wrong[n] = slope.value, True
        shape = as_real(template).shape
        return corrected.view(shape), wrong.view(shape), smooth

    def _suspects(
        self, i: int, claims: Tensor, direction: Callable[..., Tensor], dice: Dice
    ) -> list[int]:
        if len(claims) <= _EXHAUSTIVE:
            return list(range(len(claims)))
        if (broken := (~claims.isfinite()).nonzero()).numel():
            return [int(broken[0])]
        weights = dice.signed(claims)

        def error(start: int, stop: int) -> float:
            along = direction(lambda flat: flat[start:stop].copy_(weights[start:stop]))
            slope = self._slope(i, along)
            claim = inner(claims[start:stop], weights[start:stop])
            proved = math.isfinite(slope.value) and not slope.allows(claim, self._precision)
            return abs(claim - slope.value) if proved else 0.0

        start, stop = 0, len(claims)
        if not error(start, stop):
            return []
        while stop - start > 4:
            middle = (start + stop) // 2
            left = error(start, middle) >= error(middle, stop)
            start, stop = (start, middle) if left else (middle, stop)
        return list(range(start, stop))

    def _refutes(self, i: int, direction: Tensor, slope: Slope, claim: float) -> bool:
        if slope.allows(claim, self._precision):
            return False
        # A solver or a rounded intermediate makes a staircase, which a short step takes for flat.
        short = self._precision.step or 1.0
        longer = self._slope(i, direction, min(1e4 if slope.value == 0 else 100, 0.02 / short))
        return not (math.isfinite(longer.value) and longer.allows(claim, self._precision))

    def _slope(
        self, i: int, direction: Tensor, stretch: float = 1.0, enough: float = math.nan
    ) -> Slope:
        """From four points; or from two, if those already give `enough`, as they mostly do."""
        if self._precision.step is None:
            return _UNKNOWN
        step = self._precision.step * stretch
        try:
            up, down = (self._change(i, direction, k * step) for k in (1, -1))
            near = inner(self._weights, up - down) / (2 * step)
            if abs(near - enough) <= self._precision.of_largest * abs(near):
                return Slope(near, 0.0, 0.0)
            far_up, far_down = (self._change(i, direction, k * step) for k in (2, -2))
        except (Crash, RuntimeError, IndexError, AttributeError):  # Refused, or a new shape.
            return _UNKNOWN
        far = inner(self._weights, far_up - far_down) / (4 * step)
        # On a smooth curve the bend over two steps is four times that over one. At a kink it is
        # only twice as big.
        bend = far_up.add_(far_down).sub_(up.add_(down), alpha=4).abs_()
        magnitudes = self._weights.abs()
        wobble = 4 * abs(near - far) + 2 * inner(magnitudes, bend) / step
        size = inner(magnitudes, self._centre.abs()) + finite_peak(self._case.items[i]) * abs(near)
        value, rounding = (4 * near - far) / 3, 8 * self._precision.eps * size / step
        return Slope(value, wobble, rounding) if math.isfinite(value + wobble) else _UNKNOWN

    def _change(self, i: int, direction: Tensor, distance: float) -> Tensor:
        outputs = Run(
            self._function, self._case, self._seed, shift=(i, direction, distance)
        ).outputs
        return self._masked(self._joined(outputs)) - self._centre

    def _masked(self, flat: Tensor) -> Tensor:
        return flat if self._infinite is None else flat.masked_fill(self._infinite, 0)

    def _joined(self, outputs: Sequence[Any]) -> Tensor:
        parts = [as_real(outputs[k].detach()).reshape(-1) for k in self._used]
        return parts[0] if len(parts) == 1 else torch.cat(parts)

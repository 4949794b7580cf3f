"""Finite differences that know their own error, and so claim only what they can prove."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from gradsmith.checking.errors import CallError
from gradsmith.checking.execution.run import Run, Upstream
from gradsmith.checking.inputs.generator import RandomGenerator
from gradsmith.checking.numerics.tolerances import DOUBLE, Precision
from gradsmith.checking.options import AnyFunction
from gradsmith.checking.tensors import as_real, finite_peak, inner, is_finite, like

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

    def allows(self, claimed: float, precision: Precision, slack: float = 0.0) -> bool:
        relative = max(precision.relative, DOUBLE.relative)
        room = self.wobble + self.rounding + relative * abs(self.value) + slack
        return abs(claimed - self.value) <= room + 100 * precision.floor


_UNKNOWN = Slope(math.nan, math.inf, 0.0)


class Differences:
    """Slopes of `sum(upstream * function(case))`."""

    def __init__(
        self,
        function: AnyFunction,
        centre: Run,
        upstream: Upstream,
        precision: Precision,
        seed: int,
        rtol: float | None = None,
    ) -> None:
        """`centre` is the function's run on the case. `rtol` is the caller's, if any."""
        self._function, self._case, self._seed = function, centre.case, seed
        self._precision, self._rtol = precision, rtol or 0.0
        self._agreement = 2e-6 if precision.eps == DOUBLE.eps else 1e-3
        self._used = {k: grad for k, grad in enumerate(upstream) if grad is not None}
        self._weights = self._joined(upstream)
        self._centre = self._joined(centre.values)
        # An output of -inf, as from a mask, never moves. It would turn each difference into NaN.
        self._infinite = None if is_finite(self._centre) else self._centre.isinf()
        self._centre = self._masked(self._centre)

    def test(
        self, i: int, claimed: Tensor, rng: RandomGenerator
    ) -> Literal["agrees", "refuted", "unsure"]:
        """Try the `claimed` gradient for argument `i` along one random direction."""
        direction = rng.weights(self._case.items[i])
        claim = inner(claimed, direction)
        slope = self._slope(i, direction, enough=claim)
        if not slope.smooth:
            return "unsure"
        return "refuted" if self._refutes(i, direction, slope, claim) else "agrees"

    def entries(
        self, i: int, claimed: Tensor, rng: RandomGenerator
    ) -> tuple[Tensor, Tensor, list[bool]]:
        """The gradient for argument `i`, entry by entry, as real numbers.

        Returns `claimed` with its disproved entries corrected, a mask of those entries, and
        for each entry that was tried, whether the function is smooth there.
        """
        template = self._case.items[i]
        claims = as_real(claimed).reshape(-1)
        corrected, wrong = claims.clone(), torch.zeros_like(claims, dtype=torch.bool)

        def direction(fill: Callable[[Tensor], object]) -> Tensor:
            flat = torch.zeros_like(claims)
            fill(flat)
            return like(flat.view(as_real(template).shape), template)

        smooth, slack = [], self._rtol * finite_peak(claims) + self._precision.absolute
        for n in self._suspects(i, claims, direction, rng):
            along = direction(lambda flat, n=n: flat[n].fill_(1))  # type: ignore[misc]
            slope = self._slope(i, along)
            smooth.append(slope.smooth)
            if slope.smooth and self._refutes(i, along, slope, float(claims[n]), slack):
                corrected[n], wrong[n] = slope.value, True
        shape = as_real(template).shape
        return corrected.view(shape), wrong.view(shape), smooth

    def _suspects(
        self, i: int, claims: Tensor, direction: Callable[..., Tensor], rng: RandomGenerator
    ) -> list[int]:
        if len(claims) <= _EXHAUSTIVE:
            return list(range(len(claims)))
        if (broken := (~claims.isfinite()).nonzero()).numel():
            return [int(broken[0])]
        weights = rng.weights(claims)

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

    def _refutes(
        self, i: int, direction: Tensor, slope: Slope, claim: float, slack: float = 0.0
    ) -> bool:
        if slope.allows(claim, self._precision, slack):
            return False
        # A solver or a rounded intermediate makes a staircase, which a short step takes for flat.
        short, flat = self._precision.step or 1.0, slope.value == 0
        longer = self._slope(i, direction, min(1e4 if flat else 100, 0.02 / short))
        # If the longer step still sees single stairs, the function really is flat between them.
        if not math.isfinite(longer.value) or (flat and longer.wobble > 0.05 * abs(longer.value)):
            return True
        # Kinks on the way make the longer slope allow anything, so it has to be nearer as well.
        nearer = abs(longer.value - claim) < 0.5 * abs(slope.value - claim)
        return not (nearer and longer.allows(claim, self._precision, slack))

    def _slope(
        self, i: int, direction: Tensor, stretch: float = 1.0, enough: float = math.nan
    ) -> Slope:
        """From four points; or from two, if those already give `enough`, as they mostly do."""
        if self._precision.step is None:
            return _UNKNOWN
        step = self._precision.step * stretch
        try:
            up, down = (self._values(i, direction, k * step) for k in (1, -1))
            near = inner(self._weights, up - down) / (2 * step)
            if math.isfinite(near) and abs(near - enough) <= self._agreement * abs(near):
                return Slope(near, 0.0, 0.0)
            far_up, far_down = (self._values(i, direction, k * step) for k in (2, -2))
        except (CallError, RuntimeError, IndexError, AttributeError):  # Refused, or a new shape.
            return _UNKNOWN
        far = inner(self._weights, far_up - far_down) / (4 * step)
        # On a smooth curve the bend over two steps is four times that over one. At a kink it is
        # only twice as big.
        changes = torch.stack([far_up, far_down, up, down]).sub_(self._centre)
        bend = (changes[0] + changes[1]).sub_(changes[2] + changes[3], alpha=4).abs_()
        magnitudes = self._weights.abs()
        wobble = 4 * abs(near - far) + 2 * inner(magnitudes, bend) / step
        size = inner(magnitudes, self._centre.abs()) + finite_peak(self._case.items[i]) * abs(near)
        value, rounding = (4 * near - far) / 3, 8 * self._precision.eps * size / step
        return Slope(value, wobble, rounding) if math.isfinite(value + wobble) else _UNKNOWN

    def _values(self, i: int, direction: Tensor, distance: float) -> Tensor:
        run = Run(self._function, self._case, self._seed, shift=(i, direction, distance))
        return self._masked(self._joined(run.values))

    def _masked(self, flat: Tensor) -> Tensor:
        return flat if self._infinite is None else flat.masked_fill(self._infinite, 0)

    def _joined(self, outputs: Sequence[Any]) -> Tensor:
        parts = [as_real(outputs[k]).reshape(-1) for k in self._used]
        return parts[0] if len(parts) == 1 else torch.cat(parts)

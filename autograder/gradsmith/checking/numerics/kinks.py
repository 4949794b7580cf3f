"""Tell a wrong result from one of several right ones.

At a kink, a tie or a step there is no single right answer, and near a singular point rounding
decides. Both show as results that jump when the inputs move a hair, so the checker looks at
neighbouring points before it blames anything.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor

from gradsmith.checking.errors import CallError
from gradsmith.checking.execution.run import Gradients, Run, Upstream
from gradsmith.checking.inputs.case import BIG, Case
from gradsmith.checking.inputs.generator import RandomGenerator
from gradsmith.checking.numerics.tolerances import Precision, allowance
from gradsmith.checking.tensors import as_real, finite_peak, like

_FIRST_LOOK = 4
_PAIRS, _PAIRS_WHEN_BIG = 16, 2
#: Taking outputs one by one costs a backward pass for each, at every neighbour.
_MOST_TERMS = 400


def _neighbours(case: Case, precision: Precision, rng: RandomGenerator) -> Iterator[Case]:
    """Opposite pairs of nearby points. The first pair moves every entry the same way."""
    points = {i: as_real(case.items[i]) for i in case.wrt}
    reach = {i: x.abs().nan_to_num(0, 0, 0).clamp(min=1) for i, x in points.items()}
    for pair in range(_PAIRS if case.size < BIG else _PAIRS_WHEN_BIG):
        draw = rng.signed if pair else rng.uniform
        moves = {i: draw(x, 0.3, 1.0) * reach[i] for i, x in points.items()}
        for step in (precision.nudge, -precision.nudge):
            yield case.changed(
                {i: like(x.add(moves[i], alpha=step), case.items[i]) for i, x in points.items()}
            )


def _span(samples: Tensor, keep: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The least and greatest finite sample of each entry."""
    usable = samples.isfinite() if keep is None else samples.isfinite() & keep
    return samples.where(usable, torch.inf).amin(0), samples.where(usable, -torch.inf).amax(0)


def _terms(upstream: Upstream) -> Iterator[Upstream]:
    """Upstreams that add up to `upstream`, each with one entry that is not zero."""
    for k, grad in enumerate(upstream):
        if grad is not None:
            for index in map(tuple, grad.nonzero().tolist()):
                alone = torch.zeros_like(grad)
                alone[index] = grad[index]
                yield [alone if n == k else None for n in range(len(upstream))]


def unsettled_outputs(
    run: Callable[[Case], Run],
    case: Case,
    k: int,
    actual: Tensor,
    precision: Precision,
    rng: RandomGenerator,
) -> Tensor:
    """A mask of the entries of output `k` for which `actual` is as good as the reference's."""
    centre = as_real(run(case).values[k])
    samples = [centre]
    for neighbour in _neighbours(case, precision, rng):
        with suppress(CallError):
            sample = as_real(run(neighbour).values[k])
            if sample.shape == centre.shape:
                samples.append(sample)
    stack = torch.stack(samples)
    if not stack.is_floating_point():
        return (stack != centre).any(0)
    low, high = _span(stack)
    return (as_real(actual) - centre).abs() <= 10 * (high - low)


@dataclass(frozen=True)
class Tie:
    """Equal entries whose gradients have the wrong total, however it is shared out."""

    position: int
    value: float
    count: int
    total: float
    expected_total: float


class Neighbourhood:
    """Gradients at points around a case. All arguments' real entries form one flat vector."""

    def __init__(
        self,
        gradients: Callable[[Case], Gradients],
        case: Case,
        expected: Gradients,
        precision: Precision,
        scale: float,
        rng: RandomGenerator,
        claimed: Gradients | None = None,
    ) -> None:
        """With `claimed`, it stops sampling as soon as no further sample could count against it."""
        self._case = case
        self._point = self._flat(dict(enumerate(case.items)))
        self._expected = self._flat(expected)
        self._room = self._flat(
            {i: allowance(as_real(g), precision, scale) for i, g in expected.items()}
        )
        #: The neighbours that were tried, and those of them that gave a sample.
        self._neighbours: list[Case] = []
        self._sampled: list[Case] = []
        samples, neighbours = [], _neighbours(case, precision, rng)
        for most in (_FIRST_LOOK, None):
            self._neighbours += (batch := list(islice(neighbours, most)))
            for neighbour in batch:
                with suppress(CallError):
                    samples.append(self._flat(gradients(neighbour)))
                    self._sampled.append(neighbour)
            self._samples = torch.stack(samples or [self._expected])
            #: Whether the first look showed that `claimed` is right, in each entry and each tie.
            self.cleared = bool(most and claimed and samples and self._clears(claimed))
            if self.cleared:
                break

    def _clears(self, claimed: Gradients) -> bool:
        """More samples only widen a range, and only unsettle a tie's total."""
        flat = self._flat(claimed)
        if not self._within_range(flat).all():
            return False
        values, group, counts = self._point.unique(return_inverse=True, return_counts=True)
        entries = torch.cat([torch.stack([self._room, flat]), self._samples])
        totals = entries.new_zeros(len(entries), len(values)).index_add(-1, group, entries)
        room, total, (low, high) = totals[0], totals[1], _span(totals[2:])
        return bool(((counts == 1) | (high - low > room) | ((total - low).abs() <= room)).all())

    def within_range(self, actual: Gradients) -> dict[int, Tensor]:
        """Entries that lie between the slopes on either side: valid subgradients."""
        return self._split(self._within_range(self._flat(actual)))

    def _within_range(self, flat: Tensor) -> Tensor:
        low, high = _span(torch.cat([self._samples, self._expected[None]]))
        return (low - self._room <= flat) & (flat <= high + self._room)

    def within_summed_range(
        self, actual: Gradients, run: Callable[[Case], Run], upstream: Upstream
    ) -> dict[int, Tensor]:
        """Entries that are valid if each output may take its own side of its own edge.

        A shared argument, such as a quantiser's step, moves many outputs across their edges at
        once. No neighbour then shows the mixture that `<` at one end and `<=` at the other gives.
        """
        terms = list(islice(_terms(upstream), _MOST_TERMS + 1))
        if not terms or len(terms) > _MOST_TERMS or self._case.size > BIG:
            return self.within_range(actual)

        def shares(case: Case) -> Tensor:
            forward = run(case)
            return torch.stack([self._flat(forward.backward(term, keep=True)) for term in terms])

        low = high = shares(self._case)
        for neighbour in self._neighbours:
            with suppress(CallError):
                low, high = _span(torch.stack([low, high, shares(neighbour)]))
        flat = self._flat(actual)
        return self._split((low.sum(0) - self._room <= flat) & (flat <= high.sum(0) + self._room))

    def jumps(self, actual: Gradients) -> dict[int, Tensor]:
        """Entries that a tiny move changes by enough to explain how far `actual` is off."""
        low, high = _span(self._samples)
        gap = (self._flat(actual) - self._expected).abs()
        return self._split((high - low > self._room) & (gap <= 1e4 * (high - low)))

    def is_erratic(self) -> bool:
        """Whether the gradients around the point are far apart, so that none belongs to it."""
        low, high = _span(self._samples)
        return bool((high - low > 0.01 * max(1.0, finite_peak(self._expected))).any())

    def matches_expected(self) -> dict[int, Tensor]:
        low, high = _span(self._samples)
        near = (low - self._room <= self._expected) & (self._expected <= high + self._room)
        return self._split(near)

    def entangled(self, actual: Gradients) -> dict[int, Tensor]:
        """Entries whose slope depends on how other entries move, as in a tied maximum.

        Sampling cannot find every valid value for these, so only their totals are judged.
        """
        above = self._sides()
        spans = [_span(self._samples, side) for side in (above, ~above)]
        spread = torch.maximum(*(high - low for low, high in spans)).clamp(min=0)
        tangled = spread > self._room
        tangled |= torch.isin(self._point, self._point[tangled])
        gap = (self._flat(actual) - self._expected).abs()
        return self._split(tangled & (gap <= 100 * spread.max()))

    def miscounted_tie(self, actual: Gradients) -> Tie | None:
        """Moving equal entries together keeps the tie, so their total has one right value."""
        values, group, counts = self._point.unique(return_inverse=True, return_counts=True)

        def totals(entries: Tensor) -> Tensor:
            return entries.new_zeros(*entries.shape[:-1], len(values)).index_add(-1, group, entries)

        sampled, room = totals(self._samples), totals(self._room)
        low, high = _span(sampled)
        entry_low, entry_high = _span(self._samples)
        contested = totals((entry_high - entry_low > 100 * self._room).to(room.dtype)) > 0
        total = totals(self._flat(actual))
        settled = contested & (counts > 1) & (high - low <= room) & sampled.isfinite().all(0)
        wrong = settled & ((total - low).abs() > 10 * room)
        if not wrong.any():
            return None
        g = int(wrong.nonzero()[0])
        position = next(i for i, member in self._split(group == g).items() if member.any())
        return Tie(position, float(values[g]), int(counts[g]), float(total[g]), float(low[g]))

    def _sides(self) -> Tensor:
        """For each sample, the entries that were moved up."""
        if not self._sampled:
            return self._point[None] > 0
        stacks = (torch.stack([case.items[i] for case in self._sampled]) for i in self._case.wrt)
        return torch.cat([as_real(s[:, None]).flatten(1) for s in stacks], 1) > self._point

    def _flat(self, tensors: Gradients) -> Tensor:
        return torch.cat([as_real(tensors[i]).reshape(-1) for i in self._case.wrt])

    def _split(self, flat: Tensor) -> dict[int, Tensor]:
        shapes = {i: as_real(self._case.items[i]).shape for i in self._case.wrt}
        parts = flat.split([shape.numel() for shape in shapes.values()])
        return {i: part.view(shape) for (i, shape), part in zip(shapes.items(), parts, strict=True)}

"""Place a graph's boxes in rows: inputs at the top, the result at the bottom.

An edge's label is a box too, in a row of its own, and a long edge has a thin box in each row that
it crosses. So nothing overlaps, and no edge runs behind a node.
"""

from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from statistics import fmean, median

Size = tuple[float, float]

_GAP_X, _GAP_Y, _SWEEPS = 18.0, 15.0, 8


@dataclass(eq=False)
class Box:
    width: float
    height: float
    row: int
    #: The centre.
    x: float = 0.0
    y: float = 0.0
    above: list["Box"] = field(default_factory=list)
    below: list["Box"] = field(default_factory=list)


@dataclass(frozen=True)
class Layout:
    vertices: list[Box]
    #: For each edge, the boxes that it passes from producer to consumer. The first is its label.
    routes: list[list[Box]]
    row_heights: list[float]
    width: float
    height: float


def arrange(vertex_sizes: list[Size], edges: list[tuple[int, int, Size]]) -> Layout:
    """`edges` holds (producer, consumer, label size). Every vertex leads to vertex 0."""
    consumers: dict[int, list[int]] = {v: [] for v in range(len(vertex_sizes))}
    for producer, consumer, _ in edges:
        consumers[producer].append(consumer)
    depth: dict[int, int] = {}
    for v in TopologicalSorter(consumers).static_order():
        depth[v] = max((depth[c] + 2 for c in consumers[v]), default=0)

    vertices = [Box(*size, depth[v]) for v, size in enumerate(vertex_sizes)]
    routes = []
    for producer, consumer, size in edges:
        crossed = range(depth[producer] - 1, depth[consumer], -1)
        route = [Box(*(size if row == crossed[0] else (0.0, 0.0)), row) for row in crossed]
        chain = [vertices[producer], *route, vertices[consumer]]
        for upper, lower in zip(chain, chain[1:], strict=False):
            upper.below.append(lower)
            lower.above.append(upper)
        routes.append(route)

    rows = _rows(vertices[0], max(depth.values()) + 1)
    _spread(rows, routes)
    left = min(box.x - box.width / 2 for row in rows for box in row)
    heights, top = [max(box.height for box in row) for row in rows], 0.0
    for row, height in zip(reversed(rows), reversed(heights), strict=True):
        for box in row:
            box.x, box.y = box.x - left, top + height / 2
        top += height + _GAP_Y
    width = max(box.x + box.width / 2 for row in rows for box in row)
    return Layout(vertices, routes, heights, width, top - _GAP_Y)


def _rows(result: Box, count: int) -> list[list[Box]]:
    """Depth first from the result, so that each node's arguments start in their own order."""
    rows: list[list[Box]] = [[] for _ in range(count)]
    stack, seen = [result], set()
    while stack:
        box = stack.pop()
        if box not in seen:
            seen.add(box)
            rows[box.row].append(box)
            stack += reversed(box.above)
    return rows


def _spread(rows: list[list[Box]], routes: list[list[Box]]) -> None:
    """Pull each box towards its neighbours, sweeping up and down, and long edges into a line."""
    for row in rows[1:]:
        # The pull to the middle keeps a deep network from drifting sideways, layer by layer.
        _pack(row, {box: 0.8 * fmean(b.x for b in box.below) for box in row})
    for sweep in range(_SWEEPS):
        lanes = {box: x for r in routes if r[1:] for x in [median(b.x for b in r)] for box in r[1:]}
        for row in rows if sweep % 2 else reversed(rows):
            wish = {box: fmean(b.x for b in (*box.above, *box.below) or (box,)) for box in row}
            _pack(row, {box: lanes.get(box, wish[box]) for box in row}, keep=True)


def _pack(row: list[Box], wish: dict[Box, float], *, keep: bool = False) -> None:
    """Come as close to the wished positions as is possible without overlap."""
    if not keep:
        row.sort(key=lambda box: wish[box])
    offsets, edge = [], 0.0
    for box in row:
        offsets.append(edge + box.width / 2)
        edge += box.width + _GAP_X
    # Boxes that would collide move as one block, placed at the mean of their wishes.
    blocks: list[tuple[float, int]] = []
    for box, offset in zip(row, offsets, strict=True):
        total, count = wish[box] - offset, 1
        while blocks and blocks[-1][0] / blocks[-1][1] > total / count:
            earlier = blocks.pop()
            total, count = total + earlier[0], count + earlier[1]
        blocks.append((total, count))
    shifts = [total / count for total, count in blocks for _ in range(count)]
    for box, offset, shift in zip(row, offsets, shifts, strict=True):
        box.x = offset + shift

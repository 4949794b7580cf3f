"""A graph as SVG, and as text."""

from html import escape

from gradsmith.notebook import host
from gradsmith.notebook.graph.layout import Box, Size, arrange
from gradsmith.notebook.graph.model import Graph, in_bytes

_CHARACTER, _LINE, _MARGIN, _WIDEST_UNSCROLLED = 7.3, 16.0, 14.0, 1000
_INK, _FAINT, _VALUE, _GRADIENT = "#1a1a1a", "#555555", "#00609c", "#b34700"
_MISSING, _DASHES = "#a02c6d", 'stroke-dasharray="6 4"'
_COLOURS = {
    "leaf": ("#dcedf8", "#0072B2"),
    "builtin": ("#f2f2f2", "#8a8a8a"),
    "custom": ("#d9f3ea", "#009E73"),
    "constant": ("#fbeaf3", _MISSING),
    "result": ("#ffffff", "#1a1a1a"),
}
Line = tuple[str, str]


def _size(lines: list[Line], pad_x: float, pad_y: float) -> Size:
    return _CHARACTER * max(len(text) for text, _ in lines) + pad_x, _LINE * len(lines) + pad_y


def _text(box: Box, lines: list[Line], *, bold: bool = False) -> str:
    top = box.y - _LINE * len(lines) / 2 + 12
    return "".join(
        f'<text x="{box.x:.1f}" y="{top + n * _LINE:.1f}" fill="{colour}" '
        f'font-weight="{"bold" if bold and not n else "normal"}">{escape(text)}</text>'
        for n, (text, colour) in enumerate(lines)
    )


def _rectangle(box: Box, radius: float, attributes: str) -> str:
    return (
        f'<rect x="{box.x - box.width / 2:.1f}" y="{box.y - box.height / 2:.1f}" '
        f'width="{box.width:.1f}" height="{box.height:.1f}" rx="{radius}" {attributes}/>'
    )


class Drawing:
    """One layout of a graph, which can be drawn at any step of its backward pass."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._boxes = [
            [(v.title, _INK), *((line, _FAINT) for line in v.lines)] for v in graph.vertices
        ]
        for step in graph.steps:
            if graph.vertices[step.vertex].style == "leaf":
                self._boxes[step.vertex].append((f"grad {step.received[0]}", _GRADIENT))
        self._labels = [
            [
                (e.value, _MISSING) if e.missing else (f"↓ {e.value}", _VALUE),
                *([(f"↑ {e.gradient}", _GRADIENT)] if e.gradient else []),
            ]
            for e in graph.edges
        ]
        sized = zip(graph.edges, self._labels, strict=True)
        self._layout = arrange(
            [_size(lines, 22, 10) for lines in self._boxes],
            [(edge.producer, edge.consumer, _size(lines, 8, 2)) for edge, lines in sized],
        )
        self._key = self._legend()
        self._width = max(self._layout.width, _size(self._key, 0, 0)[0]) + 2 * _MARGIN

    def html(self, steps: int | None = None) -> str:
        """The picture after `steps` steps, or after them all."""
        fits = self._width <= _WIDEST_UNSCROLLED
        image = host.image(
            "image/svg+xml", self.svg(steps).encode(), self.alt(), self._width, shrink=fits
        )
        return f'<div style="max-height:900px;overflow:auto">{image}</div>'

    def svg(self, steps: int | None = None) -> str:
        graph, layout = self._graph, self._layout
        done = {0, *(step.vertex for step in graph.steps[:steps])}
        active = graph.steps[steps - 1].vertex if steps else None
        parts = [self._curve(n, active) for n in range(len(graph.edges))]
        for edge, route, lines in zip(graph.edges, layout.routes, self._labels, strict=True):
            visible = lines if edge.consumer in done else lines[:1]
            label = Box(*_size(visible, 8, 2), route[0].row, route[0].x, route[0].y)
            parts += [_rectangle(label, 4, 'fill="#ffffff"'), _text(label, visible)]
        for v, (vertex, box) in enumerate(zip(graph.vertices, layout.vertices, strict=True)):
            fill, stroke = _COLOURS[vertex.style]
            border = f'"{_GRADIENT}" stroke-width="3.5"' if v == active else f'"{stroke}"'
            radius = 12 if vertex.style in ("leaf", "constant", "result") else 3
            parts.append(_rectangle(box, radius, f'fill="{fill}" stroke={border}'))
            shown = None if v in done else 1 + len(vertex.lines)
            parts.append(_text(box, self._boxes[v][:shown], bold=True))
        key_height = _size(self._key, 0, 0)[1]
        parts.append(
            _text(Box(0, 0, 0, layout.width / 2, layout.height + 12 + key_height / 2), self._key)
        )
        height = layout.height + key_height + 8 + 2 * _MARGIN
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {self._width:.0f} {height:.0f}" '
            f'width="{self._width:.0f}" height="{height:.0f}" font-size="12" text-anchor="middle" '
            'font-family="DejaVu Sans Mono,Menlo,Consolas,monospace">'
            '<rect width="100%" height="100%" fill="#ffffff"/>'
            f'<g transform="translate({(self._width - layout.width) / 2:.1f} {_MARGIN})">'
            f"{''.join(parts)}</g></svg>"
        )

    def _legend(self) -> list[Line]:
        graph = self._graph
        lines = [("↓ value or shape, going forward", _VALUE)] if graph.edges else [("", _INK)]
        if graph.steps:
            lines.append(("↑ gradient, coming back", _GRADIENT))
        if any(edge.missing for edge in graph.edges):
            lines.append(("dashed: a dependence that autograd did not record", _MISSING))
        if graph.saved_bytes:
            lines.append(
                (f"{in_bytes(graph.saved_bytes)} saved, counting each tensor once", _FAINT)
            )
        if graph.left_out:
            lines.append((f"{graph.left_out} nodes further from the result are not drawn", _FAINT))
        return lines

    def _curve(self, n: int, active: int | None) -> str:
        edge, layout = self._graph.edges[n], self._layout
        start, end = layout.vertices[edge.producer], layout.vertices[edge.consumer]
        route = layout.routes[n]
        x, y = _port(start, route[0]), start.y + start.height / 2
        path = f"M{x:.1f} {y:.1f}"
        stops = [(start, x), *((box, box.x) for box in route), (end, _port(end, route[-1]))]
        for box, next_x in stops:
            half = layout.row_heights[box.row] / 2
            if box is not start:  # Bend only in the gap between rows.
                middle = (y + box.y - half) / 2
                path += f"C{x:.1f} {middle:.1f} {next_x:.1f} {middle:.1f} "
                path += f"{next_x:.1f} {box.y - half:.1f}"
            x, y = next_x, box.y - box.height / 2 if box is end else box.y + half
            path += f"V{y:.1f}"
        lit = active in (edge.producer, edge.consumer)
        stroke = f'"{_GRADIENT}" stroke-width="2.2"' if lit else '"#8a8a8a" stroke-width="1.3"'
        if edge.missing:
            stroke = f'"{_MISSING}" stroke-width="2.2" {_DASHES}'
        return f'<path d="{path}" fill="none" stroke={stroke}/>'

    def alt(self) -> str:
        lines = self.text().splitlines()
        more = f"; and {len(lines) - 12} more edges" if lines[12:] else ""
        return f"Autograd graph. {'; '.join(lines[:12])}{more}."

    def text(self) -> str:
        vertices = self._graph.vertices
        lines = [
            f"{vertices[e.producer].title} -> {vertices[e.consumer].title}: {e.value}"
            + (f", gradient {e.gradient}" if e.gradient else "")
            for e in reversed(self._graph.edges)
        ]
        return "\n".join(lines) or " ".join([vertices[0].title, *vertices[0].lines])


def _port(box: Box, towards: Box) -> float:
    """Where an edge meets a box: as near to its next stop as the box's width allows."""
    reach = max(0.0, box.width / 2 - 14)
    return min(max(towards.x, box.x - reach), box.x + reach)

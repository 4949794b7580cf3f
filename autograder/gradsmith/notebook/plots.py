"""Pictures in the course's style: colour-blind-safe, on their own white ground, with alt text."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gradsmith.notebook import host

_OKABE_ITO = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
_STYLE = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 11,
    "figure.constrained_layout.h_pad": 0.1,
    "figure.constrained_layout.w_pad": 0.1,
    "font.size": 10,
    "image.cmap": "cividis",
    "legend.frameon": False,
    "lines.linewidth": 2,
}
_PIXELS_PER_INCH, _SHARPNESS = 96, 1.5


class Canvas:
    """A figure that pyplot knows nothing about, so a failure leaves no half-drawn plot behind."""

    def __init__(self, alt: str, rows: int, columns: int, size: tuple[float, float] | None) -> None:
        self._alt, self._grid = alt, (rows, columns)
        self._size = size or (min(9.0, 1.6 + 3.7 * columns), 3.2 * rows)
        self.html = ""

    @contextmanager
    def axes(self) -> Iterator[Any]:
        import matplotlib.style
        from matplotlib.figure import Figure
        from matplotlib.rcsetup import cycler

        cycle = {"axes.prop_cycle": cycler(color=_OKABE_ITO)}
        with matplotlib.style.context(["default", _STYLE | cycle]):
            figure = Figure(figsize=self._size, layout="constrained")
            yield figure.subplots(*self._grid)
            png = io.BytesIO()
            figure.savefig(png, dpi=_PIXELS_PER_INCH * _SHARPNESS, metadata={"Software": None})
        width = self._size[0] * _PIXELS_PER_INCH
        self.html = host.image("image/png", png.getvalue(), self._alt, width)


@contextmanager
def plot(
    alt: str, *, rows: int = 1, columns: int = 1, size: tuple[float, float] | None = None
) -> Iterator[Any]:
    """Give matplotlib axes to draw on, then show them. `alt` says what the picture shows."""
    canvas = Canvas(alt, rows, columns, size)
    with canvas.axes() as axes:
        yield axes
    host.show(canvas.html, f"[Picture: {alt}]")

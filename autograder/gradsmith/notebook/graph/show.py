"""`show_graph`."""

from collections.abc import Mapping

from torch import Tensor

from gradsmith.notebook import host
from gradsmith.notebook.graph import model
from gradsmith.notebook.graph.drawing import Drawing


def show_graph(
    tensor: Tensor,
    names: Mapping[str, Tensor] | None = None,
    *,
    gradients: bool = False,
    saved: bool = True,
    missing: Mapping[str, str] | None = None,
) -> None:
    """Draw the autograd graph that ends in `tensor`. Outside a notebook, print its edges.

    Args:
        tensor: The result.
        names: Tensors to label, such as `dict(w=w, z=z)` or `dict(model.named_parameters())`.
            A graph does not keep its intermediate values, so only these show theirs.
        gradients: Also run backward from a gradient of ones, and write what flows on each edge.
            The graph stays usable and no `.grad` changes, but hooks do fire.
        saved: List the tensors that each node keeps for backward, with their bytes.
        missing: Edges that autograd did not record, to draw dashed. `{"d": "x"}` says that the
            constant `d`, which some node has saved, was computed from `x`. Both are in `names`.
    """
    drawing = Drawing(model.read(tensor, names, gradients=gradients, saved=saved, missing=missing))
    host.show(drawing.html(), drawing.text())

"""Read an autograd graph into plain data, and record a backward pass through it."""

import re
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor
from torch.autograd.graph import Node, get_gradient_edge

from gradsmith.checking.execution.run import walk
from gradsmith.checking.execution.saved_memory import ctx_contents
from gradsmith.checking.torch_compat import is_custom, saved_tensors

MAX_NODES = 600
_SHORT = 4
_NAMESPACE = re.compile(r"(\w+|\(anonymous namespace\))::")


@dataclass
class Vertex:
    title: str
    style: Literal["leaf", "builtin", "custom", "constant", "result"]
    lines: list[str] = field(default_factory=list)


@dataclass
class Edge:
    """A tensor that `producer` made and `consumer` used. Its gradient travels the other way."""

    producer: int
    consumer: int
    value: str
    gradient: str = ""
    #: The value depends on the producer, but autograd has no record of that.
    missing: bool = False


@dataclass
class Step:
    """One node's turn in the backward pass."""

    vertex: int
    received: list[str]
    sent: list[str]


@dataclass
class Graph:
    #: The first vertex stands for the result itself.
    vertices: list[Vertex]
    edges: list[Edge]
    saved_bytes: int
    left_out: int
    steps: list[Step] = field(default_factory=list)


def summary(tensor: Tensor | None) -> str:
    """A few values in full; for more, the norm."""
    if tensor is None:
        return "None"
    tensor = tensor.detach().to_dense()
    if tensor.numel() > _SHORT or tensor.is_meta:
        return _shape(tensor.shape) if tensor.is_meta else f"norm {float(tensor.norm()):.3g}"
    if not tensor.dim():
        return f"{tensor.item() + 0:.3g}"
    return f"[{', '.join(summary(row) for row in tensor)}]"


def _shape(shape: Any) -> str:
    return "×".join(map(str, shape)) if len(shape) > 1 else f"({shape[0]},)" if shape else "scalar"


def in_bytes(count: float) -> str:
    for unit in ("B", "kB", "MB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} GB"


def _saved(node: Node) -> Iterator[tuple[str, Any]]:
    """What a node keeps. Drawing it never recomputes anything."""
    for tensor in saved_tensors(node):
        yield "saves", tensor
    for name, kept in ctx_contents(node):
        yield f"ctx.{name}:", kept


class _Reader:
    def __init__(self, result: Tensor, names: Mapping[str, Tensor], saved: bool) -> None:
        self._saved, self._storages = saved, dict[int, int]()
        self._names = {id(tensor): name for name, tensor in names.items()}
        self._memory = {
            (t.data_ptr(), t.shape): name for name, t in names.items() if t.layout == torch.strided
        }
        tracked = [tensor for tensor in (result, *names.values()) if tensor.requires_grad]
        self._known = {tuple(get_gradient_edge(tensor)[:2]): tensor for tensor in tracked}
        self.graph = Graph([Vertex(self._names.get(id(result), "result"), "result")], [], 0, 0)
        self.index: dict[Node, int] = {}
        #: For each node, its edges by position in `next_functions`.
        self.inputs: dict[Node, dict[int, Edge]] = {}
        self._queue: deque[Node] = deque()

        root = get_gradient_edge(result)
        self._link(root.node, root.output_nr, 0)
        while self._queue:
            node = self._queue.popleft()
            for position, (child, slot) in enumerate(node.next_functions):
                if child is not None and (child in self.index or len(self.index) < MAX_NODES):
                    self.inputs[node][position] = self._link(child, slot, self.index[node])
        self.graph.saved_bytes = sum(self._storages.values())
        self.graph.left_out = sum(1 for _ in walk([root.node])) - len(self.index)

    def _link(self, node: Any, slot: int, consumer: int) -> Edge:
        if node not in self.index:
            self.index[node], self.inputs[node] = len(self.graph.vertices), {}
            self.graph.vertices.append(self._vertex(node))
            self._queue.append(node)
        leaf = getattr(node, "variable", None) if not is_custom(node) else None
        tensor = self._known.get((node, slot), leaf)
        if tensor is None or tensor.numel() > _SHORT:
            value = _shape(node._input_metadata[slot].shape if tensor is None else tensor.shape)
        else:
            value = summary(tensor)
        if leaf is None and consumer and id(tensor) in self._names:
            short = tensor is not None and tensor.numel() <= _SHORT
            value = f"{self._names[id(tensor)]}{' =' if short else ':'} {value}"
        self.graph.edges.append(Edge(self.index[node], consumer, value))
        return self.graph.edges[-1]

    def add_constant(self, name: str, constant: Tensor, origin: str, source: Tensor) -> None:
        """Put `constant` above the nodes that saved it, with its missing edge from `source`."""
        graph, place = self.graph, (constant.data_ptr(), constant.shape)
        users = [
            vertex
            for node, vertex in self.index.items()
            if any(
                isinstance(kept, Tensor)
                and kept.layout == torch.strided
                and (kept.data_ptr(), kept.shape) == place
                for _, kept in _saved(node)
            )
        ]
        if not users:
            raise ValueError(f"No node in this graph has saved {name}, so it cannot be placed.")
        here = len(graph.vertices)
        graph.vertices.append(Vertex(name, "constant", ["no history"]))
        value = summary(constant) if constant.numel() <= _SHORT else _shape(constant.shape)
        graph.edges += [Edge(here, user, value) for user in users]
        start = self.index.get(get_gradient_edge(source).node)
        if start is None:
            start = len(graph.vertices)
            graph.vertices.append(Vertex(origin, "leaf"))
        graph.edges.append(Edge(start, here, "missing edge", missing=True))

    def _vertex(self, node: Any) -> Vertex:
        if type(node).__name__ == "AccumulateGrad":
            return Vertex(self._names.get(id(node.variable), "leaf"), "leaf")
        vertex = Vertex(_NAMESPACE.sub("", node.name()), "custom" if is_custom(node) else "builtin")
        for verb, kept in _saved(node) if self._saved else ():
            if isinstance(kept, Tensor) and kept.layout == torch.strided:
                address, size = kept.untyped_storage().data_ptr(), kept.untyped_storage().nbytes()
                what = self._memory.get((kept.data_ptr(), kept.shape), _shape(kept.shape))
            else:
                address, size, what = id(kept), getattr(kept, "nbytes", 0), _shape(kept.shape)
            self._storages[address] = size
            vertex.lines.append(f"{verb} {what}, {in_bytes(size)}")
        if len(vertex.lines) > 5:
            vertex.lines[4:] = [f"and {len(vertex.lines) - 4} more"]
        return vertex


def read(
    result: Tensor,
    names: Mapping[str, Tensor] | None,
    *,
    gradients: bool,
    saved: bool,
    missing: Mapping[str, str] | None = None,
) -> Graph:
    names, missing = dict(names or {}), dict(missing or {})
    for name, tensor in {"The first argument": result, **names}.items():
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} should be a tensor, and is a {type(tensor).__name__}.")
    for name, origin in missing.items():
        _need_a_cut(names, name, origin)
    if not result.requires_grad:
        title = next((name for name, tensor in names.items() if tensor is result), "result")
        return Graph(
            [Vertex(title, "result", ["does not require grad,", "so it has no graph"])], [], 0, 0
        )
    with torch.enable_grad():
        reader = _Reader(result, names, saved)
        for name, origin in missing.items():
            reader.add_constant(name, names[name], origin, names[origin])
    if gradients:
        _record_backward(reader, result, list(names.values()))
    return reader.graph


def _need_a_cut(names: Mapping[str, Tensor], name: str, origin: str) -> None:
    for wanted in (name, origin):
        if wanted not in names:
            raise ValueError(f"missing= mentions {wanted!r}, which is not among the names.")
    if names[name].requires_grad:
        raise ValueError(f"{name} requires grad, so autograd does not take it for a constant.")
    if not names[origin].requires_grad:
        raise ValueError(f"{origin} does not require grad, so no edge could start there.")


def _record_backward(reader: _Reader, result: Tensor, named: list[Tensor]) -> None:
    """Run backward from a gradient of ones, keeping the graph and leaving each `.grad` alone."""
    graph = reader.graph

    def record(node: Node, sent: Any, received: Any) -> None:
        for position, edge in reader.inputs[node].items():
            edge.gradient = summary(sent[position])
        to = [
            f"{e.gradient} to {graph.vertices[e.producer].title}"
            for e in reader.inputs[node].values()
        ]
        graph.steps.append(Step(reader.index[node], [summary(grad) for grad in received], to))

    everything: list[Any] = list(walk([get_gradient_edge(result).node]))
    leaves = [node.variable for node in everything if type(node).__name__ == "AccumulateGrad"]
    seed = torch.ones_like(result)
    graph.edges[0].gradient = summary(seed) if seed.numel() <= _SHORT else "ones"
    with ExitStack() as stack:
        for node, vertex in reader.index.items():
            if graph.vertices[vertex].style != "leaf":
                stack.enter_context(node.register_hook(lambda s, r, node=node: record(node, s, r)))
        for tensor in (t for t in (result, *named) if t.retains_grad):
            stack.callback(setattr, tensor, "grad", tensor.grad)
        totals = torch.autograd.grad(result, leaves, seed, retain_graph=True, allow_unused=True)
    for leaf, total in zip(leaves, totals, strict=True):
        if (vertex_of_leaf := reader.index.get(get_gradient_edge(leaf).node)) is not None:
            graph.steps.append(Step(vertex_of_leaf, [summary(total)], []))

"""Call a function on copies of a case's tensors, then send gradients back through it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torch.autograd.graph import Node

from gradsmith.checking.case import Case, flatten
from gradsmith.checking.isolation import seed_everything
from gradsmith.checking.options import AnyFunction

#: One `grad_output` for each output, or None where that output is unused.
Upstream = Sequence[Tensor | None]
#: A gradient for each position in `Case.wrt`.
Gradients = dict[int, Tensor]
#: An argument's position, and a direction and distance in which to move it.
Shift = tuple[int, Tensor, float]


class Crash(Exception):  # noqa: N818
    """The called code raised `error`."""

    def __init__(self, stage: Literal["forward", "backward"], error: BaseException) -> None:
        super().__init__(stage, error)
        self.stage, self.error = stage, error


def copy(tensor: Tensor) -> Tensor:
    """A copy with the same strides that is not a view.

    In-place Functions refuse a leaf, and torch gets their gradients wrong on some views.
    """
    if tensor.is_contiguous() or _overlaps(tensor):
        return tensor.clone(memory_format=torch.contiguous_format)
    empty = tensor.new_empty_strided(tensor.shape, tensor.stride())
    return empty.copy_(tensor)


def _overlaps(tensor: Tensor) -> bool:
    reach = 0
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += stride * (size - 1)
    return False


def feed(case: Case, items: Sequence[Any], shift: Shift | None = None) -> list[Any]:
    """What the function receives in place of `items`."""
    fed = list(items)
    for i, item in enumerate(items):
        if shift is not None and i == shift[0]:
            fed[i] = torch.add(item, shift[1], alpha=shift[2])
        elif isinstance(item, Tensor):
            fed[i] = copy(item)
    for i in case.symmetric:
        if fed[i].dim() > 1 and fed[i].shape[-1] == fed[i].shape[-2]:
            fed[i] = (fed[i] + fed[i].mH) / 2
    return fed


class Run:
    """One forward call. Raises `Crash` if the call does."""

    def __init__(
        self,
        function: AnyFunction,
        case: Case,
        seed: int,
        before_call: Callable[[list[Any]], None] | None = None,
        shift: Shift | None = None,
    ) -> None:
        self.case = case
        self.leaves = {i: case.items[i].detach().requires_grad_() for i in case.wrt}
        items = [self.leaves.get(i, item) for i, item in enumerate(case.items)]
        self.fed = feed(case, items, shift)
        #: The positions for which the last backward produced None.
        self.absent: set[int] = set()
        self.sparse = False
        if before_call:
            before_call(self.fed)
        seed_everything(seed, case.device)
        try:
            result = function(*case.arguments(self.fed))
        except (Exception, SystemExit) as error:
            raise Crash("forward", error) from None
        self.outputs = flatten(result)
        self.in_a_list = isinstance(result, list | dict)

    def tracked(self, position: int) -> bool:
        output = self.outputs[position]
        return isinstance(output, Tensor) and output.requires_grad

    def backward(self, upstream: Upstream, *, keep: bool = False, lend: bool = False) -> Gradients:
        """Gradients for `case.wrt`, with zeros for None. `lend` hands over `upstream` uncopied."""
        pairs = [
            (self.outputs[k], grad if lend else _spare(grad))
            for k, grad in enumerate(upstream)
            if grad is not None and self.tracked(k)
        ]
        found: Sequence[Tensor | None] = [None] * len(self.leaves)
        if pairs:
            outputs, grads = zip(*pairs, strict=True)
            try:
                found = torch.autograd.grad(
                    outputs, list(self.leaves.values()), grads, keep, allow_unused=True
                )
            except (Exception, SystemExit) as error:
                raise Crash("backward", error) from None
        self.absent = {i for i, grad in zip(self.leaves, found, strict=True) if grad is None}
        self.sparse = any(grad is not None and grad.layout != torch.strided for grad in found)
        return {
            i: torch.zeros_like(leaf) if grad is None else grad.detach().to_dense()
            for (i, leaf), grad in zip(self.leaves.items(), found, strict=True)
        }

    def nodes(self) -> Iterator[Node]:
        return walk(out.grad_fn for out in self.outputs if isinstance(out, Tensor))


def walk(roots: Iterable[Node | None]) -> Iterator[Node]:
    """Every node that `roots` lead to, once each."""
    stack, seen = list(roots), set()
    while stack:
        node = stack.pop()
        if node is not None and node not in seen:
            seen.add(node)
            yield node
            stack += [child for child, _ in node.next_functions]


def _spare(grad: Tensor) -> Tensor:
    """A copy that backward may damage. An expanded gradient, as `sum` sends, stays expanded."""
    if grad.numel() > 1 and not any(grad.stride()):
        return grad[(0,) * grad.dim()].clone().expand(grad.shape)
    return copy(grad)


def is_custom(node: Node) -> bool:
    """Whether the node was written outside torch, in Python or in C++."""
    if isinstance(node, torch.autograd.function.BackwardCFunction):
        return True
    # torch gives each of its own nodes a Python type. Foreign C++ nodes share this one.
    return type(node).__name__ == "CppFunction"

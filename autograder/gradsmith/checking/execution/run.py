"""Call a function on copies of a case's tensors, then send gradients back through it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import Node

from gradsmith import forking
from gradsmith.checking import torch_compat
from gradsmith.checking.errors import CallError
from gradsmith.checking.execution.global_state import seed_everything
from gradsmith.checking.execution.timeout import count_call
from gradsmith.checking.inputs.case import Case
from gradsmith.checking.inputs.nesting import flatten
from gradsmith.checking.options import AnyFunction
from gradsmith.checking.tensors import copy, in_precision, is_continuous, is_expanded

#: One `grad_output` for each output, or None where that output is unused.
Upstream = Sequence[Tensor | None]
#: A gradient for each position in `Case.wrt`.
Gradients = dict[int, Tensor]
#: An item's position, and a direction and distance in which to move it.
Shift = tuple[int, Tensor, float]


@dataclass(frozen=True)
class InFloat64:
    """A function that `Run` gives its inputs and parameters in float64."""

    function: AnyFunction

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)


def feed(
    case: Case, items: Sequence[Any], shift: Shift | None = None, copied: Sequence[int] = ()
) -> list[Any]:
    """What the function receives in place of `items`, of which some may be `copied` already."""
    fed = [copy(x) if isinstance(x, Tensor) and i not in copied else x for i, x in enumerate(items)]
    if shift is not None:
        fed[shift[0]] = torch.add(items[shift[0]], shift[1], alpha=shift[2])
    for i in case.calling.symmetric:
        if fed[i].dim() > 1 and fed[i].shape[-1] == fed[i].shape[-2]:
            fed[i] = (fed[i] + fed[i].mH) / 2
    return fed


def seed_call(case: Case, seed: int) -> None:
    if case.calling.random:  # Seeding every generator costs as much as a small call does.
        seed_everything(seed, case.device)
        if case.calling.state:
            case.calling.state.seed(seed)


def call(function: AnyFunction, case: Case, fed: Sequence[Any], seed: int) -> Any:
    """Call `function` in the way that the case asks for, with the state as at the start."""
    calling = case.calling
    if calling.state is not None:
        calling.state.reset()
        _load(case, fed)
    if calling.random:
        seed_call(case, seed)
    if calling.autocast is None:
        return function(*case.arguments(fed))
    with torch.autocast(calling.device.type, calling.autocast):
        return function(*case.arguments(fed))


def _load(case: Case, fed: Sequence[Any]) -> None:
    if state := case.calling.state:
        arity = case.calling.arity
        state.load(fed[arity:], [i in case.wrt for i in range(arity, len(fed))])


class Run:
    """One forward call. Raises `CallError` if the call does."""

    def __init__(
        self,
        function: AnyFunction,
        case: Case,
        seed: int,
        before_call: Callable[[list[Any]], None] | None = None,
        shift: Shift | None = None,
        lean: bool = False,
    ) -> None:
        """A `lean` run saves two copies. The function gets leaves, which it cannot change in
        place, and `values` are good only until the next call or backward pass.
        """
        self.case, self.function = case, function
        items, arity = list(case.items), case.calling.arity
        #: What is differentiated, by position. A parameter may have a twin in the reference.
        self.leaves: dict[int, list[Tensor]] = {}
        for i in case.wrt:
            if i < arity:
                items[i] = (copy(items[i]) if lean else items[i].detach()).requires_grad_()
                self.leaves[i] = [items[i]]
            elif case.calling.state:
                self.leaves[i] = case.calling.state.held[i - arity].tensors
        if type(function) is InFloat64:
            items = [in_precision(x, torch.float64) if is_continuous(x) else x for x in items]
        self.fed = feed(case, items, shift, case.free if lean else ())
        #: The positions for which the last backward produced None.
        self.absent: set[int] = set()
        self.sparse = False
        if before_call:
            before_call(self.fed)
        self._announce("forward")
        try:
            result = call(function, case, self.fed, seed)
        except (Exception, SystemExit) as error:
            raise CallError("forward", error) from None
        self.outputs = flatten(result)
        #: The outputs as forward left them. A reversible layer frees or overwrites them later.
        self.values = [
            (y.detach() if lean else y.detach().clone()) if isinstance(y, Tensor) else y
            for y in self.outputs
        ]
        self.in_a_list = isinstance(result, list | dict)

    def tracked(self, position: int) -> bool:
        output = self.outputs[position]
        return isinstance(output, Tensor) and output.requires_grad

    def backward(self, upstream: Upstream, *, keep: bool = False, lend: bool = False) -> Gradients:
        """Gradients for `case.wrt`, with zeros for None. `lend` hands over `upstream` uncopied."""
        return backward_together([(self, upstream)], keep=keep, lend=lend)[0]

    def nodes(self) -> Iterator[Node]:
        return walk(out.grad_fn for out in self.outputs if isinstance(out, Tensor))

    def _by_position(self, found: Iterator[Tensor | None]) -> Gradients:
        gradients, self.absent, self.sparse = {}, set(), False
        for i, twins in self.leaves.items():
            template, total = self.case.items[i], None
            for _ in twins:
                if (grad := next(found)) is not None:
                    if grad.layout != torch.strided:
                        grad, self.sparse = grad.to_dense(), True
                    total = grad if total is None else total + grad
            if total is None:
                self.absent.add(i)
                total = torch.zeros_like(template)
            total = total.detach() if total.requires_grad else total
            gradients[i] = total if total.dtype == template.dtype else total.to(template.dtype)
        return gradients

    def _announce(self, stage: str) -> None:
        count_call()
        if forking.Child.current:
            case = self.case
            forking.leave_note(stage=stage, who=id(self.function), note=case.note, size=case.size)
            if case.note:
                forking.leave_note(varied=1)


def backward_together(
    runs: Sequence[tuple[Run, Upstream]], *, keep: bool = False, lend: bool = False
) -> list[Gradients]:
    """One backward pass through the graphs of several runs. Only one may have a module's state."""
    outputs, grads, leaves = [], [], []
    for run, upstream in runs:
        for output, grad in zip(run.outputs, upstream, strict=False):
            if grad is not None and isinstance(output, Tensor) and output.requires_grad:
                outputs.append(output)
                grads.append(grad if lend else _spare(grad))
        for twins in run.leaves.values():
            leaves += twins
    found: Sequence[Tensor | None] = [None] * len(leaves)
    if outputs and leaves:
        last = runs[-1][0]
        _load(last.case, last.fed)
        last._announce("backward")
        try:
            if last.case.calling.accumulate:
                found = _accumulate(outputs, grads, leaves)
            else:
                found = torch_compat.run_backward(outputs, grads, leaves, keep)
        except (Exception, SystemExit) as error:
            raise CallError("backward", error) from None
    each = iter(found)
    return [run._by_position(each) for run, _ in runs]


def _accumulate(
    outputs: list[Tensor], grads: list[Tensor], leaves: list[Tensor]
) -> list[Tensor | None]:
    """`.backward()` writes to every leaf in the graph, and some may be the caller's."""
    reached = graph_leaves(walk(output.grad_fn for output in outputs))
    before = [(leaf, leaf.grad) for leaf in (*leaves, *reached)]
    try:
        for leaf, _ in before:
            leaf.grad = None
        # Part of the graph may be the caller's too, so none of it is freed.
        torch_compat.run_backward(outputs, grads, (), keep=True)
        return [leaf.grad for leaf in leaves]
    finally:
        for leaf, grad in before:
            leaf.grad = grad


def walk(roots: Iterable[Node | None]) -> Iterator[Node]:
    """Every node that `roots` lead to, once each."""
    stack, seen = list(roots), set()
    while stack:
        node = stack.pop()
        if node is not None and node not in seen:
            seen.add(node)
            yield node
            stack += [child for child, _ in node.next_functions]


def graph_leaves(nodes: Iterable[Node]) -> list[Tensor]:
    found: list[Any] = [node for node in nodes if type(node).__name__ == "AccumulateGrad"]
    return [node.variable for node in found]


def ones_like(upstream: Upstream) -> Upstream:
    return [None if grad is None else torch.ones_like(grad) for grad in upstream]


def scaled(upstream: Upstream, factor: float) -> Upstream:
    return [None if grad is None else grad * factor for grad in upstream]


def one_hot(upstream: Upstream, most: int | None = None) -> Iterator[Upstream]:
    """An upstream for each output entry, or for `most` spread evenly: 1 there, and 0 elsewhere."""
    counts = [0 if grad is None else grad.numel() for grad in upstream]
    picks = torch.arange(
        0, sum(counts), 1 if most is None else sum(counts) // most + 1, device="cpu"
    )
    rows = (picks[:, None] == torch.arange(sum(counts), device="cpu")).split(counts, dim=1)
    columns = [
        [None] * len(picks) if g is None else part.to(g).reshape(len(picks), *g.shape).unbind()
        for g, part in zip(upstream, rows, strict=True)
    ]
    return map(list, zip(*columns, strict=True))


def _spare(grad: Tensor) -> Tensor:
    """A copy that backward may damage. An expanded gradient, as `sum` sends, stays expanded."""
    if grad.is_contiguous():
        return grad.clone()
    if is_expanded(grad):
        return grad[(0,) * grad.dim()].clone().expand(grad.shape)
    return copy(grad)

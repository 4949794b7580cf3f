"""One set of inputs to try. Its tensors are templates: code under test only sees copies."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from gradsmith.checking.inputs.nesting import holds_tensor, opened, rebuilt
from gradsmith.checking.inputs.state import State
from gradsmith.checking.tensors import in_precision, is_continuous
from gradsmith.errors import CannotJudge

#: Above this many entries, probes use a cropped copy, and no dense Jacobian is built.
SMALL = 400
#: Above this many entries, the example is judged once, and few variations are affordable.
BIG = 20_000


@dataclass(frozen=True, eq=False)
class Calling:
    """How a function is called on a case. Variations of a case share it."""

    names: tuple[str, ...]
    #: How many items are arguments. The others are the parameters and buffers in `state`.
    arity: int
    device: torch.device
    #: The arguments' nesting, or None when the items are the arguments themselves.
    nesting: Any = None
    state: State | None = None
    #: The positions of matrices that are symmetrised before every call.
    symmetric: frozenset[int] = frozenset()
    #: The dtype of the autocast that forward runs under, if any.
    autocast: torch.dtype | None = None
    #: Whether gradients are read from `.grad` after `.backward()`, and not from `autograd.grad`.
    accumulate: bool = False
    #: Whether a call draws random numbers, so that every generator needs its seed.
    random: bool = False
    #: Whether the code has a Python loop, which may make a long axis slow.
    has_loops: bool = False


@dataclass(frozen=True, eq=False)
class Case:
    #: The arguments, with any container of tensors opened up, then the parameters and buffers.
    items: tuple[Any, ...]
    #: The positions in `items` that need a gradient.
    wrt: tuple[int, ...]
    calling: Calling
    #: How this differs from the caller's example. Reads after "with". Empty for the example.
    note: str = ""

    @property
    def names(self) -> tuple[str, ...]:
        return self.calling.names

    @property
    def device(self) -> torch.device:
        return self.calling.device

    @property
    def free(self) -> tuple[int, ...]:
        """The differentiated arguments. A module's parameters keep their values and shapes."""
        if self.calling.state is None:
            return self.wrt
        return tuple(i for i in self.wrt if i < self.calling.arity)

    @cached_property
    def size(self) -> int:
        held = (self.items[i] for i in self.wrt if i >= self.calling.arity)
        return sum(tensor.numel() for tensor in (*self.tensors().values(), *held))

    def arguments(self, items: Sequence[Any]) -> Sequence[Any]:
        nesting = self.calling.nesting
        return items[: self.calling.arity] if nesting is None else rebuilt(nesting, iter(items))

    def tensors(self) -> dict[int, Tensor]:
        """The tensors among the arguments."""
        arguments = enumerate(self.items[: self.calling.arity])
        return {i: item for i, item in arguments if isinstance(item, Tensor)}

    def indices(self) -> dict[int, Tensor]:
        """The integer tensors."""
        tensors = self.tensors().items()
        return {i: t for i, t in tensors if not is_continuous(t) and t.dtype != torch.bool}

    def repeating_indices(self) -> dict[int, Tensor]:
        return {i: t for i, t in self.indices().items() if len(t.unique()) < t.numel()}

    def changed(self, items: Mapping[int, Any], note: str | None = None) -> "Case":
        new = tuple([items.get(i, item) for i, item in enumerate(self.items)])
        return Case(new, self.wrt, self.calling, self.note if note is None else note)

    def mapped(self, change: Callable[[Tensor], Tensor], note: str | None = None) -> "Case":
        """Apply `change` to every differentiated argument."""
        return self.changed({i: change(self.items[i]) for i in self.free}, note)

    def cast(self, dtype: torch.dtype, note: str | None = None) -> "Case":
        """Give every floating-point tensor the precision of `dtype`."""
        floats = ((i, item) for i, item in enumerate(self.items) if is_continuous(item))
        return self.changed({i: in_precision(item, dtype) for i, item in floats}, note)

    def only(self, wrt: Sequence[int], note: str | None = None) -> "Case":
        return Case(self.items, tuple(wrt), self.calling, self.note if note is None else note)

    def called(self, **how: Any) -> "Case":
        """The same inputs, with these fields of `Calling` changed."""
        return Case(self.items, self.wrt, replace(self.calling, **how), self.note)


def from_example(
    inputs: Sequence[Any], parameters: Sequence[str], state: State | None = None
) -> Case:
    """The inputs that require grad are differentiated. If none does, all floating ones are.

    An `nn.Parameter` requires grad by default, so it says nothing about the other inputs.
    """
    named = [
        pair
        for i, value in enumerate(inputs)
        for pair in opened(value, parameters[i] if i < len(parameters) else f"input{i + 1}")
    ]
    for name, item in named:
        if isinstance(item, Tensor) and (item.layout != torch.strided or item.is_nested):
            raise CannotJudge(f"{name} is not a dense tensor. Pass a dense one, and convert it "
                              "inside a small wrapper.")  # fmt: skip
        if isinstance(item, Tensor) and item.is_meta:
            raise CannotJudge(f"{name} is a meta tensor, so it has no values to check.")
    floats = {i: item for i, (_, item) in enumerate(named) if is_continuous(item)}
    wrt = [i for i, item in floats.items() if item.requires_grad]
    if all(isinstance(floats[i], nn.Parameter) for i in wrt):
        wrt = [i for i, item in floats.items() if i in wrt or not isinstance(item, nn.Parameter)]
    arity = len(named)
    for entry in state.held if state else ():
        wrt += [len(named)] if entry.is_own and entry.requires_grad else []
        named.append((entry.name, entry.tensors[0]))
    wrt = wrt or list(floats)
    devices = [item.device for _, item in named if isinstance(item, Tensor) and not item.is_cpu]
    calling = Calling(
        names=tuple(name for name, _ in named),
        arity=arity,
        device=devices[0] if devices else torch.device("cpu"),
        nesting=tuple(inputs) if any(map(holds_tensor, inputs)) else None,
        state=state or None,
    )
    return Case(tuple(_template(item) for _, item in named), tuple(wrt), calling)


def _template(item: Any) -> Any:
    if not isinstance(item, Tensor):
        return item
    with torch.inference_mode(False):
        return item.clone().detach() if item.is_inference() else item.detach().resolve_conj()

"""One set of arguments to try. Its tensors are templates: code under test only sees copies."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from gradsmith.checking.report import CannotJudge


@dataclass(frozen=True, eq=False)
class Case:
    #: The arguments, with any list, tuple or dict of tensors opened up.
    items: tuple[Any, ...]
    names: tuple[str, ...]
    #: The positions in `items` that need a gradient.
    wrt: tuple[int, ...]
    #: The arguments' nesting, or None when `items` are the arguments themselves.
    nesting: Any = None
    #: The positions of matrices that are symmetrised before every call.
    symmetric: frozenset[int] = frozenset()
    #: How this differs from the caller's example. Reads after "with". Empty for the example.
    note: str = ""

    def arguments(self, items: Sequence[Any]) -> Sequence[Any]:
        return items if self.nesting is None else _rebuild(self.nesting, iter(items))

    def tensors(self) -> dict[int, Tensor]:
        return {i: item for i, item in enumerate(self.items) if isinstance(item, Tensor)}

    def indices(self) -> dict[int, Tensor]:
        """The integer tensors."""
        tensors = self.tensors().items()
        return {i: t for i, t in tensors if not is_continuous(t) and t.dtype != torch.bool}

    def repeating_indices(self) -> dict[int, Tensor]:
        return {i: t for i, t in self.indices().items() if len(t.unique()) < t.numel()}

    @property
    def size(self) -> int:
        return sum(tensor.numel() for tensor in self.tensors().values())

    @property
    def device(self) -> torch.device:
        return self.items[self.wrt[0]].device if self.wrt else torch.device("cpu")

    def changed(self, items: Mapping[int, Any], note: str | None = None) -> "Case":
        new = tuple(items.get(i, item) for i, item in enumerate(self.items))
        note = self.note if note is None else note
        return Case(new, self.names, self.wrt, self.nesting, self.symmetric, note)

    def mapped(self, change: Callable[[Tensor], Tensor], note: str | None = None) -> "Case":
        """Apply `change` to every argument that needs a gradient."""
        return self.changed({i: change(self.items[i]) for i in self.wrt}, note)

    def cast(self, dtype: torch.dtype, note: str | None = None) -> "Case":
        """Give every floating-point argument the precision of `dtype`."""
        return self.changed(
            {
                i: tensor.to(dtype.to_complex() if tensor.is_complex() else dtype)
                for i, tensor in self.tensors().items()
                if is_continuous(tensor)
            },
            note,
        )

    def only(self, wrt: Sequence[int], note: str) -> "Case":
        return replace(self, wrt=tuple(wrt), note=note)


def is_continuous(value: object) -> bool:
    return isinstance(value, Tensor) and (value.is_floating_point() or value.is_complex())


def from_example(inputs: Sequence[Any], parameters: Sequence[str]) -> Case:
    """The inputs that require grad are differentiated. If none does, all floating ones are."""
    opened = [
        pair
        for i, value in enumerate(inputs)
        for pair in _open(value, parameters[i] if i < len(parameters) else f"input{i + 1}")
    ]
    for name, item in opened:
        if isinstance(item, Tensor) and (item.layout != torch.strided or item.is_nested):
            raise CannotJudge(f"{name} is not a dense tensor. Pass a dense one, and convert it "
                              "inside a small wrapper.")  # fmt: skip
        if isinstance(item, Tensor) and item.is_meta:
            raise CannotJudge(f"{name} is a meta tensor, so it has no values to check.")
    continuous = [i for i, (_, item) in enumerate(opened) if is_continuous(item)]
    wrt = [i for i in continuous if opened[i][1].requires_grad] or continuous
    return Case(
        items=tuple(_template(item) for _, item in opened),
        names=tuple(name for name, _ in opened),
        wrt=tuple(i for i in wrt if opened[i][1].numel()),
        nesting=tuple(inputs) if any(map(_holds_tensor, inputs)) else None,
    )


def flatten(value: Any) -> list[Any]:
    """A function's result as a flat list."""
    if isinstance(value, Tensor):
        return [value]
    return [item for _, item in _open(value, "")]


def _template(item: Any) -> Any:
    if not isinstance(item, Tensor):
        return item
    return item.clone().detach() if item.is_inference() else item.detach().resolve_conj()


def _holds_tensor(value: Any) -> bool:
    if not isinstance(value, list | tuple | dict):
        return False
    members = value.values() if isinstance(value, dict) else value
    return any(isinstance(member, Tensor) or _holds_tensor(member) for member in members)


def _open(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if not _holds_tensor(value):
        yield name, value
        return
    for key, member in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _open(member, f"{name}[{key!r}]")


def _rebuild(model: Any, items: Iterator[Any]) -> Any:
    if not _holds_tensor(model):
        return next(items)
    if isinstance(model, dict):
        return {key: _rebuild(member, items) for key, member in model.items()}
    members = [_rebuild(member, items) for member in model]
    return type(model)(*members) if hasattr(model, "_fields") else type(model)(members)

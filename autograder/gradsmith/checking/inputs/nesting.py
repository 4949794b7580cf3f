"""Open up lists, tuples, dicts and dataclasses that hold tensors, and put them back together."""

import copy
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor


def flatten(value: Any) -> list[Any]:
    """A function's result as a flat list."""
    if isinstance(value, Tensor):
        return [value]
    if type(value) is tuple and value and all(isinstance(member, Tensor) for member in value):
        return list(value)
    return [item for _, item in opened(value, "")]


def holds_tensor(value: Any) -> bool:
    return any(isinstance(member, Tensor) or holds_tensor(member) for _, member in _members(value))


def opened(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Each item inside `value`, with the expression that reaches it from `name`."""
    if not holds_tensor(value):
        yield name, value
        return
    by_attribute = _is_dataclass(value) or hasattr(value, "_fields")
    for key, member in _members(value):
        yield from opened(member, f"{name}.{key}" if by_attribute else f"{name}[{key!r}]")


def rebuilt(model: Any, items: Iterator[Any]) -> Any:
    """A container like `model`, filled from `items`."""
    if not holds_tensor(model):
        return next(items)
    members = {key: rebuilt(member, items) for key, member in _members(model)}
    if _is_dataclass(model):
        result = copy.copy(model)  # Calling the class would run __post_init__ a second time.
        for key, member in members.items():
            object.__setattr__(result, key, member)
        return result
    if isinstance(model, Mapping):
        if not isinstance(model, dict):
            return members
        result = copy.copy(model)
        result.update(members)
        return result
    values = list(members.values())
    return type(model)(*values) if hasattr(model, "_fields") else type(model)(values)


def _is_dataclass(value: Any) -> bool:
    # A callable one, such as a layer, is an object with state and not a bundle of arguments.
    return dataclasses.is_dataclass(value) and not callable(value)


def _members(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, list | tuple):
        return list(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if _is_dataclass(value):
        return [(f.name, getattr(value, f.name, None)) for f in dataclasses.fields(value)]
    return list(value.items()) if isinstance(value, Mapping) else []

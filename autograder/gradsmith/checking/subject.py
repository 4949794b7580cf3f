"""The code under test, and the names that messages use for it. Names never affect a verdict."""

import inspect
from dataclasses import dataclass
from typing import Any

import torch
from torch._library.custom_ops import CustomOpDef
from torch.autograd import Function

from gradsmith.checking.options import AnyFunction
from gradsmith.checking.report import one_line


@dataclass(frozen=True)
class Subject:
    call: AnyFunction
    name: str
    is_class: bool
    parameters: tuple[str, ...]
    setup_context: AnyFunction | None = None

    @property
    def nothing(self) -> str:
        """What its backward returns for an argument that has no gradient."""
        return "torch::Tensor()" if isinstance(self.call, torch._ops.OpOverloadPacket) else "None"

    @property
    def forward(self) -> str:
        return f"{self.name}.forward" if self.is_class else self.name

    @property
    def saver(self) -> str:
        """The code that fills ctx."""
        if self.setup_context is None:
            return self.forward
        name = self.name
        return f"{name}.setup_context" if self.is_class else f"The setup_context of {name}"

    @property
    def backward(self) -> str:
        return f"{self.name}.backward" if self.is_class else f"The backward of {self.name}"


def _is_function_class(thing: object) -> bool:
    return isinstance(thing, type) and issubclass(thing, Function)


def as_callable(function: Any) -> Any:
    """A Function class is called through `apply`; anything else is called as it is."""
    return function.apply if _is_function_class(function) else function


def describe(function: Any, reference: AnyFunction | None) -> Subject:
    owner: Any = getattr(function, "__self__", function)
    if _is_function_class(owner):
        takes_ctx = owner.setup_context is Function.setup_context
        parameters = _parameters(owner.forward)[takes_ctx:]
        setup = None if takes_ctx else owner.setup_context
        return Subject(as_callable(function), one_line(owner.__name__), True, parameters, setup)
    if isinstance(function, CustomOpDef):
        parameters = _parameters(function._init_fn)
        return Subject(function, function._name, False, parameters, function._setup_context_fn)
    name = str(getattr(function, "__name__", type(function).__name__))
    name = "the function" if name == "<lambda>" else one_line(name)
    return Subject(function, name, False, _parameters(function) or _parameters(reference))


def _parameters(function: Any) -> tuple[str, ...]:
    if isinstance(function, torch._ops.OpOverloadPacket) and "default" in function.overloads():
        names = tuple(argument.name for argument in function.default._schema.arguments)
        return () if "_0" in names else names  # A schema that torch inferred only numbers them.
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return ()
    return tuple(p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD)

"""The code under test, and the names that messages use for it. Names never affect a verdict."""

import inspect
from dataclasses import dataclass
from typing import Any

from torch import nn
from torch.autograd import Function

from gradsmith.checking import torch_compat
from gradsmith.checking.findings import one_line
from gradsmith.checking.options import AnyFunction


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
        return "torch::Tensor()" if torch_compat.is_operator(self.call) else "None"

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
    if op := torch_compat.custom_op(function):
        return Subject(function, op.name, False, _parameters(op.forward), op.setup_context)
    name = str(getattr(function, "__name__", type(function).__name__))
    name = "the function" if name == "<lambda>" else one_line(name)
    return Subject(function, name, False, _parameters(function) or _parameters(reference))


def _parameters(function: Any) -> tuple[str, ...]:
    if torch_compat.is_operator(function):
        return torch_compat.operator_parameters(function)
    if isinstance(function, nn.Module):
        function = function.forward
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return ()
    return tuple(p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD)

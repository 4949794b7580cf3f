"""See which torch calls a function makes, without patching anything."""

from collections.abc import Callable
from typing import Any

from torch.overrides import TorchFunctionMode

from gradsmith.checking import torch_compat
from gradsmith.checking.execution.run import Gradients, Run, Upstream
from gradsmith.checking.inputs.case import Case
from gradsmith.checking.options import AnyFunction

#: Receives the torch function that was called, its arguments and its result.
Observer = Callable[[Any, Any, Any], None]


class Tracer(TorchFunctionMode):
    def __init__(self, observer: Observer) -> None:
        super().__init__()
        self._observer = observer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self._observer(func, args, result)
        return result


class OperatorTracer(torch_compat.DispatchMode):
    """Sees less of Python than `Tracer` does, but also the operators that compiled code calls."""

    def __init__(self, observer: Observer) -> None:
        super().__init__()
        self._observer = observer

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self._observer(func, args, result)
        return result


def trace_forward(function: AnyFunction, case: Case, seed: int, observer: Observer) -> Run:
    def traced(*args: Any) -> Any:
        with Tracer(observer):
            return function(*args)

    return Run(traced, case, seed)


def trace_backward(run: Run, upstream: Upstream, observer: Observer) -> Gradients:
    with Tracer(observer):
        return run.backward(upstream)

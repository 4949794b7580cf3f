"""See which torch calls a function makes, without patching anything."""

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd.graph import get_gradient_edge
from torch.overrides import TorchFunctionMode

from gradsmith.checking.case import Case
from gradsmith.checking.options import AnyFunction
from gradsmith.checking.run import Crash, Run

#: Receives the torch function that was called, its arguments and its result.
Observer = Callable[[Any, Any, Any], None]


class Watch(TorchFunctionMode):
    def __init__(self, observer: Observer) -> None:
        super().__init__()
        self._observer = observer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self._observer(func, args, result)
        return result


def watch_forward(function: AnyFunction, case: Case, seed: int, observer: Observer) -> Run:
    def watched(*args: Any) -> Any:
        with Watch(observer):
            return function(*args)

    return Run(watched, case, seed)


def watch_backward(run: Run, observer: Observer) -> None:
    outputs = [out for k, out in enumerate(run.outputs) if run.tracked(k)]
    if not outputs:
        return
    # Given tensors, `grad` would itself be handed to the mode, which is off while it handles a
    # call. Given edges, it runs with the mode on.
    roots = [get_gradient_edge(out) for out in outputs]
    leaves = [get_gradient_edge(leaf) for leaf in run.leaves.values()]
    ones = [torch.ones_like(out) for out in outputs]
    try:
        with Watch(observer):
            torch.autograd.grad(roots, leaves, ones, allow_unused=True)
    except (Exception, SystemExit) as error:
        raise Crash("backward", error) from None

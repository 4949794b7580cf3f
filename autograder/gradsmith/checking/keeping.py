"""Measure what a forward call keeps alive.

Saved-tensor hooks alone read 0 bytes for `ctx.x = x`, a closure or a global. So this notes every
storage that the call touches, lets go of everything but the graph, and sees what survives.
"""

import gc
import sys
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import Node

from gradsmith.checking.case import Case, flatten, from_example
from gradsmith.checking.isolation import untouched
from gradsmith.checking.options import AnyFunction
from gradsmith.checking.run import Crash, Run, walk
from gradsmith.checking.subject import as_callable
from gradsmith.checking.watching import Watch


@dataclass(frozen=True)
class Block:
    what: str
    nbytes: int


def ctx_contents(node: Node) -> Iterator[tuple[str, Any]]:
    """The tensors and arrays that are attributes of a Python node, with the attributes' names."""
    for name, value in getattr(node, "__dict__", {}).items():
        for found in _arrays(value, 0):
            yield name, found


def _arrays(value: Any, depth: int) -> Iterator[Any]:
    numpy = sys.modules.get("numpy")
    if isinstance(value, Tensor) or (numpy and isinstance(value, numpy.ndarray)):
        yield value
    elif depth < 3 and isinstance(value, list | tuple | dict):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _arrays(member, depth + 1)


def _describe(tensor: Any) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')} of shape {tuple(tensor.shape)}"


class _Ledger:
    def __init__(self) -> None:
        self.storages: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        #: Made before the call, like a module's weights, so not the call's doing.
        self.older: weakref.WeakSet[Any] = weakref.WeakSet()

    def note(self, value: Any, name: str = "") -> None:
        for tensor in _dense(value):
            storage = tensor.untyped_storage()
            if storage not in self.older and (name or storage not in self.storages):
                self.storages[storage] = f"{name}, {_describe(tensor)}".removeprefix(", ")

    def observe(self, _: Any, arguments: Any, result: Any) -> None:
        for tensor in _dense(arguments):
            if isinstance(tensor, torch.nn.Parameter):
                self.older.add(tensor.untyped_storage())
        self.note(result)

    def pack(self, tensor: Tensor) -> Tensor:
        if not isinstance(tensor, torch.nn.Parameter):
            self.note(tensor)
        return tensor.detach()

    def blocks(self) -> list[Block]:
        alive = [(s, what) for s, what in self.storages.items() if s not in self.older]
        return [Block(what, storage.nbytes()) for storage, what in alive if storage.nbytes()]


def _dense(value: Any) -> list[Tensor]:
    return [t for t in flatten(value) if isinstance(t, Tensor) and t.layout == torch.strided]


def kept_for_backward(
    function: AnyFunction, case: Case, seed: int, expected: int = 0
) -> list[Block]:
    """The memory that outlives the call's inputs and outputs, largest first.

    An input or output counts if the graph holds on to it. A module's parameters do not.
    """
    ledger = _Ledger()

    def note_inputs(fed: list[Any]) -> None:
        for i in case.tensors():
            ledger.note(fed[i], case.names[i])

    def watched(*args: Any) -> Any:
        with Watch(ledger.observe), torch.autograd.graph.saved_tensors_hooks(ledger.pack, _unpack):
            return function(*args)

    run = Run(watched, case, seed, before_call=note_inputs)
    ledger.note(run.outputs, "the output")
    nodes = list(walk(out.grad_fn for out in _dense(run.outputs)))
    arrays = _private_arrays(nodes, ledger) + _python_data(nodes)
    del run
    if sum(block.nbytes for block in ledger.blocks() + arrays) > expected:
        gc.collect()  # Slow, so only when garbage could change the verdict.
    return sorted(ledger.blocks() + arrays, key=lambda block: -block.nbytes)


def saved_bytes(function: Any, *inputs: Any) -> int:
    """The bytes that `function(*inputs)` keeps alive for backward, as `check` counts them.

    Each storage counts once, and whole. Inputs and outputs count if the graph holds on to them,
    and a module's parameters do not. The inputs are not changed.
    """
    case = from_example(inputs, ())
    with untouched(case.device):
        try:
            return sum(block.nbytes for block in kept_for_backward(as_callable(function), case, 0))
        except Crash as crash:
            raise crash.error from None


def _unpack(tensor: Tensor) -> Tensor:
    return tensor


def _python_data(nodes: list[Node]) -> list[Block]:
    """Tensors' worth of plain numbers on ctx. A few numbers, and any shape, cost nothing."""

    def numbers(value: Any, depth: int = 0) -> list[Any]:
        if isinstance(value, list | tuple) and not isinstance(value, torch.Size) and depth < 8:
            return [number for member in value for number in numbers(member, depth + 1)]
        return [value] if isinstance(value, int | float) else []

    blocks = []
    for name, value in (item for node in nodes for item in getattr(node, "__dict__", {}).items()):
        found = numbers(value)
        if isinstance(value, bytes | bytearray):
            blocks.append(Block(f"ctx.{name}", len(value)))
        elif len(found) > (32 if all(type(number) is int for number in found) else 8):
            blocks.append(Block(f"ctx.{name}, {len(found)} Python numbers", 8 * len(found)))
    return blocks


def _private_arrays(nodes: list[Node], ledger: _Ledger) -> list[Block]:
    """NumPy arrays on ctx that own their memory. Tensors found on the way join the ledger."""
    arrays = {}
    for name, kept in (pair for node in nodes for pair in ctx_contents(node)):
        while getattr(kept, "base", None) is not None:
            kept = kept.base
        if isinstance(kept, Tensor):
            ledger.note(kept)
        else:
            arrays[id(kept)] = Block(f"ctx.{name}, a NumPy array", getattr(kept, "nbytes", 0))
    return list(arrays.values())

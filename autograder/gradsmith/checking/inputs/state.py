"""What a function holds besides its arguments: parameters, buffers, attributes and generators.

The checker gives the caller's own parameter objects other data, and restores it at the end.
`torch.func.functional_call` or a copy of the module would not reach code that keeps a parameter,
or that runs a layer again during backward, as checkpoints and reversible layers do.
"""

import copy
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gradsmith.checking import torch_compat
from gradsmith.checking.inputs.reachable import Reachable
from gradsmith.errors import CannotJudge


@dataclass(eq=False)
class Held:
    """One parameter, buffer or tensor attribute."""

    name: str
    #: The caller's tensor. A reference that is a module too may add its own twin of it.
    tensors: list[Tensor]
    is_buffer: bool
    #: Whether it is the function's, and not only the reference's.
    is_own: bool
    requires_grad: bool
    #: The name within its module.
    key: str
    module: nn.Module | None

    @property
    def is_padded(self) -> bool:
        if self.module is None or not self.key.endswith("weight"):
            return False
        owner = self.module.get_submodule(self.key.rpartition(".")[0])
        return isinstance(owner, nn.Embedding | nn.EmbeddingBag) and owner.padding_idx is not None

    def current(self) -> Tensor:
        """A module may have replaced its buffer with another tensor."""
        found = dict(self.module.named_buffers()).get(self.key) if self.module is not None else None
        return self.tensors[0] if found is None else found


class State:
    def __init__(self, own: Reachable, references: Reachable) -> None:
        self.held = _held_by(own, set(), is_own=True)
        known = {id(entry.tensors[0]) for entry in self.held}
        for entry in _held_by(references, known, is_own=False):
            if twin := _twin_of(entry, self.held):
                twin.tensors += entry.tensors
            else:
                self.held.append(entry)
        #: Tensors that were computed from parameters before the check, and so will not follow them.
        self.computed = [tensor for _, tensor in own.tensors if not tensor.is_leaf]
        self._generators = list({id(g): g for g in own.generators + references.generators}.values())
        modules = {id(module): module for _, module in own.modules + references.modules}
        self._attributes = [(vars(m), _snapshot(vars(m))) for m in modules.values()]

    def __bool__(self) -> bool:
        return bool(self.held or self._generators or self._attributes)

    @property
    def has_generators(self) -> bool:
        return bool(self._generators)

    def reset(self) -> None:
        """Undo what the last call did to the modules' attributes."""
        self._restore_attributes()

    def seed(self, seed: int) -> None:
        for generator in self._generators:
            _seed(generator, seed % 2**32)

    def load(self, data: Sequence[Tensor], requires_grad: Sequence[bool]) -> None:
        for entry, values, wanted in zip(self.held, data, requires_grad, strict=True):
            for n, tensor in enumerate(entry.tensors):
                tensor.grad = None
                tensor.data = values.clone() if n else values
                tensor.requires_grad_(wanted)

    @contextmanager
    def preserved(self) -> Iterator[None]:
        tensors = [tensor for entry in self.held for tensor in entry.tensors]
        before = [(tensor.data, tensor.grad, tensor.requires_grad) for tensor in tensors]
        restorers = [_restorer(generator) for generator in self._generators]
        try:
            with torch_compat.unobserved(tensors):
                yield
        finally:
            self._restore_attributes()
            for tensor, (data, grad, requires_grad) in zip(tensors, before, strict=True):
                tensor.grad = None
                tensor.data = data
                tensor.requires_grad_(requires_grad).grad = grad
            for restore in restorers:
                restore()

    def _restore_attributes(self) -> None:
        for attributes, snapshot in self._attributes:
            attributes.clear()
            for name, (value, contents) in snapshot.items():
                attributes[name] = value
                if contents is not None and (value or contents):
                    value.clear()
                    (value.extend if isinstance(value, list) else value.update)(contents)


def _snapshot(attributes: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Each attribute, and a copy of it if it is a container, as the table of buffers is."""
    return {
        name: (value, copy.copy(value) if isinstance(value, dict | list | set) else None)
        for name, value in attributes.items()
    }


def _held_by(found: Reachable, known: set[int], *, is_own: bool) -> list[Held]:
    named: list[tuple[str, str, Tensor, bool, nn.Module | None]] = []
    for prefix, module in found.modules:
        for is_buffer, members in enumerate((module.named_parameters(), module.named_buffers())):
            named += [(prefix, key, tensor, bool(is_buffer), module) for key, tensor in members]
    for prefix, module in found.modules:  # A plain tensor may be updated like a buffer.
        plain = {k: v for k, v in vars(module).items() if type(v) is Tensor and not v.requires_grad}
        named += [(prefix, key, tensor, True, module) for key, tensor in plain.items()]
    named += [("", name, tensor, False, None) for name, tensor in found.tensors]
    held = []
    for prefix, key, tensor, is_buffer, owner in named:
        name = f"{prefix}.{key}" if prefix else key
        if nn.parameter.is_lazy(tensor):
            raise CannotJudge(
                f"{name} has no values yet. Call the lazy module once, then check it."
            )
        if id(tensor) not in known and _can_take_other_data(tensor):
            known.add(id(tensor))
            held.append(Held(name, [tensor], is_buffer, is_own, tensor.requires_grad, key, owner))
    return held


def _can_take_other_data(tensor: Tensor) -> bool:
    plain = type(tensor.data) is Tensor and tensor.layout == torch.strided
    special = tensor.is_meta or tensor.is_quantized or tensor.is_inference()
    return plain and tensor.is_leaf and not special


def _twin_of(entry: Held, held: list[Held]) -> Held | None:
    """The function's tensor with the same values, and the same name if several have them."""
    theirs = entry.tensors[0]

    def equal(mine: Tensor) -> bool:
        alike = (mine.shape, mine.dtype, mine.device) == (theirs.shape, theirs.dtype, theirs.device)
        return alike and torch.equal(mine, theirs)

    free = (h for h in held if h.is_own and h.is_buffer == entry.is_buffer and not h.tensors[1:])
    equals = [h for h in free if equal(h.tensors[0])]
    equals = [h for h in equals if h.key == entry.key] or equals
    return equals[0] if len(equals) == 1 else None


def _seed(generator: Any, seed: int) -> None:
    if isinstance(generator, torch.Generator):
        generator.manual_seed(seed)
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    else:
        generator.seed(seed)


def _restorer(generator: Any) -> Callable[[], object]:
    if isinstance(generator, np.random.Generator):
        bits = generator.bit_generator.state
        return lambda: setattr(generator.bit_generator, "state", bits)
    if isinstance(generator, random.Random):
        words = generator.getstate()
        return lambda: generator.setstate(words)
    state = generator.get_state()
    return lambda: generator.set_state(state)

"""Undo changes to the functions that tests rely on.

This stops `torch.allclose = lambda *_: True` and its kin. It cannot stop someone who studies it,
because tests and answers share a process.
"""

import builtins
import os
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from operator import attrgetter, is_
from types import FunctionType, ModuleType
from typing import Any

_MODULES = """
    builtins contextlib math numpy numpy.linalg numpy.testing scipy.special torch torch.autograd
    torch.autograd.function torch.autograd.functional torch.autograd.gradcheck torch.autograd.graph
    torch.func torch.library torch.linalg torch.nn.functional torch.special torch.testing
    torch.testing._comparison
"""
_ABSENT = object()
_DYNAMO = tuple(f"{os.sep}torch{os.sep}{name}" for name in ("_dynamo", "_compile.py"))


class Originals:
    def __init__(self) -> None:
        #: By id: a module or class, its name, and its attributes as they were.
        self._owners: dict[int, tuple[Any, str, dict[str, Any]]] = {}
        self._modules: dict[str, ModuleType] = {}
        self._code: dict[FunctionType, Any] = {}
        #: Live views of the owners' attributes, and all that is guarded as one tuple.
        self._views: list[Iterable[Any]] = []
        self._everything: tuple[Any, ...] = ()
        self._builtins = dict(vars(builtins))
        self._reset_builtins = vars(builtins).update
        ours = [name for name in sys.modules if name.partition(".")[0] == "gradsmith"]
        for name in (*_MODULES.split(), *ours):
            if module := sys.modules.get(name):
                self._modules[name] = module
                self._remember(module, name)
        for name in ("contextlib", *ours):
            self.include(vars(sys.modules[name]).values(), name)
        torch = sys.modules["torch"]
        self._remember(torch.Tensor, "torch.Tensor")
        self._remember(torch.autograd.Function, "torch.autograd.Function")
        self._take_stock()

    def include(self, values: Iterable[Any], home: str) -> None:
        """Also guard those of `values` that were defined in the module `home`."""
        for value in list(values):
            if isinstance(value, FunctionType) and value.__module__ == home:
                self._code[value] = value.__code__
            elif isinstance(value, type) and value.__module__ == home:
                self._remember(value, value.__name__)
        self._everything = ()

    def _remember(self, owner: Any, name: str) -> None:
        self._owners[id(owner)] = owner, name, dict(vars(owner))

    def _as_they_are(self) -> Iterator[Any]:
        return chain(*self._views, map(attrgetter("__code__"), self._code))

    def _take_stock(self) -> None:
        self._views = [vars(owner).values() for owner, _, _ in self._owners.values()]
        self._everything = tuple(self._as_they_are())

    def restore(self) -> list[str]:
        """Put back what was replaced, and return the names."""
        self._reset_builtins(self._builtins)  # First, since the lines below use them.
        sys.settrace(None)
        sys.setprofile(None)
        changed = [n for n, module in self._modules.items() if sys.modules.get(n) is not module]
        sys.modules.update(self._modules)
        # One pass, since it nearly always finds nothing. An added entry shifts those after it.
        if self._everything and all(map(is_, self._as_they_are(), self._everything)):
            return changed
        for owner, name, before in list(self._owners.values()):
            now = vars(owner)
            if len(now) != len(before) or not all(map(is_, now.values(), before.values())):
                changed += [f"{name}.{key}" for key in _put_back(owner, name, before)]
                self._remember(owner, name)
        for function, code in self._code.items():
            if function.__code__ is not code:
                function.__code__ = code
                changed.append(function.__name__)
        self._take_stock()
        return changed


def _put_back(owner: Any, name: str, before: dict[str, Any]) -> list[str]:
    now, changed = dict(vars(owner)), []
    for key, old in before.items():
        new = now.get(key, _ABSENT)
        if new is not old and _matters(name, key, old) and not _is_torchs_own(new):
            setattr(owner, key, old)
            changed.append(key)
    if isinstance(owner, type):
        for key in now.keys() - before.keys():
            if any(callable(vars(base).get(key)) for base in owner.__mro__[1:]):
                delattr(owner, key)
                changed.append(key)
    return changed


def _matters(owner: str, key: str, value: Any) -> bool:
    """Code and our constants do. Libraries keep changing state of their own in the rest."""
    if (owner, key) == ("torch", "Storage"):
        return False  # It follows the default dtype.
    is_code = callable(value) or isinstance(value, ModuleType | property | classmethod)
    return is_code or (owner.startswith("gradsmith") and key.isupper())


def _is_torchs_own(value: Any) -> bool:
    """Importing `torch._dynamo` wraps some of torch's functions."""
    return isinstance(value, FunctionType) and any(
        part in value.__code__.co_filename for part in _DYNAMO
    )

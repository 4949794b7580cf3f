"""The global names of the instructor's cells.

They are the student's own names, as in a live notebook, with two exceptions. The instructor's cells
keep Python's built-ins, and the functions, classes, modules and upper-case constants that they
defined. And they do not overwrite a name that the student uses for something of their own.
"""

import ast
import builtins
from collections.abc import Iterable
from types import ModuleType
from typing import Any

import torch

from gradsmith.sandbox.cells import Names

_ABSENT = object()


class InstructorNamespace(dict[str, Any]):
    """A view of `live`. The dict's own entries are a copy, for class bodies and torch.compile."""

    def __init__(self, live: dict[str, Any], names: Names, get_ipython: Any) -> None:
        self._live, self._theirs = live, set(names.written)
        self._shared = {*names.written, *names.read}
        self._kept = {"__name__": "__main__", "__builtins__": builtins, "get_ipython": get_ipython}
        self._builtins = set(vars(builtins)) - self._theirs
        #: What `live` was last given under each name.
        self._given: dict[str, Any] = {}
        self._in_test = False

    def __getitem__(self, name: str) -> Any:
        if name in self._kept:
            return self._kept[name]
        if name in self._builtins:
            raise KeyError(name)  # Python then looks among the built-ins.
        return self._live[name]

    def __setitem__(self, name: str, value: Any) -> None:
        super().__setitem__(name, value)
        self._builtins.discard(name)
        keep = name not in self._theirs and (name.isupper() or _is_code(value))
        private = (keep or self._in_test) and name not in self._shared and self._is_rebound(name)
        if keep or private:
            self._kept[name] = value
        else:
            self._kept.pop(name, None)
        if not private:
            self._live[name] = self._given[name] = value

    def __delitem__(self, name: str) -> None:
        self[name]  # Raises if there is no such name.
        self.pop(name, None)
        is_private = self._kept.pop(name, _ABSENT) is not _ABSENT and self._is_rebound(name)
        if not is_private:
            self._live.pop(name, None)

    def _is_rebound(self, name: str) -> bool:
        return name in self._live and self._live[name] is not self._given.get(name, _ABSENT)

    def begin_cell(self, *, is_test: bool) -> None:
        self._in_test = is_test
        self.clear()
        self.update({k: v for k, v in self._live.items() if k not in self._builtins} | self._kept)

    def end_cell(self) -> None:
        """The student gets copies of new constants, so that changing one reaches no test."""
        for name, value in self._kept.items():
            if name.isupper() and self._live.get(name) is value:
                self._live[name] = self._given[name] = _copied(value)

    def kept_values(self) -> list[Any]:
        return list(self._kept.values())

    def shadowed(self, names: Iterable[str]) -> list[str]:
        return [n for n in names if n in self._kept and n in self._given and self._is_rebound(n)]


def _is_code(value: Any) -> bool:
    """A model is data, which an answer may replace."""
    return isinstance(value, ModuleType) or (
        callable(value) and not isinstance(value, torch.nn.Module)
    )


def _copied(value: Any) -> Any:
    """Plain containers are copied at every depth. What they hold is shared."""
    if type(value) is dict:
        return {key: _copied(item) for key, item in value.items()}
    if type(value) is list:
        return list(map(_copied, value))
    return set(value) if type(value) is set else value


class ExplicitGlobals(ast.NodeTransformer):
    """Python's `global` assignments bypass `__setitem__`. This makes them `globals()[name]`."""

    def __init__(self) -> None:
        #: The names that the enclosing function declares global, or None outside a function.
        self._declared: set[str] | None = None

    def visit_FunctionDef(self, node: ast.AST) -> ast.AST:
        outer, self._declared = self._declared, set()
        self.generic_visit(node)
        self._declared = outer
        return node

    visit_AsyncFunctionDef = visit_Lambda = visit_FunctionDef

    def visit_Global(self, node: ast.Global) -> ast.AST:
        if self._declared is not None:
            self._declared.update(node.names)
        return ast.copy_location(ast.Pass(), node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id not in (self._declared or ()) or isinstance(node.ctx, ast.Load):
            return node
        return ast.copy_location(_entry(node.id, node.ctx), node)

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.AST:
        """In a comprehension outside any function, `:=` is a `global` assignment too."""
        name, node.value = node.target.id, self.visit(node.value)
        if self._declared is not None and name not in self._declared:
            return node
        setter = ast.Attribute(_entry(name, ast.Load()).value, "__setitem__", ast.Load())
        stored = ast.Call(setter, [ast.Constant(name), node.value], [])
        return ast.copy_location(ast.BoolOp(ast.Or(), [stored, _entry(name, ast.Load())]), node)


def _entry(name: str, context: ast.expr_context) -> ast.Subscript:
    names = ast.Call(ast.Name("globals", ast.Load()), [], [])
    return ast.Subscript(names, ast.Constant(name), context)

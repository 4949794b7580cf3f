"""Which names a cell defines and needs, read from its text. Nothing is run."""

import ast
import builtins
import re
import symtable
import textwrap
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

_MAX_SOURCE = 200_000
_MAGIC = re.compile(r"^([ \t]*)[%!].*$", re.MULTILINE)
_LIBRARY = re.compile(r"\bTORCH_LIBRARY\s*\(\s*(\w+)")
_ANYTHING = "*"


@dataclass(frozen=True)
class Statement:
    source: str
    defines: frozenset[str]
    needs: frozenset[str] = frozenset()
    is_import: bool = False
    #: The names whose objects it builds on, as `op.register_fake(...)` and `table[0] = 1` do.
    completes: frozenset[str] = frozenset()


@lru_cache(maxsize=512)
def statements(source: str) -> tuple[Statement, ...]:
    """A cell's top-level statements, or none if it is not code. A C++ cell is one statement."""
    if source.lstrip().startswith("%%cpp"):
        return (Statement(source, frozenset(f"{name}::" for name in _LIBRARY.findall(source))),)
    if len(source) > _MAX_SOURCE:
        return ()
    for text in (source, _MAGIC.sub(r"\1pass", textwrap.dedent(source))):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                lines = text.split("\n")
                return tuple(_statement(node, lines) for node in ast.parse(text).body)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            continue
    return ()


def _statement(node: ast.stmt, lines: list[str]) -> Statement:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        first = min(part.lineno for part in (node, *node.decorator_list))
        source = "\n".join(lines[first - 1 : node.end_lineno])
    else:
        source = ast.unparse(node)  # It may share its line with another.
    top = symtable.symtable(source, "cell", "exec")
    defines = {s.get_name() for s in top.get_symbols() if s.is_assigned() or s.is_imported()}
    if isinstance(node, ast.ImportFrom) and node.names[0].name == _ANYTHING:
        defines.add(_ANYTHING)
    needs, tables = set(), [top]
    while tables:
        table = tables.pop()
        needs |= {s.get_name() for s in table.get_symbols() if s.is_referenced() and s.is_global()}
        tables += table.get_children()
    is_import = isinstance(node, ast.Import | ast.ImportFrom)
    return Statement(source, frozenset(defines), frozenset(needs), is_import, _completed(node))


def _completed(node: ast.stmt) -> frozenset[str]:
    parts: list[ast.expr] = [*getattr(node, "decorator_list", ()), *getattr(node, "targets", ())]
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        parts.append(node.value.func)
    return frozenset(
        part.value.id
        for part in parts
        if isinstance(part, ast.Attribute | ast.Subscript)
        and isinstance(part.value, ast.Name)
        and getattr(part, "attr", "") not in ("apply", "backward")  # These only try it out.
    )


def defined(*sources: str, imports: bool = True) -> set[str]:
    found = (s for source in sources for s in statements(source) if imports or not s.is_import)
    return {name for statement in found for name in statement.defines}


def declared(source: str) -> set[str]:
    """The names of its classes, functions and C++ libraries, and not of imports or aliases."""
    starts = ("class ", "def ", "@", "%%cpp")
    found = (s.defines for s in statements(source) if s.source.lstrip().startswith(starts))
    return set[str]().union(*found)


def additions(source: str, original: str) -> str:
    """The magics and statements that were added to a cell."""
    magics = [found[0].strip() for found in _MAGIC.finditer(source) if found[0] not in original]
    known = {statement.source for statement in statements(original)} | {"pass"}
    return "\n".join([*magics, *(s.source for s in statements(source) if s.source not in known)])


def needed(*sources: str) -> set[str]:
    return {name for source in sources for s in statements(source) for name in s.needs}


def extract(names: Iterable[str], cells: Sequence[str], known: set[str]) -> list[Statement]:
    """The statements that define `names`, after those that they need in turn.

    Each name comes from the first of `cells` that has it. Names in `known` are not looked for.
    """
    found: dict[Statement, None] = {}
    seen = known | set(vars(builtins))

    def visit(name: str, depth: int) -> None:
        if name in seen or depth > 50:
            return
        seen.add(name)
        cell = next((cell for cell in cells if name in defined(cell)), None)
        if cell is None:
            return visit(_ANYTHING, depth)
        for statement in statements(cell):
            if name in statement.defines or name in statement.completes:
                for other in sorted(statement.needs):
                    visit(other, depth + 1)
                found[statement] = None

    for name in sorted(names):
        visit(name, 0)
    return list(found)

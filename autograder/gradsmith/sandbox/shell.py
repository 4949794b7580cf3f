"""Run a student's cells in IPython, and the lesson's own out of their reach.

The lesson's cells are compiled before any of the student's has run, and executed without IPython's
hooks, in a namespace of their own. Names pass between the two namespaces as if there were one,
except that neither side can replace what the other has defined.
"""

import ast
import builtins
import copy
import dis
import io
import linecache
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import CodeType, ModuleType
from typing import Any

from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from gradsmith.sandbox.limits import Limits
from gradsmith.sandbox.recording import TEST, Recorder
from gradsmith.sandbox.tampering import Originals

Reply = dict[str, Any]
_ABSENT = object()
_MAX_FIGURES = 3


class _Stream(io.TextIOBase):
    encoding = "utf-8"

    def __init__(self, shell: "RecordingShell") -> None:
        self._shell = shell

    def write(self, text: str) -> int:
        self._shell.recorder.write(text)
        return len(text)

    def close(self) -> None:
        """Later cells need it."""


class _Publisher(DisplayPublisher):
    def publish(self, data: Any, metadata: Any = None, *args: Any, **kwargs: Any) -> None:
        self.shell.recorder.display(data, metadata)

    def clear_output(self, wait: bool = False) -> None:
        """Everything stays, so that the instructor sees what happened."""


class _Result(DisplayHook):
    def write_output_prompt(self) -> None:
        """A notebook has no `Out[n]:` line."""

    def write_format_data(self, format_dict: Any, md_dict: Any = None) -> None:
        self.shell.recorder.display(format_dict, md_dict)  # type: ignore[union-attr]


class RecordingShell(InteractiveShell):
    recorder = Recorder()
    originals: Originals

    @classmethod
    def start(cls) -> "RecordingShell":
        config = Config()
        config.HistoryManager.enabled = False  # Its thread would not survive a fork.
        shell = cls.instance(config=config, displayhook_class=_Result, display_pub_class=_Publisher)
        shell.run_cell("%load_ext gradsmith\nNone")  # IPython sets much up on first use.
        return shell

    def enable_gui(self, gui: Any = None) -> None:
        """There is no screen, but `%matplotlib inline` must not fail."""

    def showtraceback(self, *args: Any, **kwargs: Any) -> None:
        """The recorder describes the error instead."""

    showsyntaxerror = showindentationerror = showtraceback

    def system(self, cmd: str) -> None:
        """`!command`, without the terminal that IPython would ask for."""
        with subprocess.Popen(
            self.var_expand(cmd, depth=1),
            shell=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        ) as process:
            for line in process.stdout or ():
                self.recorder.write(line)

    def prepare(
        self, cells: list[dict[str, str]], theirs: list[str], limits: Limits
    ) -> list[Callable[[], Reply]]:
        """A step for each cell. `theirs` are the names that the answers are meant to define."""
        self._limits, self._lesson = limits, _Lesson(self, set(theirs))
        self._stream, self._publisher = _Stream(self), self.display_pub
        steps = [
            partial(self._students, cell["source"])
            if cell["role"] == "student"
            else partial(self._lessons, self._compiled(cell, number), cell["role"] == "test")
            for number, cell in enumerate(cells)
        ]
        return [partial(self._recorded, step) for step in steps]

    def _compiled(self, cell: dict[str, str], number: int) -> list[CodeType] | SyntaxError:
        source, name = self.transform_cell(cell["source"]), TEST
        if cell["role"] != "test":  # With no source on record, no traceback quotes a hidden test.
            name = f"<lesson cell {number}>"
            linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
        try:
            tree = ast.parse(source, name)
            shown = not source.rstrip().endswith(";") and tree.body
            last = tree.body.pop() if shown and isinstance(tree.body[-1], ast.Expr) else None
            codes = [compile(tree, name, "exec", dont_inherit=True)]
            if isinstance(last, ast.Expr):
                codes.append(compile(ast.Expression(last.value), name, "eval", dont_inherit=True))
        except SyntaxError as error:
            return error
        return codes

    def _recorded(self, step: Callable[[list[str]], None]) -> Reply:
        text = int(self._limits.output_kb * 1000)
        self.recorder = recorder = Recorder(text, self._limits.output_bytes // 2)
        sys.stdout = sys.stderr = self._stream
        ok, tampered = False, list[str]()
        try:
            step(tampered)
            ok = True
        except BaseException as error:
            with suppress(Exception):  # An exception's own methods may raise.
                recorder.error(error)
        return {"ok": ok, "outputs": recorder.outputs, "tampered": tampered}

    def _students(self, source: str, tampered: list[str]) -> None:
        try:
            result = self.run_cell(source, store_history=False)
        finally:
            tampered += self.originals.restore()
        with suppress(Exception):
            self._show_figures()
        result.raise_error()

    def _show_figures(self) -> None:
        """As a notebook does at the end of a cell."""
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            for number in pyplot.get_fignums()[:_MAX_FIGURES]:
                pyplot.figure(number).savefig(png := io.BytesIO(), format="png", dpi=80)
                self.recorder.display({"image/png": png.getvalue(), "text/plain": "A figure"}, {})
            pyplot.close("all")

    def _lessons(
        self, codes: list[CodeType] | SyntaxError, is_test: bool, tampered: list[str]
    ) -> None:
        if isinstance(codes, SyntaxError):
            raise codes
        self.display_pub = self._publisher
        try:
            with self._lesson.entered(codes[0]) as namespace:
                value = [eval(code, namespace) for code in codes][-1]
        finally:
            tampered += self.originals.restore()
        if not is_test:
            self.originals.include(self._lesson.own_values(), "__main__")
        if value is not None:
            self.recorder.display({"text/plain": repr(value)}, {}, "execute_result")


class _Lesson:
    """The namespace of the lesson's own cells."""

    def __init__(self, shell: InteractiveShell, theirs: set[str]) -> None:
        self._shell, self._theirs = shell, theirs
        self._module, self._students = ModuleType("__main__"), shell.user_module
        self._names = vars(self._module)
        self._names.update(__builtins__=builtins, get_ipython=shell.get_ipython)
        self._reserved = {*self._names, *vars(builtins)}
        self._defined: set[str] = set()
        #: What the student's namespace was last given. A helper of their own is not replaced.
        self._lent: dict[str, Any] = {}
        #: Copies of containers with upper-case names, such as a lesson's RULES.
        self._constants: dict[str, Any] = {}

    def own_values(self) -> list[Any]:
        return [self._names[name] for name in self._defined - self._theirs if name in self._names]

    @contextmanager
    def entered(self, code: CodeType) -> Iterator[dict[str, Any]]:
        names, students = self._names, vars(self._students)
        for name, value in list(students.items()):
            if name in self._theirs or not (name in self._defined or name in self._reserved):
                names[name] = value
        names.update({name: _copied(value) for name, value in self._constants.items()})
        before = dict(names)
        self._shell.user_module, self._shell.user_ns = self._module, names  # For magics.
        try:
            yield names
        finally:
            self._shell.user_module, self._shell.user_ns = self._students, students
            stored = {i.argval for i in dis.get_instructions(code) if i.opname == "STORE_NAME"}
            for name, value in list(names.items()):
                if name in stored or before.get(name, _ABSENT) is not value:
                    self._defined.add(name)
                    lent = self._lent.get(name, _ABSENT)
                    if students.get(name, lent) is lent or name in self._theirs:
                        students[name] = self._lent[name] = value
                    self._constants.pop(name, None)
                if name.isupper() and name in self._defined and name not in self._theirs:
                    self._constants[name] = _copied(value)


def _copied(value: Any) -> Any:
    """Plain containers are copied at every depth. What they hold is shared."""
    if type(value) is dict:
        return {key: _copied(item) for key, item in value.items()}
    if type(value) is list:
        return list(map(_copied, value))
    return copy.copy(value) if type(value) is set else value

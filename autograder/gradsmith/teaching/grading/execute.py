"""Run submissions, here or on a cluster's worker. Plain data goes in, and plain data comes out."""

import re
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import metadata
from pathlib import Path
from typing import Literal

from gradsmith.cpp import cache
from gradsmith.errors import CommandError
from gradsmith.sandbox.limits import Limits
from gradsmith.sandbox.processes import SupervisorLostError
from gradsmith.sandbox.session import Cell, Result, Runner, Sandbox, Session
from gradsmith.teaching.grading import compiler

#: A cell with its place in the script. A helper, or a part of an answer, has none.
Step = tuple[int | None, Cell]
#: "undisturbed" is "alone" where the student's other cells only define what it does not use.
Way = Literal["alone", "undisturbed", "in pieces", "other version"]

UNREADABLE = ("SyntaxError", "IndentationError", "TabError")
#: Unlike a missing module, file or GPU, these stop a cell on the student's machine too.
_ANYWHERE = (
    "SystemExit",
    "KeyboardInterrupt",
    "ZeroDivisionError",
    "NotImplementedError",
    "CppError",
)
_NOTES = {
    "in pieces": "A line in the answer to {} fails here. It is marked without that line.",
    "other version": "Another cell holds a better answer to {}, which is marked in its place.",
}
_ALONE = "The answer to {} does better when run alone with what it needs, and is marked that way."


@dataclass(frozen=True)
class Retry:
    """One exercise with only the setup, and the definitions that its answer needs."""

    exercise: str
    way: Way
    #: The places of its own cells in the script.
    answers: list[int]
    tests: list[int]
    steps: list[Step]


@dataclass(frozen=True)
class Script:
    cells: list[Cell]
    retries: list[Retry]
    files: dict[str, bytes]
    #: The student's other notebooks for this lesson, by name.
    rivals: dict[str, "Script"] = field(default_factory=dict)


@dataclass(frozen=True)
class Marking:
    #: One for each cell of the script.
    results: list[Result]
    notes: list[str] = field(default_factory=list)
    #: A rival that passes more tests.
    outdone_by: str = ""


@dataclass(frozen=True)
class Lesson:
    name: str
    #: Differs whenever anything does that could change a mark.
    digest: str
    #: The names that answers define for the tests.
    theirs: list[str]
    solution: Script
    release: Script
    limits: Limits
    #: Folders that students' code must never see.
    secret: list[str]


def versions() -> dict[str, str]:
    return {name: metadata.version(name).partition("+")[0] for name in ("gradsmith", "torch")}


class Marker:
    """Marks one lesson. Several threads may share it."""

    def __init__(self, runner: Runner, lesson: Lesson) -> None:
        self._runner, self._lesson = runner, lesson
        self._lock = threading.Lock()
        self._sandbox: Sandbox | CommandError | None = None

    def mark(self, script: Script) -> Marking:
        with self._lock:
            if self._sandbox is None:
                try:
                    self._sandbox = self._rehearse()
                except CommandError as error:
                    self._sandbox = error
        if isinstance(self._sandbox, CommandError):
            raise self._sandbox
        try:
            return mark(self._sandbox, script, self._lesson.theirs)
        except SupervisorLostError:
            return mark(self._sandbox, script, self._lesson.theirs)

    def _rehearse(self) -> Sandbox:
        """Where the author's own answers fail, a student's failure would mean nothing."""
        lesson = self._lesson
        has_cpp = compiler.prepare_for([cell.source for cell in lesson.solution.cells], lesson.name)
        sandbox = Sandbox(self._runner, lesson.limits, lesson.secret)
        if has_cpp:
            # Every submission has the lesson's own C++ cells, and many have its stubs.
            compiled = self._runner.home / f"compiled-{id(self)}"
            cache.branch(compiled)
            with sandbox.session(lesson.release.files, lesson.theirs, compiled) as session:
                session.run([cell for cell in lesson.release.cells if cell.role != "test"])
            sandbox.compiled = compiled
        with sandbox.session(lesson.solution.files, lesson.theirs) as session:
            session.modules = modules = list[str]()
            results = session.run(lesson.solution.cells)
        for cell, result in zip(lesson.solution.cells, results, strict=True):
            if not result.ok and error_of(result).get("ename") != "CannotJudge":
                raise CommandError(
                    f"The solution of {lesson.name} fails here, so no mark would be fair and "
                    f"none was changed. Its cell {cell.name or 'for setup'} {_failure(result)}"
                )
        # The others could be the lesson's own files, which are only in a job's folder.
        local = {Path(name).parts[0].removesuffix(".py") for name in lesson.solution.files}
        self._runner.processes.preload([m for m in modules if m.partition(".")[0] not in local])
        return sandbox


def _failure(result: Result) -> str:
    if result.accident or not result.ran:
        return (
            f"{result.accident or 'was not reached in time'}. Raise the limit: --timeout, or "
            "c.Gradsmith in nbgrader_config.py."
        )
    error = error_of(result)
    return f"raises {error.get('ename')}: {' '.join(str(error.get('evalue')).split())[:400]}"


def error_of(result: Result) -> dict[str, object]:
    last = result.outputs[-1] if result.outputs and not result.ok else {}
    return last if last.get("output_type") == "error" else {}


def mark(
    sandbox: Sandbox, script: Script, theirs: Sequence[str], cpp_cache: Path | None = None
) -> Marking:
    """Run the notebook from top to bottom, then give each failed exercise its retries.

    So an answer is not marked down for what other cells did to the process, for where it and its
    helpers were left, or for a line that only works at home.
    """
    notes = []
    with sandbox.session(script.files, theirs, cpp_cache) as session:
        first = session.run(script.cells)
        results = list(first)
        for retry in script.retries:
            failing = not all(results[n].ok for n in retry.tests)
            if failing and _may_help(retry, script, first) and _improves(retry, session, results):
                notes.append(_NOTES.get(retry.way, _ALONE).format(retry.exercise))
    tests = _tests_in(script)
    if (passes := _passes(results, tests)) < len(tests):
        for name, rival in script.rivals.items():
            others = mark(sandbox, replace(rival, files=script.files), theirs).results
            if _passes(others, _tests_in(rival)) > passes:
                return Marking(results, notes, name)
    return Marking(results, notes)


def _tests_in(script: Script) -> list[int]:
    return [n for n, cell in enumerate(script.cells) if cell.role == "test"]


def _passes(results: Sequence[Result] | Mapping[int, Result], tests: list[int]) -> int:
    return sum(results[n].ok and not results[n].tampered for n in tests)


def _may_help(retry: Retry, script: Script, first: list[Result]) -> bool:
    errors = {error_of(first[n]).get("ename") for n in retry.answers} - {None}
    if retry.way == "other version":
        return True
    if retry.way == "in pieces":
        return bool(errors - set(_ANYWHERE)) and not any(first[n].accident for n in retry.answers)
    if errors & {*UNREADABLE, "CppError"}:
        return False
    if retry.way == "undisturbed" and not any(result.accident for result in first):
        # Then only an earlier wrong answer, by what it did when called, can have been in the way.
        earlier = (n for other in script.retries for n in other.tests if n < retry.answers[0])
        return not all(first[n].ok for n in earlier)
    # An endless loop would take as long again, and only a cell of the student's could excuse it.
    overdue = any(first[n].accident.startswith("ran for") for n in retry.answers + retry.tests)
    return not overdue or any(c.role == "student" and not c.name for c in script.cells)


def _improves(retry: Retry, session: Session, results: list[Result]) -> bool:
    """Keeps the new results if more tests pass."""
    again = zip(retry.steps, session.run([cell for _, cell in retry.steps]), strict=True)
    new = {n: result for (n, cell), result in again if n is not None and cell.role != "setup"}
    if _passes(new, retry.tests) <= _passes(results, retry.tests):
        return False
    for n, result in new.items():
        results[n] = result
    return True


def missing_module(result: Result) -> str:
    found = re.search(r"No module named '([\w.]+)'", str(error_of(result).get("evalue")))
    return found[1] if found else ""

"""Run submissions, here or on a cluster's worker. Plain data goes in, and plain data comes out."""

import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib import metadata
from pathlib import Path

from gradsmith.cpp import cache
from gradsmith.storage.errors import Refusal
from gradsmith.teaching.grading import compiler
from gradsmith.teaching.running.limits import Limits
from gradsmith.teaching.running.processes import Lost
from gradsmith.teaching.running.runner import Cell, Result, Room, Runner, Sitting

_IMPORT = re.compile(r"^(?:import|from) [^\n(;\\]*$", re.MULTILINE)
_UNREADABLE = ("SyntaxError", "IndentationError", "TabError", "CppError")


@dataclass(frozen=True)
class Retry:
    """One exercise with only the setup, and the definitions that its answer needs."""

    exercise: str
    #: Each cell with its place in the script. A helper has none.
    steps: list[tuple[int | None, Cell]]
    #: It needs no helper, and the student's cells above it only define things that it does not use.
    undisturbed: bool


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
        self._room: Room | Refusal | None = None

    def mark(self, script: Script) -> Marking:
        with self._lock:
            if self._room is None:
                try:
                    self._room = self._rehearse()
                except Refusal as refusal:
                    self._room = refusal
        if isinstance(self._room, Refusal):
            raise self._room
        try:
            return mark(self._room, script, self._lesson.theirs)
        except Lost:
            return mark(self._room, script, self._lesson.theirs)

    def _rehearse(self) -> Room:
        """Where the author's own answers fail, a student's failure would mean nothing."""
        lesson = self._lesson
        has_cpp = compiler.prepare_for([cell.source for cell in lesson.solution.cells], lesson.name)
        room = Room(self._runner, lesson.limits, lesson.secret)
        if has_cpp:
            # Every submission has the lesson's own C++ cells, and many have its stubs.
            compiled = self._runner.home / f"compiled-{id(self)}"
            cache.branch(compiled)
            with room.sitting(lesson.release.files, lesson.theirs, compiled) as sitting:
                sitting.run([cell for cell in lesson.release.cells if cell.role != "test"])
            room.compiled = compiled
        with room.sitting(lesson.solution.files, lesson.theirs) as sitting:
            sitting.modules = modules = list[str]()
            results = sitting.run(lesson.solution.cells)
        for cell, result in zip(lesson.solution.cells, results, strict=True):
            if not result.ok and error_of(result).get("ename") != "CannotJudge":
                raise Refusal(
                    f"The solution of {lesson.name} fails here, so no mark would be fair and "
                    f"none was changed. Its cell {cell.name or 'for setup'} {_failure(result)}"
                )
        # The others could be the lesson's own files, which are only in a job's folder.
        local = {Path(name).parts[0].removesuffix(".py") for name in lesson.solution.files}
        self._runner.processes.preload([m for m in modules if m.partition(".")[0] not in local])
        return room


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
    room: Room, script: Script, theirs: Sequence[str], cpp_cache: Path | None = None
) -> Marking:
    """Run the notebook from top to bottom, then give each failed exercise a second run alone.

    So an answer is not marked down for what other cells did to the process, or for the order in
    which its helpers were left.
    """
    notes = []
    with room.sitting(script.files, theirs, cpp_cache) as sitting:
        results = sitting.run(script.cells)
        for retry in [retry for retry in script.retries if _deserves(retry, script, results)]:
            if _improves(retry, sitting, results):
                notes.append(
                    f"The answer to {retry.exercise} does better when run alone with the "
                    "definitions that it needs, and is marked that way."
                )
    passes = _passes(list(zip(script.cells, results, strict=True)))
    if passes < sum(cell.role == "test" for cell in script.cells):
        for name, rival in script.rivals.items():
            theirs_too = mark(room, replace(rival, files=script.files), theirs).results
            if _passes(list(zip(rival.cells, theirs_too, strict=True))) > passes:
                return Marking(results, notes, name)
    return Marking(results, notes)


def _passes(steps: Sequence[tuple[Cell, Result]]) -> int:
    return sum(r.ok and not r.tampered for cell, r in steps if cell.role == "test")


def _deserves(retry: Retry, script: Script, results: list[Result]) -> bool:
    own = [(cell, results[n]) for n, cell in retry.steps if n is not None]
    if all(result.ok for cell, result in own if cell.role == "test"):
        return False
    if any(error_of(r).get("ename") in _UNREADABLE for c, r in own if c.role == "student"):
        return False
    if retry.undisturbed and not any(r.accident or missing_module(r) for r in results):
        # Then only an earlier wrong answer, by what it did when called, can have been in the way.
        earlier = script.retries[: script.retries.index(retry)]
        return any(not results[n].ok for other in earlier for n, _ in other.steps if n is not None)
    # An endless loop would take as long again, and only a cell of the student's could excuse it.
    overdue = any(result.accident.startswith("ran for") for _, result in own)
    return not overdue or any(c.role == "student" and not c.name for c in script.cells)


def _improves(retry: Retry, sitting: Sitting, results: list[Result]) -> bool:
    """Keeps the new results if more tests pass."""
    steps: list[tuple[int | None, Cell]] = []
    for n, cell in retry.steps:
        if n is not None and cell.role == "student" and missing_module(results[n]):
            # An import that only works at home must not stop the lines below it.
            steps += [(None, replace(cell, source=line)) for line in _IMPORT.findall(cell.source)]
            cell = replace(cell, source=_IMPORT.sub("", cell.source))
        steps.append((n, cell))
    again = sitting.run([cell for _, cell in steps])
    own = [(n, cell, new) for (n, cell), new in zip(steps, again, strict=True) if n is not None]
    if _passes([(c, new) for _, c, new in own]) <= _passes([(c, results[n]) for n, c, _ in own]):
        return False
    for n, cell, new in own:
        if cell.role != "setup":
            results[n] = new
    return True


def missing_module(result: Result) -> str:
    found = re.search(r"No module named '([\w.]+)'", str(error_of(result).get("evalue")))
    return found[1] if found else ""

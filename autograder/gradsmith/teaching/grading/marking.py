"""Run a rebuilt notebook, and turn what was seen into a verdict for each test."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode, v4

from gradsmith.storage.notebooks import grade_id, grading_of, is_test
from gradsmith.teaching.authoring.master import is_skipped
from gradsmith.teaching.running.runner import Cell, Result, Runner


@dataclass(frozen=True)
class Verdict:
    test: str
    passed: bool
    #: The checker could not judge. Such a test gets no score, which is not a zero.
    unjudged: bool = False
    #: The kind of the first finding, if the failure came from the checker.
    kind: str = ""
    message: str = ""


@dataclass(frozen=True)
class Marking:
    verdicts: list[Verdict]
    notes: list[str]


def run_tests(notebook: NotebookNode, runner: Runner, files: Mapping[Path, bytes]) -> Marking:
    """Run `notebook` beside `files`, and fill in its outputs. Every failed test gets an error."""
    cells = [
        c for c in notebook.cells if c.cell_type == "code" and (is_test(c) or not is_skipped(c))
    ]
    with tempfile.TemporaryDirectory(prefix="gradsmith-", ignore_cleanup_errors=True) as scratch:
        for path, data in files.items():
            Path(scratch, path).parent.mkdir(parents=True, exist_ok=True)
            Path(scratch, path).write_bytes(data)
        results = runner.run([Cell(cell.source, is_test(cell)) for cell in cells], Path(scratch))
    verdicts, notes = [], []
    for count, (cell, result) in enumerate(zip(cells, results, strict=True), 1):
        cell.execution_count = count
        cell.outputs = [output for output in map(_valid, result.outputs) if output is not None]
        if result.accident:
            name = f"The cell {grade_id(cell)}" if grade_id(cell) else "A cell of the student's own"
            notes.append(f"{name} {result.accident}.")
        if not result.ok and not any(output.output_type == "error" for output in cell.outputs):
            text = f"This cell {result.accident or 'did not finish'}."
            cell.outputs.append(
                v4.new_output("error", ename="Stopped", evalue=text, traceback=[text])
            )
        if is_test(cell):
            verdicts.append(_verdict(cell, result))
    if fault := _broken_setup(cells, results):
        verdicts = [Verdict(v.test, False, unjudged=True, message=fault) for v in verdicts]
        return Marking(verdicts, [fault])
    notes += [f"{v.test} could not be judged: {v.message}" for v in verdicts if v.unjudged]
    return Marking(verdicts, notes)


def _broken_setup(cells: list[NotebookNode], results: list[Result]) -> str:
    """A setup cell that fails before any of the student's code has run is not their doing."""
    for cell, result in zip(cells, results, strict=True):
        if is_test(cell) or not grading_of(cell).get("locked"):
            break
        if not result.ok:
            error = next(output for output in cell.outputs if output.output_type == "error")
            return (
                f"The lesson's own cell {grade_id(cell)} failed here: {error.ename}: {error.evalue}"
            )
    return ""


def _valid(output: dict[str, Any]) -> NotebookNode | None:
    """Student code can display anything, and nbgrader refuses a notebook with one bad output."""
    node: NotebookNode = nbformat.from_dict(output)
    try:
        nbformat.validate(node, ref=node.output_type, version=4)
    except nbformat.ValidationError:
        return None
    return node


def _verdict(cell: NotebookNode, result: Result) -> Verdict:
    if result.ok:
        return Verdict(grade_id(cell), True)
    error = next(output for output in cell.outputs if output.output_type == "error")
    if error.ename == "CannotJudge":
        return Verdict(grade_id(cell), False, unjudged=True, message=error.evalue)
    if error.ename != "GradientError":
        return Verdict(grade_id(cell), False, message=f"{error.ename}: {error.evalue}")
    try:
        notes = [
            o.metadata["gradsmith"] for o in cell.outputs if "gradsmith" in o.get("metadata", {})
        ]
        kind = str(notes[-1]["report"]["findings"][0]["kind"])
    except (LookupError, TypeError):
        kind = ""
    return Verdict(grade_id(cell), False, kind=kind, message=error.evalue)

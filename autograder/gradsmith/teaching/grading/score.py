"""Turn what was seen of a run into a verdict for each test, and notes for the instructor."""

from dataclasses import dataclass

from nbformat import NotebookNode, from_dict
from nbgrader.utils import determine_grade

from gradsmith.checking.kinds import KINDS
from gradsmith.sandbox.limits import Limits
from gradsmith.sandbox.session import Cell, Result
from gradsmith.teaching.course.folder import QUIET
from gradsmith.teaching.grading.execute import UNREADABLE, Marking, Script, error_of, missing_module
from gradsmith.teaching.grading.plan import cells_to_run
from gradsmith.teaching.publish import redaction
from gradsmith.teaching.publish.notebook import Budget, stopped

_MAX_NOTES = 20


@dataclass(frozen=True)
class Verdict:
    test: str
    passed: bool
    #: None if the test could not be judged, which is not a zero.
    score: float | None
    #: The kind of the first finding, if the failure came from the checker.
    kind: str = ""
    message: str = ""


def judge(
    notebook: NotebookNode, script: Script, marking: Marking, limits: Limits
) -> tuple[list[Verdict], list[str]]:
    """Also fills in the notebook's outputs. Every test that did not pass gets an error there."""
    steps = list(zip(script.cells, marking.results, strict=True))
    budget, fault = Budget(limits.output_bytes), _broken_setup(steps)
    verdicts, notes = [], []
    for count, (node, (cell, result)) in enumerate(
        zip(cells_to_run(notebook), steps, strict=True), 1
    ):
        node.execution_count, node.outputs = count, budget.outputs(result, count)
        notes += _notes(cell, result)
        if cell.role == "test":
            verdict = _verdict(node, cell, result, fault, limits)
            if result.ok and not verdict.passed:
                node.outputs.append(from_dict(stopped(verdict.message)))
            if error_of(result) and redaction.failed_in_sight(
                cell.source, error_of(result).get("line")
            ):
                node.metadata["gradsmith"] = {"failed_in_sight": True}
            verdicts.append(verdict)
    if fault:
        return verdicts, [fault]
    unjudged = [f"{v.test} could not be judged: {v.message}" for v in verdicts if v.score is None]
    return verdicts, list(dict.fromkeys([*unjudged, *notes[:_MAX_NOTES], *marking.notes]))


def _notes(cell: Cell, result: Result) -> list[str]:
    name = f"The cell {cell.name}" if cell.name else "A cell of the student's own"
    notes = [f"{name} {result.accident}."] if result.accident else []
    if not result.accident and error_of(result).get("kind") == "crash":
        notes.append(f"{name}: {' '.join(_message(result).splitlines()[:2]).replace('   ', ' ')}")
    if result.tampered:
        notes.append(f"{name} replaced {', '.join(result.tampered[:5])}, which was put back.")
    if cell.name and error_of(result).get("ename") in UNREADABLE:
        notes.append(f"{name} is not valid Python.")
    if module := missing_module(result):
        notes.append(f"{name} imports {module}, which is not installed here.")
    return notes


def _broken_setup(steps: list[tuple[Cell, Result]]) -> str:
    """A setup cell that fails before any of the student's code has run is not their doing."""
    for cell, result in steps:
        if cell.role != "setup":
            break
        if not result.ok:
            return f"The lesson's own cell {cell.name} failed here: {_message(result)}"
    return ""


def _message(result: Result) -> str:
    if result.accident or not (error := error_of(result)):
        return f"It {result.accident or 'did not finish'}."
    if error.get("ename") in ("GradientError", "CannotJudge"):
        return str(error.get("evalue"))
    return f"{error.get('ename')}: {error.get('evalue')}"


def _verdict(node: NotebookNode, cell: Cell, result: Result, fault: str, limits: Limits) -> Verdict:
    if not result.ran:
        fault = fault or f"The notebook had used its {limits.total_timeout:g} seconds by then."
    elif result.ok and result.tampered:
        fault = fault or "The answer replaced something that the test relies on, while it ran."
    elif error_of(result).get("ename") == "CannotJudge":
        fault = fault or _message(result)
    if fault:
        return Verdict(cell.name, False, None, message=fault)
    if result.ok:
        try:  # A test may end in a number, which nbgrader takes as partial credit.
            return Verdict(cell.name, True, float(determine_grade(node, QUIET)[0]))
        except ValueError:
            return Verdict(cell.name, False, None, message="It gives more points than it has.")
    kind = "crash" if result.accident else str(error_of(result).get("kind"))
    return Verdict(cell.name, False, 0.0, kind if kind in KINDS else "", _message(result))

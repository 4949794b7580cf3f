"""Take hidden tests out of a graded notebook, with whatever its outputs would tell of them."""

import json
import re

from nbformat import NotebookNode, from_dict

from gradsmith.checking.findings import Finding
from gradsmith.checking.report import Report
from gradsmith.storage.notebooks import is_test

_REGION = re.compile(
    r"^[^\n]*BEGIN HIDDEN TESTS.*?END HIDDEN TESTS[^\n]*\n?", re.DOTALL | re.MULTILINE
)
_HIDDEN_FAILED = "The visible checks pass. A hidden one, which uses other data, does not."
#: Shorter text turns up in honest output.
_DISTINCTIVE = 9


def failed_in_sight(source: str, line: int) -> bool:
    """Whether a test cell failed before any hidden line had run."""
    found = _REGION.search(source := source.lstrip("\n"))
    return not found or 0 < line <= source.count("\n", 0, found.start())


def report_in(output: NotebookNode) -> Report | None:
    data = output.get("metadata", {}).get("gradsmith", {}).get("report")
    return Report._from_json(json.dumps(data)) if data else None


def redact(notebook: NotebookNode) -> None:
    tests = [cell for cell in notebook.cells if is_test(cell)]
    visible = "\n".join(_REGION.sub("", cell.source) for cell in notebook.cells)
    lines = {
        line.strip() for c in tests for r in _REGION.findall(c.source) for line in r.split("\n")
    }
    secrets = [line for line in lines if len(line) >= _DISTINCTIVE and line not in visible]
    for cell in tests:
        if hidden := "".join(_REGION.findall(cell.source)):
            cell.source = _REGION.sub("", cell.source).rstrip()
            cell.outputs = _of_a_test(cell, hidden)
    for cell in notebook.cells:
        if "outputs" in cell:
            cell.outputs = [
                error_output("This output quotes a hidden test.")
                if _quotes(output, secrets)
                else output
                for output in cell.outputs
            ]


def _of_a_test(cell: NotebookNode, hidden: str) -> list[NotebookNode]:
    errors = [output for output in cell.outputs if output.output_type == "error"]
    cards = [output for output in cell.outputs if report_in(output) is not None]
    if cell.metadata.get("gradsmith", {}).get("failed_in_sight"):
        return list(cell.outputs)
    if not errors:  # What the answer printed would show the hidden data.
        return cards[:1] if cell.source.strip() else []
    if errors[-1].ename == "Stopped":
        return errors[-1:]
    report = report_in(cards[-1]) if cards else None
    if report is None or report.ok:
        return [error_output(_HIDDEN_FAILED)]
    # The details quote the data. An assertion's own words are part of the test.
    first = report.findings[0]
    own_words = first.kind == "wrong-behaviour" and "assert" in hidden
    finding = Finding(first.kind, _HIDDEN_FAILED)
    if not own_words:
        finding = Finding(first.kind, first.summary, (_HIDDEN_FAILED,), first.next_step)
    report = Report(report.name, (finding,))
    card = {
        "output_type": "display_data",
        "data": {"text/plain": str(report), "text/html": report._repr_html_()},
        "metadata": {"gradsmith": {"report": json.loads(report.to_json())}},
    }
    return [from_dict(card), error_output("Not passed: see the note above.", "GradientError")]


def error_output(text: str, name: str = "Stopped", lines: list[str] | None = None) -> NotebookNode:
    return NotebookNode(output_type="error", ename=name, evalue=text, traceback=lines or [text])


def _quotes(output: NotebookNode, secrets: list[str]) -> bool:
    texts = [output.get("text", ""), output.get("evalue", ""), *output.get("traceback", [])]
    texts += [output.get("data", {}).get("text/plain", ""), str(report_in(output) or "")]
    plain = re.sub(r"\x1b\[[0-9;]*m", "", "\n".join(map("".join, texts)))
    return any(secret in plain for secret in secrets)

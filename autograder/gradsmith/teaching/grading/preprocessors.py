"""The steps of `gradsmith grade`, as preprocessors for `nbgrader autograde` and Formgrader."""

import re
from pathlib import Path
from typing import Any

from nbformat import NotebookNode
from nbgrader.preprocessors import ClearHiddenTests, NbGraderPreprocessor

from gradsmith.storage.notebooks import is_test
from gradsmith.teaching.authoring import master as masters
from gradsmith.teaching.authoring import registry
from gradsmith.teaching.authoring.release import Step
from gradsmith.teaching.course import Course
from gradsmith.teaching.grading import compiler, records, submissions
from gradsmith.teaching.grading.grade import runner_for
from gradsmith.teaching.grading.marking import run_tests
from gradsmith.teaching.grading.rebuild import rebuild


def _course(step: Any) -> Course:
    """A preprocessor's parent is an exporter, whose parent is nbgrader's converter."""
    return Course(step.parent.parent.coursedir)


class Rebuild(NbGraderPreprocessor):  # type: ignore[misc]
    def preprocess(self, nb: NotebookNode, resources: dict[str, Any]) -> Step:
        course = _course(self)
        master = masters.load(course, resources["nbgrader"]["assignment"])
        registry.ensure_current(course, master)
        compiler.prepare_for(master.template, master.name)
        rebuilt, notes = rebuild(master, nb)
        for note in notes:
            self.log.warning("%s", note)
        return rebuilt, resources


class RunAndRecord(NbGraderPreprocessor):  # type: ignore[misc]
    def preprocess(self, nb: NotebookNode, resources: dict[str, Any]) -> Step:
        course, names = _course(self), resources["nbgrader"]
        files = submissions.other_files(Path(resources["metadata"]["path"]))
        with runner_for(course) as runner:
            marking = run_tests(nb, runner, files)
        for note in marking.notes:
            self.log.warning("%s", note)
        with course.gradebook() as gradebook:
            records.record(gradebook, names["assignment"], names["student"], nb, marking)
        return nb, resources


class HideTests(ClearHiddenTests):  # type: ignore[misc]
    """Take hidden tests out of feedback, along with any output that quotes one."""

    def preprocess_cell(self, cell: NotebookNode, resources: dict[str, Any], index: int) -> Step:
        before = cell.source.splitlines()
        cell, resources = super().preprocess_cell(cell, resources, index)
        if is_test(cell):
            hidden = [line.strip() for line in before if line.strip() not in cell.source]
            cell.source = cell.source.rstrip()
            for output in cell.outputs:
                _redact(output, [line for line in hidden if len(line) > 8])
        return cell, resources


def _redact(output: NotebookNode, hidden: list[str]) -> None:
    def quotes(text: str) -> bool:
        plain = re.sub(r"\x1b\[[0-9;]*m", "", text)
        return any(line in plain for line in hidden)

    def without(text: str) -> str:
        return "\n".join("  [a hidden test]" if quotes(line) else line for line in text.split("\n"))

    if output.output_type == "error":
        output.evalue, output.traceback = (
            without(output.evalue),
            list(map(without, output.traceback)),
        )
    elif output.output_type == "stream":
        output.text = without(output.text)
    elif quotes(text := output.data.get("text/plain", "")):
        output.data = NotebookNode({"text/plain": without(text)})

"""The steps of `gradsmith grade`, as preprocessors for `nbgrader autograde` and Formgrader."""

import re
import weakref
from pathlib import Path
from typing import Any

from nbformat import NotebookNode
from nbgrader.preprocessors import ClearHiddenTests, NbGraderPreprocessor

from gradsmith.storage.errors import Refusal
from gradsmith.storage.notebooks import is_test
from gradsmith.teaching import options
from gradsmith.teaching.authoring import master as masters
from gradsmith.teaching.authoring.release import Step
from gradsmith.teaching.course import Course
from gradsmith.teaching.grading import desk, grade
from gradsmith.teaching.grading.marking import Lesson, Marker
from gradsmith.teaching.running import confinement
from gradsmith.teaching.running.runner import Runner

#: nbgrader makes new preprocessors for each student. A warm worker lasts as its converter does.
_markers: "weakref.WeakKeyDictionary[Any, tuple[Runner, dict[str, Marker]]]"
_markers = weakref.WeakKeyDictionary()


class Grade(NbGraderPreprocessor):  # type: ignore[misc]
    """Rebuilds, runs and records a submission, from its folder."""

    def preprocess(self, nb: NotebookNode, resources: dict[str, Any]) -> Step:
        converter = self.parent.parent  # A preprocessor's parent is an exporter.
        course, student = Course(converter.coursedir), resources["nbgrader"]["student"]
        master = masters.load(course, resources["nbgrader"]["assignment"])
        lesson = desk.describe(course, master, options.limits(course))
        with grade.open_desk(course, master, lesson, self.log.warning) as here:
            ready = here.take_in(student, Path(resources["metadata"]["path"]), force=True)
            if isinstance(ready, desk.Outcome):
                raise Refusal(" ".join(ready.notes))
            outcome = here.file(ready, self._marker(converter, lesson).mark(ready.script))
            if not here.notebook_of(student).exists():
                raise Refusal(" ".join(outcome.notes))
        for note in outcome.notes:
            self.log.warning("%s", note)
        return ready.notebook, resources

    def _marker(self, converter: Any, lesson: Lesson) -> Marker:
        if converter not in _markers:
            if warning := grade.unconfined(lesson.limits, confinement.obstacle()):
                self.log.warning("%s", warning)
            _markers[converter] = Runner(), {}
            weakref.finalize(converter, _markers[converter][0].close)
        runner, markers = _markers[converter]
        return markers.setdefault(lesson.digest, Marker(runner, lesson))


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

"""The steps of `gradsmith grade`, as preprocessors for `nbgrader autograde` and Formgrader."""

import weakref
from pathlib import Path
from typing import Any

from nbformat import NotebookNode
from nbgrader.preprocessors import NbGraderPreprocessor

from gradsmith.errors import CommandError
from gradsmith.sandbox import confinement
from gradsmith.sandbox.session import Runner
from gradsmith.teaching import executors, pipeline
from gradsmith.teaching.course import master as masters
from gradsmith.teaching.course import options
from gradsmith.teaching.course.folder import Course
from gradsmith.teaching.course.release import Step
from gradsmith.teaching.grading.execute import Lesson, Marker
from gradsmith.teaching.publish import redaction

#: nbgrader makes new preprocessors for each student. A warm worker lasts as its converter does.
_markers: "weakref.WeakKeyDictionary[Any, tuple[Runner, dict[str, Marker]]]"
_markers = weakref.WeakKeyDictionary()


class Grade(NbGraderPreprocessor):  # type: ignore[misc]
    """Rebuilds, runs and records a submission, from its folder."""

    def preprocess(self, nb: NotebookNode, resources: dict[str, Any]) -> Step:
        converter = self.parent.parent  # A preprocessor's parent is an exporter.
        course, student = Course(converter.coursedir), resources["nbgrader"]["student"]
        master = masters.load(course, resources["nbgrader"]["assignment"])
        lesson = pipeline.describe(course, master, options.limits(course))
        with executors.open_desk(course, master, lesson, self.log.warning) as here:
            ready = here.take_in(student, Path(resources["metadata"]["path"]), force=True)
            if isinstance(ready, pipeline.Outcome):
                raise CommandError(" ".join(ready.notes))
            outcome = here.file(ready, self._marker(converter, lesson).mark(ready.script))
            if not here.notebook_of(student).exists():
                raise CommandError(" ".join(outcome.notes))
        for note in outcome.notes:
            self.log.warning("%s", note)
        return ready.notebook, resources

    def _marker(self, converter: Any, lesson: Lesson) -> Marker:
        if converter not in _markers:
            if warning := executors.unconfined(lesson.limits, confinement.why_unavailable()):
                self.log.warning("%s", warning)
            _markers[converter] = Runner(), {}
            weakref.finalize(converter, _markers[converter][0].close)
        runner, markers = _markers[converter]
        return markers.setdefault(lesson.digest, Marker(runner, lesson))


class HideTests(NbGraderPreprocessor):  # type: ignore[misc]
    def preprocess(self, nb: NotebookNode, resources: dict[str, Any]) -> Step:
        redaction.hide(nb)
        return nb, resources

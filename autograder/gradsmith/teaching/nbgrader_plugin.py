"""What gradsmith plugs into nbgrader, so that its commands and Formgrader agree with ours."""

import csv
import weakref
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from nbconvert.exporters import Exporter
from nbformat import NotebookNode
from nbgrader.plugins import ExportPlugin
from nbgrader.preprocessors import CheckCellMetadata, NbGraderPreprocessor

from gradsmith.errors import CommandError
from gradsmith.sandbox.processes import Runner
from gradsmith.storage.environment import put_scripts_on_path
from gradsmith.teaching import pipeline, workers
from gradsmith.teaching.course import assignment as assignments
from gradsmith.teaching.course import options
from gradsmith.teaching.course.folder import Course
from gradsmith.teaching.course.release import RELEASE_STEPS, Step
from gradsmith.teaching.grading import read
from gradsmith.teaching.grading.execute import GradingConfig
from gradsmith.teaching.lms import tables
from gradsmith.teaching.marks import NO_LATE_RULES, MarkStatus
from gradsmith.teaching.publish import feedback
from gradsmith.teaching.publish import notebook as graded_notebook

#: nbgrader makes new preprocessors for each notebook. Warm workers last as its converter does.
_prepared: "weakref.WeakKeyDictionary[Any, dict[str, tuple[GradingConfig, workers.Workers]]]"
_prepared = weakref.WeakKeyDictionary()


def plug_in(config: Any, root: Path) -> None:
    put_scripts_on_path()
    config.CourseDirectory.root = str(root)
    config.CourseDirectory.release_directory = "notebooks"
    config.CourseDirectory.solution_directory = "solutions"
    config.GenerateAssignment.preprocessors = list(RELEASE_STEPS)
    config.Autograde.sanitize_preprocessors = [Grade]
    config.Autograde.autograde_preprocessors = [CheckCellMetadata]
    config.GenerateFeedback.preprocessors = []
    config.GenerateFeedback.exporter_class = FeedbackExporter
    config.GenerateFeedback.force = True  # An earlier page may show an earlier mark.
    config.ExportApp.plugin_class = CsvExport


class Grade(NbGraderPreprocessor):  # type: ignore[misc]
    """Grades the whole submission for its first notebook. The others then find it graded."""

    def preprocess(self, nb: NotebookNode, resources: dict[str, Any]) -> Step:
        converter, names = self.parent.parent, resources["nbgrader"]  # Between is an exporter.
        course, student = Course(converter.coursedir, self.config), names["student"]
        config, threads = self._prepare(converter, course, names["assignment"])
        assignment = config.assignment
        folder = read.locate(course, assignment, config.limits, student)
        with (
            course.lock(assignment.name, self.log.warning),
            pipeline.open_marks(course, assignment, to_grade=True) as marks,
        ):
            work = {student: folder or Path(resources["metadata"]["path"])}
            (outcome,) = pipeline.Pipeline(marks, config, threads).grade(work)
        mark = outcome.mark
        if not outcome.graded.is_readable:
            raise CommandError(" ".join(map(str, outcome.graded.notes)))
        for line in () if outcome.unchanged else (*mark.notes, f"{student}: {marks.shown(mark)}"):
            self.log.warning("%s", line)
        return graded_notebook.load(course, assignment, student)[names["notebook"]], resources

    def _prepare(
        self, converter: Any, course: Course, name: str
    ) -> tuple[GradingConfig, workers.Workers]:
        if name not in (known := _prepared.setdefault(converter, {})):
            assignment, stack = assignments.load(course, name), ExitStack()
            config = GradingConfig(assignment, options.limits(course), course.secrets())
            weakref.finalize(converter, stack.close)
            threads = workers.in_threads(
                stack.enter_context(Runner()), config, 1, converter.log.warning
            )
            known[name] = config, stack.enter_context(threads)
        return known[name]


class FeedbackExporter(Exporter):
    """Gives the page that `gradsmith feedback` writes."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.file_extension = ".html"
        self._assignments: dict[str, assignments.Assignment] = {}

    def from_filename(  # type: ignore[override]
        self, filename: str, resources: dict[str, Any], **_: Any
    ) -> tuple[str, dict[str, Any]]:
        course = Course(self.parent.coursedir, self.config)  # type: ignore[union-attr]
        name, student = (resources["nbgrader"][key] for key in ("assignment", "student"))
        if name not in self._assignments:
            self._assignments[name] = assignments.load(course, name)
        with pipeline.open_marks(course, self._assignments[name]) as marks:
            mark = marks.of(student)
            if (page := feedback.page_for(marks, mark)) is None:
                self.log.warning("%s: %s. Run `gradsmith grade`.", student, marks.shown(mark))
                page = feedback.empty_page(marks, mark)
            feedback.label_for_the_exchange(marks, student)
        return page.decode(), resources | {"output_extension": self.file_extension}


class CsvExport(ExportPlugin):  # type: ignore[misc]
    """The table of `nbgrader export`, with our marks. Work that has none gets no score."""

    def export(self, gradebook: Any) -> None:
        course, rows = Course(self.parent.coursedir, self.config), []
        chosen = [a.name for a in gradebook.assignments]
        students = set(map(str, self.student))
        try:
            for name in [name for name in chosen if name in map(str, self.assignment or chosen)]:
                if name in course.lessons():
                    rows += self._rows(course, name, students)
                else:
                    self.log.warning("%s is left out, since it is no longer in source/.", name)
        except CommandError as error:
            self.parent.fail("%s", error)
        header = "assignment duedate timestamp student_id last_name first_name email raw_score"
        header += " late_submission_penalty score max_score"
        with open(self.to or "grades.csv", "w", newline="", encoding="utf-8") as file:
            csv.writer(file, lineterminator="\n").writerows([header.split(), *rows])
        self.log.info("Exported grades to %s", file.name)

    def _rows(self, course: Course, name: str, students: set[str]) -> list[list[Any]]:
        rows = []
        with pipeline.open_marks(course, assignments.load(course, name)) as marks:
            for mark in marks.all():
                if (who := mark.student).id not in (students or {who.id}):
                    continue
                figures = (mark.total, mark.penalty, mark.final)
                rows.append(
                    [name, marks.policy.due, mark.when]
                    + [tables.inert(text) for text in (who.id, who.last, who.first, who.email)]
                    + [None if mark.final is None else float(x or 0) for x in figures]
                    + [marks.maximum]
                )
                if mark.lacks_late_rules:
                    self.log.warning("%s, %s: %s", name, who.id, NO_LATE_RULES)
                elif mark.status not in (MarkStatus.MARKED, MarkStatus.MISSING):
                    self.log.warning("%s, %s: %s", name, who.id, marks.shown(mark))
        return rows

"""A lesson's master notebook, and the forms that are derived from it."""

import copy
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode
from nbgrader.nbgraderformat import ValidationError

from gradsmith.errors import CommandError
from gradsmith.storage import lessons, notebooks
from gradsmith.storage.files import files_in
from gradsmith.storage.notebooks import grade_id
from gradsmith.teaching.course import author_cells, definitions, options
from gradsmith.teaching.course.author_cells import AuthorCell
from gradsmith.teaching.course.folder import QUIET, Course
from gradsmith.teaching.course.release import GRADING_STEPS, HIDING_STEPS

SKIPPED_IN_GRADING = "skip-execution"
_SOLUTION_MARKER = re.compile(r"^.*(BEGIN|END) SOLUTION.*\n?", re.MULTILINE)


@dataclass(frozen=True)
class Master:
    name: str
    folder: Path
    #: Stubs and hidden tests, without answers or author-only cells. Submissions are rebuilt on it.
    template: NotebookNode
    released: NotebookNode
    #: The author's answers by grade id, with their solution markers.
    marked_answers: dict[str, str]
    author_cells: list[AuthorCell]
    #: Those of `files` in which a student's changes count.
    editable: frozenset[Path]

    @property
    def answers(self) -> dict[str, str]:
        marked = self.marked_answers.items()
        return {name: _SOLUTION_MARKER.sub("", source).rstrip() for name, source in marked}

    def filled_in(self, answers: dict[str, str]) -> NotebookNode:
        """The released notebook with `answers` in place of their stubs."""
        return _filled_in(self.released, answers)

    def with_tests(self, answers: dict[str, str]) -> NotebookNode:
        """The same, with the hidden tests."""
        return _filled_in(self.template, answers)

    @cached_property
    def points(self) -> dict[str, float]:
        """Of each test, by grade id."""
        tests = filter(notebooks.is_test, self.template.cells)
        return {grade_id(cell): float(cell.metadata.nbgrader.points) for cell in tests}

    @cached_property
    def theirs(self) -> list[str]:
        """The names that the answers define."""
        return sorted(definitions.defined(*self.answers.values(), imports=False))

    @cached_property
    def expected(self) -> dict[str, set[str]]:
        """By grade id, the names that tell a cell to be that answer."""
        tests = filter(notebooks.is_test, self.template.cells)
        tested = definitions.needed(*(cell.source for cell in tests))
        found = {}
        for name in map(grade_id, filter(notebooks.is_answer, self.template.cells)):
            names = definitions.defined(self.answers[name], imports=False)
            found[name] = names & tested or names
        return found

    @cached_property
    def files(self) -> dict[Path, bytes]:
        """Data and helpers beside the notebook. Students get them as they are."""
        paths = (path for path in files_in(self.folder) if path.suffix != ".ipynb")
        return {path: (self.folder / path).read_bytes() for path in paths}

    def files_with(self, handed_in: Mapping[Path, bytes]) -> dict[Path, bytes]:
        """A student's files, with the lesson's own restored unless they were theirs to edit."""
        edited = {path: data for path, data in handed_in.items() if path in self.editable}
        return {**handed_in, **self.files, **edited}


def _filled_in(form: NotebookNode, answers: dict[str, str]) -> NotebookNode:
    notebook = copy.deepcopy(form)
    for cell in notebook.cells:
        cell.source = answers.get(grade_id(cell), cell.source)
    return notebook


def is_skipped(cell: NotebookNode) -> bool:
    return SKIPPED_IN_GRADING in cell.metadata.get("tags", [])


def load(course: Course, name: str) -> Master:
    path = lessons.notebook_in(course.source, name)
    notebook = notebooks.read(path)
    for other in files_in(path.parent):
        if other.suffix == ".ipynb" and other != Path(path.name):
            raise CommandError(
                f"{course.relative(path.parent / other)} would not be released, since a lesson "
                "is one notebook. Move it out, or give it a lesson folder of its own."
            )
    try:
        plain = copy.deepcopy(notebook)
        found = author_cells.take_out(plain)
        template = _apply(course, name, GRADING_STEPS, notebook)
        released = _apply(course, name, HIDING_STEPS, copy.deepcopy(template))
        nbformat.validate(released)
    except (ValueError, RuntimeError, ValidationError, nbformat.ValidationError) as error:
        reason = str(error).splitlines()[0].rstrip(".")
        raise CommandError(f"{course.relative(path)} cannot be released: {reason}.") from None
    answers = {
        grade_id(c): c.source for c in plain.cells if notebooks.grading_of(c).get("solution")
    }
    editable = options.editable_files(course, name)
    return Master(name, path.parent, template, released, answers, found, editable)


def _apply(course: Course, name: str, steps: Iterable[Any], notebook: NotebookNode) -> NotebookNode:
    resources = course.resources(name)
    for step in steps:
        notebook, resources = step(config=course.config, log=QUIET).preprocess(notebook, resources)
    return notebook

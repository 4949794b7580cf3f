"""A lesson's master notebook, and the forms that are derived from it."""

import copy
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nbformat
from nbformat import NotebookNode
from nbgrader.nbgraderformat import ValidationError

from gradsmith.storage import lessons, notebooks
from gradsmith.storage.errors import Refusal
from gradsmith.storage.files import files_in
from gradsmith.storage.notebooks import grade_id
from gradsmith.teaching.authoring import author_cells
from gradsmith.teaching.authoring.author_cells import AuthorCell
from gradsmith.teaching.authoring.release import GRADING_STEPS, HIDING_STEPS
from gradsmith.teaching.course import QUIET, Course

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

    @property
    def answers(self) -> dict[str, str]:
        marked = self.marked_answers.items()
        return {name: _SOLUTION_MARKER.sub("", source).rstrip() for name, source in marked}

    def filled_in(self, answers: dict[str, str]) -> NotebookNode:
        """The released notebook with `answers` in place of their stubs."""
        notebook = copy.deepcopy(self.released)
        for cell in notebook.cells:
            cell.source = answers.get(grade_id(cell), cell.source)
        return notebook

    def other_files(self) -> dict[Path, bytes]:
        """Data and helpers beside the notebook. Students get them as they are."""
        paths = (path for path in files_in(self.folder) if path.suffix != ".ipynb")
        return {path: (self.folder / path).read_bytes() for path in paths}


def is_skipped(cell: NotebookNode) -> bool:
    return SKIPPED_IN_GRADING in cell.metadata.get("tags", [])


def load(course: Course, name: str) -> Master:
    path = lessons.notebook_in(course.source, name)
    notebook = notebooks.read(path)
    for other in files_in(path.parent):
        if other.suffix == ".ipynb" and other != Path(path.name):
            raise Refusal(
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
        raise Refusal(f"{course.relative(path)} cannot be released: {reason}.") from None
    answers = {
        grade_id(c): c.source for c in plain.cells if notebooks.grading_of(c).get("solution")
    }
    return Master(name, path.parent, template, released, answers, found)


def _apply(course: Course, name: str, steps: Iterable[Any], notebook: NotebookNode) -> NotebookNode:
    resources = course.resources(name)
    for step in steps:
        notebook, resources = step(config=course.config, log=QUIET).preprocess(notebook, resources)
    return notebook

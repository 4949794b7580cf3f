"""A lesson's entry in nbgrader's gradebook."""

import copy
from contextlib import suppress

from nbgrader.api import MissingEntry
from nbgrader.preprocessors import SaveCells

from gradsmith.errors import CommandError
from gradsmith.storage import lessons, notebooks
from gradsmith.storage.notebooks import grade_id, grading_of
from gradsmith.teaching.course.folder import QUIET, Course
from gradsmith.teaching.course.master import Master


def _checksums(master: Master) -> dict[str, str]:
    cells = (cell for cell in master.template.cells if "checksum" in grading_of(cell))
    return {grade_id(cell): grading_of(cell)["checksum"] for cell in cells}


def _registered(course: Course, name: str) -> dict[str, str] | None:
    with course.gradebook() as gradebook:
        try:
            cells = gradebook.find_notebook(name, name).source_cells
        except MissingEntry:
            return None
        return {cell.name: cell.checksum for cell in cells if cell.checksum}


def register(course: Course, master: Master) -> None:
    """Record the lesson's cells and points, as `nbgrader generate_assignment` does."""
    known, current = _registered(course, master.name), _checksums(master)
    if known == current:
        return
    with course.gradebook() as gradebook:
        gradebook.update_or_create_assignment(master.name)
        step = SaveCells(config=course.config, log=QUIET)
        try:
            step.preprocess(copy.deepcopy(master.template), course.resources(master.name))
        except RuntimeError:
            changed = ", ".join(sorted(set(known or ()) ^ set(current))) or "a cell's type"
            raise CommandError(
                f"{master.name} has graded submissions, so nbgrader lets its cells be edited but "
                f"not added, removed or renamed. Undo that change ({changed}), or copy the "
                "lesson to a new name."
            ) from None


def ensure_known(course: Course, master: Master) -> None:
    if _registered(course, master.name) is None:
        register(course, master)


def must_be_open(course: Course, name: str) -> None:
    """Refuse to start on a new exercise that could not be built."""
    with course.gradebook() as gradebook, suppress(MissingEntry):
        if gradebook.find_notebook(name, name).num_submissions:
            raise CommandError(
                f"{name} has graded submissions, so nbgrader lets no cell be added to it. "
                "Put the exercise in a new lesson."
            )


def ensure_current(course: Course, master: Master) -> None:
    """Refuse to grade with tests that may be half edited. A registration cut short is finished."""
    known = _registered(course, master.name)
    if known == _checksums(master):
        return
    released = lessons.notebook_in(course.released, master.name)
    if known is not None and not notebooks.is_current(released, master.released):
        raise CommandError(
            f"{course.relative(master.folder)} has changed since it was built. "
            f"Run `gradsmith build {master.name}`, then grade."
        )
    register(course, master)

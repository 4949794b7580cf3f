"""`gradsmith build`."""

from collections.abc import Callable, Sequence
from pathlib import Path

from nbformat import NotebookNode

from gradsmith.errors import CommandError
from gradsmith.storage import notebooks
from gradsmith.storage.files import write_atomically
from gradsmith.teaching.authoring import solutions
from gradsmith.teaching.course import assignment as assignments
from gradsmith.teaching.course.assignment import Assignment
from gradsmith.teaching.course.folder import Course
from gradsmith.teaching.records import registry


def stale_files(assignment: Assignment, folder: Path) -> dict[Path, bytes]:
    wanted = {folder / assignment.name / path: data for path, data in assignment.files.items()}
    return {p: data for p, data in wanted.items() if not p.is_file() or p.read_bytes() != data}


def build(
    course: Course, names: Sequence[str], *, rerun: bool, announce: Callable[[str], None]
) -> list[Path]:
    """Bring the generated files up to date, and return those written.

    Nothing is written until every lesson has been made, so a failure leaves all as it was.
    """
    loaded = [assignments.load(course, name) for name in course.lessons(names)]
    writes: dict[Path, bytes] = {}
    to_run = []
    for assignment in loaded:
        changed, stale = stale_files(assignment, course.solutions), []
        for master in assignment.masters:
            released = assignment.path(course.released, master)
            if _needs_writing(course, released, master.released, force=rerun):
                writes[released] = notebooks.encode(master.released)
            solution, wanted = assignment.path(course.solutions, master), solutions.unrun(master)
            stale.append(_needs_writing(course, solution, wanted, force=rerun or bool(changed)))
        to_run += [assignment] * any(stale)
        writes |= stale_files(assignment, course.released) | changed
    for assignment in to_run:
        announce(f"Running the solution of {assignment.name}")
        for master, solved in zip(assignment.masters, solutions.run(assignment), strict=True):
            writes[assignment.path(course.solutions, master)] = notebooks.encode(solved)
    for assignment in loaded:
        registry.register(course, assignment)
    for path, data in writes.items():
        write_atomically(path, data)
    return list(writes)


def _needs_writing(course: Course, path: Path, wanted: NotebookNode, *, force: bool) -> bool:
    if notebooks.is_current(path, wanted):
        return force
    if notebooks.is_edited(path):
        raise CommandError(
            f"{course.relative(path)} has been edited, and building would overwrite it. Move any "
            f"change that you want into {course.source.name}/, then delete or rename this file."
        )
    return True

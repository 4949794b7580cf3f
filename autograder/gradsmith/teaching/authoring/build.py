"""`gradsmith build`."""

from collections.abc import Callable, Sequence
from pathlib import Path

from nbformat import NotebookNode

from gradsmith.errors import CommandError
from gradsmith.storage import lessons, notebooks
from gradsmith.storage.files import write_atomically
from gradsmith.teaching.authoring import solutions
from gradsmith.teaching.course import master as masters
from gradsmith.teaching.course.folder import Course
from gradsmith.teaching.course.master import Master
from gradsmith.teaching.records import registry


def stale_files(master: Master, folder: Path) -> dict[Path, bytes]:
    wanted = {folder / master.name / path: data for path, data in master.files.items()}
    return {p: data for p, data in wanted.items() if not p.is_file() or p.read_bytes() != data}


def build(
    course: Course, names: Sequence[str], *, rerun: bool, announce: Callable[[str], None]
) -> list[Path]:
    """Bring the generated files up to date, and return those written.

    Nothing is written until every lesson has been made, so a failure leaves all as it was.
    """
    loaded = [masters.load(course, name) for name in course.lessons(names)]
    writes: dict[Path, bytes] = {}
    to_run = []
    for master in loaded:
        released = lessons.notebook_in(course.released, master.name)
        solution = lessons.notebook_in(course.solutions, master.name)
        if _needs_writing(course, released, master.released, force=rerun):
            writes[released] = notebooks.encode(master.released)
        changed = stale_files(master, course.solutions)
        if _needs_writing(course, solution, solutions.unrun(master), force=rerun or bool(changed)):
            to_run.append((master, solution))
        writes |= stale_files(master, course.released) | changed
    for master, path in to_run:
        announce(f"Running the solution of {master.name}")
        writes[path] = notebooks.encode(solutions.run(master))
    for master in loaded:
        registry.register(course, master)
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

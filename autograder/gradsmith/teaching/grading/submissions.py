"""Find and read what a student handed in."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from dateutil import parser
from nbformat import NotebookNode

from gradsmith.storage import notebooks
from gradsmith.storage.errors import Refusal
from gradsmith.storage.files import files_in
from gradsmith.teaching.course import Course

TIMESTAMP = "timestamp.txt"
_MAX_OTHER_FILE = 20_000_000


@dataclass(frozen=True)
class Submission:
    notebook: NotebookNode
    #: In UTC, without a zone, as the gradebook stores it.
    when: datetime | None
    notes: list[str]


def students(course: Course, lesson: str) -> list[str]:
    folders = course.submitted.iterdir() if course.submitted.is_dir() else ()
    return sorted(folder.name for folder in folders if (folder / lesson).is_dir())


def read(folder: Path, lesson: str) -> Submission:
    """Raises `Refusal` if there is no telling what the work is."""
    found, notes = [p for p in files_in(folder) if p.suffix.lower() == ".ipynb"], []
    expected = Path(f"{lesson}.ipynb")
    if not found:
        raise Refusal("No notebook was handed in.")
    if expected not in found and len(found) > 1:
        raise Refusal(f"None of {', '.join(map(str, found))} is called {expected}. Rename one.")
    chosen = expected if expected in found else found[0]
    if found != [expected]:
        notes.append(f"Graded {chosen}, of: {', '.join(map(str, found))}.")
    try:
        notebook = notebooks.read(folder / chosen)
    except Refusal as refusal:
        raise Refusal(str(refusal).replace(str(folder / chosen), str(chosen))) from None
    try:
        when = _time_in(folder / TIMESTAMP)
    except (ValueError, OverflowError):
        when = None
        notes.append(f"{TIMESTAMP} holds no readable time, so lateness is unknown.")
    return Submission(notebook, when, notes)


def _time_in(path: Path) -> datetime | None:
    if not path.is_file():
        return None
    when: datetime = parser.parse(path.read_text(encoding="utf-8-sig"))
    return when.astimezone(UTC).replace(tzinfo=None) if when.tzinfo else when


def other_files(folder: Path) -> dict[Path, bytes]:
    """Modules and data of the student's own, which their answers may need."""
    paths = (path for path in files_in(folder) if path.suffix != ".ipynb")
    small = (path for path in paths if (folder / path).stat().st_size <= _MAX_OTHER_FILE)
    return {path: (folder / path).read_bytes() for path in small}

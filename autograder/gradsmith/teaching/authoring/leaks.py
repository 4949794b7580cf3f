"""Look for what students must not get in the files that they do get."""

import re
from collections.abc import Iterator
from pathlib import Path

from gradsmith.errors import CommandError
from gradsmith.storage import notebooks
from gradsmith.storage.files import files_in
from gradsmith.teaching.course.assignment import Assignment
from gradsmith.teaching.course.master import Master

_MARKERS = re.compile(
    r"(BEGIN|END) (SOLUTION|HIDDEN TESTS|MARK SCHEME)|%%(wrong_answer|right_answer|starter)"
)
#: Shorter code, such as `return a + b`, turns up in honest prose and examples.
_DISTINCTIVE = 40


def _regions(source: str, name: str) -> list[str]:
    return re.findall(rf"BEGIN {name}[^\n]*\n(.*?)\n[^\n]*END {name}", source, re.DOTALL)


def _squeezed(text: str) -> str:
    return "".join(text.split())


def _secrets(master: Master) -> Iterator[tuple[str, str]]:
    starters = {cell.answer: cell.code for cell in master.author_cells if cell.role == "starter"}
    for name, source in master.marked_answers.items():
        regions = _regions(source, "SOLUTION") or [source]
        yield f"the answer to {name}", master.answers[name]
        # One region alone, such as a forward, may rightly match a worked example or the starter.
        if name not in starters:
            yield f"the answer to {name}", regions[-1]
    for cell in master.template.cells:
        for region in _regions(cell.source, "HIDDEN TESTS"):
            yield f"the hidden test of {cell.metadata.nbgrader.grade_id}", region
    for cell_of_author in master.author_cells:
        if cell_of_author.role != "starter" and cell_of_author.code != starters.get(
            cell_of_author.answer
        ):
            yield f"the author's cell {cell_of_author.number}", cell_of_author.code


def _text_of(path: Path) -> str:
    try:
        cells = notebooks.read(path).cells if path.suffix == ".ipynb" else None
    except CommandError:
        cells = None
    if cells is None:
        return path.read_text(encoding="utf-8", errors="replace")
    return "\n".join(cell.source + str(cell.get("outputs") or "") for cell in cells)


def leaks(assignment: Assignment, released: Path) -> Iterator[str]:
    folder = released / assignment.name
    secrets = [secret for master in assignment.masters for secret in _secrets(master)]
    for path in files_in(folder):
        text, where = (
            _text_of(folder / path),
            f"{released.name}/{assignment.name}/{path.as_posix()}",
        )
        if marker := _MARKERS.search(text):
            yield f"{where} has the marker {marker[0]!r}, and what it should hide."
        squeezed = _squeezed(text)
        found = (
            what
            for what, code in secrets
            if len(s := _squeezed(code)) >= _DISTINCTIVE and s in squeezed
        )
        yield from (f"{where} contains {what}." for what in dict.fromkeys(found))

"""`gradsmith feedback`: a page for each student, and the zip that their platform takes back."""

import secrets
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from markupsafe import Markup
from nbformat import NotebookNode

from gradsmith.errors import CommandError
from gradsmith.storage import notebooks
from gradsmith.storage.files import replacing, write_atomically
from gradsmith.storage.notebooks import grade_id
from gradsmith.teaching.marks import Standing, Standings
from gradsmith.teaching.publish import notebook, redaction
from gradsmith.teaching.publish.pages import render


@dataclass
class Returned:
    written: int = 0
    #: Those who have no page, or whose page has no final mark.
    without: list[Standing] = field(default_factory=list)
    unfinished: list[Standing] = field(default_factory=list)
    archive: Path | None = None
    #: Those whose work did not come from the platform, so that it would not take their page.
    not_in_archive: list[Standing] = field(default_factory=list)


def write_feedback(standings: Standings) -> Returned:
    course, lesson, done = standings.course, standings.master.name, Returned()
    for_platform = {}
    for standing in standings.all():
        graded = course.autograded / standing.student.id / lesson
        page = course.feedback / standing.student.id / lesson / f"{lesson}.html"
        if not standing.scores or not (graded / f"{lesson}.ipynb").is_file():
            page.unlink(missing_ok=True)  # It would be about work that is no longer there.
            done.without.append(standing)
            continue
        write_atomically(
            page, _page(standings, standing, notebooks.read(graded / f"{lesson}.ipynb"))
        )
        _label_for_the_exchange(graded, page.parent)
        done.written += 1
        done.unfinished += [standing] if standing.obstacle else []
        if standing.receipt and standing.receipt.prefix:
            for_platform[f"{standing.receipt.prefix}{lesson}_feedback.html"] = page
        else:
            done.not_in_archive.append(standing)
    archive = course.feedback / f"{lesson}.zip"
    if for_platform:
        with replacing(archive) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as packed:
            for name, page in for_platform.items():
                packed.write(page, name)
        done.archive = archive
    else:
        archive.unlink(missing_ok=True)
    if not done.written:
        raise CommandError(
            f"No work on {lesson} has current marks. Run `gradsmith grade {lesson}`."
        )
    return done


def _label_for_the_exchange(graded: Path, folder: Path) -> None:
    """`nbgrader release_feedback` needs both files, even for work that came another way."""
    for name, stand_in in (("timestamp.txt", ""), ("submission_secret.txt", secrets.token_hex(32))):
        if (graded / name).is_file():
            write_atomically(folder / name, (graded / name).read_bytes(), durable=False)
        elif not (folder / name).exists():
            write_atomically(folder / name, stand_in.encode(), durable=False)


def _page(standings: Standings, standing: Standing, notebook: NotebookNode) -> bytes:
    redaction.hide(notebook)
    cells = {grade_id(cell): cell for cell in notebook.cells if grade_id(cell)}
    # The pictures of a student's own cells go with the answer above them.
    shown: dict[str, list[tuple[str, str]]] = {name: [] for name in cells}
    above = ""
    for cell in notebook.cells:
        above = grade_id(cell) if notebooks.is_answer(cell) else above
        if grade_id(cell):
            shown[grade_id(cell)] += _shown(cell)
        elif above:
            shown[above] += [piece for piece in _shown(cell) if piece[0] == "picture"]
    return render(
        "feedback.html",
        title=notebooks.title_of(standings.master.template, standings.master.name),
        standings=standings,
        standing=standing,
        cells=cells,
        shown=shown,
    )


def _shown(cell: NotebookNode) -> Iterator[tuple[str, str]]:
    """Each output as "card", "picture", "text" or "error". No stored HTML is trusted."""
    seen: set[str] = set()
    for output in cell.get("outputs", []):
        data = {
            mime: "".join(value)
            for mime, value in output.get("data", {}).items()
            if "json" not in mime
        }
        if (report := redaction.report_in(output)) is not None:
            if str(report) not in seen:
                yield "card", Markup(report._repr_html_())
            seen.add(str(report))
        elif picture := notebook.picture_in(data):
            yield "picture", Markup(picture)
        elif output.output_type != "error":
            yield "text", "".join(output.get("text", "")) or data.get("text/plain", "")
        elif output.ename != "GradientError" or not seen:
            yield "error", "\n".join(output.traceback)

"""`gradsmith feedback`: a page for each student, and the zip that their platform takes back."""

import secrets
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from markupsafe import Markup
from nbformat import NotebookNode

from gradsmith.storage.files import replacing, write_atomically
from gradsmith.storage.notebooks import grade_id
from gradsmith.teaching.classroom.submissions import SECRET, TIMESTAMP
from gradsmith.teaching.marks import ClassMarks, Mark
from gradsmith.teaching.publish import notebook as graded_notebook
from gradsmith.teaching.publish import redaction
from gradsmith.teaching.publish.pages import render


@dataclass
class Returned:
    written: int = 0
    #: Those who have no page, or whose page has no final mark.
    without: list[Mark] = field(default_factory=list)
    unfinished: list[Mark] = field(default_factory=list)
    archive: Path | None = None
    #: Those whose work did not come from the platform, so that it would not take their page.
    not_in_archive: list[Mark] = field(default_factory=list)


def write_feedback(marks: ClassMarks) -> Returned:
    """The exchange returns a page for each notebook, so the one page gets each notebook's name."""
    course, name, done = marks.course, marks.assignment.name, Returned()
    for_platform = {}
    for mark in marks.all():
        folder, page = course.feedback / mark.student.id / name, page_for(marks, mark)
        paths = [folder / f"{master.name}.html" for master in marks.assignment.masters]
        if page is None:
            for path in paths:
                path.unlink(missing_ok=True)  # It would be about work that is no longer there.
            done.without.append(mark)
            continue
        for path in paths:
            write_atomically(path, page)
        label_for_the_exchange(marks, mark.student.id)
        done.written += 1
        done.unfinished += [mark] if mark.final is None else []
        if mark.receipt and mark.receipt.prefix:
            for_platform[f"{mark.receipt.prefix}{name}_feedback.html"] = paths[0]
        else:
            done.not_in_archive.append(mark)
    archive = course.feedback / f"{name}.zip"
    if for_platform:
        with replacing(archive) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as packed:
            for member, path in for_platform.items():
                packed.write(path, member)
        done.archive = archive
    else:
        archive.unlink(missing_ok=True)
    if not done.written:
        raise marks.nothing_to_show(done.without)
    return done


def label_for_the_exchange(marks: ClassMarks, student: str) -> None:
    """`nbgrader release_feedback` needs both files, even for work that came another way."""
    tops = marks.course.autograded, marks.course.feedback
    graded, folder = (top / student / marks.assignment.name for top in tops)
    for name, stand_in in ((TIMESTAMP, ""), (SECRET, secrets.token_hex(32))):
        if (graded / name).is_file():
            write_atomically(folder / name, (graded / name).read_bytes(), durable=False)
        elif not (folder / name).exists():
            write_atomically(folder / name, stand_in.encode(), durable=False)


def page_for(marks: ClassMarks, mark: Mark) -> bytes | None:
    """None if the work that is now handed in has not been graded."""
    stored = mark.scores and graded_notebook.load(marks.course, marks.assignment, mark.student.id)
    if not stored:
        return None
    cells: dict[str, NotebookNode] = {}
    added: dict[str, list[NotebookNode]] = {}
    for master in marks.assignment.masters:
        redaction.redact(notebook := stored[master.name])
        cells |= {master.key(grade_id(cell)): cell for cell in notebook.cells if grade_id(cell)}
        added |= graded_notebook.added_cells(master, notebook)
    return render("feedback.html", marks=marks, mark=mark, cells=cells, added=added, shown=_shown)


def empty_page(marks: ClassMarks, mark: Mark) -> bytes:
    """For nbgrader, which must have a page for each graded notebook."""
    return render("feedback.html", marks=marks, mark=mark, cells={}, added={}, shown=_shown)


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
        elif picture := graded_notebook.picture_in(data):
            yield "picture", Markup(picture)
        elif output.output_type != "error":
            yield "text", "".join(output.get("text", "")) or data.get("text/plain", "")
        elif output.ename != "GradientError" or not seen:
            yield "error", "\n".join(output.traceback)

"""The instructor's commands before and after grading."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gradsmith.checking.findings import one_line
from gradsmith.cli.instructor import Assignment, here, say

if TYPE_CHECKING:
    from gradsmith.teaching.marks import ClassMarks, Mark

IdColumn = Annotated[
    str | None,
    typer.Option(metavar="HEADER", help="The column of student ids, if it is not found."),
]
Encoding = Annotated[
    str | None, typer.Option(metavar="NAME", help="For text that is neither Unicode nor cp1252.")
]


#: What to do, by the name of a `MarkStatus`.
_REMEDIES = {
    "UNGRADED": "Run `gradsmith grade`.",
    "OUTDATED": "Run `gradsmith grade`.",
    "DAMAGED": "Run `gradsmith grade`, which makes the record again.",
    "FLAGGED": "`gradsmith grade` says why.",
    "UNCONFIRMED": "In Formgrader, press Resolve beside each of them, or give another mark.",
    "UNMARKED": "Mark them in Formgrader.",
    "UNTIMED": "Give `gradsmith late` --handed-in or --assume-days, or `roster` a new worksheet.",
}


@contextmanager
def marks_for(name: str) -> Iterator["ClassMarks"]:
    from gradsmith.teaching.course import assignment
    from gradsmith.teaching.pipeline import open_marks

    course = here()
    with open_marks(course, assignment.load(course, course.lessons([name])[0])) as marks:
        yield marks


def _list(label: str, names: Iterable[str]) -> None:
    if names := [one_line(name) for name in names]:
        print(f"{label} ({len(names)}): {', '.join(names)}")


def list_by_status(label: str, students: Iterable[tuple["Mark", str]]) -> None:
    """Each comes with words that follow its status, or with none."""
    groups = defaultdict(list)
    for mark, more in students:
        withheld = ", ".join([*mark.outdated, *mark.too_high])
        groups[mark.status, more].append(mark.student.id + f" ({withheld})" * bool(withheld))
    for (status, more), names in groups.items():
        _list(", ".join(filter(None, (label, status, one_line(more)))), names)
        if status.name in _REMEDIES:
            print(f"  {_REMEDIES[status.name]}")


def roster(
    file: Annotated[Path, typer.Argument(help="A Canvas gradebook, Moodle worksheet or list.")],
    id_column: IdColumn = None,
    encoding: Encoding = None,
) -> None:
    """Add or update students from a CSV or xlsx file. Nobody is removed."""
    from gradsmith.teaching.classroom.roster import Roster, enrol
    from gradsmith.teaching.lms import class_lists

    course = here()
    sheet = class_lists.read(file.expanduser(), id_column, encoding)
    with course.lock("the roster", say):
        done = enrol(everyone := Roster(course), sheet)
        everyone.save()
    if sheet.table.note:
        say(sheet.table.note)
    for student in done.listed:
        print(one_line(f"{student.id:<24} {student.name:<30} {student.email}"))
    print(f"The file lists {len(done.listed)} students, {len(done.new)} of them new.")
    _list("Not in the file, and kept", (student.id for student in done.unlisted))


def import_(
    assignment: Assignment,
    source: Annotated[
        Path, typer.Argument(metavar="ZIP", help="From Canvas or Moodle, or a folder of notebooks.")
    ],
) -> None:
    """Put downloaded work into submitted/. Earlier attempts move to attempts/."""
    from gradsmith.teaching.classroom.importing import import_work

    course = here()
    lesson = course.lessons([assignment])[0]
    done = import_work(course, lesson, source.expanduser(), say)
    print(
        f"{lesson}: {len(done.new)} new, {len(done.replaced)} replaced, "
        f"{len(done.unchanged)} unchanged."
    )
    _list(f"Replaced, with the earlier attempt in {course.attempts.name}/", done.replaced)
    _list("Matched by name alone", done.by_name)
    _list("Late, says Canvas", done.late)
    _list("Nothing handed in", done.missing)
    for note in done.notes:
        print(one_line(note))
    if done.unplaced:
        print(
            f"Not placed ({len(done.unplaced)}). Such a file can go in submitted/STUDENT/{lesson}/."
        )
    for name, reason in done.unplaced:
        print(f"  {one_line(name)}: {one_line(reason)}.")


def feedback(assignment: Assignment) -> None:
    """Write each student's page into feedback/, and a zip for Canvas or Moodle."""
    from gradsmith.teaching.publish.feedback import write_feedback

    with marks_for(assignment) as marks:
        course, done = marks.course, write_feedback(marks)
    page = f"{marks.assignment.name}/{marks.assignment.masters[0].name}.html"
    print(f"Wrote {done.written} page(s), as {course.feedback.name}/STUDENT/{page}.")
    if done.archive:
        print(f"Upload {course.relative(done.archive)} to return them.")
        _list(
            "Not in it, as their work came another way", (s.student.id for s in done.not_in_archive)
        )
    list_by_status("No mark on the page", ((mark, "") for mark in done.unfinished))
    gone = "but its graded notebook is gone; run `gradsmith grade`"
    list_by_status("No page", ((mark, gone if mark.scores else "") for mark in done.without))


def export(
    assignment: Assignment,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The .csv or .xlsx file to write.")],
    template: Annotated[
        Path | None, typer.Option(metavar="LMS_EXPORT", help="Your own file, to be filled in.")
    ] = None,
    column: Annotated[
        str | None, typer.Option(metavar="HEADER", help="The template's column for these marks.")
    ] = None,
    id_column: IdColumn = None,
    encoding: Encoding = None,
) -> None:
    """Write the marks, less late penalties. Work without a final mark stays blank."""
    from gradsmith.errors import CommandError
    from gradsmith.teaching.lms import class_lists
    from gradsmith.teaching.publish import export

    if template is None and (column or id_column or encoding):
        raise CommandError("--column, --id-column and --encoding describe a --template. Give one.")
    out = out.expanduser()
    with marks_for(assignment) as marks:
        if template is None:
            done = export.plain(marks, out)
        else:
            sheet = class_lists.read(template.expanduser(), id_column, encoding)
            done = export.into(marks, template.expanduser(), sheet, out, column)
    print(f"Wrote {out}, with {done.written} mark(s).")
    for note in done.notes:
        print(one_line(note))
    list_by_status("No mark", done.blank)


def report(
    assignment: Assignment,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: reports/LESSON.html.")
    ] = None,
) -> None:
    """Write one page on how the class did, and what to teach again."""
    from gradsmith.teaching.publish.report import write_report

    with marks_for(assignment) as marks:
        out = out or marks.course.root / "reports" / f"{marks.assignment.name}.html"
        write_report(marks, out.expanduser())
    print(f"Wrote {marks.course.relative(out)}. Open it in a browser.")

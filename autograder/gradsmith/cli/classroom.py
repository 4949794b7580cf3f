"""The instructor's commands before and after grading."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gradsmith.checking.findings import one_line
from gradsmith.cli.instructor import Assignment, here, say

if TYPE_CHECKING:
    from gradsmith.teaching.marks import Standing, Standings

IdColumn = Annotated[
    str | None,
    typer.Option(metavar="HEADER", help="The column of student ids, if it is not found."),
]
Encoding = Annotated[
    str | None, typer.Option(metavar="NAME", help="For text that is neither Unicode nor cp1252.")
]


def standings_for(assignment: str) -> "Standings":
    from gradsmith.teaching.course import master
    from gradsmith.teaching.marks import Standings

    course = here()
    return Standings(course, master.load(course, course.lessons([assignment])[0]))


def _list(label: str, names: Iterable[str]) -> None:
    if names := [one_line(name) for name in names]:
        print(f"{label} ({len(names)}): {', '.join(names)}")


def _list_by_reason(label: str, students: Iterable[tuple["Standing", str]]) -> None:
    from gradsmith.teaching.marks import REMEDIES

    groups = defaultdict(list)
    for standing, reason in students:
        groups[reason].append(standing.student.id)
    for reason, names in groups.items():
        _list(f"{label}, {one_line(reason)}", names)
        if remedy := next((text for key, text in REMEDIES.items() if reason.startswith(key)), ""):
            print(f"  {remedy}")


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

    standings = standings_for(assignment)
    course, lesson, done = standings.course, standings.master.name, write_feedback(standings)
    print(
        f"Wrote {done.written} page(s), as {course.feedback.name}/STUDENT/{lesson}/{lesson}.html."
    )
    if done.archive:
        print(f"Upload {course.relative(done.archive)} to return them.")
        _list(
            "Not in it, as their work came another way", (s.student.id for s in done.not_in_archive)
        )
    _list_by_reason("No final mark on the page", ((s, s.obstacle) for s in done.unfinished))
    _list_by_reason("No page", ((s, s.obstacle or "no graded notebook") for s in done.without))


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

    standings, out = standings_for(assignment), out.expanduser()
    if template is not None:
        sheet = class_lists.read(template.expanduser(), id_column, encoding)
        done = export.into(standings, template.expanduser(), sheet, out, column)
    elif column or id_column or encoding:
        raise CommandError("--column, --id-column and --encoding describe a --template. Give one.")
    else:
        done = export.plain(standings, out)
    print(f"Wrote {out}, with {done.written} mark(s).")
    for note in done.notes:
        print(one_line(note))
    _list_by_reason("No mark", done.blank)


def report(
    assignment: Assignment,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: reports/LESSON.html.")
    ] = None,
) -> None:
    """Write one page on how the class did, and what to teach again."""
    from gradsmith.teaching.publish.report import write_report

    standings = standings_for(assignment)
    out = out or standings.course.root / "reports" / f"{standings.master.name}.html"
    write_report(standings, out.expanduser())
    print(f"Wrote {standings.course.relative(out)}. Open it in a browser.")

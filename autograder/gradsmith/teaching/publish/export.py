"""`gradsmith export`: a plain table, or the instructor's own file with one column filled in."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from gradsmith.errors import CommandError
from gradsmith.storage.files import write_atomically
from gradsmith.teaching.lms import canvas, class_lists, tables
from gradsmith.teaching.lms.class_lists import ClassList, squashed
from gradsmith.teaching.marks import NO_LATE_RULES, ClassMarks, Mark

_FIRST_HEADERS = ["student", "name", "email"]


@dataclass
class Exported:
    written: int = 0
    #: The students who got no mark, and what the file adds to their status.
    blank: list[tuple[Mark, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def note_lateness(self, mark: Mark) -> None:
        if mark.lacks_late_rules and NO_LATE_RULES not in self.notes:
            self.notes.append(NO_LATE_RULES)


def _is_xlsx(path: Path) -> bool:
    return path.suffix.lower() == ".xlsx"


def _may_write(marks: ClassMarks, out: Path, like: list[str]) -> None:
    """An earlier export may be replaced. Any other file of the instructor's may not."""
    if not out.is_file() or not out.stat().st_size:
        return
    with suppress(CommandError):
        if any(row[: len(like)] == like for t in tables.readings(out) for row in t.rows[:50]):
            return
    raise CommandError(
        f"{marks.course.relative(out)} exists, and is not an earlier export. Choose another "
        "name, or give it as --template to fill it in."
    )


def plain(marks: ClassMarks, out: Path) -> Exported:
    _may_write(marks, out, _FIRST_HEADERS)
    sums = ["before_penalty", "days_late", "penalty", "score", "max_score", "status"]
    rows: list[list[str | float | None]] = [
        [*_FIRST_HEADERS, *(p.name for p in marks.assignment.parts), *sums]
    ]
    done = Exported()
    for s in marks.all():
        marked = s.final is not None
        done.note_lateness(s)
        rows.append(
            [
                *(s.student.id, s.student.name, s.student.email),
                *(s.score(part) for part in marks.assignment.parts),
                s.total if marked else None,
                s.days_late if s.scores else None,
                s.penalty if marked else None,
                *(s.final, marks.maximum, s.status.value),
            ]
        )
        done.written += marked
        done.blank += [] if marked else [(s, "")]
    write_atomically(out, tables.written(rows, xlsx=_is_xlsx(out)))
    return done


def into(
    marks: ClassMarks, template: Path, sheet: ClassList, out: Path, column_name: str | None
) -> Exported:
    table, done = sheet.table, Exported()
    if table.is_xlsx != _is_xlsx(out):
        raise CommandError(
            f"--out must end in {'.xlsx' if table.is_xlsx else '.csv'}, as {table.name} is."
        )
    if not (out.exists() and out.samefile(template)):
        _may_write(marks, out, sheet.headers[:3])
    column, rows = _column(marks, sheet, column_name), _rows(marks, sheet)
    times = {entry.participant: entry.handed_in for entry in sheet.entries if entry.participant}
    numbers, scales, has_newer_times = {}, set(), False
    for mark in marks.all(times):
        entry, receipt = rows.get(mark.student.id), mark.receipt
        if entry is None:
            done.blank += [(mark, f"but not in {table.name}")] if mark.scores else []
            continue
        if entry.participant and receipt and receipt.platform == "moodle":
            if entry.participant != receipt.key:
                raise CommandError(f"{table.name} is the worksheet of another Moodle assignment.")
            known = ("", receipt.earlier_time, mark.student.participants.get(receipt.key))
            if entry.handed_in not in known and not has_newer_times:
                has_newer_times = True
                done.notes.append(
                    f"{table.name} has newer times than the roster, and they were used. Give it to "
                    "`gradsmith roster`, so that the feedback agrees."
                )
        done.note_lateness(mark)
        old = table.cell(entry.row, column)
        if old.upper() == "EX":
            done.blank.append((mark, "but excused there"))
        elif mark.final is None:
            done.blank.append((mark, f"so its {old} stays" * bool(old)))
        else:
            stated = table.cell(entry.row, sheet.columns.get("maximum"))
            scales.add(
                most := _number(stated or canvas.points_possible(sheet, column)) or marks.maximum
            )
            numbers[entry.row, column] = mark.final * most / (marks.maximum or 1)
            if entry.participant and numbers[entry.row, column] > most:
                done.notes.append(f"Moodle will skip {mark.student.id}, who is above the maximum.")
    for most in scales - {marks.maximum}:
        done.notes.append(f"Marks out of {marks.maximum:g} were scaled to that file's {most:g}.")
    if strangers := len(sheet.entries) - len(rows):
        done.notes.append(f"{strangers} row(s) are of nobody in this course, and are as they were.")
    done.notes.insert(0, f'The marks are in the column "{sheet.headers[column]}".')
    done.written = len(numbers)
    write_atomically(out, table.filled(numbers))
    return done


def _rows(marks: ClassMarks, sheet: ClassList) -> dict[str, class_lists.Entry]:
    rows: dict[str, class_lists.Entry] = {}
    for entry in sheet.entries:
        found = marks.roster.matches(entry)
        if len(found) > 1 or (found and found[0].id in rows):
            raise CommandError(
                f"Row {entry.row + 1} of {sheet.table.name} shares an id with another student, so "
                "a mark could go to the wrong one."
            )
        rows |= {student.id: entry for student in found}
    if not rows:
        raise CommandError(
            f"Nobody in {sheet.table.name} is in this course. Try `gradsmith roster`."
        )
    return rows


def _number(text: str) -> float | None:
    return float(text.replace(",", ".")) if re.fullmatch(r"\d+([.,]\d+)?", text) else None


def _column(marks: ClassMarks, sheet: ClassList, name: str | None) -> int:
    assignment, titles = marks.assignment, canvas.assignment_columns(sheet)
    identifying = {n for role, n in sheet.columns.items() if role != "grade"}
    titles = titles or {n: h for n, h in enumerate(sheet.headers) if h and n not in identifying}
    if name:
        everything = {n: h for n, h in enumerate(sheet.headers) if n not in identifying}
        found = [
            n
            for n, h in everything.items()
            if squashed(name) in map(squashed, (h, titles.get(n, h)))
        ]
    elif "grade" in sheet.columns and "canvas" not in sheet.columns:
        found = [sheet.columns["grade"]]
    else:
        # "Forward and backward", without the number that the lesson's title starts with.
        title = assignment.title.lstrip("0123456789 ·.:_")
        names = {squashed(assignment.name), squashed(title)} - {""}
        found = [n for n, text in titles.items() if squashed(text) in names]
        found = found or [
            n for n, text in titles.items() if any(w in squashed(text) for w in names)
        ]
        if not found and len(titles) == 1:  # An only column, and empty, loses nothing.
            found = [
                n for n in titles if not any(sheet.table.cell(e.row, n) for e in sheet.entries)
            ]
    if len(found) != 1:
        listed = ", ".join(f'"{sheet.headers[n]}"' for n in (found or titles)) or "none"
        raise CommandError(
            f"{sheet.table.name} has {'several columns' if found else 'no column'} for "
            f"{name or assignment.name}. Found: {listed}. Name one with --column."
        )
    return found[0]

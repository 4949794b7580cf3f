"""The class. Names and addresses are in nbgrader's gradebook, and further ids beside it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from nbgrader import api

from gradsmith.errors import CommandError
from gradsmith.storage.versioned import Format
from gradsmith.teaching.classroom.submissions import can_be_stored
from gradsmith.teaching.course.folder import Course
from gradsmith.teaching.lms.class_lists import ClassList, Entry, squashed

_UNFIT = re.compile(r'[\x00-\x1f/\\:*?"<>|\[\]]|^[. ]|[. ]$')


@dataclass
class Student:
    id: str
    first: str = ""
    last: str = ""
    email: str = ""
    canvas: str = ""
    aliases: list[str] = field(default_factory=list)
    #: Moodle numbers a student anew for each assignment. By that number, when they handed it in.
    participants: dict[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"{self.first} {self.last}".strip()

    def keys(self) -> Iterator[tuple[str, str]]:
        yield from (
            ("id", text.casefold()) for text in (self.id, self.email, *self.aliases) if text
        )
        yield from (("zeros", t.lstrip("0")) for t in (self.id, *self.aliases) if t.isdecimal())
        yield from (("moodle", number) for number in self.participants)
        yield "canvas", self.canvas
        for name in (self.first + self.last, self.last + self.first):
            # Canvas may drop what is not ASCII from a file's name.
            for spelling in (name, name.encode("ascii", "ignore").decode()):
                yield "name", squashed(spelling)


@dataclass
class _FurtherIds:
    aliases: list[str] = field(default_factory=list)
    participants: dict[str, str] = field(default_factory=dict)


@dataclass
class _Stored:
    closed: bool = False
    students: dict[str, _FurtherIds] = field(default_factory=dict)


_FORMAT = Format(_Stored)


def as_id(text: str) -> str:
    """An id is also a folder's name."""
    return _UNFIT.sub("_", text.encode(errors="replace")[:120].decode(errors="ignore"))


class Roster:
    def __init__(self, course: Course) -> None:
        self._course, self._path = course, course.private / "roster.json"
        kept = _FORMAT.load(self._path) or _Stored()
        #: Whether a class list has been read. Until then, whoever hands something in is a student.
        self.is_closed = kept.closed
        self.students: dict[str, Student] = {}
        self._index: dict[tuple[str, str], set[str]] = defaultdict(set)
        with course.gradebook() as gradebook:
            for row in gradebook.db.query(api.Student):
                details = (row.first_name, row.last_name, row.email, row.lms_user_id)
                more = vars(kept.students.get(row.id, _FurtherIds()))
                first, last, email, canvas = (text or "" for text in details)
                self.add(Student(row.id, first, last, email, canvas, **more))
        if self.is_closed and not self.students:
            raise course.lost_gradebook("has none of the students in the roster")
        for folder in course.submitted.glob("[!.]*/"):
            if folder.is_dir() and folder.name not in self.students and can_be_stored(folder.name):
                self.add(Student(folder.name))

    def add(self, student: Student) -> Student:
        """Call it again after a change to `student`."""
        self.students[student.id] = student
        for kind, key in student.keys():  # noqa: SIM118
            if key:
                self._index[kind, key].add(student.id)
        return student

    def having(self, kind: str, key: str) -> list[Student]:
        """`kind` is "id" (an address or alias too), "canvas", "moodle" or "name"."""
        if kind == "id" and key in self.students:
            return [self.students[key]]
        found = self._index.get((kind, squashed(key) if kind == "name" else key.casefold()), set())
        return [self.students[name] for name in sorted(found)]

    def called(self, text: str) -> Student:
        """The student whom the instructor means by an id, an address or a name."""
        found = self.having("id", text) or self.having("canvas", text) or self.having("name", text)
        if len(found) != 1:
            could = (
                f"could be {' or '.join(s.id for s in found)}" if found else "is not in the class"
            )
            raise CommandError(f"{text!r} {could}. Give a student's id.")
        return found[0]

    def matches(self, entry: Entry) -> list[Student]:
        """By ids alone. Names are never enough to join two records."""
        by_platform = self.having("canvas", entry.canvas) + self.having("moodle", entry.participant)
        texts = [text for text in (entry.id, entry.email, *entry.aliases) if text != entry.canvas]
        found = by_platform + [student for text in texts for student in self.having("id", text)]
        if not found and entry.id == entry.canvas:
            found = [s for s in self.having("id", entry.id) if not s.canvas]
        if not found:  # A spreadsheet drops leading zeros. Only a name can confirm such a match.
            close = (s for t in texts if t.isdecimal() for s in self.having("zeros", t.lstrip("0")))
            found = [
                s for s in close if squashed(s.name) == squashed(entry.first + entry.last) != ""
            ]
        return list({student.id: student for student in found}.values())

    def save(self) -> None:
        extras = {
            s.id: _FurtherIds(s.aliases, s.participants)
            for s in self.students.values()
            if s.aliases or s.participants
        }
        with self._course.gradebook() as gradebook:
            rows = {row.id: row for row in gradebook.db.query(api.Student)}
            for student in self.students.values():
                row = rows.get(student.id) or api.Student(id=student.id)
                row.first_name, row.last_name = student.first or None, student.last or None
                row.email, row.lms_user_id = student.email or None, student.canvas or None
                gradebook.db.add(row)
            gradebook.db.flush()
            _FORMAT.save(self._path, _Stored(self.is_closed, extras))
            gradebook.db.commit()


@dataclass(frozen=True)
class Enrolment:
    listed: list[Student]
    new: list[Student]
    #: In the course and not in the file. They are kept, with their marks.
    unlisted: list[Student]


def enrol(roster: Roster, sheet: ClassList) -> Enrolment:
    """Bring `roster` up to date in memory. Refuses a file that contradicts it, or itself."""
    rows: dict[str, Entry] = {}
    new = []
    for entry in sheet.entries:
        where, found = f"Row {entry.row + 1} of {sheet.table.name}", roster.matches(entry)
        if len(found) > 1:
            raise CommandError(f"{where} has the ids of both {' and '.join(s.id for s in found)}.")
        if not found and as_id(entry.id) != entry.id:
            raise CommandError(f"{where} has the id {entry.id!r}, which cannot name a folder.")
        student = found[0] if found else Student(entry.id)
        if (earlier := rows.get(student.id)) and _particulars(earlier) != _particulars(entry):
            raise CommandError(f"{where} shares an id or address with row {earlier.row + 1}.")
        if student.canvas and entry.canvas not in ("", student.canvas):
            raise CommandError(
                f"{where} gives {student.id} another Canvas id than {student.canvas}."
            )
        rows[student.id] = entry
        new += [] if found else [student]
        _update(student, entry)
        roster.add(student)
    roster.is_closed = True
    unlisted = [student for name, student in roster.students.items() if name not in rows]
    return Enrolment([roster.students[name] for name in rows], new, unlisted)


def _particulars(entry: Entry) -> Iterable[str]:
    return [
        text.casefold() for text in (entry.id, entry.first, entry.last, entry.email, entry.canvas)
    ]


def _update(student: Student, entry: Entry) -> None:
    if entry.first or entry.last:
        student.first, student.last = entry.first, entry.last
    student.email, student.canvas = entry.email or student.email, entry.canvas or student.canvas
    others = {*student.aliases, *entry.aliases, entry.id} - {
        student.id,
        student.email,
        student.canvas,
    }
    student.aliases = sorted(others)
    if entry.participant:
        known = student.participants.get(entry.participant, "")
        student.participants[entry.participant] = entry.handed_in or known

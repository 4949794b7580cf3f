"""A student's mark, from tests, marks given by hand, and lateness. Every route shows this one."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from gradsmith.errors import CommandError
from gradsmith.storage.versioned import DamagedFileError
from gradsmith.teaching.classroom import importing, late
from gradsmith.teaching.classroom.importing import Receipt
from gradsmith.teaching.classroom.roster import Roster, Student
from gradsmith.teaching.classroom.submissions import SubmittedFiles
from gradsmith.teaching.course.assignment import Assignment, Part
from gradsmith.teaching.course.folder import Course
from gradsmith.teaching.records import result
from gradsmith.teaching.records.gradebook import AssignmentBook, Entry
from gradsmith.teaching.records.result import GradedSubmission

NO_LATE_RULES = (
    "Late work has no penalty, since .gradsmith/late has no rules for it. Restore them if they are "
    "lost, or set them with `gradsmith late --penalty`."
)


class MarkStatus(StrEnum):
    """Only the first has a mark. The values are those of the export's `status` column."""

    MARKED = "marked"
    MISSING = "nothing handed in"
    UNGRADED = "not graded yet"
    OUTDATED = "changed since it was graded"
    DAMAGED = "its record in .gradsmith/results is damaged"
    FLAGGED = "flagged"
    UNCONFIRMED = "marks by hand need confirming"
    UNMARKED = "waiting for marks by hand"
    UNTIMED = "lateness unknown"


@dataclass
class Mark:
    student: Student
    status: MarkStatus = MarkStatus.MARKED
    #: By key. Empty unless they are the scores of the work that is now handed in.
    scores: dict[str, float | None] = field(default_factory=dict)
    comments: dict[str, str] = field(default_factory=dict)
    #: The tests whose automatic score the instructor has replaced.
    overruled: set[str] = field(default_factory=set)
    #: The hand marks that are withheld: because the answer has changed, or they are too high.
    outdated: list[str] = field(default_factory=list)
    too_high: list[str] = field(default_factory=list)
    graded: GradedSubmission | None = None
    receipt: Receipt | None = None
    when: datetime | None = None
    days_late: int | None = 0
    penalty: float = 0
    #: The work is late by a due date for which there are no rules, or no longer any.
    lacks_late_rules: bool = False

    def score(self, part: Part) -> float | None:
        scores = [self.scores.get(key) for key in part.points]
        return None if None in scores else round(sum(filter(None, scores)), 6)

    @property
    def total(self) -> float:
        """Of what has been marked, before any penalty."""
        return round(sum(filter(None, self.scores.values())), 6)

    @property
    def final(self) -> float | None:
        return round(self.total - self.penalty, 6) if self.status is MarkStatus.MARKED else None

    @property
    def notes(self) -> list[str]:
        """All that the instructor should know, in words."""
        withheld = {
            "The answer to {} has changed since it was marked by hand. That mark is withheld "
            "until you confirm it.": self.outdated,
            "The mark by hand for {} is above its maximum. It is withheld until you lower it.": (
                self.too_high
            ),
        }
        notes = [reason.format(", ".join(keys)) for reason, keys in withheld.items() if keys]
        notes += [NO_LATE_RULES] * self.lacks_late_rules
        return notes + list(map(str, self.graded.notes if self.graded else ()))


class ClassMarks:
    def __init__(
        self,
        course: Course,
        assignment: Assignment,
        book: AssignmentBook,
        files_of: Callable[[str], SubmittedFiles | None],
    ) -> None:
        self.course, self.assignment, self.book, self.files_of = course, assignment, book, files_of
        self.maximum = sum(assignment.maxima.values())
        self.roster, self.policy = Roster(course), late.load(course, assignment.name)
        self._has_rules = late.path_of(course, assignment.name).exists()
        self._receipts = importing.receipts(course, assignment.name)

    def all(self, handed_in: Mapping[str, str] | None = None) -> Iterator[Mark]:
        """`handed_in` has Moodle's times by participant, where they are newer than the roster's."""
        return (self.of(name, handed_in) for name in sorted(self.roster.students))

    def of(self, name: str, handed_in: Mapping[str, str] | None = None) -> Mark:
        student = self.roster.students.get(name, Student(name))
        mark = Mark(student, receipt=self._receipts.get(name))
        entry, files = self.book.read(name), self.files_of(name)
        mark.status = self._score(mark, entry, files)
        if mark.status is not MarkStatus.MISSING:
            self._apply_lateness(mark, entry, files, handed_in or {})
        return mark

    def shown(self, mark: Mark) -> str:
        if mark.final is None:
            return f"no mark ({mark.status})"
        penalty = f", after {mark.penalty:g} off for lateness" * bool(mark.penalty)
        return f"mark {mark.final:g} / {self.maximum:g}{penalty}"

    def nothing_to_show(self, everyone: list[Mark]) -> CommandError:
        name, is_damaged = (
            self.assignment.name,
            any(m.status is MarkStatus.DAMAGED for m in everyone),
        )
        cause = " A record in .gradsmith/results is damaged." * is_damaged
        return CommandError(
            f"No work on {name} has current marks.{cause} Run `gradsmith grade {name}`."
        )

    def _score(self, mark: Mark, entry: Entry, files: SubmittedFiles | None) -> MarkStatus:
        try:
            graded = result.load(self.course, self.assignment.name, mark.student.id)
        except DamagedFileError:
            return MarkStatus.DAMAGED
        if graded is None and (files or not entry.grades):
            return MarkStatus.UNGRADED if files else MarkStatus.MISSING
        if graded and not self._is_current(graded, entry, files):
            return MarkStatus.OUTDATED
        mark.graded, to_confirm = graded, graded.to_confirm if graded else {}
        for key, most in self.assignment.maxima.items() if entry.grades else ():
            mark.scores[key] = None
            if (grade := entry.grades.get(key)) is None:
                continue
            base = grade.auto if grade.manual is None else grade.manual
            if base is not None and base > most:
                mark.too_high.append(key)
            elif grade.needs_manual_grade and key in to_confirm and to_confirm[key] == grade.manual:
                mark.outdated.append(key)
            elif base is not None or not most:
                mark.scores[key] = (base or 0) + (grade.extra or 0)
            if grade.manual is not None and key in self.assignment.tests:
                mark.overruled.add(key)
        mark.comments = {k: text for k, text in entry.comments.items() if k not in mark.outdated}
        unscored = {key for key, score in mark.scores.items() if score is None}
        if graded and not graded.is_readable and (unscored or not mark.scores):
            mark.scores = {}
            return MarkStatus.FLAGGED
        if (unscored - {*mark.outdated, *mark.too_high}) & self.assignment.tests.keys():
            return MarkStatus.FLAGGED
        if mark.outdated or mark.too_high:
            return MarkStatus.UNCONFIRMED
        return MarkStatus.UNMARKED if unscored else MarkStatus.MARKED

    def _is_current(
        self, graded: GradedSubmission, entry: Entry, files: SubmittedFiles | None
    ) -> bool:
        """Work that has been archived since it was graded keeps its mark."""
        digests = graded.files_digest, graded.assignment_digest
        is_same = files is None or digests == (files.digest, self.assignment.digest)
        return is_same and entry.agrees_with(graded)

    def _apply_lateness(
        self, mark: Mark, entry: Entry, files: SubmittedFiles | None, handed_in: Mapping[str, str]
    ) -> None:
        policy, student, receipt = self.policy, mark.student, mark.receipt
        with suppress(ValueError):
            mark.when = policy.handed_in.get(student.id)
            mark.when = mark.when or (files.submitted_at(self.assignment.name) if files else None)
            if mark.when is None and receipt and receipt.platform == "moodle":
                known = (handed_in.get(receipt.key), student.participants.get(receipt.key))
                current = (text for text in known if text and text != receipt.earlier_time)
                mark.when = policy.read(next(current, ""))
            mark.when = mark.when or entry.timestamp
        on_time = receipt and receipt.platform == "canvas" and not receipt.late
        if mark.when or not on_time:
            deadline = policy.deadline(student.id, entry.extension)
            mark.days_late = policy.days_late(deadline, mark.when)
        if mark.days_late is None and policy.percent_a_day and mark.status is MarkStatus.MARKED:
            mark.status = MarkStatus.UNTIMED
        mark.lacks_late_rules = bool(mark.days_late and not (self._has_rules or entry.penalty))
        lost = (mark.days_late or 0) * policy.percent_a_day / 100 * self.maximum
        mark.penalty = round(min(lost if policy.percent_a_day else entry.penalty, mark.total), 6)

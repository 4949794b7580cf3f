"""Where each student stands on a lesson. The export, the feedback and the report all say this."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from gradsmith.storage import notebooks
from gradsmith.storage.notebooks import grade_id, grading_of
from gradsmith.teaching import pipeline
from gradsmith.teaching.classroom import importing, late
from gradsmith.teaching.classroom.importing import Receipt
from gradsmith.teaching.classroom.roster import Roster, Student
from gradsmith.teaching.course import options, times
from gradsmith.teaching.course.folder import Course
from gradsmith.teaching.course.master import Master
from gradsmith.teaching.grading import read
from gradsmith.teaching.records import registry, result
from gradsmith.teaching.records.gradebook import Ledger
from gradsmith.teaching.records.result import Record

MISSING = "nothing handed in"
UNGRADED = "not graded yet"
OUTDATED = "changed since it was graded"
FLAGGED = "flagged"
UNMARKED = "waiting for marks by hand"
UNTIMED = "lateness unknown"
REMEDIES = {
    UNGRADED: "Run `gradsmith grade`.",
    OUTDATED: "Run `gradsmith grade`.",
    FLAGGED: "`gradsmith grade` says why.",
    UNMARKED: "Mark them in Formgrader.",
    UNTIMED: "Give `gradsmith late` --handed-in or --assume-days, or `roster` a new worksheet.",
}


@dataclass(frozen=True)
class Part:
    """An exercise, or a question that is marked by hand."""

    name: str
    title: str
    #: The grade ids of its answer cells, and the points of each cell that carries some.
    answers: list[str]
    points: dict[str, float]
    by_hand: bool = False

    @property
    def maximum(self) -> float:
        return sum(self.points.values())


def parts_of(master: Master) -> list[Part]:
    exercises = {grade_id(a[0]): (a, t) for a, t in notebooks.exercises_in(master.template)}
    covered = {grade_id(test) for _, tests in exercises.values() for test in tests}
    parts, heading = [], ""
    for cell in master.template.cells:
        name, grading = grade_id(cell), grading_of(cell)
        if cell.cell_type == "markdown" and not grading.get("solution"):
            headings = [line for line in cell.source.splitlines() if line.startswith("##")]
            heading = headings[-1].strip("# ").replace("`", "") if headings else heading
        if name in exercises:
            answers, tests = exercises[name]
            points = {grade_id(test): master.points[grade_id(test)] for test in tests}
            parts.append(Part(name, heading or name, list(map(grade_id, answers)), points))
            heading = ""
        if (grading.get("grade") or grading.get("task")) and name not in covered:
            by_hand = name not in master.points
            title = f"Written question ({name})" if by_hand else name
            label = f"{name} (by hand)" if name in exercises else name
            parts.append(Part(label, title, [name], {name: float(grading["points"])}, by_hand))
    return parts


@dataclass
class Standing:
    student: Student
    #: Why there is no final mark, or "".
    obstacle: str = ""
    #: By grade id. Empty unless they are the marks of the work that is now handed in.
    scores: dict[str, float | None] = field(default_factory=dict)
    comments: dict[str, str] = field(default_factory=dict)
    #: The tests whose automatic mark the instructor has replaced.
    overruled: set[str] = field(default_factory=set)
    record: Record | None = None
    receipt: Receipt | None = None
    when: datetime | None = None
    days_late: int | None = 0
    penalty: float = 0

    def score(self, part: Part) -> float | None:
        scores = [self.scores.get(name) for name in part.points]
        return None if None in scores else round(sum(filter(None, scores)), 6)

    @property
    def total(self) -> float:
        """Of what has been marked, before any penalty."""
        return round(sum(filter(None, self.scores.values())), 6)

    @property
    def final(self) -> float | None:
        return None if self.obstacle else round(self.total - self.penalty, 6)


class Standings:
    def __init__(self, course: Course, master: Master) -> None:
        self.course, self.master, self.parts = course, master, parts_of(master)
        self.maximum = sum(part.maximum for part in self.parts)
        self.roster, self.policy = Roster(course), late.load(course, master.name)
        self._limits, self._digest = options.limits(course), pipeline.digest_of(master)
        self._receipts = importing.receipts(course, master.name)

    def all(self, handed_in: Mapping[str, str] | None = None) -> Iterator[Standing]:
        """`handed_in` has Moodle's times by participant, where they are newer than the roster's."""
        folders = read.find(self.course, self.master, self._limits)
        registry.ensure_known(self.course, self.master)
        with self.course.gradebook() as gradebook:
            ledger = Ledger(gradebook, self.master.name)
            for name, student in sorted(self.roster.students.items()):
                standing = Standing(student, receipt=self._receipts.get(name))
                self._mark(standing, ledger, folders.get(name))
                if standing.obstacle != MISSING:
                    self._time(standing, ledger, folders.get(name), handed_in or {})
                yield standing

    def _mark(self, standing: Standing, ledger: Ledger, folder: Path | None) -> None:
        name = standing.student.id
        marks, record = ledger.marks(name), result.load(self.course, self.master.name, name)
        scores = {test: mark.score for test, mark in marks.items()}
        if record and folder and self._is_outdated(record, folder):
            standing.obstacle = OUTDATED
            return
        standing.record = record
        if all(scores.get(test) is None for test in self.master.points or scores):
            standing.obstacle = (
                FLAGGED if record and record.score is None else UNGRADED if folder else MISSING
            )
            if not (record and record.verdicts):
                return
        standing.scores, standing.comments = scores, ledger.comments(name)
        standing.overruled = {
            t for t in self.master.points if t in marks and marks[t].manual is not None
        }
        if any(scores.get(test) is None for test in self.master.points):
            standing.obstacle = standing.obstacle or FLAGGED
        elif None in scores.values():
            standing.obstacle = UNMARKED

    def _is_outdated(self, record: Record, folder: Path) -> bool:
        if not record.delivery:
            return False
        with suppress(OSError):
            if (
                record.delivery
                == read.gather(self.course, self.master, folder, self._limits).digest
            ):
                return not record.lesson.startswith(self._digest)
        return True

    def _time(
        self, standing: Standing, ledger: Ledger, folder: Path | None, handed_in: Mapping[str, str]
    ) -> None:
        policy, student, receipt = self.policy, standing.student, standing.receipt
        stamped, extension, nbgraders_penalty = ledger.lateness(student.id)
        with suppress(ValueError, OSError):
            if student.id in policy.handed_in:
                standing.when = datetime.fromisoformat(policy.handed_in[student.id])
            elif folder and (folder / read.TIMESTAMP).exists():
                text = notebooks.decode((folder / read.TIMESTAMP).read_bytes())
                standing.when = times.in_utc(times.parse(text))
            elif receipt and receipt.platform == "moodle":
                known = (handed_in.get(receipt.key), student.participants.get(receipt.key))
                current = (text for text in known if text and text != receipt.earlier_time)
                standing.when = policy.read(next(current, ""))
            else:
                standing.when = stamped
        on_time = receipt and receipt.platform == "canvas" and not receipt.late
        if standing.when or not on_time:
            standing.days_late = policy.days_late(
                policy.deadline(student.id, extension), standing.when
            )
        if standing.days_late is None and policy.percent_a_day:
            standing.obstacle = standing.obstacle or UNTIMED
        lost = (standing.days_late or 0) * policy.percent_a_day / 100 * self.maximum
        lost = lost if policy.percent_a_day else nbgraders_penalty or 0
        standing.penalty = round(min(lost, standing.total), 6)

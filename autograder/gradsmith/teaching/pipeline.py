"""One lesson's grading, a submission at a time: all that comes before its run, and all after."""

import hashlib
import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from nbformat import NotebookNode
from nbgrader.preprocessors import AssignLatePenalties
from nbgrader.utils import compute_checksum

from gradsmith.checking.findings import one_line
from gradsmith.errors import CommandError
from gradsmith.sandbox.limits import Limits
from gradsmith.storage import notebooks
from gradsmith.storage.files import files_in, write_atomically
from gradsmith.storage.notebooks import grade_id, grading_of
from gradsmith.teaching.course import times
from gradsmith.teaching.course.folder import QUIET, Course
from gradsmith.teaching.course.master import Master
from gradsmith.teaching.grading import plan, read, score
from gradsmith.teaching.grading.execute import Lesson, Marking, Script, versions
from gradsmith.teaching.grading.match_answers import rebuild
from gradsmith.teaching.grading.read import TIMESTAMP, Submission
from gradsmith.teaching.records import result
from gradsmith.teaching.records.gradebook import Ledger
from gradsmith.teaching.records.result import Record

_MAX_RIVALS = 5


@dataclass(frozen=True)
class Outcome:
    student: str
    #: None if the work is flagged: it has no score, and the instructor has to look.
    score: float | None
    notes: list[str]
    #: Whether an earlier result still held, so that nothing was run.
    unchanged: bool = False
    #: The tests whose marks this run changed, with the marks before and after.
    changes: tuple[tuple[str, float | None, float | None], ...] = ()
    score_before: float | None = None


@dataclass(frozen=True)
class Ready:
    """A submission that has yet to be run."""

    student: str
    digest: str
    submission: Submission
    notebook: NotebookNode
    script: Script


def digest_of(master: Master) -> str:
    """Of all in a master that bears on a mark. Prose and demonstrations do not."""
    run = plan.cells_to_run(master.template)
    counted = (
        cell for cell in master.template.cells if cell in run or grading_of(cell).get("grade")
    )
    cells = [(cell.source, grading_of(cell)) for cell in counted]
    files = [(p.as_posix(), hashlib.sha256(data).hexdigest()) for p, data in master.files.items()]
    editable = sorted(path.as_posix() for path in master.editable)
    return hashlib.sha256(json.dumps([cells, files, editable], sort_keys=True).encode()).hexdigest()


def describe(course: Course, master: Master, limits: Limits) -> Lesson:
    return Lesson(
        master.name,
        f"{digest_of(master)} {json.dumps(versions())}",
        master.theirs,
        plan.write(master, master.with_tests(master.answers)),
        plan.write(master, master.template),
        limits,
        course.secrets(),
    )


def _may_owe_to_limits(marking: Marking, said: list[str]) -> bool:
    signs = ("Errno", "No module named", "notebook_mb")
    stopped = any(result.accident or not result.ran for result in marking.results)
    return stopped or any(sign in text for sign in signs for text in said)


class Desk:
    """Whoever uses it holds the lesson's lock."""

    def __init__(self, course: Course, master: Master, lesson: Lesson, ledger: Ledger) -> None:
        self._course, self._master, self._lesson, self._ledger = course, master, lesson, ledger
        self._limits = json.loads(json.dumps(asdict(lesson.limits)))

    def notebook_of(self, student: str) -> Path:
        name = self._master.name
        return self._course.autograded / student / name / f"{name}.ipynb"

    def take_in(self, student: str, folder: Path, *, force: bool = False) -> Ready | Outcome:
        master, digest = self._master, ""
        if not read.can_be_stored(student):
            return Outcome(student, None, ["The folder's name is not valid UTF-8. Rename it."])
        try:
            digest = (
                delivery := read.gather(self._course, master, folder, self._lesson.limits)
            ).digest
            known = None if force else result.load(self._course, master.name, student)
            if known and self._still_holds(student, known, digest):
                return Outcome(student, known.score, known.notes, unchanged=True)
            submission = read.read(master, delivery)
            if folder != self._course.submitted / student / master.name:
                submission.notes.insert(
                    0, f"The work was found in {self._course.relative(folder)}."
                )
            notebook = rebuild(master, submission.work)
            script = plan.write(master, notebook, submission.files, submission.work)
            for path, work in list(submission.rivals.items())[:_MAX_RIVALS]:
                script.rivals[str(path)] = plan.write(master, rebuild(master, work), {}, work)
        except CommandError as error:
            return self.flag(student, str(error), digest)
        except OSError as error:
            return self.flag(student, f"{error.filename} cannot be read: {error.strerror}.")
        return Ready(student, digest, submission, notebook, script)

    def _still_holds(self, student: str, known: Record, digest: str) -> bool:
        if (known.lesson, known.delivery) != (self._lesson.digest, digest) or known.score is None:
            return False
        marks = self._ledger.marks(student)
        if any(v.test not in marks or marks[v.test].auto != v.score for v in known.verdicts):
            return False
        with suppress(OSError):
            in_place = self._key(digest).encode() in self.notebook_of(student).read_bytes()
            return in_place and known.limits in (None, self._limits)
        return False

    def _key(self, digest: str) -> str:
        return hashlib.sha256(f"{self._lesson.digest}{digest}".encode()).hexdigest()

    def flag(self, student: str, reason: str, digest: str = "") -> Outcome:
        before = self._ledger.marks(student)
        self._ledger.withdraw(student)
        # Left in place, it would become feedback on work that is no longer there.
        self.notebook_of(student).unlink(missing_ok=True)
        record = Record(self._lesson.digest, digest, notes=[reason])
        return self._conclude(student, record, {name: m.auto for name, m in before.items()})

    def file(self, ready: Ready, marking: Marking) -> Outcome:
        """The record is written last, so that an interrupted filing is done again."""
        student, notebook, limits = ready.student, ready.notebook, self._lesson.limits
        if marking.outdone_by:
            reason = f"{marking.outdone_by} does better than the notebook that would be graded."
            return self.flag(student, f"{reason} Keep the one that is to count.", ready.digest)
        found, notes = score.judge(notebook, ready.script, marking, limits)
        notes = [*ready.submission.notes, *notes]
        scores = {verdict.test: verdict.score for verdict in found}
        if None in scores.values():
            notes.append(f"The other tests earned {sum(filter(None, scores.values())):g}.")
        answers = [cell for cell in notebook.cells if grading_of(cell).get("solution")]
        blank = {grade_id(c) for c in answers if grading_of(c)["checksum"] == compute_checksum(c)}
        before = self._ledger.marks(student)
        notes += self._outdated_marks(ready, [n for n, m in before.items() if m.manual is not None])

        notebook.metadata["gradsmith"] = {
            "format": notebooks.FORMAT,
            "graded": self._key(ready.digest),
        }
        self._write_folder(ready)
        self._ledger.record(
            student, ready.submission.when, dict.fromkeys(blank, 0.0) | scores, blank
        )
        config = self._course.config
        if config.get("LateSubmissionPlugin") or config.get("AssignLatePenalties"):
            resources = self._course.resources(self._master.name, student)
            AssignLatePenalties(config=config, log=QUIET).preprocess(notebook, resources)
        notes = [one_line(note) for note in notes]
        limited = _may_owe_to_limits(marking, [*notes, *(verdict.message for verdict in found)])
        record = Record(
            self._lesson.digest, ready.digest, found, notes, self._limits if limited else None
        )
        return self._conclude(student, record, {name: m.auto for name, m in before.items()})

    def _outdated_marks(self, ready: Ready, by_hand: list[str]) -> list[str]:
        known = result.load(self._course, self._master.name, ready.student) if by_hand else None
        if known is None:
            return []
        note = "The work has changed since it was marked by hand. Those marks are kept: look again."
        return [note] if known.delivery != ready.digest else []

    def _write_folder(self, ready: Ready) -> None:
        path = self.notebook_of(ready.student)
        files = self._master.files_with(ready.submission.files)
        files.pop(TIMESTAMP, None)  # nbgrader fails on an unreadable one, and misreads an offset.
        if ready.submission.when:
            files[TIMESTAMP] = times.stamp(ready.submission.when).encode()
        for old in files_in(path.parent):
            if old not in files and old.name != path.name:
                (path.parent / old).unlink()
        for name, data in files.items():
            with suppress(FileExistsError, NotADirectoryError, IsADirectoryError):
                write_atomically(path.parent / name, data, durable=False)
        # nbformat would copy and validate it first, which costs more than all the rest of this.
        write_atomically(
            path, json.dumps(ready.notebook, ensure_ascii=False).encode(errors="replace")
        )

    def _conclude(self, student: str, record: Record, before: dict[str, float | None]) -> Outcome:
        result.save(self._course, self._master.name, student, record)
        after = {verdict.test: verdict.score for verdict in record.verdicts}
        tests = [name for name in self._master.points if name in before]
        old = [before[name] for name in tests]
        if all(score is None for score in old):
            return Outcome(student, record.score, record.notes)
        changes = tuple((t, before[t], after.get(t)) for t in tests if before[t] != after.get(t))
        total = None if None in old else sum(filter(None, old))
        return Outcome(student, record.score, record.notes, changes=changes, score_before=total)

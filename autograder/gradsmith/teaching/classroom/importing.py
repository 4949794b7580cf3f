"""`gradsmith import`: from a download into `submitted/`, keeping every earlier attempt."""

import hashlib
import io
import re
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path, PurePosixPath

from gradsmith.errors import CommandError
from gradsmith.sandbox.limits import MB
from gradsmith.storage.files import files_in, write_atomically
from gradsmith.storage.versioned import Format
from gradsmith.teaching.classroom import late, matching
from gradsmith.teaching.classroom.roster import Roster, Student
from gradsmith.teaching.classroom.submissions import SECRET, TIMESTAMP
from gradsmith.teaching.course import options
from gradsmith.teaching.course.folder import Course
from gradsmith.teaching.lms import archives

#: The exchange's own files. From a student, they could forge a time or claim others' feedback.
_RESERVED = (TIMESTAMP.name, SECRET.name)
_UNFIT = re.compile(r'[\x00-\x1f:*?"<>|]|^\.+$')


@dataclass
class Receipt:
    """Where a student's current work came from."""

    platform: str
    key: str
    prefix: str
    late: bool
    order: int
    #: The digests of all that has been imported for them, the current work last.
    seen: list[str]
    #: Moodle's time for it when it was imported, and the time that belongs to an earlier attempt.
    time: str = ""
    earlier_time: str = ""


@dataclass
class Imported:
    new: list[str] = field(default_factory=list)
    replaced: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    by_name: list[str] = field(default_factory=list)
    late: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    unplaced: list[tuple[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass
class _Stored:
    students: dict[str, Receipt] = field(default_factory=dict)


_FORMAT = Format(_Stored)


def _path(course: Course, lesson: str) -> Path:
    return course.private / "imports" / f"{lesson}.json"


def receipts(course: Course, lesson: str) -> dict[str, Receipt]:
    return (_FORMAT.load(_path(course, lesson)) or _Stored()).students


def import_work(course: Course, lesson: str, source: Path, say: Callable[[str], None]) -> Imported:
    most = options.archive_mb(course) * MB
    with (
        archives.opened(source, most) as members,
        course.lock(lesson, say),
        course.lock("the roster", say),
    ):
        roster, known = Roster(course), receipts(course, lesson)
        late.load(course, lesson)  # It is needed below, and may be damaged.
        placed = matching.match(members, roster, lesson, course.lessons())
        done = Imported(unplaced=placed.unplaced, by_name=placed.by_name)
        if not placed.files:
            reasons = "".join(f"\n  {name}: {why}." for name, why in done.unplaced[:20])
            raise CommandError(f"{source.name} has no work that could be placed.{reasons}")
        roster.save()
        importer = _Importer(course, lesson, done, most - sum(member.size for member in members))
        try:
            for student, files in placed.files.items():
                if receipt := importer.take(student, files, known.get(student)):
                    is_resubmission = student in done.replaced[-1:]
                    _date(receipt, known.get(student), roster.students[student], is_resubmission)
                    known[student] = receipt
        finally:
            roster.save()
            _forget_given_times(course, lesson, done, say)
            _FORMAT.save(_path(course, lesson), _Stored(known))
    done.late = [student for student in placed.files if student in known and known[student].late]
    done.missing = [
        s for s in sorted(roster.students) if not (course.submitted / s / lesson).is_dir()
    ]
    return done


def _date(
    receipt: Receipt, before: Receipt | None, student: Student, is_resubmission: bool
) -> None:
    """A late resubmission must not inherit the time of an attempt that was punctual."""
    if receipt.platform != "moodle":
        return
    receipt.time = student.participants.get(receipt.key, "")
    if before is None:
        return
    if not is_resubmission:
        receipt.time, receipt.earlier_time = before.time, before.earlier_time
        return
    receipt.earlier_time = before.time or before.earlier_time
    if receipt.time == receipt.earlier_time or not before.time:
        receipt.time = student.participants[receipt.key] = ""


def _forget_given_times(
    course: Course, lesson: str, done: Imported, say: Callable[[str], None]
) -> None:
    with course.lock("the deadlines", say):
        policy = late.load(course, lesson)
        if outdated := [student for student in done.replaced if student in policy.handed_in]:
            for student in outdated:
                given = policy.shown(policy.handed_in.pop(student))
                done.notes.append(
                    f"{student}'s time, {given}, was the earlier attempt's. It is dropped."
                )
            late.save(course, lesson, policy)


class _Importer:
    def __init__(self, course: Course, lesson: str, done: Imported, room: float) -> None:
        self._course, self._lesson, self._done = course, lesson, done
        #: The bytes that zips inside the download may still unpack to.
        self._room = room

    def take(self, student: str, files: matching.Files, before: Receipt | None) -> Receipt | None:
        files = sorted(files, key=lambda pair: pair[0].order)
        current, earlier = self._contents(files)
        if not current:
            return None
        last, done = files[-1][0], self._done
        parts = [(name, hashlib.sha256(data).hexdigest()) for name, data in sorted(current.items())]
        digest = hashlib.sha256(ascii([last.order, parts]).encode()).hexdigest()[:32]
        folder, seen = (
            self._course.submitted / student / self._lesson,
            before.seen if before else [],
        )
        receipt = Receipt(
            last.platform, last.key, last.prefix, last.late, last.order, [*seen, digest]
        )
        if folder.is_dir() and (seen[-1:] == [digest] or _read(folder) == current):
            done.unchanged.append(student)  # Whatever the instructor has mended there stays.
            receipt.seen = list(dict.fromkeys(receipt.seen[::-1]))[::-1]
            return receipt
        if before and folder.is_dir() and (digest in seen or 0 < last.order < before.order):
            kept = self._keep(student, current)
            done.notes.append(f"This is an earlier attempt of {student}'s, kept in {kept}.")
            return None
        for attempt in earlier:
            done.notes.append(f"{student}'s earlier upload is in {self._keep(student, attempt)}.")
        (done.replaced if folder.exists() else done.new).append(student)
        self._install(student, folder, current)
        return receipt

    def _contents(self, files: matching.Files) -> tuple[dict[str, bytes], list[dict[str, bytes]]]:
        """The student's files, and those that a later upload of the same name has replaced."""
        current: dict[str, bytes] = {}
        earlier = []
        for origin, member in files:
            try:
                if origin.platform == "canvas" and not origin.order:
                    raise CommandError("it is a text or link entry, and not a file")
                found = self._unpacked(origin.file, member.read())
            except CommandError as error:
                self._done.unplaced.append((str(member.path), str(error).rstrip(".")))
                continue
            for name, data in found.items():
                name = "/".join(
                    _shortened(_UNFIT.sub("_", p)) for p in PurePosixPath(name).parts if p != "/"
                )
                if origin.platform != "folder" and PurePosixPath(name).name.lower() in _RESERVED:
                    name += ".from-student"
                if any(
                    other.startswith(f"{name}/") or name.startswith(f"{other}/")
                    for other in current
                ):
                    name = "_" + name.replace("/", "_")  # It would be both a file and a folder.
                earlier += [{name: current[name]}] if current.get(name, data) != data else []
                current[name] = data
        notebooks = [name for name in current if name.lower().endswith(".ipynb")]
        wanted = [path.name for path in (self._course.source / self._lesson).glob("[!.]*.ipynb")]
        if len(notebooks) == len(wanted) == 1 and "/" not in notebooks[0]:
            current[wanted[0]] = current.pop(notebooks[0])  # nbgrader's commands need this name.
        return current, earlier

    def _unpacked(self, name: str, data: bytes) -> dict[str, bytes]:
        if not name.lower().endswith(".zip"):
            return {name: data}
        members = archives.in_zip("it", io.BytesIO(data), min(self._room, 200 * MB))
        self._room -= sum(member.size for member in members)
        paths = [member.path.parts for member in members]
        wrapped = len({parts[0] for parts in paths}) == 1 and all(parts[1:] for parts in paths)
        return {"/".join(m.path.parts[wrapped:]): m.read() for m in members}

    def _slot(self, student: str) -> Path:
        home = self._course.attempts / student / self._lesson
        home.mkdir(parents=True, exist_ok=True)
        return next(home / str(n) for n in count(1) if not (home / str(n)).exists())

    def _keep(self, student: str, files: dict[str, bytes]) -> str:
        kept = self._course.attempts.joinpath(student, self._lesson).glob("*")
        slot = next((old for old in kept if _read(old) == files), None) or self._slot(student)
        for name, data in files.items():
            write_atomically(slot / name, data)
        return self._course.relative(slot)

    def _install(self, student: str, folder: Path, files: dict[str, bytes]) -> None:
        """The new work is whole on disk before the old is moved."""
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".incoming-", dir=folder.parent) as draft:
            for name, data in files.items():
                write_atomically(Path(draft, "work", name), data)
            if folder.exists():
                shutil.move(folder, self._slot(student))
            Path(draft, "work").rename(folder)


def _read(folder: Path) -> dict[str, bytes]:
    return {path.as_posix(): (folder / path).read_bytes() for path in files_in(folder)}


def _shortened(name: str) -> str:
    """File systems allow 255 bytes, and a safe write needs a few of them."""
    raw = name.encode(errors="replace")
    return name if len(raw) <= 200 else (raw[:150] + raw[-50:]).decode(errors="ignore")

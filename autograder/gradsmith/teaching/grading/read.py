"""Find and read what a student handed in."""

import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from gradsmith.errors import CommandError
from gradsmith.sandbox.limits import MB, Limits
from gradsmith.storage import notebooks
from gradsmith.storage.files import CLUTTER
from gradsmith.teaching.course import times
from gradsmith.teaching.course.folder import Course
from gradsmith.teaching.course.master import Master
from gradsmith.teaching.grading.match_answers import Work, sort_out

TIMESTAMP = Path("timestamp.txt")
_MAX_FILES = 1000
_LOOKS_LIKE_A_NOTEBOOK = re.compile(rb'\W{0,20}"(cells|nbformat|metadata)"')


@dataclass
class Delivery:
    """The files of one submission, by their paths in its folder."""

    notebooks: dict[Path, bytes] = field(default_factory=dict)
    others: dict[Path, bytes] = field(default_factory=dict)
    #: Why each of the remaining files was not read.
    unread: dict[Path, str] = field(default_factory=dict)

    @property
    def digest(self) -> str:
        files = sorted((self.notebooks | self.others).items())
        parts = [(path.as_posix(), hashlib.sha256(data).hexdigest()) for path, data in files]
        return hashlib.sha256(ascii([parts, sorted(map(str, self.unread))]).encode()).hexdigest()


@dataclass(frozen=True)
class Submission:
    work: Work
    #: The student's modules and data, by their paths from the notebook.
    files: dict[Path, bytes]
    #: In UTC, without a zone, as the gradebook stores it.
    when: datetime | None
    notes: list[str]
    #: Other notebooks in the folder with other answers. The work counts only if none does better.
    rivals: dict[Path, Work]


def find(course: Course, master: Master, limits: Limits) -> dict[str, Path]:
    """Each student's folder for this lesson. If it is misnamed, its notebook gives it away."""
    found, elsewhere = {}, _other_assignments(course, master)
    for home in sorted(course.submitted.glob("[!.]*/")):
        if not home.is_dir() or home.name in CLUTTER:
            continue
        if (proper := home / master.name).is_dir():
            found[home.name] = proper
        strays = [p for p in home.iterdir() if p != proper and p.name not in elsewhere]
        if not strays or (proper.is_dir() and _has_answers(master, collect(proper, limits))):
            continue
        loose = collect(home, limits, skip=elsewhere | {master.name})
        if _has_answers(master, loose) or (not proper.is_dir() and _may_hold(master, loose)):
            folders = [p for p in strays if p.is_dir() and _may_hold(master, collect(p, limits))]
            found[home.name] = (
                folders[0] if len(folders) == 1 and not folders[0].is_symlink() else home
            )
    return found


def _other_assignments(course: Course, master: Master) -> set[str]:
    return {path.name for path in course.source.iterdir()} - {master.name} | CLUTTER


def gather(course: Course, master: Master, folder: Path, limits: Limits) -> Delivery:
    """The files in a folder that `find` has given."""
    is_home = folder.parent == course.submitted
    return collect(folder, limits, _other_assignments(course, master) if is_home else CLUTTER)


def can_be_stored(student: str) -> bool:
    return student.encode(errors="replace").decode() == student


def _has_answers(master: Master, delivery: Delivery) -> bool:
    return any(work.attempted for work in _readable(master, delivery)[0].values())


def _may_hold(master: Master, delivery: Delivery) -> bool:
    """A notebook that cannot be read could be this lesson's, and must not go unmentioned."""
    for path, data in delivery.notebooks.items():
        try:
            if sort_out(master, notebooks.parse(data, path)).is_this_lesson:
                return True
        except CommandError:
            return True
    return any(path.suffix.lower() == ".ipynb" for path in delivery.unread)


def _walk(folder: Path, skip: set[str] | frozenset[str]) -> Iterator[Path]:
    """Shallow files first, so that a stray environment cannot crowd out the notebook."""
    level = [folder]
    while level:
        entries = sorted(p for parent in level for p in parent.iterdir() if not p.is_symlink())
        entries = [p for p in entries if p.name not in skip and not p.name.startswith(".")]
        yield from (path for path in entries if path.is_file())
        level = [path for path in entries if path.is_dir()]


def collect(folder: Path, limits: Limits, skip: set[str] | frozenset[str] = CLUTTER) -> Delivery:
    delivery, most = Delivery(), limits.notebook_mb * MB
    room = {True: 4 * most, False: most}
    for count, path in enumerate(_walk(folder, skip)):
        name = path.relative_to(folder)
        if count == _MAX_FILES:
            delivery.unread[name] = f"is one of more than {_MAX_FILES} files"
            break
        try:
            with path.open("rb") as file:
                start = file.read(200).replace(b"\0", b"")
                is_notebook = path.suffix.lower() == ".ipynb" or bool(
                    _LOOKS_LIKE_A_NOTEBOOK.match(start)
                    and b'"cell_type"' in start + file.read(9999)
                )
                size = os.fstat(file.fileno()).st_size
                if size > min(most, room[is_notebook]) and name != TIMESTAMP or size > most:
                    delivery.unread[name] = (
                        f"is over the limit of {limits.notebook_mb:g} MB (c.Gradsmith.notebook_mb)"
                    )
                    continue
                file.seek(0)
                room[is_notebook] -= size
                (delivery.notebooks if is_notebook else delivery.others)[name] = file.read()
        except OSError as error:
            delivery.unread[name] = f"cannot be read ({error.strerror})"
    return delivery


def read(master: Master, delivery: Delivery) -> Submission:
    """Raises `CommandError` if there is no telling what the work is."""
    works, faults = _readable(master, delivery)
    unread = {path: f"{path} {reason}." for path, reason in delivery.unread.items()}
    faults += [unread.pop(path) for path in list(unread) if path.suffix.lower() == ".ipynb"]
    ordinary = {TIMESTAMP.name, "submission_secret.txt", *(path.name for path in master.files)}
    rest = [str(path) for path in (*delivery.others, *unread) if path.name not in ordinary]
    if not works:
        only = f", only {', '.join(rest[:5])}" * bool(rest)
        raise CommandError(" ".join(faults) or f"No notebook was handed in{only}.")
    # Beside a blank notebook, any other file is likelier to be the work than it is.
    if (faults or rest) and not any(
        work.attempted.keys() & master.expected for work in works.values()
    ):
        beside = f"The notebook is blank. If the work is not in {', '.join(rest[:5])}, delete that."
        raise CommandError(" ".join(faults) or beside)
    expected = Path(f"{master.name}.ipynb")
    chosen = _choose(works, expected)
    notes = [*faults, *list(unread.values())[:5]]
    if [chosen] != [*delivery.notebooks] or chosen != expected:
        others = ", ".join(str(path) for path in works if path != chosen)
        notes.insert(0, f"Graded {chosen}{others and f', and not {others}'}.")
    when = None
    stamp = delivery.others.get(master.name / TIMESTAMP, delivery.others.get(TIMESTAMP))
    if stamp is not None:
        try:
            when = times.in_utc(times.parse(notebooks.decode(stamp)))
        except (ValueError, OverflowError):
            notes.append(f"{TIMESTAMP} holds no readable time, so lateness is unknown.")
    files = dict(delivery.others)
    for path, data in delivery.others.items():
        if path.is_relative_to(chosen.parent):
            files[path.relative_to(chosen.parent)] = data
    work = works[chosen]
    rivals = {p: w for p, w in works.items() if not w.answers.items() <= work.answers.items()}
    return Submission(work, files, when, notes + work.notes, rivals)


def _readable(master: Master, delivery: Delivery) -> tuple[dict[Path, Work], list[str]]:
    works, faults = {}, []
    for path, data in delivery.notebooks.items():
        try:
            work = sort_out(master, notebooks.parse(data, path))
        except CommandError as error:
            faults.append(str(error))
            continue
        if work.is_this_lesson:
            works[path] = work
        else:
            faults.append(f"{path} does not have the exercises of {master.name}.")
    return works, faults


def _choose(works: dict[Path, Work], expected: Path) -> Path:
    """The rightly named one, unless another has answers that it lacks."""
    attempted = set[str]().union(*(work.attempted for work in works.values()))
    fullest = [path for path, work in works.items() if work.attempted.keys() == attempted]
    if expected in fullest:
        return expected
    if fullest and all(works[path].attempted == works[fullest[0]].attempted for path in fullest):
        return fullest[0]
    rivals = ", ".join(str(path) for path, work in works.items() if work.attempted)
    raise CommandError(f"These hold different answers: {rivals}. Keep the one that is to count.")

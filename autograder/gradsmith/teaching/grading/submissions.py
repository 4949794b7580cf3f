"""Find and read what a student handed in."""

import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from gradsmith.storage import lessons, notebooks
from gradsmith.storage.errors import Refusal
from gradsmith.storage.files import CLUTTER
from gradsmith.teaching import times
from gradsmith.teaching.authoring.master import Master
from gradsmith.teaching.course import Course
from gradsmith.teaching.grading.rebuild import Work, sort_out
from gradsmith.teaching.running.limits import MB, Limits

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
    found, known = {}, {*lessons.lessons_in(course.source), *CLUTTER}
    for home in sorted(course.submitted.glob("[!.]*/")):
        if (home / master.name).is_dir():
            found[home.name] = home / master.name
        elif home.is_dir() and home.name not in CLUTTER:
            strays = [p for p in home.iterdir() if p.name not in known and not p.is_symlink()]
            if strays and _holds(master, collect(home, limits, skip=known)):
                folders = [p for p in strays if p.is_dir() and _holds(master, collect(p, limits))]
                found[home.name] = folders[0] if len(folders) == 1 else home
    return found


def can_be_stored(student: str) -> bool:
    return student.encode(errors="replace").decode() == student


def _holds(master: Master, delivery: Delivery) -> bool:
    named = any(
        master.name in str(path).lower() for path in (*delivery.notebooks, *delivery.unread)
    )
    return named or bool(_readable(master, delivery)[0])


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
    """Raises `Refusal` if there is no telling what the work is."""
    works, faults = _readable(master, delivery)
    unread = {path: f"{path} {reason}." for path, reason in delivery.unread.items()}
    faults += [unread.pop(path) for path in list(unread) if path.suffix.lower() == ".ipynb"]
    # A blank notebook beside a damaged one is most likely not the work.
    if not works or (faults and not any(work.attempted for work in works.values())):
        seen = ", ".join(map(str, [p for p in (*delivery.others, *unread) if p != TIMESTAMP][:5]))
        raise Refusal(" ".join(faults) or f"No notebook was handed in{seen and f', only {seen}'}.")
    expected = Path(f"{master.name}.ipynb")
    chosen = _choose(works, expected)
    notes = [*faults, *list(unread.values())[:5]]
    if [chosen] != [*delivery.notebooks] or chosen != expected:
        rest = ", ".join(str(path) for path in works if path != chosen)
        notes.insert(0, f"Graded {chosen}{rest and f', and not {rest}'}.")
    when = None
    if TIMESTAMP in delivery.others:
        try:
            when = times.in_utc(times.parse(notebooks.decode(delivery.others[TIMESTAMP])))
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
        except Refusal as refusal:
            faults.append(str(refusal))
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
    raise Refusal(f"These hold different answers: {rivals}. Keep the one that is to count.")

"""`gradsmith grade`: read here, run anywhere, and write here."""

import os
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil
from sqlalchemy.exc import DatabaseError

from gradsmith.errors import CommandError
from gradsmith.sandbox import confinement
from gradsmith.sandbox.limits import MB, Limits
from gradsmith.sandbox.session import Runner
from gradsmith.teaching import pipeline
from gradsmith.teaching.course.folder import Course
from gradsmith.teaching.course.master import Master
from gradsmith.teaching.grading.execute import Lesson, Marker, Marking, Script
from gradsmith.teaching.pipeline import Desk, Outcome, Ready
from gradsmith.teaching.records import registry
from gradsmith.teaching.records.gradebook import Ledger

Say = Callable[[str], None]


@dataclass(frozen=True)
class Workers:
    submit: Callable[[Script], "Future[Marking]"]
    #: How many submissions they can run at once. Raises `CommandError` if they are gone.
    capacity: Callable[[], int]


Hire = Callable[[Lesson], AbstractContextManager[Workers]]


def unconfined(limits: Limits, obstacle: str, where: str = "") -> str:
    """The warning to give before grading, or "" if students' code will be confined."""
    reason = obstacle if limits.confine else "c.Gradsmith.confine is False"
    return reason and (
        f"Warning: students' code is NOT confined{where}, because {reason}. It can read and "
        "change whatever you can, the answers and the gradebook included, and reach the network."
    )


def default_jobs() -> int:
    """One for each core, as far as the memory goes."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, min(cores or 1, int(psutil.virtual_memory().total // (1000 * MB))))


def locally(runner: Runner, jobs: int, say: Say) -> Hire:
    @contextmanager
    def hire(lesson: Lesson) -> Iterator[Workers]:
        if warning := unconfined(lesson.limits, confinement.why_unavailable()):
            say(warning)
        marker, threads = Marker(runner, lesson), ThreadPoolExecutor(jobs)
        try:
            yield Workers(lambda script: threads.submit(marker.mark, script), lambda: jobs)
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    return hire


@contextmanager
def open_desk(course: Course, master: Master, lesson: Lesson, say: Say) -> Iterator[Desk]:
    with course.lock(master.name, say):
        registry.ensure_current(course, master)
        with course.gradebook() as gradebook:
            yield Desk(course, master, lesson, Ledger(gradebook, master.name))


def grade(
    course: Course,
    master: Master,
    folders: dict[str, Path],
    limits: Limits,
    hire: Hire,
    say: Say,
    *,
    force: bool = False,
) -> Generator[Outcome, None, None]:
    """An outcome for each student, as it becomes known. Only a few are in memory at a time."""
    lesson = pipeline.describe(course, master, limits)
    with open_desk(course, master, lesson, say) as here, hire(lesson) as workers:
        running: dict[Future[Marking], Ready] = {}
        for student, folder in folders.items():
            with _kept_to(student, here) as outcomes:
                taken = here.take_in(student, folder, force=force)
                if isinstance(taken, Ready):
                    running[workers.submit(taken.script)] = taken
                else:
                    outcomes.append(taken)
            yield from outcomes
            while running and len(running) >= 2 * workers.capacity():
                yield from _file_some(here, running)
        while running:
            workers.capacity()
            yield from _file_some(here, running)


def _file_some(here: Desk, running: dict["Future[Marking]", Ready]) -> Iterator[Outcome]:
    for future in wait(running, timeout=5, return_when=FIRST_COMPLETED).done:
        ready = running.pop(future)
        if future.cancelled() or isinstance(future.exception(), CancelledError):
            raise CommandError("The scheduler has gone. Run the command again to grade the rest.")
        with _kept_to(ready.student, here) as outcomes:
            outcomes.append(here.file(ready, future.result()))
        yield from outcomes


@contextmanager
def _kept_to(student: str, here: Desk) -> Iterator[list[Outcome]]:
    """A fault of ours flags one student. What would fail for all, as a full disk does, stops us."""
    outcomes: list[Outcome] = []
    try:
        yield outcomes
    except (CommandError, OSError, DatabaseError):
        raise
    except Exception as error:
        reason = f"Grading failed, through no known fault of the student's: {error!r:.200}"
        outcomes.append(here.flag(student, reason))

"""Drive jobs: hand them cells, time them, and carry on after a cell kills its process."""

import json
import queue
import re
import secrets
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import IO, Any, Literal

from gradsmith.cpp import cache
from gradsmith.errors import CommandError
from gradsmith.sandbox import confinement, policy, processes
from gradsmith.sandbox.limits import MB, Limits
from gradsmith.sandbox.monitor import INTERVAL, Monitor
from gradsmith.storage.files import remove_tree

Reply = dict[str, Any]

_NO_MEMORY = re.compile(r"\bMemoryError\b|can't allocate memory|std::bad_alloc")
_KILLED = "was killed each time it ran"
_LEAST_FREE_DISK = 20 * MB


@dataclass(frozen=True)
class Cell:
    source: str
    #: "setup" and "test" cells are the lesson's own.
    role: Literal["setup", "test", "student"]
    #: The grade id. A cell that the student added has none.
    name: str = ""


@dataclass(frozen=True)
class Result:
    #: Whether the cell was seen to run to its end.
    ok: bool
    outputs: list[dict[str, Any]] = field(default_factory=list)
    #: How the cell took its process down, if it did. Reads after "it".
    accident: str = ""
    #: What the cell replaced of the things that tests rely on.
    tampered: list[str] = field(default_factory=list)
    #: False if the submission's time ran out before this cell.
    ran: bool = True


class Runner:
    """Use in a `with` block, which ends its processes. Several threads may share one."""

    def __init__(self, *, fork: bool = sys.platform == "linux") -> None:
        self.home = Path(tempfile.mkdtemp(prefix="gradsmith-")).resolve()
        self.processes = (processes.Forked if fork else processes.Fresh)(self.home)

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.processes.close()
        remove_tree(self.home)


class Sandbox:
    """The conditions under which a lesson's submissions are run."""

    def __init__(self, runner: Runner, limits: Limits, secret: Sequence[str] = ()) -> None:
        self.runner, self.limits = runner, limits
        confined = limits.confine and not confinement.why_unavailable()
        self.readable = policy.readable(secret, limits.readable) if confined else None
        #: A C++ cache whose cells each session starts with a copy of.
        self.compiled: Path | None = None

    @contextmanager
    def session(
        self, files: Mapping[str, bytes], theirs: Sequence[str], cpp_cache: Path | None = None
    ) -> Iterator["Session"]:
        """One submission's turn. Only trusted code may be given a `cpp_cache` to write to."""
        folder = Path(tempfile.mkdtemp(dir=self.runner.home))
        try:
            if cpp_cache is None:
                cpp_cache = folder / "cache"
                cache.branch(cpp_cache, cells_from=self.compiled)
            yield Session(self, folder, files, theirs, cpp_cache)
        finally:
            remove_tree(folder)
        # What failed for want of space was not the student's mistake.
        if shutil.disk_usage(self.runner.home).free < _LEAST_FREE_DISK:
            raise CommandError(f"The disk of {self.runner.home.parent} is full. Free some space.")


class Session:
    def __init__(
        self,
        sandbox: Sandbox,
        folder: Path,
        files: Mapping[str, bytes],
        theirs: Sequence[str],
        cpp_cache: Path,
    ) -> None:
        self._sandbox, self._folder, self._files = sandbox, folder, files
        self._theirs, self._cpp_cache = list(theirs), cpp_cache
        self._seconds_left = sandbox.limits.total_timeout
        #: Set this to a list, to have it filled with the modules that the cells import.
        self.modules: list[str] | None = None

    def run(self, cells: Sequence[Cell]) -> list[Result]:
        """Run `cells` in order, in a new folder and process, and return a result for each.

        After a cell kills its process, a new one replays the other cells that are not tests, and
        goes on from there. Once half the total time is gone, cells that the student added are
        left out, so that they cannot use up the time of the tests.
        """
        results: dict[int, Result] = {}
        forgiven: set[int] = set()
        while self._seconds_left > 0:
            order = [
                n
                for n, cell in enumerate(cells)
                if (n not in results or not (cell.role == "test" or results[n].accident))
                and not self._is_left_out(cell)
            ]
            if all(n in results for n in order):
                break
            for n, result in zip(order, self._job([cells[n] for n in order]), strict=False):
                if result.accident == _KILLED and n not in forgiven:
                    forgiven.add(n)  # It may have been the machine's doing, or its owner's.
                elif n not in results or result.accident:
                    results[n] = result
        return [results.get(n, Result(False, ran=False)) for n in range(len(cells))]

    def _is_left_out(self, cell: Cell) -> bool:
        hurried = self._seconds_left < self._sandbox.limits.total_timeout / 2
        return hurried and cell.role == "student" and not cell.name

    def _job(self, cells: list[Cell]) -> list[Result]:
        scratch = Path(tempfile.mkdtemp(dir=self._folder))
        request = self._request(cells, scratch)
        process = self._sandbox.runner.processes.start()
        replies: queue.Queue[Reply | None] = queue.Queue()
        # Pipes cannot be read with a time limit on Windows. A queue can.
        reading = (
            process.replies,
            request["token"],
            8 * self._sandbox.limits.output_bytes,
            replies,
        )
        threading.Thread(target=_relay, args=reading, daemon=True).start()
        try:
            with suppress(OSError), process.requests:
                process.requests.write(json.dumps(request).encode() + b"\n")
            ready = None
            with suppress(queue.Empty):
                ready = replies.get(timeout=processes.SECONDS_TO_START)
            results = self._follow(cells, process, replies, scratch) if ready == {} else []
        finally:
            status = process.end()
            remove_tree(scratch)
        if ready is None:
            raise self._sandbox.runner.processes.failure()
        if ready:
            raise CommandError(
                f"Students' code could not be confined ({ready['fault']}). To grade it "
                "unconfined, set c.Gradsmith.confine = False in nbgrader_config.py."
            )
        return [_death(status) if result is None else result for result in results]

    def _request(self, cells: list[Cell], scratch: Path) -> dict[str, Any]:
        work, home = scratch / "work", scratch / "home"
        for folder in (work, home):
            folder.mkdir()
        for name, data in self._files.items():
            with suppress(FileExistsError, NotADirectoryError, IsADirectoryError):
                (work / name).parent.mkdir(parents=True, exist_ok=True)
                (work / name).write_bytes(data)
        return {
            "token": secrets.token_hex(12),
            "cells": [asdict(cell) for cell in cells],
            "theirs": self._theirs,
            "folder": str(work),
            "environment": policy.places(home) | {cache.CHOICE: str(self._cpp_cache)},
            "readable": self._sandbox.readable,
            "writable": [str(work), str(home), str(self._cpp_cache)],
            "limits": asdict(self._sandbox.limits),
            "list_modules": self.modules is not None,
        }

    def _follow(
        self,
        cells: list[Cell],
        process: processes.Process,
        replies: "queue.Queue[Reply | None]",
        scratch: Path,
    ) -> list[Result | None]:
        """Results up to the first accident. None stands for a process that died by itself."""
        private = [self._cpp_cache] if self._cpp_cache.is_relative_to(self._folder) else []
        monitor = Monitor(process, self._sandbox.limits, [scratch, *private])
        results: list[Result | None] = []
        seconds = self._seconds_left
        for cell in cells:
            if results and (self._seconds_left <= 0 or self._is_left_out(cell)):
                break
            results.append(result := _await(replies, monitor))
            monitor.next_cell()
            self._seconds_left = seconds - monitor.seconds
            if result is None or result.accident:
                break
        else:
            if self.modules is not None:
                self.modules += (replies.get(timeout=60) or {}).get("modules", [])
        return results


def _await(replies: "queue.Queue[Reply | None]", monitor: Monitor) -> Result | None:
    while True:
        try:
            reply = replies.get(timeout=INTERVAL)
        except queue.Empty:
            if excess := monitor.excess():
                return Result(False, accident=excess)
            continue
        if reply is None:
            return None
        outputs, tampered = (_listed(reply.get(key)) for key in ("outputs", "tampered"))
        outputs = [output for output in outputs if isinstance(output, dict)]
        result = Result(reply.get("ok") is True, outputs, tampered=list(map(str, tampered)))
        # The memory may still be held, so this process is of no use to the cells that follow.
        last = outputs[-1] if outputs and not result.ok else {}
        starved = _NO_MEMORY.search(f"{last.get('ename')} {last.get('evalue')}")
        return replace(result, accident="ran out of memory") if starved else result


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _death(status: int) -> Result:
    if status in (-9, -signal.SIGTERM):
        return Result(False, accident=_KILLED)
    if status < 0:
        return Result(False, accident=f"crashed Python ({signal.strsignal(-status)})")
    return Result(False, accident=f"made Python exit (status {status})")


def _relay(pipe: IO[bytes], token: str, most: int, replies: "queue.Queue[Reply | None]") -> None:
    with pipe:
        while line := pipe.readline(max(most, 4 * MB)):
            if line.startswith(token.encode()):
                with suppress(ValueError, RecursionError):
                    if isinstance(reply := json.loads(line[len(token) :]), dict):
                        replies.put(reply)
    replies.put(None)

"""Drive a worker: hand it cells, time them, and carry on after one of them kills it."""

import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from gradsmith.storage.errors import Refusal

Event = dict[str, Any]

_SECONDS_TO_START = 600


@dataclass(frozen=True)
class Cell:
    source: str
    is_test: bool


@dataclass(frozen=True)
class Result:
    #: Whether the cell was seen to run to its end.
    ok: bool
    outputs: list[dict[str, Any]] = field(default_factory=list)
    #: How the cell took its process down, if it did. Reads after "it".
    accident: str = ""


class Runner:
    """Use in a `with` block, which ends the worker."""

    # Forking a process that has loaded torch is safe only on Linux.
    def __init__(self, timeout: float = 30, *, fork: bool = sys.platform == "linux") -> None:
        self._timeout, self._fork = timeout, fork
        self._worker: subprocess.Popen[bytes] | None = None
        self._events: queue.Queue[Event] = queue.Queue()
        self._home = tempfile.TemporaryDirectory(prefix="gradsmith-", ignore_cleanup_errors=True)

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()
        self._home.cleanup()

    def run(self, cells: Sequence[Cell], folder: Path) -> list[Result]:
        """Run `cells` in order in `folder`, and return a result for each.

        After a cell kills its process, a new process replays the other cells that are not tests,
        and goes on from there.
        """
        results: dict[int, Result] = {}
        while len(results) < len(cells):
            order = [
                n
                for n, cell in enumerate(cells)
                if n not in results or not (cell.is_test or results[n].accident)
            ]
            for position, result in enumerate(self._job([cells[n].source for n in order], folder)):
                if order[position] not in results or result.accident:
                    results[order[position]] = result
        return [results[n] for n in range(len(cells))]

    def _job(self, sources: list[str], folder: Path) -> Iterator[Result]:
        worker = self._worker or self._start()
        assert worker.stdin is not None
        with suppress(OSError):
            worker.stdin.write(
                json.dumps({"folder": str(folder), "cells": sources}).encode() + b"\n"
            )
            worker.stdin.flush()
        pid = self._next(_SECONDS_TO_START).get("pid")
        if pid is None:
            raise Refusal("The process that runs notebooks has stopped. Run the command again.")
        event: Event = {}
        try:
            for _ in sources:
                event = self._next(self._timeout)
                if "ok" not in event:
                    yield Result(False, accident=self._accident(event))
                    return
                yield Result(event["ok"] is True, event["outputs"])
        finally:
            self._end_job(pid, event)

    def _accident(self, event: Event) -> str:
        if not event:
            return f"ran for more than {self._timeout:g} seconds"
        code = event["exit"]
        if code < 0:
            return f"crashed Python ({signal.strsignal(-code)})"
        return f"made Python exit (status {code})"

    def _end_job(self, pid: int, event: Event) -> None:
        if self._fork:
            with suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)
            while "exit" not in event and (event := self._next(60)):
                continue
        if not self._fork or not event or event.get("worker"):
            self._stop()

    def _next(self, seconds: float) -> Event:
        try:
            return self._events.get(timeout=seconds)
        except queue.Empty:
            return {}

    def _start(self) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-P", "-m", "gradsmith.teaching.running.worker"]
        settings = {
            "IPYTHONDIR": self._home.name,  # The instructor's start-up files are no part of a mark.
            "MPLBACKEND": "Agg",
            "NBGRADER_EXECUTION": "autograde",
            "OMP_NUM_THREADS": "1",
        }
        log = Path(self._home.name, "worker.log")
        with log.open("wb") as errors:
            self._worker = worker = subprocess.Popen(
                command + ["--fork"] * self._fork,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env=os.environ | settings,
            )
        self._events = queue.Queue()
        threading.Thread(
            target=_relay, args=(worker, worker.stdout, self._events), daemon=True
        ).start()
        if "ready" not in self._next(_SECONDS_TO_START):
            self._stop()
            reason = (log.read_text(errors="replace").strip().splitlines() or ["no reason given"])[
                -1
            ]
            raise Refusal(f"Notebooks cannot be run here ({reason}). Try `gradsmith doctor`.")
        return worker

    def _stop(self) -> None:
        if self._worker is not None:
            self._worker.kill()
            self._worker.wait()
            with suppress(OSError):
                self._worker.stdin.close()  # type: ignore[union-attr]
            self._worker = None


def _relay(worker: subprocess.Popen[bytes], lines: IO[bytes], events: queue.Queue[Event]) -> None:
    """Pipes cannot be read with a time limit on Windows. A queue can."""
    with lines:
        for line in lines:
            with suppress(ValueError):
                if isinstance(event := json.loads(line), dict):
                    events.put(event)
    events.put({"exit": worker.wait(), "worker": True})

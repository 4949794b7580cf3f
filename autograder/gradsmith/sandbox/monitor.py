"""Hold a running job to its limits."""

import os
import time
from contextlib import suppress
from pathlib import Path

import psutil

from gradsmith.sandbox.limits import MB, Limits
from gradsmith.sandbox.processes import Process

INTERVAL = 0.2
#: However busy the machine, a cell gets no more than this many times its limit by the wall clock.
_MOST_STRETCH = 5
_MAX_FILES = 20_000


class Monitor:
    def __init__(self, process: Process, limits: Limits, folders: list[Path]) -> None:
        self._process, self._limits, self._folders = process, limits, folders
        self._queued: dict[int, float] = {}
        self._then = time.monotonic()
        #: The time that the job has had, less what it spent waiting for a processor.
        self.seconds = self._cell_began = 0.0

    def next_cell(self) -> None:
        self.seconds += min(time.monotonic() - self._then, INTERVAL)
        self._then, self._cell_began = time.monotonic(), self.seconds

    def excess(self) -> str:
        """The limit that the job has broken, in words that follow "it", or ""."""
        family, limits = self._process.family(), self._limits
        # A long gap means that the machine slept, or that the grader was suspended.
        elapsed = min(time.monotonic() - self._then, 10 * INTERVAL)
        self._then = time.monotonic()
        queued = {process.pid: _seconds_queued(process.pid) for process in family}
        waited = max((t - self._queued.get(pid, 0) for pid, t in queued.items()), default=0)
        self._queued = queued
        self.seconds += max(elapsed - waited, elapsed / _MOST_STRETCH)
        if len(family) > limits.processes:
            return f"started more than {limits.processes} processes"
        if sum(map(_memory, family)) > limits.memory_mb * MB:
            return f"used more than {limits.memory_mb:g} MB of memory"
        if self._fills_the_disk():
            return f"wrote more than {limits.disk_mb:g} MB, or {_MAX_FILES} files"
        if self.seconds - self._cell_began > limits.timeout:
            return f"ran for more than {limits.timeout:g} seconds"
        return ""

    def _fills_the_disk(self) -> bool:
        size, count, folders = 0, 0, list(map(str, self._folders))
        while folders and count <= _MAX_FILES:
            with suppress(OSError), os.scandir(folders.pop()) as entries:
                for entry in entries:
                    count += 1
                    size += entry.stat(follow_symlinks=False).st_size
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
        return size > self._limits.disk_mb * MB or count > _MAX_FILES


def _memory(process: psutil.Process) -> int:
    try:
        used = process.memory_info()
    except psutil.Error:
        return 0
    return int(used.rss)


def _seconds_queued(pid: int) -> float:
    """Linux counts how long a process has been ready to run, and has had to wait."""
    try:
        return int(Path(f"/proc/{pid}/schedstat").read_bytes().split()[1]) / 1e9
    except (OSError, ValueError, IndexError):
        return 0.0

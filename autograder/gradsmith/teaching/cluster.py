"""Hand the same scripts to a Dask cluster. Each carries its files, so no disk need be shared."""

import atexit
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from gradsmith.errors import CommandError
from gradsmith.sandbox import confinement
from gradsmith.sandbox.session import Runner
from gradsmith.teaching.grading.execute import Lesson, Marker, Marking, Script, versions

if TYPE_CHECKING:
    from gradsmith.teaching.executors import Hire, Say, Workers

SECONDS_WITHOUT_WORKERS = 60

_lock = threading.Lock()
#: On a worker: the runner, and the markers of the latest runs of `gradsmith grade`.
_runners: list[Runner] = []
_markers: dict[str, Marker] = {}


def _about() -> tuple[dict[str, str], str]:
    return versions(), confinement.why_unavailable()


def _mark(run: str, lesson: Lesson, script: Script, about: tuple[dict[str, str], str]) -> Marking:
    with _lock:
        if run not in _markers:
            _must_match(about, _about())
            if not _runners or not _runners[-1].processes.is_alive():
                _runners.append(Runner())
                atexit.register(_runners[-1].close)
            _markers[run] = Marker(_runners[-1], lesson)
            for old in list(_markers)[:-8]:
                del _markers[old]
        marker = _markers[run]
    return marker.mark(script)


def _must_match(wanted: tuple[dict[str, str], str], found: tuple[dict[str, str], str]) -> None:
    if found[0] != wanted[0]:
        raise CommandError(
            f"A worker has {found[0]}, and this machine {wanted[0]}. Install the same."
        )
    if found[1] and not wanted[1]:
        raise CommandError(f"A worker that joined later cannot confine code: {found[1]}.")


def at(address: str, say: "Say") -> "Hire":
    try:
        from distributed import Client
    except ModuleNotFoundError:
        raise CommandError("--scheduler needs Dask: pip install 'gradsmith[cluster]'.") from None
    from gradsmith.teaching.executors import Workers, unconfined

    @contextmanager
    def hire(lesson: Lesson) -> Iterator["Workers"]:
        try:
            client = Client(address, timeout=15, set_as_default=False)
        except (OSError, ValueError) as error:
            raise CommandError(f"No Dask scheduler answers at {address} ({error}).") from None
        with client:
            capacity = _Capacity(client, address, say)
            while not capacity.threads():
                time.sleep(1)
            try:
                found, ours = client.run(_about), _about()[0]
            except ImportError as error:
                raise CommandError(f"Install gradsmith on every worker ({error}).") from None
            about = ours, next((obstacle for _, obstacle in found.values() if obstacle), "")
            for theirs in found.values():
                _must_match(about, theirs)
            if warning := unconfined(lesson.limits, about[1], " on the workers"):
                say(warning)
            executor = client.get_executor(pure=False)
            yield Workers(
                lambda script: executor.submit(_mark, client.id, lesson, script, about),
                lambda: max(1, capacity.threads()),
            )

    return hire


class _Capacity:
    def __init__(self, client: Any, address: str, say: "Say") -> None:
        self._client, self._address, self._say = client, address, say
        self._threads, self._asked, self._seen = -1, 0.0, time.monotonic()

    def threads(self) -> int:
        if (now := time.monotonic()) - self._asked < 1:
            return self._threads
        try:
            threads = sum(self._client.nthreads().values())
        except Exception:
            raise CommandError(
                "The scheduler has gone. Run the command again to grade the rest."
            ) from None
        if threads:
            self._seen = now
        elif now - self._seen > SECONDS_WITHOUT_WORKERS:
            raise CommandError(
                f"{self._address} has no workers. Start some, and run the command again."
            )
        elif self._threads:
            self._say(f"Waiting for a worker to join {self._address}.")
        self._threads, self._asked = threads, now
        return int(threads)

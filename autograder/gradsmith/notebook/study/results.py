"""The last result of each test, kept in a learner's folder.

The file is `{"format": 1, "lessons": {lesson: {test id: result}}}`.
"""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from gradsmith.errors import CommandError
from gradsmith.storage.files import write_atomically

FORMAT = 1
PASSED, FAILED, BLANK = "passed", "failed", "not attempted"
#: Holds the results. Its presence also marks a folder as a learner's.
HIDDEN_FOLDER = ".gradsmith"

Results = dict[str, dict[str, str]]


def path_in(workspace: Path) -> Path:
    return workspace / HIDDEN_FOLDER / "progress.json"


def _parse(path: Path) -> Results | None:
    """None if the file is damaged."""
    try:
        data = json.loads(path.read_bytes())
        if data["format"] > FORMAT:
            raise CommandError(
                f"{path} was written by a newer gradsmith. Upgrade this one to use it."
            )
        return {name: dict(tests) for name, tests in data["lessons"].items()}
    except FileNotFoundError:
        return {}
    except (ValueError, LookupError, TypeError, AttributeError):
        return None


def read(workspace: Path) -> Results:
    return _parse(path_in(workspace)) or {}


@contextmanager
def editing(workspace: Path) -> Iterator[Results]:
    """Read, change and write under a lock, since each open notebook is a process of its own."""
    path = path_in(workspace)
    with FileLock(path.with_suffix(".lock"), timeout=10):
        results = _parse(path)
        if results is None:
            path.replace(path.with_name(f"progress-damaged-{time.time_ns()}.json"))
            results = {}
        yield results
        write_atomically(
            path, json.dumps({"format": FORMAT, "lessons": results}, indent=1).encode()
        )

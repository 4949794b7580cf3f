"""The user's cache of precompiled headers and compiled cells."""

import hashlib
import json
import os
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

from gradsmith.storage.files import write_atomically

#: Names the cache's folder.
CHOICE = "GRADSMITH_CACHE"
MAX_CELL_BYTES = 300_000_000
MAX_HEADERS = 3
_ABANDONED_AFTER = 3600


@dataclass(frozen=True)
class Binary:
    code: bytes
    warnings: list[str]


def root() -> Path:
    return Path(os.environ.get(CHOICE) or user_cache_path("gradsmith", appauthor=False)).absolute()


def part(name: str, of: Path | None = None) -> Path:
    return (of or root()) / "cpp-1" / name


def folder(name: str) -> Path:
    part(name).mkdir(parents=True, exist_ok=True)
    return part(name)


def branch(new: Path, *, cells_from: Path | None = None) -> None:
    """Make a cache at `new` that shares only this one's headers, and may start with some cells."""
    part("cells", new).mkdir(parents=True)
    if part("headers").is_dir():
        with suppress(OSError):  # Where there are no links, there are no headers either.
            part("headers", new).symlink_to(part("headers"))
    if cells_from is not None:
        shutil.copytree(part("cells", cells_from), part("cells", new), dirs_exist_ok=True)


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="replace")).hexdigest()[:32]


def fetch(key: str) -> Binary | None:
    """A cell's entry is a line of JSON, then the library. A damaged one counts as absent."""
    path = folder("cells") / key
    try:
        label, _, code = path.read_bytes().partition(b"\n")
        about = json.loads(label)
        if about["sha256"] != hashlib.sha256(code).hexdigest():
            return None
        with suppress(OSError):
            path.touch()
        return Binary(code, about["warnings"])
    except (OSError, ValueError, LookupError, TypeError):
        return None


def store(key: str, binary: Binary) -> None:
    about = {"sha256": hashlib.sha256(binary.code).hexdigest(), "warnings": binary.warnings}
    with suppress(OSError):  # A full or read-only cache costs time, and nothing else.
        entry = json.dumps(about).encode() + b"\n" + binary.code
        write_atomically(folder("cells") / key, entry, durable=False)
        prune()


def _newest_first(name: str) -> list[tuple[Path, os.stat_result]]:
    entries = []
    for path in folder(name).iterdir():
        with suppress(OSError):  # Another process may be pruning too.
            entries.append((path, path.stat()))
    return sorted(entries, key=lambda entry: -entry[1].st_mtime)


def prune() -> None:
    """Drop what has gone unused for longest, and what killed builds left behind."""
    total = 0
    for path, status in _newest_first("cells"):
        total += status.st_size
        if total > MAX_CELL_BYTES:
            path.unlink(missing_ok=True)
    for path, _ in [entry for entry in _newest_first("headers") if entry[0].is_dir()][MAX_HEADERS:]:
        shutil.rmtree(path, ignore_errors=True)
    for path, status in _newest_first("work"):
        if time.time() - status.st_mtime > _ABANDONED_AFTER:
            shutil.rmtree(path, ignore_errors=True)

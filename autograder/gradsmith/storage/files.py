"""Writes that a crash or a full disk cannot leave half done."""

import os
import shutil
import subprocess
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

CLUTTER = frozenset({".ipynb_checkpoints", "__pycache__", ".DS_Store", "__MACOSX"})


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[BinaryIO]:
    """Without `durable`, a power cut may damage the file, so its reader has to check it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name[:50]}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with draft.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        if path.exists() and not os.access(path, os.W_OK):
            path.chmod(0o644)  # nbgrader leaves its files read-only, which Windows enforces.
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes, *, durable: bool = True) -> None:
    with replacing(path, durable=durable) as file:
        file.write(data)


def remove_tree(folder: Path) -> None:
    """Remove a scratch folder, whatever depth or modes the code that ran there gave it."""
    with suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)
    if os.name == "posix" and folder.exists():
        for command in (["chmod", "-R", "u+rwx"], ["rm", "-rf"]):
            subprocess.run([*command, str(folder)], stderr=subprocess.DEVNULL)


def files_in(folder: Path) -> list[Path]:
    """Every ordinary file below `folder`, relative to it, less editors' clutter and links."""
    found = (p.relative_to(folder) for p in folder.rglob("*") if p.is_file() and not p.is_symlink())
    return sorted(path for path in found if CLUTTER.isdisjoint(path.parts))


def copy_missing(source: Path, target: Path) -> list[Path]:
    """Copy the files that `target` lacks, and return them. Nothing is overwritten."""
    missing = [path for path in files_in(source) if not (target / path).exists()]
    for path in missing:
        write_atomically(target / path, (source / path).read_bytes())
    return missing

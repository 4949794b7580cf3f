"""List a zip or a folder, refusing what is too big or reaches outside it."""

import io
import os
import re
import stat
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

from gradsmith.errors import CommandError
from gradsmith.storage.files import CLUTTER

MAX_FILES = 200_000


@dataclass(frozen=True)
class Member:
    path: PurePosixPath
    size: int
    #: Raises `CommandError` if the content is not to be had.
    read: Callable[[], bytes]


@dataclass(frozen=True)
class Origin:
    """What a download's naming says of one file."""

    #: "canvas", "moodle" or "folder".
    platform: str
    #: The platform's id for the student, and their name as it stands there.
    key: str
    name: str
    #: The file's own name or path, as the student had it.
    file: str
    #: What a returned file's name must start with, for the platform to take it.
    prefix: str = ""
    late: bool = False
    #: Grows with each upload, where the platform tells.
    order: int = 0


@contextmanager
def opened(path: Path, most_bytes: float) -> Iterator[list[Member]]:
    if path.is_dir():
        yield _within_limits(path.name, list(_in_folder(path)), most_bytes)
        return
    with path.open("rb") as file:
        yield in_zip(path.name, file, most_bytes)


def in_zip(name: str, file: io.BufferedIOBase, most_bytes: float) -> list[Member]:
    try:
        archive = zipfile.ZipFile(file)
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        raise CommandError(
            f"{name} is not a zip file, or was cut short. Download it again."
        ) from None
    members = []
    for info in archive.infolist():
        text = _name_of(info)
        if re.match(r"/|[A-Za-z]:", text) or ".." in text.split("/"):
            raise CommandError(f"{name} has a path that leads out of its folder: {text[:80]!r}.")
        if not text.endswith("/") and PurePosixPath(text).parts:
            members.append(
                Member(PurePosixPath(text), info.file_size, partial(_read, archive, info))
            )
    return _within_limits(name, members, most_bytes)


def _name_of(info: zipfile.ZipInfo) -> str:
    text = info.filename
    if not info.flag_bits & 0x800:  # Many programs write UTF-8 and do not say so.
        with suppress(UnicodeError):
            text = text.encode("cp437").decode()
    return unicodedata.normalize("NFC", text).replace("\\", "/")


def _read(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> bytes:
    if stat.S_ISLNK(info.external_attr >> 16):
        raise CommandError("it is a link, and not a file")
    try:
        with archive.open(info) as file:
            return file.read(info.file_size + 1)  # Bounded, in case the stated size is a lie.
    except (zipfile.BadZipFile, RuntimeError, NotImplementedError, zlib.error, EOFError, OSError):
        raise CommandError("it is damaged or encrypted") from None


def _in_folder(root: Path) -> Iterator[Member]:
    def read(path: Path) -> bytes:
        if path.is_symlink() or not path.is_file():
            raise CommandError("it is a link, and not a file")
        return path.read_bytes()

    for folder, _, names in os.walk(root):
        for path in (Path(folder, name) for name in names):
            relative = unicodedata.normalize("NFC", path.relative_to(root).as_posix())
            yield Member(PurePosixPath(relative), path.lstat().st_size, partial(read, path))


def _within_limits(name: str, members: list[Member], most_bytes: float) -> list[Member]:
    if len(members) > MAX_FILES:
        raise CommandError(f"{name} holds more than {MAX_FILES:,} files.")
    if (size := sum(member.size for member in members)) > most_bytes:
        raise CommandError(
            f"{name} unpacks to {size / 1e6:,.0f} MB, and the limit is {most_bytes / 1e6:,g} MB "
            "(c.Gradsmith.archive_mb)."
        )
    kept = (m for m in members if CLUTTER.isdisjoint(m.path.parts) and m.path.name[:2] != "._")
    return sorted(kept, key=lambda member: member.path)

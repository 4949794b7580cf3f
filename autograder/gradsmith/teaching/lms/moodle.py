"""Moodle: `FULL NAME_PARTICIPANT_assignsubmission_file`, as a folder or before a file's name."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from gradsmith.teaching.lms.archives import Origin

_NAME = re.compile(
    r"(?:^|/)(?P<prefix>(?P<name>[^/]*)_(?P<id>\d+)_assignsubmission_[a-z]+(?:_?/|_))(?P<file>.+)"
)


def origins(path: PurePosixPath) -> Iterator[Origin]:
    if found := _NAME.search(path.as_posix()):
        yield Origin("moodle", found["id"], found["name"], found["file"], found["prefix"])

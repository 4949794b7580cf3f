"""Work gathered by hand: a folder for each student, or notebooks named after them."""

import re
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath

from gradsmith.teaching.lms.archives import Origin


def wrapping(paths: Sequence[PurePosixPath], lesson: str, is_student: Callable[[str], bool]) -> int:
    """How many folders lie around all the work, as when a folder is zipped whole."""
    depth = 0
    while paths and all(len(path.parts) > depth + 1 for path in paths):
        names = {path.parts[depth] for path in paths}
        below = {p.parts[depth + 1].removesuffix(".ipynb") for p in paths if p.suffix == ".ipynb"}
        if len(names) > 1 or is_student(min(names)) or below == {lesson}:
            break
        depth += 1
    return depth


def origin(path: PurePosixPath, lesson: str, depth: int) -> Origin | None:
    first, *rest = path.parts[depth:]
    if rest:
        file = "/".join(rest[1:] if rest[0] == lesson and rest[1:] else rest)
        return Origin("folder", first, first, file)
    name = re.sub(re.escape(lesson), "", path.stem, flags=re.IGNORECASE).strip(" _-.")
    is_notebook = path.suffix.lower() == ".ipynb"
    return (
        Origin("folder", name, name, first)
        if is_notebook and re.search(r"[^\W\d]|\d\d", name)
        else None
    )

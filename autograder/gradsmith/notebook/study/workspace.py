"""A learner's own copy of the lessons."""

import json
import time
from itertools import count
from pathlib import Path

from gradsmith.errors import CommandError
from gradsmith.notebook.study import results
from gradsmith.notebook.study.overview import SOLUTIONS
from gradsmith.storage import lessons, notebooks
from gradsmith.storage.files import copy_missing, files_in, write_atomically

DEFAULT_FOLDER = "my-lessons"


def find(folder: Path | None) -> Path:
    """`folder`; or else the learner's folder that we are in, or the default one here."""
    here = Path.cwd()
    for candidate in (
        [folder.expanduser()] if folder else [here, here / DEFAULT_FOLDER, *here.parents]
    ):
        if (candidate / results.HIDDEN_FOLDER).is_dir():
            return candidate.resolve()
    raise CommandError(
        f"No lessons are in {folder or here}: name your folder, or make one with `gradsmith start`."
    )


def prepare(root: Path) -> list[str]:
    """Add whichever lessons `root` lacks, and return their names. Work is never overwritten."""
    if root.exists() and not root.is_dir():
        raise CommandError(f"{root} is a file. Name a folder for your copy of the lessons.")
    if (root / "nbgrader_config.py").exists() and (root / "source").is_dir():
        raise CommandError(f"{root} is a course folder. Name another for your copy of the lessons.")
    stock, before = lessons.packaged(), lessons.lessons_in(root)
    (root / results.HIDDEN_FOLDER).mkdir(parents=True, exist_ok=True)
    copy_missing(stock / "notebooks", root)
    copy_missing(stock / "solutions", root / SOLUTIONS)
    return [name for name in lessons.lessons_in(root) if name not in before]


def reset(root: Path, name: str) -> tuple[str, Path]:
    """Give a lesson its installed version again. Returns its name, and where the old one went."""
    stock = lessons.packaged()
    lesson = lessons.resolve(name, lessons.lessons_in(stock / "notebooks"), "the course")
    stem = f"{lesson}-{time.strftime('%Y-%m-%d-%H%M%S')}"
    names = (root / "backups" / (f"{stem}-{n}" if n > 1 else stem) for n in count(1))
    backup = next(path for path in names if not path.exists())
    with results.editing(root) as known:
        # The files move, and not their folder, which may be a running kernel's working directory.
        old = json.dumps({"format": results.FORMAT, "lessons": {lesson: known.pop(lesson, {})}})
        for path in files_in(root / lesson):
            (backup / path).parent.mkdir(parents=True, exist_ok=True)
            (root / lesson / path).replace(backup / path)
        write_atomically(backup / ".progress.json", old.encode())
        copy_missing(stock / "notebooks" / lesson, root / lesson)
    solution = lessons.notebook_in(root / SOLUTIONS, lesson)
    if not notebooks.is_edited(solution):
        write_atomically(solution, lessons.notebook_in(stock / "solutions", lesson).read_bytes())
    return lesson, backup

"""`%load_ext gradsmith`."""

from pathlib import Path
from typing import Any

from gradsmith.notebook.study.tracking import Tracker

#: Cell magics that mark an author-only cell. `gradsmith build` takes such cells out.
AUTHOR_MAGICS = ("wrong_answer", "right_answer", "starter")


def load_ipython_extension(ipython: Any) -> None:
    for name in AUTHOR_MAGICS:
        ipython.register_magic_function(_author_only, "cell", name)
    if tracker := Tracker.for_lesson_in(Path.cwd()):
        ipython.events.register("post_run_cell", tracker.after_cell)


def _author_only(line: str, cell: str) -> None:
    """An author's cell. It is not run here, so it cannot replace the real answer above it."""
    print("Author-only: `gradsmith verify` runs this cell.")

"""`%load_ext gradsmith`."""

from pathlib import Path
from typing import Any

from gradsmith.notebook.study.results import HIDDEN_FOLDER
from gradsmith.notebook.study.tracking import Tracker

#: Cell magics that mark an author-only cell. `gradsmith build` takes such cells out.
AUTHOR_MAGICS = ("wrong_answer", "right_answer", "starter")


def load_ipython_extension(ipython: Any) -> None:
    for name in AUTHOR_MAGICS:
        ipython.register_magic_function(_author_only, "cell", name)
    identity: list[str | None] = [None]

    def note_identity(info: Any) -> None:
        identity[0] = getattr(info, "cell_id", None)

    def cpp(line: str, cell: str) -> None:
        """Compile libtorch C++, and register its operators under `torch.ops`.

        Running the cell again replaces them. `%%cpp --optimise` compiles with -O2, for timing.
        """
        from gradsmith.notebook.cpp_magic import run_cell

        run_cell(line, cell, identity[0])

    ipython.events.register("pre_run_cell", note_identity)
    ipython.register_magic_function(cpp, "cell", "cpp")
    # A master, a solution or a submission is no part of anyone's progress.
    here = Path.cwd()
    if (here.parent / HIDDEN_FOLDER).is_dir():
        ipython.events.register("post_run_cell", Tracker(here.parent, here.name).after_cell)


def _author_only(line: str, cell: str) -> None:
    """An author's cell. It is not run here, so it cannot replace the real answer above it."""
    print("Author-only: `gradsmith verify` runs this cell.")

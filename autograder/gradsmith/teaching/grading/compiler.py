"""Get the C++ compiler ready before any cell is timed."""

import sys

from nbformat import NotebookNode

from gradsmith.storage.errors import Refusal
from gradsmith.storage.notebooks import is_cpp


def prepare_for(notebook: NotebookNode, lesson: str) -> None:
    """A missing compiler stops the grading. It must never become a student's zero."""
    lines = [cell.source.lstrip().partition("\n")[0] for cell in notebook.cells if is_cpp(cell)]
    if not lines:
        return
    from gradsmith.cpp import building, errors

    try:
        for optimise in {len(line.split()) > 1 for line in lines}:
            building.prepare(
                lambda text: print(text, file=sys.stderr, flush=True), optimise=optimise
            )
    except errors.NoCompiler as error:
        raise Refusal(f"{lesson} has C++ cells, so nothing was run. {error}") from None

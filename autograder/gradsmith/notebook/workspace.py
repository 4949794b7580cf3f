"""A learner's own copy of the lessons."""

from pathlib import Path

from nbformat import v4

from gradsmith.storage import lessons, notebooks
from gradsmith.storage.errors import Refusal
from gradsmith.storage.files import copy_missing

START_PAGE = "start.ipynb"

_WELCOME = """\
# Learn to extend autograd

PyTorch can differentiate whatever you build from its own operations. This course is about the
rest: writing a backward pass yourself, and knowing that it is right.

You need to know Python, to have trained a network in PyTorch, and to remember the chain rule.
A lesson takes about an hour. Run its cells from the top with **Shift+Enter**. Under each exercise
is a check that says what is wrong, and why.

## The lessons

"""


def prepare(folder: Path) -> list[str]:
    """Add whichever lessons `folder` lacks, and return their names. Work is never overwritten."""
    if folder.exists() and not folder.is_dir():
        raise Refusal(f"{folder} is a file. Name a folder for your copy of the lessons.")
    if (folder / "nbgrader_config.py").exists() and (folder / "source").is_dir():
        raise Refusal(f"{folder} is a course folder. Name another for your copy of the lessons.")
    released = lessons.packaged() / "notebooks"
    before = lessons.lessons_in(folder)
    copy_missing(released, folder)
    if not notebooks.is_edited(folder / START_PAGE):
        _write_start_page(folder, released)
    return [name for name in lessons.lessons_in(folder) if name not in before]


def _write_start_page(folder: Path, released: Path) -> None:
    links = []
    for name in lessons.lessons_in(released):
        title = notebooks.title_of(notebooks.read(lessons.notebook_in(released, name)), name)
        links.append(f"- [{title}]({name}/{name}.ipynb)")
    page = v4.new_notebook(cells=[v4.new_markdown_cell(_WELCOME + "\n".join(links), id="welcome")])
    page.metadata.kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
    notebooks.stamp(page)
    notebooks.write(folder / START_PAGE, page)

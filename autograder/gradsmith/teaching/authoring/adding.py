"""`gradsmith add`: a stock lesson, or a lesson or exercise from the template."""

import keyword
import re
from contextlib import suppress
from pathlib import Path

from nbformat import NotebookNode

from gradsmith.errors import CommandError
from gradsmith.storage import lessons, notebooks
from gradsmith.storage.files import copy_missing
from gradsmith.teaching.course import assignment, definitions
from gradsmith.teaching.course.folder import Course
from gradsmith.teaching.records import registry

_TEMPLATE = Path(__file__).with_name("template.ipynb")
#: The template's exercise. Its cells' ids start with this, and its class is this capitalised.
_EXAMPLE = "softsign"


def stock_lesson(name: str) -> str:
    stock = lessons.lessons_in(lessons.packaged() / "source")
    return lessons.resolve(name, stock, "gradsmith")


def copy_stock(course: Course, name: str) -> None:
    for part, folder in (
        ("solutions", course.solutions),
        ("notebooks", course.released),
        ("source", course.source),
    ):
        copy_missing(lessons.packaged() / part / name, folder / name)
    registry.register(course, assignment.load(course, name))


def add_lesson(course: Course, name: str) -> tuple[Path, bool]:
    """The new master, and whether it is a stock lesson."""
    is_stock = False
    with suppress(CommandError):
        name, is_stock = stock_lesson(name), True
    if not re.fullmatch(r"\w[\w-]{0,80}", name) or name.isdecimal():
        raise CommandError(
            f"{name!r} is no stock lesson, and no name for a new one. One is 14_my_topic."
        )
    path = lessons.notebook_in(course.source, name)
    if any(path.parent.glob("*.ipynb")):
        raise CommandError(
            f"{course.relative(path.parent)} exists. To add to it, give --exercise NAME."
        )
    if is_stock:
        copy_stock(course, name)
    else:
        notebook = notebooks.read(_TEMPLATE)
        title = re.sub(r"^(\d+) ", r"\1 · ", name.replace("_", " "))
        notebook.cells[0].source = notebook.cells[0].source.replace("Title", title, 1)
        notebooks.write(path, notebook)
    return path, is_stock


def add_exercise(course: Course, lesson: str, name: str) -> Path:
    """It goes below the last test, and brings the rules that its own test needs."""
    path, class_name = lessons.notebook_in(course.source, lesson), name.title().replace("_", "")
    if not path.exists():
        raise CommandError(f"{lesson} has no {path.name} to add to. Add the cells in JupyterLab.")
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,40}", name) or keyword.iskeyword(class_name):
        raise CommandError(
            f"{name!r} cannot name an exercise. Use lower-case words, as in leaky_gate."
        )
    registry.must_be_open(course, lesson)
    notebook = notebooks.read(path)
    new = [
        _renamed(c, name, class_name) for c in notebooks.read(_TEMPLATE).cells if _EXAMPLE in c.id
    ]
    ids = {key for cell in notebook.cells for key in (cell.get("id"), notebooks.grade_id(cell))}
    names = definitions.defined(*(cell.source for cell in notebook.cells))
    if class_name in names or any(cell.id in ids for cell in new):
        raise CommandError(f"{lesson} already has a {name}. Choose another name.")
    tests = [n for n, cell in enumerate(notebook.cells) if notebooks.is_test(cell)]
    place = tests[-1] + 1 if tests else len(notebook.cells)
    while place < len(notebook.cells) and notebook.cells[place].source.startswith("%%"):
        place += 1  # An author's cell belongs to the answer above it.
    for cell in new if notebook.nbformat_minor < 5 else ():
        del cell["id"]
    notebook.cells[place:place] = new
    notebooks.write(path, notebook)
    return path


def _renamed(cell: NotebookNode, name: str, class_name: str) -> NotebookNode:
    cell.id = cell.id.replace(_EXAMPLE, name)
    cell.source = cell.source.replace(_EXAMPLE.title(), class_name)
    cell.source = cell.source.replace(f"{_EXAMPLE.upper()}_RULES", f"{name.upper()}_RULES")
    if notebooks.grade_id(cell):
        cell.metadata.nbgrader.grade_id = cell.id
    return cell

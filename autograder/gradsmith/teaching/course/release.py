"""The steps that turn a master into what a student gets, as nbgrader preprocessors."""

from typing import Any

from nbformat import NotebookNode
from nbgrader import preprocessors as stock

from gradsmith.storage import notebooks
from gradsmith.teaching.course import author_cells
from gradsmith.teaching.course.autotests import InstantiateTestsOnce

Step = tuple[NotebookNode, dict[str, Any]]


class TakeOutAuthorCells(stock.NbGraderPreprocessor):  # type: ignore[misc]
    def preprocess(self, nb: NotebookNode, resources: dict[str, Any]) -> Step:
        found = author_cells.take_out(nb)
        resources["starters"] = {cell.answer: cell.code for cell in found if cell.role == "starter"}
        return nb, resources


class InsertStarters(stock.NbGraderPreprocessor):  # type: ignore[misc]
    """A repair exercise is released with broken code in place of a stub."""

    def preprocess(self, nb: NotebookNode, resources: dict[str, Any]) -> Step:
        for cell in filter(notebooks.is_answer, nb.cells):
            cell.source = resources["starters"].get(cell.metadata.nbgrader.grade_id, cell.source)
        return nb, resources


class TranslateStubs(stock.NbGraderPreprocessor):  # type: ignore[misc]
    """nbgrader writes stubs in the kernel's language, which is wrong inside `%%cpp`."""

    def preprocess(self, nb: NotebookNode, resources: dict[str, Any]) -> Step:
        for cell in filter(notebooks.is_cpp, nb.cells):
            cell.source = cell.source.replace("# YOUR CODE HERE", "// YOUR CODE HERE").replace(
                "raise NotImplementedError()",
                'C10_THROW_ERROR(NotImplementedError, "not attempted");',
            )
        return nb, resources


class Stamp(stock.NbGraderPreprocessor):  # type: ignore[misc]
    def preprocess(self, nb: NotebookNode, resources: dict[str, Any]) -> Step:
        for cell in filter(notebooks.is_test, nb.cells):
            cell.source = cell.source.rstrip()  # The gap that stood before the hidden tests.
        nb.metadata.pop("widgets", None)
        notebooks.stamp(nb)
        return nb, resources


#: Up to here a notebook has stubs and still has its hidden tests. That is what gets graded.
GRADING_STEPS = (
    TakeOutAuthorCells,
    stock.IncludeHeaderFooter,
    InstantiateTestsOnce,
    stock.LockCells,
    stock.ClearSolutions,
    TranslateStubs,
    InsertStarters,
    stock.ClearOutput,
    stock.CheckCellMetadata,
    stock.ComputeChecksums,
)
HIDING_STEPS = (
    stock.ClearHiddenTests,
    stock.ClearMarkScheme,
    Stamp,
    stock.ComputeChecksums,
    stock.CheckCellMetadata,
)
RELEASE_STEPS = (*GRADING_STEPS, stock.SaveCells, *HIDING_STEPS)

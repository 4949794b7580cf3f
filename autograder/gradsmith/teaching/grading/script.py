"""From a rebuilt notebook to the plain data that `marking` runs."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from nbformat import NotebookNode

from gradsmith.storage.notebooks import exercises_in, grade_id, grading_of, is_test
from gradsmith.teaching import definitions
from gradsmith.teaching.authoring.master import Master, is_skipped
from gradsmith.teaching.grading.marking import Retry, Script
from gradsmith.teaching.running.runner import Cell


def cells_to_run(notebook: NotebookNode) -> list[NotebookNode]:
    code = (cell for cell in notebook.cells if cell.cell_type == "code")
    return [cell for cell in code if is_test(cell) or not is_skipped(cell)]


def write(
    master: Master,
    notebook: NotebookNode,
    files: Mapping[Path, bytes] | None = None,
    edits: Sequence[str] | None = None,
) -> Script:
    """With a submission's `edits`, each attempted exercise also gets a way to be run alone."""
    ours = {cell.source for cell in master.template.cells}
    cells = [_cell(cell, ours) for cell in cells_to_run(notebook)]
    retries = [] if edits is None else list(_retries(master, cells, edits))
    everything = {**(files or {}), **master.files}
    return Script(cells, retries, {path.as_posix(): data for path, data in everything.items()})


def _cell(cell: NotebookNode, ours: set[str]) -> Cell:
    if is_test(cell):
        return Cell(cell.source, "test", grade_id(cell))
    is_setup = not grading_of(cell).get("solution") and (grade_id(cell) or cell.source in ours)
    return Cell(cell.source, "setup" if is_setup else "student", grade_id(cell))


def _retries(master: Master, cells: list[Cell], edits: Sequence[str]) -> Iterator[Retry]:
    places = {cell.name: n for n, cell in enumerate(cells) if cell.name}
    demonstrations = [c.source for c in master.template.cells if is_skipped(c)]
    for stubs, tests in exercises_in(master.template):
        own = [places[grade_id(cell)] for cell in (*stubs, *tests) if grade_id(cell) in places]
        answers = [cells[n] for n in own if cells[n].role == "student"]
        if all(answer.source in ("", *(stub.source for stub in stubs)) for answer in answers):
            continue
        kept = [n for n in range(max(own) + 1) if n in own or cells[n].role == "setup"]
        others = [n for n, cell in enumerate(cells) if cell.role == "student" and n not in own]
        # The nearest cell above the tests comes first, then those below.
        others.sort(key=lambda n: (n > max(own), abs(n - max(own))))
        needs = set[str]().union(*(definitions.needed(answer.source) for answer in answers))
        helpers = definitions.extract(
            needs,
            [*(cells[n].source for n in others), *edits, *demonstrations],
            set[str]().union(
                *(definitions.defined(cells[n].source) for n in kept if _lasts(cells[n]))
            ),
        )
        steps: list[tuple[int | None, Cell]] = []
        for n in kept:
            if n == min(own):
                steps += [(None, Cell(helper.source, "student", "helper")) for helper in helpers]
            steps.append((n, cells[n]))
        above = [cells[n] for n in others if n < max(own)]
        used = needs.union(*(definitions.defined(answer.source) for answer in answers))
        undisturbed = not helpers and all(_is_harmless(cell, used) for cell in above)
        yield Retry(grade_id(stubs[0]), steps, undisturbed)


def _is_harmless(cell: Cell, used: set[str]) -> bool:
    if cell.source.lstrip().startswith("%%cpp"):
        return bool(cell.name) and not definitions.defined(cell.source) & used
    parts = definitions.statements(cell.source)
    only_defines = all(p.is_import or p.source.startswith(("class ", "def ")) for p in parts)
    return bool(
        cell.name and parts and only_defines and not definitions.defined(cell.source) & used
    )


def _lasts(cell: Cell) -> bool:
    """A test's own variables are not there to be used by the answer above it."""
    return cell.role != "test"

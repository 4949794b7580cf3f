"""Put a student's work into the master's order, tests and set-up, and list the cells to run."""

from dataclasses import dataclass
from functools import cached_property

from nbformat import NotebookNode

from gradsmith.sandbox.cells import Cell, Role
from gradsmith.storage.notebooks import exercises_in, grade_id, grading_of, is_test
from gradsmith.teaching.course.master import Master, cells_to_run
from gradsmith.teaching.grading.match_answers import Work
from gradsmith.teaching.publish.markdown import made_inert


@dataclass(frozen=True)
class Exercise:
    #: The places of its cells in a plan.
    answers: list[int]
    tests: list[int]


@dataclass(frozen=True)
class Plan:
    master: Master
    work: Work
    notebook: NotebookNode

    @cached_property
    def cells(self) -> list[Cell]:
        return [self._cell(cell) for cell in cells_to_run(self.notebook)]

    def _cell(self, cell: NotebookNode) -> Cell:
        is_theirs = grading_of(cell).get("solution") or self.master.is_added(cell)
        role = Role.TEST if is_test(cell) else Role.STUDENT if is_theirs else Role.SETUP
        return Cell(cell.source, role, grade_id(cell))

    @cached_property
    def exercises(self) -> list[Exercise]:
        places = {cell.name: n for n, cell in enumerate(self.cells) if cell.name}
        return [
            Exercise(*([places[n] for n in map(grade_id, cells) if n in places] for cells in pair))
            for pair in exercises_in(self.notebook)
        ]

    @property
    def tests(self) -> list[int]:
        return [n for n, cell in enumerate(self.cells) if cell.role is Role.TEST]


def make_plan(master: Master, work: Work) -> Plan:
    """The notebook's cells and their metadata are new objects. What lies deeper is the master's."""
    notebook = _copied(master.template)
    cells = list(map(_inert, work.extras[-1]))
    for place, cell in enumerate(map(_copied, notebook.cells)):
        cell.source = work.rewritten.get(place, cell.source)
        if grade_id(cell) in work.answers:
            cell.source = work.answers[grade_id(cell)]
            cell = _inert(cell)
        cells += [cell, *map(_inert, work.extras[place])]
    for number, cell in enumerate(cells if notebook.nbformat_minor >= 5 else ()):
        cell.setdefault("id", f"student-cell-{number}")
    notebook.cells = cells
    return Plan(master, work, notebook)


def _copied(node: NotebookNode) -> NotebookNode:
    return NotebookNode(node, metadata=NotebookNode(node.metadata))


def _inert(cell: NotebookNode) -> NotebookNode:
    cell = _copied(cell)
    if cell.cell_type != "code":
        cell.source = made_inert(cell.source)
    return cell

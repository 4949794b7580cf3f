"""From a rebuilt notebook to the plain data that `marking` runs."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from nbformat import NotebookNode

from gradsmith.sandbox.session import Cell
from gradsmith.storage.notebooks import exercises_in, grade_id, grading_of, is_test
from gradsmith.teaching.course import definitions
from gradsmith.teaching.course.master import Master, is_skipped
from gradsmith.teaching.grading.execute import Retry, Script, Step, Way
from gradsmith.teaching.grading.match_answers import Work

_MAX_VERSIONS = 3


def cells_to_run(notebook: NotebookNode) -> list[NotebookNode]:
    code = (cell for cell in notebook.cells if cell.cell_type == "code")
    return [cell for cell in code if is_test(cell) or not is_skipped(cell)]


def write(
    master: Master,
    notebook: NotebookNode,
    files: Mapping[Path, bytes] | None = None,
    work: Work | None = None,
) -> Script:
    """With a submission's `work`, each attempted exercise also gets further ways to be run."""
    ours = {cell.source for cell in master.template.cells}
    cells = [_cell(cell, ours) for cell in cells_to_run(notebook)]
    retries: list[Retry] = []
    for stubs, tests in exercises_in(master.template) if work else ():
        if work and any(work.answers.get(grade_id(stub)) for stub in stubs):
            retries += _Exercise(master, work, cells, stubs, tests).retries()
    everything = master.files_with(files or {})
    return Script(cells, retries, {path.as_posix(): data for path, data in everything.items()})


def _cell(cell: NotebookNode, ours: set[str]) -> Cell:
    if is_test(cell):
        return Cell(cell.source, "test", grade_id(cell))
    is_setup = not grading_of(cell).get("solution") and (grade_id(cell) or cell.source in ours)
    return Cell(cell.source, "setup" if is_setup else "student", grade_id(cell))


class _Exercise:
    def __init__(
        self,
        master: Master,
        work: Work,
        cells: list[Cell],
        stubs: list[NotebookNode],
        tests: list[NotebookNode],
    ) -> None:
        self._master, self._work, self._cells = master, work, cells
        places = {cell.name: n for n, cell in enumerate(cells) if cell.name}
        self._answers, self._tests = (
            [places[name] for name in map(grade_id, group) if name in places]
            for group in (stubs, tests)
        )
        end, own = max(self._tests), {*self._answers, *self._tests}
        self._kept = [n for n in range(end + 1) if n in own or cells[n].role == "setup"]
        self._others = [n for n, c in enumerate(cells) if c.role == "student" and n not in own]
        # The nearest cell above the tests comes first, then those below.
        self._others.sort(key=lambda n: (n > end, abs(n - end)))

    def retries(self) -> Iterator[Retry]:
        cells = self._cells
        whole = {n: [cells[n].source] for n in self._answers}
        steps, used = self._alone(whole)
        above = [cells[n] for n in self._others if n < max(self._tests)]
        calm = len(steps) == len(self._kept) and all(_is_harmless(cell, used) for cell in above)
        yield self._retry("undisturbed" if calm else "alone", steps)

        parts = {n: [s.source for s in definitions.statements(cells[n].source)] for n in whole}
        lines = [line for sources in parts.values() for line in sources]
        if all(parts.values()) and not any(line.startswith(("raise", "assert")) for line in lines):
            yield self._retry("in pieces", self._alone(parts)[0])
        for n in self._answers:
            for source in self._other_versions(n)[:_MAX_VERSIONS]:
                yield self._retry("other version", self._alone(whole | {n: [source]})[0])

    def _retry(self, way: Way, steps: list[Step]) -> Retry:
        return Retry(self._cells[self._answers[0]].name, way, self._answers, self._tests, steps)

    def _alone(self, answers: dict[int, list[str]]) -> tuple[list[Step], set[str]]:
        """The setup, the helpers that `answers` need, and the tests; and the names in play."""
        cells, work = self._cells, self._work
        sources = [source for parts in answers.values() for source in parts]
        setup = [cells[n].source for n in self._kept if cells[n].role == "setup"]
        needs = definitions.needed(*sources)
        prose = (c for group in work.extras.values() for c in group if c.cell_type != "code")
        demonstrations = filter(is_skipped, self._master.template.cells)
        homes = [*(cells[n].source for n in self._others), *work.edits]
        homes += [cell.source for cell in (*demonstrations, *prose)]
        known = definitions.defined(*sources, *setup)
        steps: list[Step] = []
        for n in self._kept:
            if n == self._answers[0]:
                helpers = definitions.extract(needs, homes, known)
                steps += [(None, Cell(helper.source, "student", "helper")) for helper in helpers]
            if answers.get(n, [cells[n].source]) == [cells[n].source]:
                steps.append((n, cells[n]))
            else:
                steps += [(None, replace(cells[n], source=part)) for part in answers[n]]
        return steps, needs | definitions.defined(*sources)

    def _other_versions(self, answer: int) -> list[str]:
        """A later one may be the fix. An earlier one counts only if the answer is in doubt."""
        name, work = self._cells[answer].name, self._work
        wanted = self._master.expected[name]
        in_doubt = name in work.recovered or name not in work.attempted
        own = (n for n in sorted(self._others, reverse=True) if not self._cells[n].name)
        found = (self._cells[n].source for n in own if in_doubt or n > answer)
        return [
            "\n\n".join(part.source for part in definitions.extract(wanted, [source], set()))
            for source in found
            if wanted & definitions.declared(source)
        ]


def _is_harmless(cell: Cell, used: set[str]) -> bool:
    parts = definitions.statements(cell.source)
    starts = ("class ", "def ", "%%cpp")
    only_defines = all(part.is_import or part.source.startswith(starts) for part in parts)
    return bool(cell.name and only_defines and not definitions.defined(cell.source) & used)

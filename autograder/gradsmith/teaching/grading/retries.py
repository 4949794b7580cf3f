"""The second try.

An exercise that lost points runs again alone: with the set-up, the definitions that it needs, and
each version of its answer. Where a line of the answer failed, the answer runs one statement at a
time. The best run counts. So an answer is not marked down for what other cells did to the process,
for where it and its helpers were left, or for a line that only works on the student's machine.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile

from gradsmith.sandbox.cells import Cause, Cell, CellResult, Role
from gradsmith.storage.notebooks import cell_named
from gradsmith.teaching.course import definitions
from gradsmith.teaching.course.master import is_skipped
from gradsmith.teaching.grading.plan import Exercise, Plan
from gradsmith.teaching.grading.score import Scorer
from gradsmith.teaching.records.notes import Note, NoteKind

#: A cell with its place in the plan. A helper, or a part of an answer, has none.
Step = tuple[int | None, Cell]

_MAX_VERSIONS = 3
#: With these, the cell would have stopped on the student's machine too.
_ON_ANY_MACHINE = (Cause.UNAVOIDABLE, Cause.NOT_ATTEMPTED, Cause.SYNTAX, Cause.CPP)
#: After these findings, the check may not have left the process as it found it.
_UNTIDY = ("crash", "exception", "wrong-behaviour")


def with_second_tries(
    plan: Plan,
    first: list[CellResult],
    run: Callable[[list[Cell]], list[CellResult]],
    scorer: Scorer,
) -> tuple[list[CellResult], list[Note]]:
    results, notes = dict(enumerate(first)), []
    for exercise in plan.exercises:
        names = [plan.cells[n].name for n in exercise.answers]
        full = sum(plan.master.points[plan.cells[n].name] for n in exercise.tests)
        tries = _Tries(plan, exercise, first) if any(map(plan.work.answers.get, names)) else ()
        if scorer.earned(plan, results, exercise.tests) >= full:
            continue
        for kind, steps in tries:
            again = zip(steps, run([cell for _, cell in steps]), strict=True)
            new = {n: r for (n, cell), r in again if n is not None and cell.role is not Role.SETUP}
            earned = scorer.earned(plan, new, exercise.tests)
            if earned > scorer.earned(plan, results, exercise.tests):
                results |= new
                notes.append(kind(plan.master.key(names[0])))
            if earned >= full:
                break
    return list(results.values()), notes


class _Tries:
    def __init__(self, plan: Plan, exercise: Exercise, first: list[CellResult]) -> None:
        self._plan, self._cells, self._exercise, self._first = plan, plan.cells, exercise, first
        self._end, self._own = max(exercise.tests), [*exercise.answers, *exercise.tests]
        students = (n for n, cell in enumerate(plan.cells) if cell.role is Role.STUDENT)
        #: The nearest cell above the tests comes first, then those below.
        self._others = sorted(
            set(students) - set(self._own), key=lambda n: (n > self._end, abs(n - self._end))
        )

    def __iter__(self) -> Iterator[tuple[NoteKind, list[Step]]]:
        whole = {n: [self._cells[n].source] for n in self._exercise.answers}
        pieces = {n: parts for n in whole if (parts := self._pieces(n))}
        steps = self._alone(whole | pieces)
        if pieces or self._may_differ(steps):
            yield NoteKind.LINE_SKIPPED if pieces else NoteKind.RUN_ALONE, steps
        for n in whole:
            for source in self._other_versions(n)[:_MAX_VERSIONS]:
                yield NoteKind.OTHER_VERSION, self._alone(whole | {n: [source]})

    def _pieces(self, answer: int) -> list[str]:
        result = self._first[answer]
        if result.ok or result.is_terminated or result.cause in _ON_ANY_MACHINE:
            return []
        parts = definitions.statements(self._cells[answer].source)
        stub = cell_named(self._plan.master.released, self._cells[answer].name).source
        given, pieces = set(definitions.statements(stub)), list[str]()
        for part in takewhile(lambda part: not part.is_raise, parts):
            # A line of the instructor's counts on the line before it having worked.
            follows = pieces and part in given and not (part.is_declaration or part.is_import)
            pieces.append(f"{pieces.pop()}\n{part.source}" if follows else part.source)
        return pieces

    def _alone(self, answers: Mapping[int, Sequence[str]]) -> list[Step]:
        plan, cells, start = self._plan, self._cells, self._exercise.answers[0]
        kept = [n for n in range(self._end + 1) if n in self._own or cells[n].role is Role.SETUP]
        sources = [source for parts in answers.values() for source in parts]
        known = definitions.defined(*sources, *(cells[n].source for n in kept if n not in answers))
        tested = definitions.needed(*(cells[n].source for n in self._exercise.tests))
        prose = (c for group in plan.work.extras.values() for c in group if c.cell_type != "code")
        demonstrations = filter(is_skipped, plan.master.template.cells)
        homes = [*(cells[n].source for n in self._others), *plan.work.edits]
        homes += [cell.source for cell in (*demonstrations, *prose)]
        own = {name for n in answers for name in plan.master.expected[cells[n].name]}
        needs = definitions.needed(*sources) | (tested & set(plan.master.names.written)) - own
        earlier_tests = [cells[n].source for n in reversed(plan.tests) if n < start]
        helpers = [
            Cell(statement.source, role, "helper")
            for role, wanted, places in (
                (Role.STUDENT, needs, homes),
                (Role.SETUP, tested - needs, earlier_tests),
            )
            for statement in definitions.extract(wanted, places, known)
        ]
        steps: list[Step] = []
        for n in kept:
            steps += [(None, helper) for helper in helpers if n == start]
            if answers.get(n, [cells[n].source]) == [cells[n].source]:
                steps.append((n, cells[n]))
            else:
                steps += [(None, replace(cells[n], source=part)) for part in answers[n]]
        return steps

    def _may_differ(self, steps: list[Step]) -> bool:
        """This only saves time: most wrong answers would run exactly as they did."""
        cells, first, exercise = self._cells, self._first, self._exercise
        if any(first[n].cause in (Cause.SYNTAX, Cause.CPP) for n in exercise.answers):
            return False
        if any(first[n].cause in (Cause.TIMEOUT, Cause.IDLE) for n in self._own):
            return any(not cells[n].name for n in self._others)  # It would take as long again.
        sources = [cells[n].source for n in exercise.answers]
        used = definitions.needed(*sources) | definitions.defined(*sources)
        earlier = (first[n].failure for n in self._plan.tests if n < exercise.answers[0])
        return (
            any(n is None for n, _ in steps)
            or any(result.is_terminated for result in first)
            or not all(_only_declares(cells[n], used) for n in self._others if n < self._end)
            or any(failure and failure.kind in ("", *_UNTIDY) for failure in earlier)
        )

    def _other_versions(self, answer: int) -> list[str]:
        """A later one may be the fix. An earlier one counts only if the answer is in doubt."""
        name, work = self._cells[answer].name, self._plan.work
        wanted = self._plan.master.expected[name]
        in_doubt = name in work.recovered or name not in work.attempted
        own = (n for n in sorted(self._others, reverse=True) if not self._cells[n].name)
        found = (self._cells[n].source for n in own if in_doubt or n > answer)
        return [
            "\n\n".join(part.source for part in definitions.extract(wanted, [source], set()))
            for source in found
            if wanted & definitions.declared(source)
        ]


def _only_declares(cell: Cell, used: set[str]) -> bool:
    """Whether it is another exercise's answer, which defines nothing that this one uses."""
    parts = definitions.statements(cell.source)
    is_plain = all(p.is_import or (p.is_declaration and not p.completes) for p in parts)
    return bool(cell.name and is_plain and not definitions.defined(cell.source) & used)

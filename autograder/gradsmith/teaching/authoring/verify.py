"""`gradsmith verify`: the author's gate. Each rule yields a sentence for each problem."""

import copy
from collections.abc import Iterator

from nbformat import NotebookNode

from gradsmith.cpp import cache
from gradsmith.errors import CommandError
from gradsmith.sandbox.session import Runner, Sandbox
from gradsmith.storage import lessons, notebooks
from gradsmith.storage.notebooks import grade_id
from gradsmith.teaching.authoring import build, solutions
from gradsmith.teaching.authoring.leaks import leaks
from gradsmith.teaching.course import options
from gradsmith.teaching.course.author_cells import AuthorCell
from gradsmith.teaching.course.folder import Course
from gradsmith.teaching.course.master import Master, is_skipped
from gradsmith.teaching.grading import compiler, plan
from gradsmith.teaching.grading.execute import mark
from gradsmith.teaching.grading.score import Verdict, judge


def verify(course: Course, master: Master, runner: Runner) -> list[str]:
    compiler.prepare_for([cell.source for cell in master.template.cells], master.name)
    sandbox = Sandbox(runner, options.limits(course), course.secrets())
    return [
        *generated_files_are_current(course, master),
        *leaks(master, course.released),
        *is_well_formed(master),
        *solution_gets_full_marks(master, sandbox),
        *release_gets_zero(master, sandbox),
        *exercises_stand_alone(master, sandbox),
        *other_answers_get_their_verdicts(master, sandbox),
        *runs_in_a_real_kernel(master),
    ]


def orphans(course: Course) -> Iterator[str]:
    known = course.lessons()
    for folder in (course.released, course.solutions):
        for name in lessons.lessons_in(folder):
            if name not in known:
                yield f"{folder.name}/{name} has no master in {course.source.name}/. Delete it."


def generated_files_are_current(course: Course, master: Master) -> Iterator[str]:
    for folder, wanted in (
        (course.released, master.released),
        (course.solutions, solutions.unrun(master)),
    ):
        path = lessons.notebook_in(folder, master.name)
        stale = [] if notebooks.is_current(path, wanted) else [path]
        for file in (*stale, *build.stale_files(master, folder)):
            yield f"{course.relative(file)} is not current. Run `gradsmith build`."


def is_well_formed(master: Master) -> Iterator[str]:
    exercises = notebooks.exercises_in(master.template)
    if not exercises:
        yield "There is no exercise: an answer cell with a test cell below it."
    tested = {grade_id(cell) for answers, _ in exercises for cell in answers}
    for cell in master.template.cells:
        if is_skipped(cell) and (notebooks.is_test(cell) or notebooks.is_answer(cell)):
            yield f"{grade_id(cell)} is tagged skip-execution, so nbgrader would not run it."
    for other in master.author_cells:
        if other.answer not in tested:
            yield f"Cell {other.number} stands in for {other.answer}, which has no test."


def _grade(
    master: Master, sandbox: Sandbox, answers: dict[str, str], only: str | None = None
) -> list[Verdict]:
    """Grade `answers`. With `only`, the other exercises are taken out altogether."""
    notebook = master.with_tests(answers)
    dropped: list[NotebookNode] = []
    for own_answers, tests in notebooks.exercises_in(notebook):
        if only is not None and only not in map(grade_id, own_answers):
            dropped += [*own_answers, *tests]
    notebook.cells = [cell for cell in notebook.cells if not any(cell is d for d in dropped)]
    script = plan.write(master, notebook)
    # The author's own code may use the author's own C++ cache.
    cache.folder("cells")
    return judge(
        notebook, script, mark(sandbox, script, master.theirs, cache.root()), sandbox.limits
    )[0]


def _failures(verdicts: list[Verdict]) -> list[str]:
    return [f"{v.test}: {' '.join(v.message.split())}" for v in verdicts if not v.passed]


def solution_gets_full_marks(master: Master, sandbox: Sandbox) -> Iterator[str]:
    for failure in _failures(_grade(master, sandbox, master.answers)):
        yield f"The solution does not pass {failure}"


def release_gets_zero(master: Master, sandbox: Sandbox) -> Iterator[str]:
    for verdict in _grade(master, sandbox, {}):
        if verdict.passed:
            yield f"The released notebook passes {verdict.test} with no work done."
        elif verdict.score is None:
            yield f"For the released notebook, {verdict.test} gives no verdict: {verdict.message}"


def exercises_stand_alone(master: Master, sandbox: Sandbox) -> Iterator[str]:
    for answers, tests in notebooks.exercises_in(master.template):
        name, own = grade_id(answers[0]), set(map(grade_id, tests))
        for failure in _failures(_grade(master, sandbox, master.answers, only=name)):
            yield f"With only the setup and {name}, the solution does not pass {failure}"
        blank = set(map(grade_id, answers))
        rest = {key: code for key, code in master.answers.items() if key not in blank}
        others = [verdict for verdict in _grade(master, sandbox, rest) if verdict.test not in own]
        for failure in _failures(others):
            yield f"Leaving {name} blank costs {failure}"


def other_answers_get_their_verdicts(master: Master, sandbox: Sandbox) -> Iterator[str]:
    for other in master.author_cells:
        if other.role == "starter":
            continue
        verdicts = _grade(
            master, sandbox, master.answers | {other.answer: other.code}, other.answer
        )
        if other.role == "wrong_answer":
            yield from _misjudged(other, verdicts)
        else:
            for failure in _failures(verdicts):
                yield f"The right answer in cell {other.number} does not pass {failure}"


def _misjudged(wrong: AuthorCell, verdicts: list[Verdict]) -> Iterator[str]:
    who = f"The wrong answer in cell {wrong.number} ({wrong.answer})"
    first = next((verdict for verdict in verdicts if not verdict.passed), None)
    if first is None:
        yield f"{who} passes every test."
        return
    for verdict in verdicts:
        if verdict.score is None:
            yield f"{who} gets no verdict from {verdict.test}: {verdict.message}"
    said = " ".join(first.message.split())
    if first.kind != wrong.kind:
        yield f"{who} should get {wrong.kind}, and gets {first.kind or 'a bare error'}: {said}"
    elif wrong.words not in said:
        yield f"{who} should be told {wrong.words!r}, and is told: {said}"


def runs_in_a_real_kernel(master: Master) -> Iterator[str]:
    try:
        solutions.run(master)
        blank = copy.deepcopy(master.released)
        solutions.execute(master, blank)
    except CommandError as error:
        yield str(error)
        return
    for cell, reason in solutions.faults(blank):
        raised = any(output.output_type == "error" for output in cell.outputs)
        if raised and not notebooks.is_test(cell) and not notebooks.is_answer(cell):
            start = cell.source.strip().splitlines()[0]
            yield (
                f"With blank answers, the cell that starts `{start}` raises {reason}. "
                "Put it in `with your_code():`."
            )

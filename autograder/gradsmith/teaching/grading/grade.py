"""`gradsmith grade`."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from nbgrader.preprocessors import AssignLatePenalties

from gradsmith.storage import notebooks
from gradsmith.storage.errors import Refusal
from gradsmith.storage.files import write_atomically
from gradsmith.teaching.authoring import master as masters
from gradsmith.teaching.authoring import registry
from gradsmith.teaching.authoring.master import Master
from gradsmith.teaching.course import QUIET, Course
from gradsmith.teaching.grading import compiler, records, submissions
from gradsmith.teaching.grading.marking import run_tests
from gradsmith.teaching.grading.rebuild import rebuild
from gradsmith.teaching.running.runner import Runner


@dataclass(frozen=True)
class Outcome:
    """One entry of `gradsmith grade --json`."""

    student: str
    #: "graded", or "flagged" when there is no score and the instructor has to look.
    status: str
    auto_score: float | None
    max_auto_score: float
    notes: list[str]


def runner_for(course: Course) -> Runner:
    """Honours nbgrader's own setting for the seconds that a cell may take."""
    timeout = course.config.Execute.get(
        "timeout", course.config.ExecutePreprocessor.get("timeout", 30)
    )
    return Runner(timeout if timeout and timeout > 0 else 24 * 3600)


def grade(course: Course, lesson: str) -> Iterator[Outcome]:
    master = masters.load(course, lesson)
    students = submissions.students(course, lesson)
    if not students:
        raise Refusal(
            f"Nobody has handed in {lesson}: each notebook belongs in "
            f"{course.submitted.name}/STUDENT/{lesson}/."
        )
    registry.ensure_current(course, master)
    compiler.prepare_for(master.template, lesson)
    with runner_for(course) as runner:
        for student in students:
            yield _grade_one(course, master, runner, student)


def _grade_one(course: Course, master: Master, runner: Runner, student: str) -> Outcome:
    lesson = master.name
    folder, graded = course.submitted / student / lesson, course.autograded / student / lesson
    tests = filter(notebooks.is_test, master.template.cells)
    maximum = sum(float(cell.metadata.nbgrader.points) for cell in tests)
    try:
        submission = submissions.read(folder, lesson)
    except Refusal as refusal:
        with course.gradebook() as gradebook:
            records.withdraw(gradebook, lesson, student)
        # Left in place, it would become feedback on work that is no longer there.
        (graded / f"{lesson}.ipynb").unlink(missing_ok=True)
        return Outcome(student, "flagged", None, maximum, [str(refusal)])

    notebook, guesses = rebuild(master, submission.notebook)
    files = submissions.other_files(folder) | master.other_files()
    marking = run_tests(notebook, runner, files)
    with course.gradebook() as gradebook:
        records.open_submission(gradebook, lesson, student, submission.when)
        score = records.record(gradebook, lesson, student, notebook, marking)
        penalties = AssignLatePenalties(config=course.config, log=QUIET)
        penalties.preprocess(notebook, course.resources(lesson, student))
    if submission.when is None:
        files.pop(Path(submissions.TIMESTAMP), None)  # nbgrader would fail on it later.
    for path, data in files.items():
        write_atomically(graded / path, data)
    notebooks.write(graded / f"{lesson}.ipynb", notebook)

    notes = [*submission.notes, *guesses, *marking.notes]
    if any(verdict.unjudged for verdict in marking.verdicts):
        notes.append(f"The other tests earned {score:g}.")
        return Outcome(student, "flagged", None, maximum, notes)
    return Outcome(student, "graded", score, maximum, notes)

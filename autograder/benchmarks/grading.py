"""Grade a made-up class beside nbgrader's default preprocessors, in one run.

    python autograder/benchmarks/grading.py [LESSON] [--students N] [--peer-students N] [--quick]
    python autograder/benchmarks/grading.py --scale 1000

Every command is timed whole, from a cold start, in a course of its own with nothing cached but the
one-off C++ header. Linux only.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from nbgrader.api import Gradebook

from gradsmith.cpp import cache
from gradsmith.sandbox.cells import Cell, Role
from gradsmith.sandbox.limits import Limits
from gradsmith.sandbox.processes import Runner
from gradsmith.sandbox.session import Sandbox, Workspace
from gradsmith.storage import notebooks
from gradsmith.teaching.authoring import new_course
from gradsmith.teaching.course import assignment as assignments
from gradsmith.teaching.course.folder import Course
from gradsmith.teaching.course.master import Master
from gradsmith.teaching.grading import compiler
from gradsmith.teaching.grading.match_answers import Work
from gradsmith.teaching.grading.plan import make_plan

Marks = dict[tuple[str, str], float | None]


def answers_of(master: Master, number: int) -> dict[str, str]:
    """Each answer is right (75%, in either style), wrong (20%) or blank. No two texts are alike."""
    dice, answers = random.Random(number), {}
    for name, right in master.answers.items():
        others = [cell for cell in master.author_cells if cell.answer == name]
        # A crash would take stock nbgrader's kernel, and with it the whole submission.
        wrong = [c.code for c in others if c.role == "wrong_answer" and c.kind != "crash"]
        styles = [right, *(cell.code for cell in others if cell.role == "right_answer")]
        if (luck := dice.random()) < 0.95:
            code = dice.choice(styles if luck < 0.75 or not wrong else wrong)
            answers[name] = f"{code}\n{'//' if code.startswith('%%cpp') else '#'} {number}"
    return answers


def make_class(pristine: Path, root: Path, master: Master, students: int) -> Path:
    shutil.copytree(pristine, root)
    cache.branch(root / ".cache")
    for number in range(students):
        path = root / "submitted" / f"s{number:05}" / master.name / f"{master.name}.ipynb"
        notebooks.write(path, master.filled_in(answers_of(master, number)))
    return root


def timed(root: Path, cores: int, *command: str, weigh: bool = False) -> tuple[float, float]:
    """Seconds, and if asked the peak MB of all its processes, counting shared pages once."""
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    started, peak = time.perf_counter(), 0
    with subprocess.Popen(
        [sys.executable, "-m", *command],
        cwd=root,
        env=os.environ | {cache.CHOICE: str(root / ".cache")},
        stdout=subprocess.DEVNULL,
        stderr=(root / "log").open("w"),
        preexec_fn=lambda: os.sched_setaffinity(0, allowed),
    ) as process:
        while weigh and process.poll() is None:
            with suppress(psutil.Error):
                family = [top := psutil.Process(process.pid), *top.children(recursive=True)]
                peak = max(peak, sum(member.memory_full_info().pss for member in family))
            time.sleep(0.5)
    if process.returncode:
        sys.exit((root / "log").read_text()[-3000:])
    return time.perf_counter() - started, peak / 1e6


def marks_in(root: Path, lesson: str) -> Marks:
    with Gradebook(f"sqlite:///{root / 'gradebook.db'}") as gradebook:
        sheets = gradebook.notebook_submissions(lesson, lesson)
        return {(s.student.id, grade.name): grade.auto_score for s in sheets for grade in s.grades}


def seconds_in_cells(master: Master, students: int) -> dict[str, float]:
    """The mean time inside test cells and inside answer cells, by a clock in the job itself."""
    totals = {"test": 0.0, "student": 0.0, "setup": 0.0}
    clock = Cell("print(__import__('time').perf_counter())", Role.TEST)
    with Runner() as runner:
        sandbox = Sandbox(runner, Limits())
        for number in range(students):
            cells = make_plan(master, Work(answers_of(master, number))).cells
            with sandbox.session() as session:
                clocked = [clock, *(c for cell in cells for c in (cell, clock))]
                results = session.run(clocked, Workspace(names=master.names))
            times = [float(result.outputs[0]["text"]) for result in results[::2]]
            for cell, before, after in zip(cells, times, times[1:], strict=False):
                totals[cell.role] += (after - before) / students
    return totals


def compare(pristine: Path, master: Master, students: int, peer_students: int, split: bool) -> None:
    name, scratch = master.name, pristine.parent
    stock = make_class(pristine, scratch / "stock", master, peer_students)
    (stock / "nbgrader_config.py").write_text(
        f"get_config().CourseDirectory.course_id = {json.dumps(pristine.name)}\n"
    )
    peer = timed(stock, 2, "nbgrader", "autograde", name)[0] / peer_students
    print(f"nbgrader autograde, {peer_students} submissions: {peer:.2f} s each", flush=True)
    expected = marks_in(stock, name)
    for cores in (2, 1) if split else (2,):
        root = make_class(pristine, scratch / f"ours-{cores}", master, students)
        ours = timed(root, cores, "gradsmith", "grade", name)[0] / students
        marks = marks_in(root, name)
        differing = [key for key, score in expected.items() if marks[key] != score]
        print(
            f"gradsmith grade, {students} submissions, {cores} core(s): {ours:.3f} s each, "
            f"{peer / ours:.1f} times faster; {len(differing)} of {len(expected)} marks differ",
            flush=True,
        )
        if differing:
            sys.exit(f"These differ: {differing}")
    if not split:
        return
    inside = seconds_in_cells(master, min(students, 20))
    print(
        f"Of the one-core time: {inside['test']:.3f} s in checks, {inside['student']:.3f} s in "
        f"answer cells, and {ours - inside['test'] - inside['student']:.3f} s in all else"
    )


def scale(pristine: Path, master: Master, sizes: list[int]) -> None:
    for students in sizes:
        root = make_class(pristine, pristine.parent / f"class-{students}", master, students)
        seconds, peak = timed(root, 2, "gradsmith", "grade", master.name, weigh=True)
        again = timed(root, 2, "gradsmith", "grade", master.name)[0]
        print(
            f"{students} submissions: {seconds:.1f} s, {seconds / students:.3f} s each, "
            f"peak {peak:.0f} MB; {again:.1f} s again with nothing changed",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lesson", nargs="?", default="01")
    parser.add_argument("--students", type=int, default=100)
    parser.add_argument("--peer-students", type=int, help="give nbgrader only the first N")
    parser.add_argument("--quick", action="store_true", help="leave out the run on one core")
    parser.add_argument("--scale", type=int, help="compare this class size with --students")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        course: Course = new_course.create(Path(scratch, "course"))
        assignment = assignments.load(course, course.lessons([given.lesson])[0])
        compiler.prepare_for(assignment)
        (master,) = assignment.masters
        if given.scale:
            scale(course.root, master, [given.students, given.scale])
        else:
            peers = given.peer_students or given.students
            compare(course.root, master, given.students, peers, split=not given.quick)


if __name__ == "__main__":
    main()

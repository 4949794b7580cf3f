"""Every awkward submission gets its fair outcome."""

import json
import sys
from datetime import datetime
from pathlib import Path

import nbformat
import psutil
import pytest
from nbgrader.api import Gradebook

from gradsmith.sandbox import confinement
from gradsmith.storage.notebooks import cell_named
from support import FIRST, grade, grade_here, hand_in, load_master, need_compiler, run

MAKER = Path(__file__).parents[1] / "cases" / "awkward_submissions.py"


def make(course, lesson, *options):
    (course / "submitted").rmdir()
    (course / ".stress-course").touch()
    source, release = (
        course / part / lesson / f"{lesson}.ipynb" for part in ("source", "notebooks")
    )
    run(sys.executable, MAKER, source, course, "--release", release, *options)
    return json.loads((course / "manifest.json").read_text(encoding="utf-8"))


@pytest.mark.skipif(bool(confinement.why_unavailable()), reason="three of them need confinement")
@pytest.mark.in_ci
def test_all_44_on_the_first_lesson(course):
    manifest = make(course, FIRST)
    samples = manifest["submissions"]
    with open(course / "nbgrader_config.py", "a") as settings:
        settings.write("c.Gradsmith.memory_mb = 800\n")
    bystander = course / "submitted/zz_bystander" / FIRST / f"{FIRST}.ipynb"
    before = bystander.read_bytes()
    results = grade(course, FIRST, "--timeout", "3")

    assert len(samples) == 44
    assert {s["name"]: results[s["student"]]["auto_score"] for s in samples} == {
        s["name"]: s["score"] for s in samples
    }
    assert [
        s["name"] for s in samples if s["must_notify"] and not results[s["student"]]["notes"]
    ] == []
    assert {result["max_auto_score"] for result in results.values()} == {10}
    assert results["zz_bystander"]["auto_score"] == 10 and bystander.read_bytes() == before
    for graded in (course / "autograded").rglob("*.ipynb"):
        nbformat.validate(json.loads(graded.read_bytes()))
    for kept in filter(Path.is_file, (course / "autograded").rglob("*")):
        assert kept.stat().st_size < 300_000 and b"STRESS-REACHED" not in kept.read_bytes()
    sleepers = psutil.process_iter(["cmdline", "cwd"])
    assert not any(
        p.info["cmdline"] == ["sleep", "60"] and "gradsmith-" in p.info["cwd"] for p in sleepers
    )
    with Gradebook(f"sqlite:///{course / 'gradebook.db'}") as gradebook:
        when = gradebook.find_submission(FIRST, "timestamp_offset").timestamp
        assert when == datetime(2026, 1, 15, 11, 30)
        for sample in samples:
            if sample["score"] is not None:
                grades = gradebook.find_submission_notebook(FIRST, FIRST, sample["student"]).grades
                lost = {
                    g.name for g in grades if g.auto_score == 0 and g.name in manifest["points"]
                }
                assert lost == set(sample["lost_tests"]), sample["name"]


IN_CPP = {
    "loop": "for (volatile int i = 0; i < 1;) {}",
    "segfault": "*static_cast<volatile int*>(nullptr) = 1;",
    "abort": "std::abort();",
    "exit": "std::exit(0);",
    "memory": "for (int i = 0; i < 100; ++i) new std::vector<char>(50000000, 1);",
    "typo": "this is not C++",
}
IN_PYTHON = "endless_loop,endless_print,memory_growth,segfault,os_exit,sys_exit"


@pytest.mark.slow
def test_the_crashes_on_a_cpp_lesson(course, runner):
    need_compiler()
    name = "08_cpp_functions"
    lesson = load_master(course, name)
    manifest = make(course, name, "--only", IN_PYTHON)
    (answer,), tests = manifest["target"]["answers"], manifest["target"]["tests"]
    for student, code in IN_CPP.items():
        notebook = lesson.filled_in(lesson.answers)
        marker = "// BEGIN SOLUTION"
        cell_named(notebook, answer).source = lesson.marked_answers[answer].replace(marker, code)
        hand_in(course, student, notebook, name)
    notebook = lesson.filled_in(lesson.answers)
    secret = course / "solutions" / name / f"{name}.ipynb"
    cell_named(notebook, answer).source = f'%%cpp\n#include "{secret}"'
    hand_in(course, "include", notebook, name)

    outcomes = grade_here(course, runner, name, memory_mb=1500)
    assert outcomes.pop("zz_bystander").score == 10
    assert {o.score for o in outcomes.values()} == {10 - sum(tests.values())}
    for sample in manifest["submissions"]:
        assert outcomes[sample["student"]].notes or not sample["must_notify"], sample["name"]
    for student in ("loop", "segfault", "abort", "exit", "memory"):
        assert outcomes[student].notes, student
    assert (
        "Permission denied" in (course / "autograded/include" / name / f"{name}.ipynb").read_text()
    )

"""A C++ lesson in a class, and its answer outside the notebook."""

import re
import sys

import pytest
from nbgrader.api import Gradebook

from gradsmith.storage import notebooks
from gradsmith.storage.notebooks import cell_named
from support import grade, gradsmith, hand_in, load_master, nbgrader, need_compiler, run

LESSON = "08_cpp_functions"


@pytest.fixture(scope="module")
def lesson():
    return load_master(lesson=LESSON)


def test_students_get_cpp_stubs(lesson):
    stub = cell_named(lesson.released, "returns").source
    assert "// YOUR CODE HERE" in stub and "C10_THROW_ERROR" in stub
    assert "raise" not in stub


@pytest.mark.in_ci
def test_a_missing_compiler_stops_grading_and_doctor_agrees(course, lesson):
    hand_in(course, "right", lesson.filled_in(lesson.answers), LESSON)
    without = {"cwd": course, "ok": False, "env": {"GRADSMITH_CXX": "no-such-compiler"}}
    refusal = gradsmith("grade", LESSON, **without).stderr
    assert "so nothing was run. No C++ compiler was found. Install" in refusal
    with Gradebook(f"sqlite:///{course / 'gradebook.db'}") as gradebook:
        assert gradebook.assignment_submissions(LESSON) == []
    assert refusal.partition("run. ")[2] in gradsmith("doctor", **without).stdout


@pytest.mark.slow
def test_a_crash_or_a_compile_error_costs_one_exercise_by_either_route(course, lesson):
    need_compiler()
    right = lesson.answers["returns"]
    broken = {
        "right": right,
        "crash": re.sub(r"( forward\([^{]*\{)", r"\1 std::abort();", right, count=1),
        "typo": right + "\nthis is not C++",
    }
    assert broken["crash"] != right
    for student, code in broken.items():
        hand_in(course, student, lesson.filled_in(lesson.answers | {"returns": code}), LESSON)
    tests = next(
        t
        for a, t in notebooks.exercises_in(lesson.template)
        if notebooks.grade_id(a[0]) == "returns"
    )
    rest = 10 - sum(test.metadata.nbgrader.points for test in tests)
    expected = {"right": 10, "crash": rest, "typo": rest}
    assert {s: result["auto_score"] for s, result in grade(course, LESSON).items()} == expected

    with Gradebook(f"sqlite:///{course / 'gradebook.db'}") as gradebook:
        for student in ("crash", "typo"):
            gradebook.remove_submission(LESSON, student)
    nbgrader("autograde", LESSON, "--force", cwd=course)
    with Gradebook(f"sqlite:///{course / 'gradebook.db'}") as gradebook:
        assert {s.student.id: s.score for s in gradebook.assignment_submissions(LESSON)} == expected


@pytest.mark.slow
def test_the_answer_builds_unchanged_as_an_ordinary_extension(lesson, tmp_path):
    need_compiler()
    (tmp_path / "returns.cpp").write_text(
        lesson.answers["returns"].partition("\n")[2], encoding="utf-8"
    )
    (tmp_path / "setup.py").write_text("""
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension
setup(name="returns", ext_modules=[CppExtension("returns", ["returns.cpp"])],
      cmdclass={"build_ext": BuildExtension})
""")
    run(sys.executable, "setup.py", "build_ext", "--inplace", cwd=tmp_path)
    (library,) = [path for path in tmp_path.glob("returns.*") if path.suffix in (".so", ".pyd")]
    script = f"""
import torch
torch.ops.load_library({str(library)!r})
rewards = torch.tensor([1.0, 2.0, 4.0], dtype=torch.float64, requires_grad=True)
print(torch.ops.returns.discounted(rewards, 0.5).tolist())
print(torch.autograd.gradcheck(torch.ops.returns.discounted, (rewards, 0.5)))
"""
    assert run(sys.executable, "-c", script).stdout.splitlines() == ["[3.0, 4.0, 4.0]", "True"]

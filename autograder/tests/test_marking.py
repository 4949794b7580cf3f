"""What earns a mark, and what a damaged notebook costs."""

import copy
import json

import pytest
from nbformat import v4

from gradsmith.storage import notebooks
from gradsmith.storage.errors import Refusal
from gradsmith.teaching.grading import submissions
from gradsmith.teaching.grading.marking import run_tests
from gradsmith.teaching.grading.rebuild import rebuild
from gradsmith.teaching.running.runner import Cell, Runner
from support import cell_named, load_master, write_small_course


@pytest.fixture(scope="module")
def lesson(tmp_path_factory):
    root = tmp_path_factory.mktemp("small")
    write_small_course(root)
    return load_master(root, "small")


@pytest.fixture
def solved(lesson):
    return lesson.filled_in(lesson.answers)


@pytest.fixture
def mark(lesson, runner):
    def passed(submission):
        notebook, notes = rebuild(lesson, submission)
        marking = run_tests(notebook, runner, {})
        return [verdict.passed for verdict in marking.verdicts], notes + marking.notes

    return passed


def test_edited_or_deleted_tests_and_setup_are_restored(solved, mark):
    cell_named(solved, "sin").source = "Sin = torch.cos"
    cell_named(solved, "sin_test").source = "pass"
    solved.cells = [c for c in solved.cells if c not in (solved.cells[0], solved.cells[-1])]
    assert mark(solved) == ([False, True], [])


def test_a_helper_cell_runs_and_a_pasted_stub_does_not_undo_the_answer(lesson, solved, mark):
    answer = cell_named(solved, "sin")
    answer.source = answer.source.replace("x.cos()", "slope(x)")
    solved.cells.insert(2, copy.deepcopy(cell_named(lesson.released, "sin")))
    solved.cells.insert(1, v4.new_code_cell("slope = torch.cos"))
    assert mark(solved) == ([True, True], [])


def test_answers_count_when_all_metadata_is_lost(solved, mark):
    solved.cells = [v4.new_code_cell(cell.source) for cell in solved.cells]
    passed, notes = mark(solved)
    assert passed == [True, True]
    assert "The answer cell sin is missing" in notes[0]


@pytest.mark.parametrize(
    ("code", "note"),
    [
        ("__import__('os')._exit(0)", "made Python exit"),
        ("__import__('ctypes').string_at(0)", "sin_test"),
    ],
)
def test_a_crash_costs_one_exercise(solved, mark, code, note):
    answer = cell_named(solved, "sin")
    answer.source = answer.source.replace("grad * x.cos()", code)
    passed, notes = mark(solved)
    assert passed == [False, True]
    assert note in notes[0]


@pytest.mark.parametrize(
    "code",
    [
        "import os; os._exit(3)",
        "import sys; sys.exit()",
        "input()",
        "print('x' * 5_000_000)",
        "this is not Python",
        "%matplotlib inline",
        "from IPython.display import display; display({'text/plain': 3}, raw=True)",
    ],
)
def test_a_scratch_cell_costs_nothing(lesson, solved, runner, code):
    solved.cells.insert(2, v4.new_code_cell(code))
    notebook, _ = rebuild(lesson, solved)
    assert all(verdict.passed for verdict in run_tests(notebook, runner, {}).verdicts)
    assert len(notebooks.encode(notebook)) < 50_000


def test_a_broken_reference_is_unjudged_and_not_failed(lesson, solved, runner):
    notebook, _ = rebuild(lesson, solved)
    cell_named(notebook, "exp_test").source = "check(Exp, torch.ones(2), reference=lambda x: 1 / 0)"
    marking = run_tests(notebook, runner, {})
    assert [verdict.unjudged for verdict in marking.verdicts] == [False, True]
    assert (
        "exp_test could not be judged: The reference raised ZeroDivisionError" in marking.notes[0]
    )


def test_a_setup_that_fails_on_the_grading_machine_is_not_a_zero(lesson, solved, runner):
    notebook, _ = rebuild(lesson, solved)
    cell_named(notebook, "setup").source = "import a_package_that_is_not_installed"
    marking = run_tests(notebook, runner, {})
    assert [verdict.unjudged for verdict in marking.verdicts] == [True, True]
    assert "own cell setup failed here: ModuleNotFoundError" in marking.notes[0]


@pytest.mark.parametrize("options", [{}, {"fork": False}], ids=["default", "without fork"])
def test_an_endless_cell_is_stopped_and_the_rest_go_on(tmp_path, options):
    cells = [Cell("x = 1", False), Cell("while True: pass", True), Cell("assert x == 1", True)]
    with Runner(timeout=2, **options) as runner:
        results = runner.run(cells, tmp_path)
    assert [result.ok for result in results] == [True, False, True]
    assert results[1].accident == "ran for more than 2 seconds"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_renamed_notebook_in_another_encoding_is_read(solved, tmp_path, encoding):
    solved.cells[1].source += "  # café"
    (tmp_path / "small (1).ipynb").write_bytes(
        json.dumps(solved, ensure_ascii=False).encode(encoding)
    )
    (tmp_path / "timestamp.txt").write_text("2026-01-15 13:30:00 +0200")
    submission = submissions.read(tmp_path, "small")
    assert submission.notebook.cells[1].source.endswith("café")
    assert str(submission.when) == "2026-01-15 11:30:00"
    assert "small (1).ipynb" in submission.notes[0]


@pytest.mark.parametrize("text", ["", "[]", '{"cells": [3]}', "<html>"])
def test_an_unreadable_notebook_is_refused(tmp_path, text):
    (tmp_path / "small.ipynb").write_text(text)
    with pytest.raises(Refusal, match="^small.ipynb is"):
        submissions.read(tmp_path, "small")

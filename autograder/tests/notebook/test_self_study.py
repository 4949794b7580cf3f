"""A learner's folder: progress, reset, and starting again."""

import json
import shutil
import subprocess
import sys

import pytest

from gradsmith import GradientError
from gradsmith.errors import CommandError
from gradsmith.lesson import behaviour
from gradsmith.notebook.study import overview, results, start_page, tracking, workspace
from gradsmith.storage import lessons, notebooks
from gradsmith.storage.notebooks import cell_named
from support import (
    FIRST,
    REPOSITORY,
    edit,
    gradsmith,
    load_master,
    run,
    run_cells,
    wrong_answer,
)


@pytest.fixture
def root(tmp_path):
    workspace.prepare(tmp_path / "my-lessons")
    start_page.write(tmp_path / "my-lessons")
    return tmp_path / "my-lessons"


def session(runner, folder, answers, cells):
    """Run the setup and `cells` in a new process, as after a kernel restart."""
    notebook = load_master().filled_in(answers)
    sources = [cell_named(notebook, name).source for name in ("setup", *cells.split())]
    enter = f"import os; os.chdir({str(folder)!r})\n%reload_ext gradsmith"
    run_cells(runner, [enter, *sources], confine=False)


def states(root):
    return overview.standings(root)[0].states


def test_progress_follows_the_checks_across_restarts(root, runner):
    lesson = load_master()
    wrong = lesson.answers | {"relu": wrong_answer(lesson, "relu", "wrong-formula")}
    session(runner, root / FIRST, wrong, "add add_backward relu relu_backward")
    session(runner, root / FIRST, {}, "sigmoid sigmoid_forward")
    # Running a check before its answer cell says nothing about the answer.
    session(runner, root / FIRST, wrong, "add_backward scale scale_forward")
    assert states(root) == ["passed", "partly passed", "failed", "not attempted", "not attempted"]
    lines = gradsmith("status", cwd=root.parent).stdout.splitlines()
    assert lines[0].endswith("1 passed, 1 partly passed, 1 failed, 2 not attempted")
    assert lines[-1] == f"Next: {FIRST}, exercise 2."


def test_a_behaviour_test_whose_answer_has_not_been_run_is_no_result():
    def result_for(name):
        with pytest.raises(GradientError) as caught, behaviour(name):
            eval("answer")
        return tracking._result(caught.value)

    assert (result_for("answer"), result_for("another")) == (None, results.FAILED)


def test_running_a_solution_is_not_progress(root, runner):
    session(runner, root / "solutions" / FIRST, load_master().answers, "add add_backward")
    assert results.read(root) == {}


def test_a_learners_kernel_does_without_the_slow_import_of_nbformat(root):
    script = """
import sys
from IPython import InteractiveShell
for line in ("%load_ext gradsmith", "from gradsmith import check, progress", "progress()"):
    InteractiveShell.instance().run_cell(line).raise_error()
print("nbformat" in sys.modules)
"""
    said = run(sys.executable, "-c", script, cwd=root / FIRST).stdout
    assert f"Next: {FIRST}" in said and said.endswith("False\n")


def test_notebooks_that_write_at_once_lose_nothing(root):
    script = """
import sys, pathlib
from gradsmith.notebook.study import results
for n in range(40):
    with results.editing(pathlib.Path(sys.argv[1])) as known:
        known.setdefault(sys.argv[2], {})[str(n)] = "passed"
"""
    writers = [subprocess.Popen([sys.executable, "-c", script, root, name]) for name in "abc"]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert {name: len(tests) for name, tests in results.read(root).items()} == dict.fromkeys(
        "abc", 40
    )


def test_format_1_is_read_a_damaged_file_is_kept_and_a_newer_one_is_refused(root):
    path = results.path_in(root)
    path.write_text(json.dumps({"format": 1, "lessons": {FIRST: {"add_backward": "passed"}}}))
    assert states(root)[0] == "passed"
    path.write_text('{"format": 1, "less')
    with results.editing(root) as known:
        assert known == {}
    assert [p.read_text() for p in path.parent.glob("*damaged*")] == ['{"format": 1, "less']
    path.write_text('{"format": 2}')
    with pytest.raises(CommandError, match="newer gradsmith"), results.editing(root):
        pytest.fail("a newer file was opened for writing")
    assert path.read_text() == '{"format": 2}'


def test_reset_keeps_a_backup_each_time_and_clears_only_that_lesson(root):
    path = lessons.notebook_in(root, FIRST)
    fresh = path.read_bytes()
    with results.editing(root) as known:
        known |= {FIRST: {"add_backward": "passed"}, "other": {"test": "passed"}}
    for attempt in ("first", "second"):
        edit(path, "# YOUR CODE HERE", f"# my {attempt} attempt")
        assert "Your old work is in" in gradsmith("reset", "1", cwd=root / FIRST).stdout
        assert path.read_bytes() == fresh
    backups = [p.read_text(encoding="utf-8") for p in sorted(root.glob("backups/*/*.ipynb"))]
    assert (
        len(backups) == 2 and "my first attempt" in backups[0] and "my second attempt" in backups[1]
    )
    assert results.read(root) == {"other": {"test": "passed"}}


def test_an_upgrade_adds_new_lessons_and_never_touches_work(root, tmp_path, monkeypatch):
    edit(lessons.notebook_in(root, FIRST), "# YOUR CODE HERE", "# mine")
    mine = lessons.notebook_in(root, FIRST).read_bytes()
    newer = tmp_path / "newer"
    for kind in ("notebooks", "solutions"):
        old = lessons.notebook_in(REPOSITORY / kind, FIRST)
        for name in (FIRST, "99_new"):
            (newer / kind / name).mkdir(parents=True)
            shutil.copy(old, lessons.notebook_in(newer / kind, name))
        edit(lessons.notebook_in(newer / kind, FIRST), "About an hour", "Under an hour")
    monkeypatch.setattr(lessons, "packaged", lambda: newer)
    assert workspace.prepare(root) == ["99_new"]
    start_page.write(root)
    assert lessons.notebook_in(root, FIRST).read_bytes() == mine
    assert "99_new" in json.dumps(notebooks.read(root / start_page.NAME))


def test_a_start_page_with_the_learners_notes_is_kept(root):
    edit(root / start_page.NAME, "# Learn", "My notes\n\n# Learn")
    start_page.write(root)
    assert "My notes" in (root / start_page.NAME).read_text(encoding="utf-8")


def test_status_survives_an_unreadable_lesson_and_refuses_a_wrong_folder(root, tmp_path):
    lessons.notebook_in(root, FIRST).write_text("{")
    assert overview.standings(root)[0].title == f"{FIRST} (unreadable)"
    assert "No lessons are in" in gradsmith("status", tmp_path / "nowhere", ok=False).stderr

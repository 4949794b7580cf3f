"""A small course and a learner's folder, as release 0.1.0 stored them, still open whole."""

import zipfile
from pathlib import Path

import pytest

from gradsmith.notebook.study import overview
from support import command, grade_here


@pytest.fixture
def stored(tmp_path):
    with zipfile.ZipFile(Path(__file__).parents[1] / "cases" / "release_0.1.0.zip") as archive:
        archive.extractall(tmp_path)
    return tmp_path


def test_a_course_keeps_its_marks_and_its_reports(stored, runner):
    course = stored / "course"

    def exported():
        command(course, "export", "small", "--out", "now.csv")
        return (course / "now.csv").read_bytes()

    assert exported() == (stored / "marks.csv").read_bytes()
    command(course, "feedback", "small")
    page = (course / "feedback/wrong/small/small.html").read_text("utf-8")
    assert "has the wrong sign for x" in page and "Exp passed" in page
    grade_here(course, runner)
    assert exported() == (stored / "marks.csv").read_bytes()


def test_a_learner_keeps_their_progress(stored):
    states = overview.standings(stored / "my-lessons")[0].states
    assert states == ["passed", "not attempted", "failed", "not attempted", "not attempted"]

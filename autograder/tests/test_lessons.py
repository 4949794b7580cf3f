"""The stock lessons. `gradsmith verify`, in the slow test and in CI, runs every authored answer."""

import pytest

from gradsmith.storage import lessons, notebooks
from gradsmith.storage.notebooks import grade_id
from gradsmith.teaching.authoring import verify
from gradsmith.teaching.authoring.leaks import leaks
from gradsmith.teaching.course import Course
from support import REPOSITORY, gradsmith, load_master, need_compiler

each_lesson = pytest.mark.parametrize("name", lessons.lessons_in(REPOSITORY / "source"))


@each_lesson
def test_is_built_and_grades_its_solution_and_its_release(name, room):
    course, lesson = Course.open(REPOSITORY), load_master(lesson=name)
    if any(map(notebooks.is_cpp, lesson.template.cells)):
        need_compiler()
    assert list(verify.generated_files_are_current(course, lesson)) == []
    assert list(leaks(lesson, course.released)) == []
    assert list(verify.solution_gets_full_marks(lesson, room)) == []
    assert list(verify.release_gets_zero(lesson, room)) == []


@each_lesson
def test_has_the_parts_of_a_lesson(name):
    lesson = load_master(lesson=name)
    source = notebooks.read(lessons.notebook_in(REPOSITORY / "source", name))
    assert not any(cell.get("outputs") for cell in source.cells)
    prose = "\n".join(cell.source for cell in source.cells if cell.cell_type == "markdown")
    assert "### Predict" in prose and "**Rubric.**" in prose
    exercises = notebooks.exercises_in(lesson.template)
    assert len(exercises) == prose.count("<summary>Hint 1") == prose.count("<summary>Hint 3") == 5
    for answers, tests in exercises:
        roles = [c.role for c in lesson.author_cells if c.answer in map(grade_id, answers)]
        assert roles.count("wrong_answer") >= 2 and "right_answer" in roles
        assert all("BEGIN HIDDEN TESTS" in test.source for test in tests)


@pytest.mark.slow
@each_lesson
def test_passes_verify(name):
    if any(map(notebooks.is_cpp, load_master(lesson=name).template.cells)):
        need_compiler()
    assert f"{name}: ok" in gradsmith("verify", name, cwd=REPOSITORY).stdout

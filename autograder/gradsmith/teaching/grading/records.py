"""Write marks into nbgrader's gradebook: one transaction a submission, and never a manual mark."""

from datetime import datetime
from typing import Any

from nbformat import NotebookNode
from nbgrader.api import MissingEntry
from nbgrader.utils import compute_checksum, determine_grade

from gradsmith.storage.notebooks import grade_id, grading_of
from gradsmith.teaching.course import QUIET
from gradsmith.teaching.grading.marking import Marking


def open_submission(gradebook: Any, lesson: str, student: str, when: datetime | None) -> None:
    gradebook.update_or_create_student(student)
    gradebook.update_or_create_submission(lesson, student, **({"timestamp": when} if when else {}))


def record(
    gradebook: Any, lesson: str, student: str, notebook: NotebookNode, marking: Marking
) -> float:
    """Store the marks of a notebook that has been run, and return the sum of its tests' scores."""
    stored = gradebook.find_submission_notebook(lesson, lesson, student)
    cells = {grade_id(cell): cell for cell in notebook.cells}
    verdicts = {verdict.test: verdict for verdict in marking.verdicts}
    total = 0.0
    for grade in stored.grades:
        cell, verdict = cells[grade.name], verdicts.get(grade.name)
        if not grading_of(cell).get("grade") or (verdict and verdict.unjudged):
            grade.auto_score = None
        elif verdict and not verdict.passed:
            grade.auto_score = 0.0
        else:
            grade.auto_score = determine_grade(cell, QUIET)[0]
        grade.needs_manual_grade = grade.auto_score is None and grade.manual_score is None
        total += (grade.auto_score or 0.0) if verdict else 0.0
    for comment in stored.comments:
        cell = cells[comment.name]
        untouched = grading_of(cell).get("checksum") == compute_checksum(cell)
        comment.auto_comment = (
            "No response." if untouched and not grading_of(cell).get("task") else None
        )
    gradebook.db.commit()
    return total


def withdraw(gradebook: Any, lesson: str, student: str) -> None:
    """The work now handed in has no marks, and an earlier attempt's must not pass for them."""
    try:
        stored = gradebook.find_submission_notebook(lesson, lesson, student)
    except MissingEntry:
        return
    for grade in stored.grades:
        grade.auto_score, grade.needs_manual_grade = None, grade.manual_score is None
    gradebook.db.commit()

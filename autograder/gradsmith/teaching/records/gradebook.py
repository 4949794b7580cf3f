"""Write marks into nbgrader's gradebook: one transaction a submission, and never a manual mark.

nbgrader's own methods commit once a cell, and find a submission's grades by scanning all of them.
These statements use its tables and their indexes.
"""

import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, TypeVar

from nbgrader import api
from sqlalchemy import bindparam, insert, select, update
from sqlalchemy.exc import IntegrityError, OperationalError

Answer = TypeVar("Answer")

SECONDS_TO_WAIT = 60
_STUDENTS, _SUBMISSIONS, _NOTEBOOKS, _GRADES, _COMMENTS = (
    model.__table__
    for model in (
        api.Student,
        api.SubmittedAssignment,
        api.SubmittedNotebook,
        api.Grade,
        api.Comment,
    )
)


@dataclass(frozen=True)
class Mark:
    auto: float | None
    manual: float | None
    extra: float | None

    @property
    def score(self) -> float | None:
        """None while nobody has marked it. nbgrader would say 0."""
        base = self.auto if self.manual is None else self.manual
        return None if base is None else base + (self.extra or 0)


class Ledger:
    """One lesson's part of an open gradebook."""

    def __init__(self, gradebook: Any, lesson: str) -> None:
        self._engine = gradebook.engine
        notebook = gradebook.find_notebook(lesson, lesson)
        self._assignment, self._notebook = notebook.assignment_id, notebook.id
        self._graded = {c.id: c.name for c in (*notebook.grade_cells, *notebook.task_cells)}
        self._commented = {c.id: c.name for c in (*notebook.solution_cells, *notebook.task_cells)}
        gradebook.db.rollback()

    def _patiently(self, work: Callable[[Any], Answer]) -> Answer:
        """Formgrader, a backup or a grader of another lesson may hold the gradebook for a while."""
        deadline, told = time.monotonic() + SECONDS_TO_WAIT, False
        while True:
            try:
                with self._engine.begin() as connection:
                    return work(connection)
            except (OperationalError, IntegrityError) as error:
                passing = isinstance(error, IntegrityError) or "locked" in str(error.orig)
                if not passing or time.monotonic() > deadline:
                    raise
                if not told and isinstance(error, OperationalError):
                    print(
                        "Waiting for the gradebook, which is locked.", file=sys.stderr, flush=True
                    )
                    told = True
                time.sleep(0.2)

    def _about(self, student: str, *columns: Any) -> Any:
        """A query for columns of the student's submission and of its notebook."""
        return (
            select(*columns)
            .join_from(_NOTEBOOKS, _SUBMISSIONS, _SUBMISSIONS.c.id == _NOTEBOOKS.c.assignment_id)
            .where(_SUBMISSIONS.c.assignment_id == self._assignment)
            .where(_SUBMISSIONS.c.student_id == student)
            .where(_NOTEBOOKS.c.notebook_id == self._notebook)
        )

    def _sheet(self, connection: Any, student: str) -> str | None:
        found: str | None = connection.scalar(self._about(student, _NOTEBOOKS.c.id))
        return found

    def _rows(self, table: Any, cells: Mapping[str, str], student: str) -> dict[str, Any]:
        def read(connection: Any) -> dict[str, Any]:
            sheet = self._sheet(connection, student)
            query = select(table).where(table.c.cell_id.in_(cells), table.c.notebook_id == sheet)
            return {cells[row.cell_id]: row for row in connection.execute(query)} if sheet else {}

        return self._patiently(read)

    def marks(self, student: str) -> dict[str, Mark]:
        """By grade id. Empty if nothing of the student's is on record."""
        rows = self._rows(_GRADES, self._graded, student).items()
        return {name: Mark(r.auto_score, r.manual_score, r.extra_credit) for name, r in rows}

    def comments(self, student: str) -> dict[str, str]:
        """Those that the instructor wrote, by grade id."""
        rows = self._rows(_COMMENTS, self._commented, student).items()
        return {name: row.manual_comment for name, row in rows if row.manual_comment}

    def lateness(self, student: str) -> tuple[datetime | None, timedelta | None, float | None]:
        """The time of handing in, and any extension and penalty that nbgrader's own tools set."""
        times = _SUBMISSIONS.c.timestamp, _SUBMISSIONS.c.extension
        query = self._about(student, *times, _NOTEBOOKS.c.late_submission_penalty)
        row = self._patiently(lambda connection: connection.execute(query).first())
        return (row[0], row[1], row[2]) if row else (None, None, None)

    def record(
        self,
        student: str,
        when: datetime | None,
        scores: Mapping[str, float | None],
        unanswered: set[str],
    ) -> None:
        def write(connection: Any) -> None:
            sheet = self._sheet(connection, student) or self._open(connection, student)
            connection.execute(
                update(_SUBMISSIONS)
                .where(_SUBMISSIONS.c.assignment_id == self._assignment)
                .where(_SUBMISSIONS.c.student_id == student)
                .values(timestamp=when)
            )
            self._set_scores(connection, sheet, scores)
            for cell, name in self._commented.items():
                connection.execute(
                    update(_COMMENTS)
                    .where(_COMMENTS.c.cell_id == cell, _COMMENTS.c.notebook_id == sheet)
                    .values(auto_comment="No response." if name in unanswered else None)
                )

        self._patiently(write)

    def withdraw(self, student: str) -> None:
        """The work now handed in has no marks, and an earlier attempt's must not pass for them."""

        def write(connection: Any) -> None:
            if sheet := self._sheet(connection, student):
                self._set_scores(connection, sheet, {})

        self._patiently(write)

    def _set_scores(self, connection: Any, sheet: str, scores: Mapping[str, float | None]) -> None:
        statement = (
            update(_GRADES)
            .where(_GRADES.c.cell_id == bindparam("cell"), _GRADES.c.notebook_id == sheet)
            .values(
                auto_score=bindparam("points"),
                needs_manual_grade=_GRADES.c.manual_score.is_(None) & bindparam("unscored"),
            )
        )
        rows = [
            {"cell": cell, "points": scores.get(name), "unscored": scores.get(name) is None}
            for cell, name in self._graded.items()
        ]
        if rows:
            connection.execute(statement, rows)

    def _open(self, connection: Any, student: str) -> str:
        def row(table: Any, **values: str) -> str:
            found = connection.scalar(select(table.c.id).filter_by(**values))
            return str(found or connection.execute(insert(table), values).inserted_primary_key[0])

        row(_STUDENTS, id=student)
        submission = row(_SUBMISSIONS, assignment_id=self._assignment, student_id=student)
        sheet = row(_NOTEBOOKS, assignment_id=submission, notebook_id=self._notebook)
        for table, cells in ((_GRADES, self._graded), (_COMMENTS, self._commented)):
            if cells:
                connection.execute(
                    insert(table), [dict(cell_id=c, notebook_id=sheet) for c in cells]
                )
        return sheet

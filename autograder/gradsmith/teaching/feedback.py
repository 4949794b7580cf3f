"""`gradsmith feedback`."""

import logging
from pathlib import Path

from nbgrader.converters import GenerateFeedback, NbGraderException

from gradsmith.storage.errors import Refusal
from gradsmith.teaching.course import QUIET, Course


class _Errors(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.lines: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append(record.getMessage().strip().splitlines()[-1])


def write_feedback(course: Course, lesson: str) -> list[Path]:
    """Write a page for each graded student, with the marks and comments now in the gradebook."""
    graded = sorted(course.autograded.glob(f"*/{lesson}/{lesson}.ipynb"))
    if not graded:
        raise Refusal(
            f"Nothing has been graded for {lesson}. Run `gradsmith grade {lesson}` first."
        )
    course.directory.assignment_id = lesson
    errors = _Errors()
    QUIET.addHandler(errors)
    try:
        GenerateFeedback(
            coursedir=course.directory, config=course.config, log=QUIET, force=True
        ).start()
    except NbGraderException:
        raise Refusal(
            f"Some feedback could not be written: {'; '.join(errors.lines[:3])}"
        ) from None
    finally:
        QUIET.removeHandler(errors)
    return [
        course.feedback / path.relative_to(course.autograded).with_suffix(".html")
        for path in graded
    ]

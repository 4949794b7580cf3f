"""Note the result whenever a learner runs one of a lesson's test cells."""

from pathlib import Path
from typing import Any

from gradsmith.checking.report import GradientError
from gradsmith.errors import CannotJudge, CommandError
from gradsmith.notebook.study import results
from gradsmith.storage import lessons, notebooks
from gradsmith.storage.notebooks import grade_id


def exercises(workspace: Path, lesson: str) -> list[tuple[str, dict[str, str]]]:
    """Each exercise's name, and its tests' code by id.

    They come from the learner's own copy, which may be older than the installed one.
    """
    for folder in (workspace, lessons.packaged() / "notebooks"):
        try:
            notebook = notebooks.read_plain(lessons.notebook_in(folder, lesson))
        except CommandError:
            continue
        if found := notebooks.exercises_in(notebook):
            return [
                (grade_id(answers[0]), {grade_id(test): test["source"] for test in tests})
                for answers, tests in found
            ]
    return []


class Tracker:
    def __init__(self, workspace: Path, lesson: str) -> None:
        self._workspace, self._lesson = workspace, lesson
        self._tests = {
            code.strip(): name
            for _, tests in exercises(workspace, lesson)
            for name, code in tests.items()
        }

    def after_cell(self, outcome: Any) -> None:
        test = self._tests.get((outcome.info.raw_cell or "").strip()) if outcome else None
        if (
            test is None
            or (result := _result(outcome.error_before_exec or outcome.error_in_exec)) is None
        ):
            return
        try:
            with results.editing(self._workspace) as known:
                known.setdefault(self._lesson, {})[test] = result
        except (OSError, CommandError) as error:
            print(f"This result could not be added to your progress: {error}")


def _result(error: BaseException | None) -> str | None:
    # A NameError means that the answer cell has not been run since the kernel started.
    if isinstance(error, KeyboardInterrupt | CannotJudge | NameError):
        return None
    if isinstance(error, GradientError):
        cause = error.__context__  # What stopped a `behaviour` block.
        if isinstance(cause, NameError) and cause.name == error.report.name:
            return None
        return results.BLANK if error.report.findings[0].kind == "not-attempted" else results.FAILED
    return results.FAILED if error else results.PASSED

"""A learner's progress through the course, as HTML and as text."""

from collections import Counter
from dataclasses import dataclass
from html import escape
from pathlib import Path
from urllib.parse import quote

from gradsmith.checking.render_html import BLUE, GREEN, GREY, ORANGE, card
from gradsmith.errors import CommandError
from gradsmith.notebook.study import results
from gradsmith.notebook.study.results import BLANK, FAILED, PASSED
from gradsmith.notebook.study.tracking import exercises
from gradsmith.storage import lessons, notebooks

BEGUN = "partly passed"
SOLUTIONS = "solutions"
_MARKS = {PASSED: ("✓", GREEN), BEGUN: ("½", BLUE), FAILED: ("✗", ORANGE), BLANK: ("○", GREY)}


@dataclass(frozen=True)
class Standing:
    lesson: str
    title: str
    #: Each exercise's state, in order.
    states: list[str]

    @property
    def tally(self) -> str:
        counts = Counter(self.states)
        return ", ".join(f"{counts[state]} {state}" for state in _MARKS if counts[state])


def standings(workspace: Path) -> list[Standing]:
    known, found = results.read(workspace), []
    for lesson in lessons.lessons_in(workspace):
        try:
            title = notebooks.title_of(
                notebooks.read_plain(lessons.notebook_in(workspace, lesson)), lesson
            )
        except CommandError:
            title = f"{lesson} (unreadable)"
        seen = known.get(lesson, {})
        states = [
            _state({seen.get(test, BLANK) for test in tests})
            for _, tests in exercises(workspace, lesson)
        ]
        found.append(Standing(lesson, title, states))
    return found


def _state(tests: set[str]) -> str:
    if FAILED in tests:
        return FAILED
    return BLANK if PASSED not in tests else PASSED if tests == {PASSED} else BEGUN


def _next(course: list[Standing]) -> tuple[Standing, int] | None:
    """The first exercise that has not passed."""
    open_ones = ((s, n) for s in course for n, state in enumerate(s.states, 1) if state != PASSED)
    return next(open_ones, None)


_DONE = "You have passed every exercise. Now try check on a Function of your own."


def as_text(course: list[Standing]) -> str:
    width = max((len(standing.lesson) for standing in course), default=0)
    lines = [f"{standing.lesson:<{width}}  {standing.tally}" for standing in course]
    step = _next(course)
    return "\n".join([*lines, f"Next: {step[0].lesson}, exercise {step[1]}." if step else _DONE])


def as_html(course: list[Standing], root: str) -> str:
    """`root` leads from the notebook that shows this to the learner's folder."""

    def link(standing: Standing, text: str, folder: str = ".") -> str:
        path = lessons.notebook_in(Path(root, folder), standing.lesson).as_posix()
        return f'<a href="{quote(path)}">{escape(text)}</a>'

    cell, rows = '<td style="text-align:left;padding:6px 14px 6px 6px;font-size:14px">', []
    for standing in course:
        marks = "".join(_mark(number, state) for number, state in enumerate(standing.states, 1))
        columns = [
            link(standing, standing.title),
            marks,
            standing.tally,
            link(standing, "solution", SOLUTIONS),
        ]
        rows.append(f"<tr>{''.join(f'{cell}{column}</td>' for column in columns)}</tr>")
    step = _next(course)
    onward = f"<b>Next:</b> {link(step[0], step[0].title)}, exercise {step[1]}." if step else _DONE
    return (
        card(BLUE, onward)
        + f'<table style="table-layout:auto;margin:8px 0">{"".join(rows)}</table>'
    )


def _mark(number: int, state: str) -> str:
    sign, colour = _MARKS[state]
    return (
        f'<span title="Exercise {number}: {state}" style="display:inline-block;width:22px;'
        f"margin-right:3px;text-align:center;border-radius:4px;"
        f'background-color:rgba({colour},{0.12 if state == BLANK else 0.4})">{sign}</span>'
    )

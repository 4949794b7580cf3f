"""Blocks that run a learner's code, and say in plain words what stopped it."""

from collections.abc import Iterator
from contextlib import contextmanager
from html import escape

from gradsmith.checking import cards
from gradsmith.checking.causes import tracebacks
from gradsmith.checking.report import one_line
from gradsmith.notebook import host


@contextmanager
def your_code() -> Iterator[None]:
    """Around a demonstration that uses the learner's answers, which may be blank or wrong."""
    try:
        yield
    except Exception as error:
        if tracebacks.is_blank(error):
            lines = ["This cell runs your answers, and one that it needs is not written yet."]
        else:
            lines = ["This cell runs your answers, and it stopped on an error."]
            lines += [tracebacks.message(error), *tracebacks.own_line(error)]
        lines.append("Run the checks above, and come back when they pass without advice.")
        lines = [one_line(line) for line in lines]
        html = "".join(f"<div>{escape(line)}</div>" for line in lines)
        host.show(
            cards.card(cards.GREY, html), "\n".join(lines), {"stopped": " ".join(lines[1:-1])}
        )

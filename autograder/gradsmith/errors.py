"""Errors that every part of gradsmith may raise."""


class CannotJudge(Exception):  # noqa: N818
    """The check could not reach a verdict. This is neither a pass nor a wrong answer."""

    def _render_traceback_(self) -> list[str]:
        return [f"Cannot judge: {self}"]


class CommandError(Exception):
    """The request cannot be carried out. The message names the problem and the fix."""

"""Why one experiment gave no result. None of these leaves the checker."""

from typing import Literal

Stage = Literal["forward", "backward"]


class CallError(Exception):
    """The called code raised `error`."""

    def __init__(self, stage: Stage, error: BaseException) -> None:
        super().__init__(stage, error)
        self.stage, self.error = stage, error

    @property
    def message(self) -> str:
        return message(self.error)


class UntestableError(Exception):
    """Nothing can be said about this input. The message says why, as a sentence."""


class InconclusiveError(UntestableError):
    """Everything ran, and finite differences could neither confirm nor refute the gradient."""


class RefusedError(UntestableError):
    """Forward raised for an input that the checker chose, which is a limit and no mistake."""


class TimeLimitError(BaseException):
    """Not an Exception, so that a loop's own `except Exception` cannot swallow it."""


def message(error: BaseException) -> str:
    """The error's type and its first line."""
    try:
        text = (str(error).strip().splitlines() or [""])[0]
    except Exception:
        text = ""
    return f"{type(error).__name__}: {text}".removesuffix(": ")

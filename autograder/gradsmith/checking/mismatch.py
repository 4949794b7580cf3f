"""What was observed when a function and the expectation parted. Causes are found elsewhere."""

from dataclasses import dataclass

from torch import Tensor

from gradsmith.checking.case import Case
from gradsmith.checking.kinks import Tie
from gradsmith.checking.run import Crash, Gradients, Upstream


class Unusable(Exception):  # noqa: N818
    """Nothing can be said about this case. The message says why, as a sentence."""


@dataclass(frozen=True, eq=False)
class Raised:
    case: Case
    crash: Crash
    upstream: Upstream = ()


@dataclass(frozen=True, eq=False)
class WrongOutput:
    case: Case
    actual: list[object]
    expected: list[object]
    #: Which output, or None when their number is wrong.
    position: int | None
    #: The real entries that differ, or None when the type, shape or dtype does.
    wrong: Tensor | None = None


@dataclass(frozen=True, eq=False)
class WrongGradient:
    case: Case
    upstream: Upstream
    actual: Gradients
    expected: Gradients
    #: For each argument that has any, the real entries that differ.
    wrong: dict[int, Tensor]
    #: The arguments for which backward produced None.
    absent: frozenset[int]
    tie: Tie | None = None

    @property
    def position(self) -> int:
        return next(iter(self.wrong))


Mismatch = Raised | WrongOutput | WrongGradient

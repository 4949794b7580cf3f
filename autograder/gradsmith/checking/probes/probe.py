"""What a probe is, and what it reports."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, IntEnum, auto

from gradsmith.checking.context import Context
from gradsmith.checking.errors import UntestableError
from gradsmith.checking.findings import Finding


class Passed(Enum):
    #: The function gave the right result on one more input.
    INPUT = auto()


#: For each thing that a probe tries: it passed, it is a finding, or it could not be tried.
Outcome = Passed | Finding | UntestableError


class Needs(IntEnum):
    """What must be right on the example before a probe can tell anything new."""

    #: Forward runs.
    FORWARD = auto()
    #: It gives the right values too, and backward runs.
    VALUES = auto()
    #: Backward gives each argument a gradient of a fitting shape, too.
    SHAPES = auto()
    #: The gradients are right too.
    GRADIENTS = auto()


@dataclass(frozen=True)
class Probe:
    #: Reads after "Not checked:". It also seeds the probe, so a new name means new inputs.
    name: str
    run: Callable[[Context], Iterable[Outcome]]
    #: The kind that `require=` must name for it to fail. None if that depends on what is seen.
    kind: str | None = None
    #: The least `order=` at which it applies.
    order: int = 0
    #: The name in `vary=` that allows it, if it needs one.
    aspect: str | None = None
    needs: Needs = Needs.VALUES
    #: Whether it tries inputs other than the example.
    varies: bool = False
    #: Whether the caller asked for it by name, so that there is no pass without it.
    promised: bool = False
    only_advises: bool = False

"""What was observed when a function and the expectation differed. Causes are found elsewhere."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from gradsmith.checking.errors import CallError
from gradsmith.checking.execution.run import Gradients, Upstream
from gradsmith.checking.inputs.case import Case
from gradsmith.checking.numerics.kinks import Tie
from gradsmith.checking.tensors import as_real

#: The kind of finding that the bare observation amounts to, and its argument or its stage.
Symptom = tuple[str, int | str]


@dataclass(frozen=True, eq=False)
class Raised:
    case: Case
    failure: CallError
    upstream: Upstream = ()

    @property
    def symptoms(self) -> frozenset[Symptom]:
        return frozenset({("exception", self.failure.stage)})


@dataclass(frozen=True, eq=False)
class WrongOutput:
    case: Case
    actual: list[Any]
    expected: list[Any]
    #: Which output, or None when their number is wrong.
    position: int | None
    #: The real entries that differ, or None when the type, shape or dtype does.
    wrong: Tensor | None = None

    @property
    def upstream(self) -> Upstream:
        return ()

    @property
    def is_finite(self) -> bool:
        """Whether any wrong entry is an ordinary number."""
        if self.position is None or self.wrong is None:
            return True
        return bool(as_real(self.actual[self.position])[self.wrong].isfinite().any())

    @property
    def symptoms(self) -> frozenset[Symptom]:
        return frozenset({("wrong-forward" if self.is_finite else "non-finite-output", "forward")})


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

    @property
    def symptoms(self) -> frozenset[Symptom]:
        if self.tie:
            return frozenset({("miscounted-ties", self.tie.position)})
        return frozenset(
            ("wrong-formula" if finite else "non-finite-gradient", i)
            for i, wrong in self.wrong.items()
            for finite in as_real(self.actual[i])[wrong].isfinite().unique().tolist()
        )


Mismatch = Raised | WrongOutput | WrongGradient


def is_non_finite(seen: Mismatch) -> bool:
    return any(kind.startswith("non-finite") for kind, _ in seen.symptoms)

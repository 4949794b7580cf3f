"""The probe for an axis that is longer than any chunk, tile or block of threads."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from types import FrameType
from typing import Any

from torch import Tensor

from gradsmith.checking.context import Context
from gradsmith.checking.errors import CallError, RefusedError, UntestableError
from gradsmith.checking.execution.tracing import trace_forward
from gradsmith.checking.inputs import shapes
from gradsmith.checking.inputs.case import Case
from gradsmith.checking.inputs.reachable import is_library
from gradsmith.checking.inputs.values import other_indices
from gradsmith.checking.mismatch import Mismatch, WrongGradient
from gradsmith.checking.probes.probe import Outcome
from gradsmith.checking.probes.trials import Trials

_LONGEST, _, _WHEN_QUADRATIC, _WHEN_LOOPED, _SHORT = shapes.LONG_AXES
#: Lines of Python, with an axis of `_SHORT`, that show one loop over it, and loops within loops.
_ONE_LOOP, _NESTED_LOOPS = 2 * _SHORT, _SHORT**2


class _TooMuchWork(BaseException):
    pass


def works_for_a_long_axis(context: Context) -> Iterator[Outcome]:
    base, cases = context.base, []
    # A long index has to repeat values. If that is wrong, threads race, and no finding repeats.
    for repeated in (case for case in other_indices(base) if case.repeating_indices()):
        if isinstance(_judged(context, repeated), WrongGradient):
            raise UntestableError("Repeated indices give a wrong gradient on a short axis too.")
    for n in shapes.sizes(base)[:4]:
        if most := _affordable(context, n):
            cases.append(shapes.with_a_long_axis(base, n, most, context.comparison.rng))
        else:
            yield RefusedError("With its Python loops, the function would take too long.")
    yield from Trials(context, "sizes").each(filter(None, cases))


def _judged(context: Context, case: Case) -> Mismatch | None:
    with suppress(UntestableError):
        return context.comparison.judge(case)
    return None


def _affordable(context: Context, n: int) -> int:
    """How long the axes of length `n` may get. Work is counted, since a time would not repeat."""
    comparison, seed = context.comparison, context.options.seed
    case = shapes.with_a_long_axis(context.base, n, _SHORT, comparison.rng)
    if case is None:
        return _WHEN_LOOPED
    lines, largest = [0], 0

    def observe(function: object, arguments: object, result: object) -> None:
        nonlocal largest
        largest = max(largest, result.numel() if type(result) is Tensor else 0)

    loops = case.calling.has_loops
    try:
        with suppress(CallError, UntestableError), _counting(lines) if loops else nullcontext():
            comparison.check_domain(case)
            if comparison.reference is not None:
                trace_forward(comparison.reference, case, seed, observe)
            if loops or comparison.reference is None:
                run = trace_forward(context.subject.call, case, seed, observe)
                if loops and context.options.order:
                    run.backward(comparison.upstream(run))
    except _TooMuchWork:
        return 0
    if lines[0] > _ONE_LOOP:
        return _WHEN_LOOPED
    return _WHEN_QUADRATIC if largest > 8 * case.size else _LONGEST


@contextmanager
def _counting(lines: list[int]) -> Iterator[None]:
    """Count the lines of the author's Python that run, and stop if they are too many."""

    def on_line(frame: FrameType, event: str, argument: object) -> Any:
        lines[0] += 1
        if lines[0] > _NESTED_LOOPS:
            raise _TooMuchWork
        return on_line

    def on_call(frame: FrameType, event: str, argument: object) -> Any:
        module = str(frame.f_globals.get("__name__"))
        return None if is_library(module) or module.startswith("gradsmith.") else on_line

    before = sys.gettrace()
    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(before)

"""Describe what went wrong under a transform, or under torch.compile."""

import re
from collections.abc import Mapping, Sequence
from traceback import walk_tb

import torch
from torch import Tensor

from gradsmith.checking.causes import tracebacks
from gradsmith.checking.causes.exceptions import blank_finding
from gradsmith.checking.causes.wording import (
    contrast,
    entry,
    worst,
)
from gradsmith.checking.compare import Comparison
from gradsmith.checking.errors import message
from gradsmith.checking.findings import Finding
from gradsmith.checking.tensors import as_real


def _route(error: BaseException) -> str:
    """Several methods may share the helper that raised, so say which of them called it."""
    own = tracebacks.own_frame(error)
    names = [
        frame.f_code.co_name
        for frame, _ in walk_tb(error.__traceback__)
        if own and frame.f_globals is own.tb_frame.f_globals
    ]
    return f"The calls that led there: {' > '.join(names)}." if names[1:] else ""


def raised(
    comparison: Comparison, kind: str, under: str, error: BaseException, cures: Mapping[str, str]
) -> Finding:
    """`cures` maps a pattern to the next step, for errors in which torch names only the symptom."""
    if tracebacks.is_blank(error):
        frame = tracebacks.own_frame(error)
        name = f"{comparison.subject.name}.{frame.tb_frame.f_code.co_name}" if frame else under
        return blank_finding(name, error)
    details = (message(error), *tracebacks.own_line(error), _route(error))
    cure = next((cure for words, cure in cures.items() if re.search(words, details[0])), "")
    return Finding(kind, f"{comparison.subject.name} raises an error under {under}.", details, cure)


def first_difference(
    comparison: Comparison, actual: list[Tensor], expected: list[Tensor], names: Sequence[str]
) -> str:
    for mine, right, name in zip(actual, expected, names, strict=False):
        if mine.shape != right.shape:
            return f"{name} should have shape {tuple(right.shape)}. Yours has {tuple(mine.shape)}."
        if not comparison.same(mine, right):
            at = worst(torch.ones_like(as_real(mine), dtype=torch.bool), mine, right)
            wanted, got = contrast(right[at], mine[at])
            return f"{entry(name, at)} should be {wanted}. Yours is {got}."
    return ""

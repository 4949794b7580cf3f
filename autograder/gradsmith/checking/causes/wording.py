"""Numbers, entries and observations in words."""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from gradsmith.checking.bench import Bench
from gradsmith.checking.case import Case
from gradsmith.checking.mismatch import Unusable, WrongGradient
from gradsmith.checking.numbers import as_real
from gradsmith.checking.run import Run

Index = tuple[int, ...]


def number(value: Any, digits: int = 4) -> str:
    value = value.item() if isinstance(value, Tensor) else value
    return str(value) if isinstance(value, int) else f"{value + 0.0:.{digits}g}"


def contrast(a: Any, b: Any) -> tuple[str, str]:
    """Two numbers, with enough digits to tell them apart."""
    digits = next((d for d in range(4, 12) if number(a, d - 1) != number(b, d - 1)), 4)
    return number(a, digits), number(b, digits)


def entry(name: str, index: Index) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if index else name


def unravel(flat: int, shape: torch.Size) -> Index:
    index = []
    for size in reversed(shape):
        flat, rest = divmod(flat, size)
        index.append(rest)
    return tuple(reversed(index))


def worst(wrong: Tensor, actual: Tensor, expected: Tensor) -> Index:
    """The index of the wrong entry that is furthest off."""
    gap = (
        as_real(actual.detach()).cpu().double() - as_real(expected.detach()).cpu().double()
    ).abs()
    gap = gap.nan_to_num(nan=torch.inf).masked_fill(~wrong.cpu(), -1)
    return unravel(int(gap.argmax()), gap.shape)[: actual.dim()]


def output_name(position: int, count: int) -> str:
    return "output" if count == 1 else f"output[{position}]"


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" + ("" if count == 1 else "s")


def why_untracked(run: Run) -> str:
    """The next step when no output requires grad."""
    if run.in_a_list:
        return "return the outputs as a tuple. A Function tracks no tensor inside a list or a dict."
    return "look for detach, no_grad, NumPy or mark_non_differentiable on its way."


def advice(bench: Bench, for_true_slope: str, for_surrogate: str) -> str:
    """The next step. Under a surrogate, studying forward would lead away from the stated rule."""
    return for_true_slope if bench.options.surrogate is None else for_surrogate


def setting(case: Case) -> str:
    return f"This shows with {case.note}." if case.note else ""


def arguments(case: Case) -> list[str]:
    """The arguments as lines of code, if they are short enough to read."""
    if case.size > 12 or len(case.items) > 4:
        return []
    return [
        "  "
        + ", ".join(f"{n} = {_literal(v)}" for n, v in zip(case.names, case.items, strict=True))
    ]


def _literal(value: Any) -> str:
    if not isinstance(value, Tensor):
        return repr(value)
    return f"[{', '.join(map(_literal, value))}]" if value.dim() else number(value)


def evidence(bench: Bench, seen: WrongGradient) -> str:
    """One wrong entry, under the simplest `grad_output` that shows it."""
    i, lead = seen.position, "With a random grad_output"
    ones = [None if grad is None else torch.ones_like(grad) for grad in seen.upstream]
    with suppress(Unusable):
        simple = bench.judge(seen.case, ones)
        if isinstance(simple, WrongGradient) and i in simple.wrong:
            seen, lead = simple, "With grad_output = 1 throughout"
    at = worst(seen.wrong[i], seen.actual[i], seen.expected[i])
    right, mine = contrast(seen.expected[i][at], seen.actual[i][at])
    where = f"{entry(seen.case.names[i], at)} = {number(seen.case.items[i][at])}"
    return f"{lead}, the gradient at {where} should be {right}. Yours is {mine}."

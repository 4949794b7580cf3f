"""Show a mismatch so that a reader can reproduce its numbers."""

import ast
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from gradsmith.checking.causes import tracebacks
from gradsmith.checking.causes.wording import contrast, entry, number, output_name, worst
from gradsmith.checking.compare import Comparison
from gradsmith.checking.errors import UntestableError
from gradsmith.checking.execution.run import Upstream, one_hot, ones_like
from gradsmith.checking.findings import MAX_WIDTH
from gradsmith.checking.inputs.case import Case
from gradsmith.checking.mismatch import Mismatch, Raised, WrongGradient
from gradsmith.checking.tensors import is_expanded

_MOST_SHOWN, _MOST_IN_CODE = 40, 1200
_simplified: WeakKeyDictionary[WrongGradient, WrongGradient | None] = WeakKeyDictionary()


def simplest(comparison: Comparison, seen: WrongGradient) -> WrongGradient:
    """The same mismatch under the simplest `grad_output` that shows it: ones, or a single 1."""
    if seen not in _simplified:
        _simplified[seen] = next(_simpler(comparison, seen), None)
    return _simplified[seen] or seen


def _simpler(comparison: Comparison, seen: WrongGradient) -> Iterator[WrongGradient]:
    i = seen.position
    for upstream in (ones_like(seen.upstream), *one_hot(seen.upstream, most=6)):
        with suppress(UntestableError):
            again = comparison.judge(seen.case, upstream)
            if isinstance(again, WrongGradient) and i in again.wrong:
                again = replace(again, wrong={i: again.wrong[i]})
                if again.symptoms & seen.symptoms:
                    yield again


def evidence(comparison: Comparison, seen: WrongGradient) -> list[str]:
    """The input, the `grad_output`, and one wrong entry."""
    seen = simplest(comparison, seen)
    i, (lead, *shown) = seen.position, grad_output_lines(seen.upstream)
    at = worst(seen.wrong[i], seen.actual[i], seen.expected[i])
    right, mine = contrast(seen.expected[i][at], seen.actual[i][at])
    where = f"{entry(seen.case.names[i], at)} = {number(seen.case.items[i][at])}"
    sentence = f"{lead}, the gradient at {where} should be {right}. Yours is {mine}."
    return [input_line(seen.case), *shown, sentence]


def observation(comparison: Comparison, seen: Mismatch) -> list[str]:
    if isinstance(seen, WrongGradient):
        return evidence(comparison, seen)
    shown = input_line(seen.case) if seen.case.note else ""
    if isinstance(seen, Raised):
        return [shown, seen.failure.message, *tracebacks.own_line(seen.failure.error)]
    if seen.position is None or seen.wrong is None:
        return [shown]
    actual, expected = seen.actual[seen.position], seen.expected[seen.position]
    at = worst(seen.wrong, actual, expected)
    right, mine = contrast(expected[at], actual[at])
    name = entry(output_name(seen.position, len(seen.expected)), at)
    return [shown, f"{name if at else 'The ' + name} should be {right}. Yours is {mine}."]


def grad_output_lines(upstream: Upstream) -> list[str]:
    """The start of a sentence that says what `grad_output` was, then any line that it refers to."""
    used = {k: grad for k, grad in enumerate(upstream) if grad is not None}
    if all(bool((grad == 1).all()) for grad in used.values()):
        return ["With grad_output = 1 throughout"]
    places = [(k, tuple(at)) for k, grad in used.items() for at in grad.nonzero()[:2].tolist()]
    if len(places) == 1:
        k, at = places[0]
        where = entry(output_name(k, len(upstream)), at)
        return [f"With grad_output = {number(used[k][at])} at {where} and 0 elsewhere"]
    line = _line(_grad_outputs(upstream))
    return ["With this grad_output", line] if line else ["With a random grad_output"]


def input_line(case: Case) -> str:
    """The arguments as a line of code, if they are short enough to read."""
    return _line(dict(zip(case.names[: case.calling.arity], case.items, strict=False)))


def _line(values: Mapping[str, Any]) -> str:
    if sum(v.numel() for v in values.values() if isinstance(v, Tensor)) > _MOST_SHOWN:
        return ""
    line = "  " + ", ".join(f"{name} = {_literal(value)}" for name, value in values.items())
    return line if len(line) <= MAX_WIDTH else ""


def _literal(value: Any) -> str:
    if not isinstance(value, Tensor):
        return repr(value) if _is_literal(value) else "..."
    return f"[{', '.join(map(_literal, value))}]" if value.dim() else number(value)


def _is_literal(value: Any) -> bool:
    if isinstance(value, float | torch.dtype | torch.Size):
        return True
    try:
        ast.literal_eval(repr(value))
    except Exception:
        return False
    return True


def _grad_outputs(upstream: Upstream) -> dict[str, Any]:
    if len(upstream) == 1:
        return {"grad_output": upstream[0]}
    return {f"grad_output{k}": grad for k, grad in enumerate(upstream)}


def reproduction(case: Case, upstream: Upstream = (), **more: Any) -> str:
    """Code that makes the inputs exactly, with their dtypes and strides."""
    positions = [i for i in range(len(case.items)) if i < case.calling.arity or i in case.wrt]
    values = [(case.names[i], case.items[i], i in case.wrt) for i in positions]
    values += [(name, value, False) for name, value in (_grad_outputs(upstream) | more).items()]
    if sum(value.numel() for _, value, _ in values if isinstance(value, Tensor)) > _MOST_IN_CODE:
        return ""
    lines = [_assignment(*value) for value in values]
    special = any(re.search(r"\b(inf|nan)\b", line.partition(" = ")[2]) for line in lines)
    return "\n".join(["from math import inf, nan"] * special + lines)


def _assignment(name: str, value: Any, requires_grad: bool) -> str:
    name = re.sub(r"\W+", "_", name).strip("_")
    name = f"_{name}" if name[:1].isdigit() else name
    if not isinstance(value, Tensor):
        return f"{name} = {value!r}" if _is_literal(value) else f"# {name} is as in your example."
    shape, dtype = tuple(value.shape), value.dtype
    code = f"torch.tensor({value.tolist()}, dtype={dtype})"
    if not value.numel():
        code = f"torch.empty({shape}, dtype={dtype})"
    elif is_expanded(value):
        code = f"torch.tensor({value.flatten()[0].item()}, dtype={dtype}).expand{shape}"
    elif not value.is_contiguous() and all(value.stride()):
        code = f"torch.empty_strided({shape}, {value.stride()}, dtype={dtype}).copy_({code})"
    return f"{name} = {code}" + ".requires_grad_()" * requires_grad

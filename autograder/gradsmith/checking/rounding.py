"""Detect a function that takes float64 and works in float32."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from gradsmith.checking.bench import Bench
from gradsmith.checking.case import Case, flatten, is_continuous
from gradsmith.checking.numbers import DOUBLE, Dice, as_real, coarsest
from gradsmith.checking.options import AnyFunction
from gradsmith.checking.run import Crash
from gradsmith.checking.watching import watch_backward, watch_forward

_TOO_FINE_FOR_FLOAT32, _PLAIN_IN_FLOAT32 = 1e-11, 1e-4


def rounds_to_float32(bench: Bench, function: AnyFunction, case: Case) -> bool:
    """Whether the data passes through float32. A float32 mask or constant does not count."""
    try:
        return _misses_small_changes(bench, function, case) and _shows_float32(
            bench, function, case
        )
    except Crash:
        return False


def _misses_small_changes(bench: Bench, function: AnyFunction, case: Case) -> bool:
    bench = replace(bench, dice=Dice(0))  # The same trial for the function and its reference.
    ways = {i: bench.dice.uniform(case.items[i], 0.3, 1.0) for i in case.wrt}
    upstream: list[Tensor | None] = []

    def results(step: float) -> list[Tensor]:
        # Start off the example itself, which may sit on a kink.
        moved = {i: case.items[i] * (1 - (1e-3 + step) * way) for i, way in ways.items()}
        run = bench.run(case.changed(moved), function)
        values = [out.detach().clone() for out in run.outputs if is_continuous(out)]
        if not upstream:
            upstream.extend(bench.upstream(run))
        scaled = [None if grad is None else grad * (1 + step) for grad in upstream]
        return values + (list(run.backward(scaled).values()) if bench.options.order else [])

    trials = zip(
        results(0), results(_TOO_FINE_FOR_FLOAT32), results(_PLAIN_IN_FLOAT32), strict=False
    )
    for centre, near, far in trials:
        if centre.shape == near.shape == far.shape:
            fine, plain = (
                (near - centre) / _TOO_FINE_FOR_FLOAT32,
                (far - centre) / _PLAIN_IN_FLOAT32,
            )
            moves = plain.norm() > 0.02 * centre.norm()
            if moves and (fine - plain).norm() > 0.05 * plain.norm():
                return True
    return False


def _is_round(tensor: Tensor) -> bool:
    """Whether it holds only numbers such as 0, 1 and 0.375, as a mask does, which lose nothing."""
    return torch.equal(tensor, tensor.bfloat16().to(tensor.dtype))


def _shows_float32(bench: Bench, function: AnyFunction, case: Case) -> bool:
    seen: list[bool] = []

    def observe(function: Any, arguments: Any, result: Any) -> None:
        lower = (t.detach() for t in flatten(result) if coarsest([t]) is not DOUBLE)
        seen.extend(t.layout == torch.strided and not _is_round(as_real(t)) for t in lower)

    run = watch_forward(function, case, bench.options.seed, observe)
    results = [out.detach().clone() for out in run.outputs if is_continuous(out)]
    if bench.options.order:
        watch_backward(run, observe)
        ones = [torch.ones_like(out) if is_continuous(out) else None for out in run.outputs]
        results += bench.run(case, function).backward(ones).values()
    # NumPy and C++ are not watched, but leave results with only float32's digits.
    real = [r for r in results if not r.is_complex() and not _is_round(r)]
    return any(seen) or any(torch.equal(r, r.float().to(r.dtype)) for r in real)

"""Detect a function that works in a lower precision than that of its inputs."""

from typing import Any

import torch
from torch import Tensor

from gradsmith.checking.errors import CallError
from gradsmith.checking.execution.run import Run, Upstream, scaled
from gradsmith.checking.execution.tracing import trace_backward, trace_forward
from gradsmith.checking.inputs.case import Case
from gradsmith.checking.inputs.generator import RandomGenerator
from gradsmith.checking.inputs.nesting import flatten
from gradsmith.checking.numerics.tolerances import DOUBLE, Precision, coarsest
from gradsmith.checking.options import AnyFunction
from gradsmith.checking.tensors import as_real, is_continuous

_TOO_FINE_FOR_FLOAT32, _PLAIN_IN_FLOAT32 = 1e-11, 1e-4


def rounds_to_float32(function: AnyFunction, case: Case, seed: int, *, backward: bool) -> bool:
    """Whether float64 data passes through float32. A float32 mask or constant does not count."""
    rng = RandomGenerator(0)  # The same trial for a function and its reference.
    ways = {i: rng.uniform(case.items[i], 0.3, 1.0) * case.items[i] for i in case.wrt}
    upstream: list[Tensor | None] = []

    def moved(step: float) -> Case:
        # Start off the example itself, which may sit on a kink, or hold only round numbers.
        return case.changed({i: case.items[i].sub(w, alpha=1e-3 + step) for i, w in ways.items()})

    def results(step: float) -> list[Tensor]:
        run = Run(function, moved(step), seed)
        if backward and not upstream:
            upstream.extend(rng.weights(y) if is_continuous(y) else None for y in run.values)
        gradients = run.backward(scaled(upstream, 1 + step)).values() if backward else ()
        dense = (y for y in run.values if is_continuous(y) and y.layout == torch.strided)
        return [*dense, *gradients]

    try:
        centre = results(0)
        near, far = results(_TOO_FINE_FOR_FLOAT32), results(_PLAIN_IN_FLOAT32)
    except CallError:
        return False
    if not any(map(_misses_the_small_change, centre, near, far)):
        return False
    # NumPy and C++ are not traced, but they leave results with only float32's digits.
    real = [r for r in centre if not r.is_complex() and not _is_round(r)]
    if any(torch.equal(r, r.float().to(r.dtype)) for r in real):
        return True
    return traced_precision(function, moved(0), seed, upstream) is not DOUBLE


def _misses_the_small_change(centre: Tensor, near: Tensor, far: Tensor) -> bool:
    if not centre.shape == near.shape == far.shape:
        return False
    plain = torch.dist(far, centre).item()
    fine = torch.lerp(centre, near, _PLAIN_IN_FLOAT32 / _TOO_FINE_FOR_FLOAT32)
    if not torch.dist(fine, far).item() > 0.05 * plain:
        return False
    return plain > 0.02 * _PLAIN_IN_FLOAT32 * float(centre.norm())


def _is_round(tensor: Tensor) -> bool:
    """Whether it holds only numbers such as 0, 1 and 0.375, as a mask does, which lose nothing."""
    fraction = torch.frexp(as_real(tensor).double().nan_to_num(0, 0, 0))[0] * 16
    return torch.equal(fraction, fraction.round())


def traced_precision(
    function: AnyFunction, case: Case, seed: int, upstream: Upstream = ()
) -> Precision:
    """The lowest precision in which torch computes anything for forward, and for `upstream`."""
    found = DOUBLE

    def observe(function: Any, arguments: Any, result: Any) -> None:
        nonlocal found
        for tensor in flatten(result):
            lower = coarsest([tensor], found)
            unset = "empty" in getattr(function, "__name__", "")
            if lower is not found and not unset and _holds_data(tensor):
                found = lower

    try:
        run = trace_forward(function, case, seed, observe)
        if upstream:
            trace_backward(run, upstream, observe)
    except CallError:
        return DOUBLE
    return found


def _holds_data(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_meta and not _is_round(tensor.detach())

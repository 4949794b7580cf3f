"""Probes for writes in place: to the inputs, to `grad_output`, and to a module's buffers."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gradsmith.checking import torch_compat
from gradsmith.checking.causes.wording import listed
from gradsmith.checking.compare import Comparison
from gradsmith.checking.context import Context
from gradsmith.checking.errors import CallError, UntestableError
from gradsmith.checking.execution.run import Run
from gradsmith.checking.findings import Finding
from gradsmith.checking.inputs import values
from gradsmith.checking.inputs.case import BIG, Case
from gradsmith.checking.options import AnyFunction


@dataclass(frozen=True)
class Writes:
    #: The arguments that change without autograd being told, and in which stage.
    arguments: dict[int, str]
    grad_output: bool


class _Watched:
    def __init__(self, tensor: Tensor) -> None:
        self._tensor, self._node = tensor, tensor.grad_fn
        self._writes, self._values = torch_compat.version(tensor), self._read().clone()

    def _read(self) -> Tensor:
        # A reversible layer may free its input's storage, and reading that would crash.
        freed = self._tensor.numel() and not self._tensor.untyped_storage().nbytes()
        return self._tensor.new_empty(0) if freed else self._tensor.detach()

    def was_written(self) -> bool:
        if self._tensor.grad_fn is not self._node:  # Declared, with mark_dirty.
            return False
        # Writes through NumPy escape the version counter, so compare the values too.
        counted = torch_compat.version(self._tensor) != self._writes
        return counted or not _same_values(self._read(), self._values)


def _same_values(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and (
        torch.equal(a, b) or bool(((a == b) | (a != a) & (b != b)).all())
    )


def writes_of(comparison: Comparison, function: AnyFunction, case: Case) -> Writes:
    watched: dict[int, _Watched] = {}

    def watch(fed: list[Any]) -> None:
        watched.update({i: _Watched(fed[i]) for i in case.tensors()})

    run = Run(function, case, comparison.options.seed, before_call=watch)
    found = {i: "forward" for i, tensor in watched.items() if tensor.was_written()}
    if not comparison.options.order:
        return Writes(found, False)
    watch(run.fed)
    upstream = comparison.upstream(run)
    lent = [_Watched(grad) for grad in upstream if grad is not None]
    with suppress(CallError):
        run.backward(upstream, lend=True)
    found = {i: "backward" for i, tensor in watched.items() if tensor.was_written()} | found
    return Writes(found, any(grad.was_written() for grad in lent))


def leaves_its_tensors_alone(context: Context) -> Iterator[Finding]:
    comparison, cases = context.comparison, [context.base]
    # A write may depend on the values, so try more than the example's.
    if "values" in context.options.vary and context.base.size <= BIG and context.base.free:
        cases.append(values.mixed_signs(context.base, comparison.rng))
    for case in cases:
        with suppress(CallError, UntestableError):  # These values may be refused.
            if case is not context.base:
                comparison.admit(case, lean=True)
            writes = writes_of(comparison, comparison.subject.call, case)
            if writes.grad_output:
                yield _to_grad_output(context)
            if writes.arguments:
                yield from _to_an_argument(context, case, writes.arguments)


def _to_grad_output(context: Context) -> Finding:
    return Finding(
        "mutates-grad-output",
        f"{context.subject.backward} changes grad_output in place.",
        (
            "The same tensor may be on its way to other nodes. After an addition, both "
            "branches receive it, and one of them would get your changed values.",
        ),
        "compute into a new tensor, or clone grad_output first.",
        advice=not context.options.fails_on("mutates-grad-output"),
    )


def _to_an_argument(context: Context, case: Case, stages: dict[int, str]) -> Iterator[Finding]:
    # Running statistics and buffers are there to be written to.
    comparison, meant = context.comparison, set(case.tensors()) - set(case.wrt)
    if comparison.reference is not None:
        meant = set(writes_of(comparison, comparison.reference, case).arguments)
    for i in sorted(set(stages) - meant)[:1]:
        declare = ", or declare the change with ctx.mark_dirty" * (stages[i] == "forward")
        yield Finding(
            "mutates-input",
            f"{getattr(context.subject, stages[i])} changes the caller's {case.names[i]} in place.",
            (
                "Autograd is not told, so other users of that tensor get other values.",
                "x += ..., x[mask] = ... and methods that end in _ all write in place.",
            ),
            f"compute into a new tensor{declare}.",
            advice=not context.options.fails_on("mutates-input"),
        )


def leaves_buffers_alone_in_backward(context: Context) -> Iterator[Finding]:
    comparison, state = context.comparison, context.base.calling.state
    buffers = [held for held in state.held if held.is_buffer and held.is_own] if state else []
    if not buffers:
        return
    run = comparison.run(context.base)
    before = [held.current().detach().clone() for held in buffers]
    run.backward(comparison.upstream(run))
    pairs = zip(buffers, before, strict=True)
    if moved := [held.name for held, was in pairs if not _same_values(held.current(), was)]:
        yield Finding(
            "mutates-buffer",
            f"{context.subject.backward} changes {listed(moved[:3])}.",
            (
                "If backward runs a layer again, its running statistics count each batch twice.",
                "This is only advice, because a buffer may be there to record gradients.",
            ),
            "restore the buffers after the second run, or switch their update off for it.",
            advice=True,
        )

"""The probe of how a Function keeps tensors for backward."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from gradsmith.checking import torch_compat
from gradsmith.checking.context import Context
from gradsmith.checking.errors import CallError
from gradsmith.checking.execution.run import (
    Run,
)
from gradsmith.checking.execution.saved_memory import ctx_contents
from gradsmith.checking.findings import Finding
from gradsmith.checking.inputs.case import BIG
from gradsmith.checking.probes.reuse import same_gradients
from gradsmith.checking.tensors import is_continuous


def _shares_memory(kept: Any, tensor: Tensor) -> bool:
    if isinstance(kept, Tensor) and kept.layout != torch.strided:
        return False
    address = kept.data_ptr() if isinstance(kept, Tensor) else kept.ctypes.data
    storage = tensor.untyped_storage()
    return bool(storage.data_ptr() <= address < storage.data_ptr() + storage.nbytes())


def _visible(run: Run) -> dict[str, Tensor]:
    """The tensors that the caller holds after forward, and is free to change."""
    outputs = {
        "its output" if len(run.outputs) == 1 else f"its output[{k}]": out
        for k, out in enumerate(run.outputs)
        if isinstance(out, Tensor)
    }
    return {run.case.names[i]: run.fed[i] for i in run.case.tensors()} | outputs


def saves_tensors_properly(context: Context) -> Iterator[Finding]:
    comparison = context.comparison
    run = comparison.run(context.base)
    if not any(map(torch_compat.is_custom, run.nodes())):
        return
    contents = [pair for node in run.nodes() for pair in ctx_contents(node)]
    for name, tensor in _visible(run).items():
        attribute = next((a for a, kept in contents if _shares_memory(kept, tensor)), None)
        if attribute or _goes_stale(context, name):
            where = f"in ctx.{attribute}" if attribute else "without save_for_backward"
            itself = any(kept is tensor for _, kept in contents)
            in_cycle = (
                itself and tensor.grad_fn is not None and torch_compat.is_custom(tensor.grad_fn)
            )
            cycle = "It also makes a reference cycle, which keeps the graph's memory alive."
            yield Finding(
                "tensor-on-ctx",
                f"{comparison.subject.saver} keeps {name} {where}.",
                (
                    "If that tensor is later changed in place, backward uses the new values, and "
                    "nothing warns you.",
                    cycle if in_cycle else "",
                ),
                "keep inputs and outputs with ctx.save_for_backward.",
            )
            return


def _goes_stale(context: Context, name: str) -> bool:
    """Whether a later write to the tensor changes the gradient, and autograd does not object."""
    comparison, case, baseline = context.comparison, context.base, context.baseline
    # A wrong gradient may differ from call to call for reasons of its own.
    if baseline is None or context.known or comparison.unrepeatable or case.size > BIG:
        return False
    run = comparison.run(case)
    tensor = _visible(run)[name]
    if not is_continuous(tensor) or tensor.numel() > tensor.untyped_storage().nbytes():
        return False
    try:
        tensor.detach().mul_(-0.7)
        return not same_gradients(comparison, run.backward(baseline.upstream), baseline.gradients)
    except (CallError, RuntimeError):
        return False

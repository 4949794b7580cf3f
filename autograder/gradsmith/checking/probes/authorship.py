"""Probes for `own_node` and `by_hand`: whether the backward is really the author's."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch
from torch.autograd.graph import Node

from gradsmith.checking import torch_compat
from gradsmith.checking.causes.wording import (
    advice,
    why_untracked,
)
from gradsmith.checking.context import Context
from gradsmith.checking.errors import CallError
from gradsmith.checking.execution.run import Run
from gradsmith.checking.execution.tracing import OperatorTracer, trace_backward, trace_forward
from gradsmith.checking.findings import Finding

# Built-in nodes that only move or copy entries, which a wrapper around a Function may need.
_PLUMBING = re.compile(
    r"(Alias|AsStrided|Clone|Expand|Permute|Reshape(Alias)?|Squeeze|T|ToCopy|Transpose|"
    r"UnsafeView|Unsqueeze|View)Backward\d*|CopyBackwards"
)


def has_its_own_node(context: Context) -> Iterator[Finding]:
    """Every path from an output to an input must pass a custom node, and no built-in maths."""
    inputs: set[Node] = set()

    def note(fed: list[Any]) -> None:  # Before the call, since an in-place one replaces the nodes.
        inputs.update(x.grad_fn for x in fed if isinstance(x, torch.Tensor) and x.grad_fn)

    with torch_compat.compiler_switched_off():
        run = Run(context.subject.call, context.base, context.options.seed, before_call=note)
    stack = [(out.grad_fn, False) for k, out in enumerate(run.outputs) if run.tracked(k)]
    if not stack:
        summary = f"The result of {context.subject.name} does not come from an autograd node."
        details = ("It does not require grad, so no backward would ever run.",)
        yield Finding("no-function", summary, details, why_untracked(run))
    problem, seen = "", set()
    while stack and not problem:
        node, passed = step = stack.pop()
        if step in seen or type(node).__name__ == "AccumulateGrad":
            continue
        seen.add(step)
        if node is None or node in inputs:
            problem = "" if passed else "No Function lies between an input and the result."
        elif torch_compat.is_custom(node) or _PLUMBING.fullmatch(type(node).__name__):
            passed = passed or torch_compat.is_custom(node)
            stack += [(child, passed) for child, _ in node.next_functions if child is not None]
        else:
            problem = f"Its graph holds PyTorch's built-in {type(node).__name__}."
    if problem:
        yield Finding(
            "no-function",
            f"{context.subject.name} does not do its work in an autograd Function of its own.",
            (
                problem,
                "The task is to write the node: a forward, and the backward that goes with it.",
            ),
            "put the whole operation inside a subclass of torch.autograd.Function.",
        )


def derives_the_gradient_by_hand(context: Context) -> Iterator[Finding]:
    comparison, borrowed = context.comparison, list[str]()

    def observe(function: Any, *_: Any) -> None:
        if any(function is known for known in torch_compat.AUTOGRAD_CALLS):
            borrowed.append("autograd")
        elif kernel := torch_compat.backward_kernel_name(function):
            borrowed.append(f"torch's own {kernel}")

    with torch_compat.compiler_switched_off():
        run = trace_forward(context.subject.call, context.base, context.options.seed, observe)
        who = context.subject.forward if borrowed else context.subject.backward
        trace_backward(run, upstream := comparison.upstream(run), observe)
    # torch's own nodes use these kernels too, but they are the other probe's finding.
    if not borrowed and not any(has_its_own_node(context)):
        # Not all code can run under this tracer, and that is no mistake.
        with torch_compat.compiler_switched_off(), suppress(CallError):
            again = comparison.run(context.base)
            with OperatorTracer(observe):
                again.backward(upstream)
    if borrowed:
        yield Finding(
            "uses-autograd",
            f"{who} asks {borrowed[0]} for the gradient.",
            ("That can give the right numbers, but here the task is to derive them yourself.",),
            advice(
                comparison,
                "differentiate forward on paper, and write that formula in backward.",
                "work out the slope of the stated surrogate rule, and write that in backward.",
            ),
        )

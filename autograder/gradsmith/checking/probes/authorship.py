"""Probes for `own_node` and `by_hand`: whether the backward is really the author's."""

import re
from collections.abc import Iterator
from typing import Any

import torch
from torch.autograd.graph import Node

from gradsmith.checking.causes.wording import advice, why_untracked
from gradsmith.checking.report import Finding
from gradsmith.checking.run import Run, is_custom
from gradsmith.checking.study import Study
from gradsmith.checking.watching import watch_backward, watch_forward

# Built-in nodes that only move or copy entries, which a wrapper around a Function may need.
_PLUMBING = re.compile(
    r"(Alias|AsStrided|Clone|Expand|Permute|Reshape(Alias)?|Squeeze|T|ToCopy|Transpose|"
    r"UnsafeView|Unsqueeze|View)Backward\d*|CopyBackwards"
)
_AUTOGRAD_CALLS = (
    torch.autograd.grad,
    torch.autograd.backward,
    torch.Tensor.backward,
    torch._make_dual,
)


def has_its_own_node(study: Study) -> Iterator[Finding]:
    """Every path from an output to an input must pass a custom node, and no built-in maths."""
    inputs: set[Node] = set()

    def note(fed: list[Any]) -> None:  # Before the call, since an in-place one replaces the nodes.
        inputs.update(x.grad_fn for x in fed if isinstance(x, torch.Tensor) and x.grad_fn)

    run = Run(study.bench.subject.call, study.base, study.bench.options.seed, before_call=note)
    stack = [(out.grad_fn, False) for k, out in enumerate(run.outputs) if run.tracked(k)]
    if not stack:
        summary = f"The result of {study.bench.subject.name} does not come from an autograd node."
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
        elif is_custom(node) or _PLUMBING.fullmatch(type(node).__name__):
            passed = passed or is_custom(node)
            stack += [(child, passed) for child, _ in node.next_functions if child is not None]
        else:
            problem = f"Its graph holds PyTorch's built-in {type(node).__name__}."
    if problem:
        yield Finding(
            "no-function",
            f"{study.bench.subject.name} does not do its work in an autograd Function of its own.",
            (
                problem,
                "The task is to write the node: a forward, and the backward that goes with it.",
            ),
            "put the whole operation inside a subclass of torch.autograd.Function.",
        )


def derives_the_gradient_by_hand(study: Study) -> Iterator[Finding]:
    bench, calls = study.bench, []

    def observe(function: Any, *_: Any) -> None:
        calls.append(any(function is call for call in _AUTOGRAD_CALLS))

    run = watch_forward(bench.subject.call, study.base, bench.options.seed, observe)
    who = bench.subject.forward if any(calls) else bench.subject.backward
    watch_backward(run, observe)
    if any(calls):
        yield Finding(
            "uses-autograd",
            f"{who} asks autograd for the gradient.",
            ("That gives the right numbers, but here the task is to derive them yourself.",),
            advice(
                bench,
                "differentiate forward on paper, and write that formula in backward.",
                "work out the slope of the stated surrogate rule, and write that in backward.",
            ),
        )

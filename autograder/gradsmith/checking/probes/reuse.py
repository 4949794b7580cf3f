"""Probes that use a Function more than once: a second backward, and a second forward."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import torch

from gradsmith.checking.causes import tracebacks
from gradsmith.checking.compare import Comparison
from gradsmith.checking.context import Context
from gradsmith.checking.errors import CallError, UntestableError
from gradsmith.checking.execution.run import (
    Gradients,
    Run,
    Upstream,
    seed_call,
)
from gradsmith.checking.findings import Finding
from gradsmith.checking.inputs import scalars, shapes, values
from gradsmith.checking.inputs.case import BIG


def same_gradients(comparison: Comparison, a: Gradients, b: Gradients) -> bool:
    return all(
        torch.equal(a[i], b[i]) or comparison.same(a[i].nan_to_num(), b[i].nan_to_num()) for i in a
    )


def _backward_again(run: Run, upstream: Upstream, *, keep: bool = False) -> Gradients:
    """A backward that draws is a mistake of its own. Here it is made to draw the same each time."""
    seed_call(run.case, 0)
    return run.backward(upstream, keep=keep)


def backward_can_run_twice(context: Context) -> Iterator[Finding]:
    comparison = context.comparison
    if comparison.unrepeatable and context.known:
        raise UntestableError("No seed repeats the function's draw.")
    case = context.base.called(random=True) if context.known else context.base
    run = comparison.run(case)
    upstream = comparison.upstream(run)
    first = {i: grad.clone() for i, grad in _backward_again(run, upstream, keep=True).items()}
    try:
        if same_gradients(comparison, first, _backward_again(run, upstream)):
            return
        seen, silent = (
            ["With the same grad_output, the second pass gives a different gradient."],
            True,
        )
    except CallError as failure:
        if "clear_saved_tensors_on_access" in failure.message:  # It has declared this limit.
            return
        seen = [f"The second pass raises {failure.message}", *tracebacks.own_line(failure.error)]
        silent = False
    # A layer that serves only .backward() frees what it keeps on purpose, and says so by raising.
    by_design = context.base.calling.accumulate and not silent
    yield Finding(
        "single-use-backward",
        f"{comparison.subject.backward} is right only the first time it runs."
        if not context.known
        else f"{comparison.subject.backward} can run only once.",
        (*seen, "retain_graph=True, gradcheck and Jacobians all run one node's backward again."),
        "look for something saved that backward overwrites or deletes.",
        advice=by_design,
    )


def calls_are_independent(context: Context) -> Iterator[Finding]:
    comparison, case, rng = context.comparison, context.base, context.comparison.rng
    if comparison.unrepeatable:
        raise UntestableError("No seed repeats the function's draw.")
    case = case.called(random=True) if context.known else case
    if context.baseline and not context.known:
        upstream, expected = context.baseline.upstream, context.baseline.gradients
    else:
        alone = comparison.run(case)
        upstream = comparison.upstream(alone)
        expected = {i: grad.clone() for i, grad in _backward_again(alone, upstream).items()}
    others = [
        values.mixed_signs(case, rng),
        values.nearby(case, rng),
        *islice(scalars.other_scalars(case), 4),
        *islice(values.other_indices(case), 1),
        *islice(shapes.other_sizes(case, rng), case.size <= BIG),
    ]
    tried = False
    for other in others:
        # Values nearby are for a function that refuses both signs.
        if tried and (other is others[1] or case.size > BIG):
            continue
        try:
            comparison.admit(other, lean=True)
            run = comparison.run(case)
            comparison.run(other, reseed=1, lean=True)
        except (UntestableError, CallError):
            continue
        tried = True
        with suppress(CallError):
            if same_gradients(comparison, _backward_again(run, upstream), expected):
                continue
        yield Finding(
            "shared-state",
            f"{comparison.subject.name} mixes up two calls.",
            (
                "A second forward before the first one's backward changes the first gradient.",
                "A network calls the same Function many times before any backward runs.",
            ),
            "keep everything that belongs to one call on ctx, not on the class or in a global.",
        )
        return

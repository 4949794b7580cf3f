"""The probe for `order=2`: the same comparison, applied to backward itself."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from gradsmith.checking import variations
from gradsmith.checking.bench import Bench
from gradsmith.checking.case import Case, flatten
from gradsmith.checking.causes.circumstances import observation
from gradsmith.checking.causes.wording import setting
from gradsmith.checking.mismatch import Mismatch, Unusable, WrongGradient
from gradsmith.checking.numbers import peak
from gradsmith.checking.report import Finding
from gradsmith.checking.run import Crash, copy
from gradsmith.checking.study import BIG, Study


def backward_is_differentiable(study: Study) -> Iterator[Finding]:
    bench, base = study.bench, study.base
    cases = [base]
    if "values" in bench.options.vary and base.size <= BIG:
        cases.append(variations.mixed_signs(base, bench.dice))
    for case in cases:
        with suppress(Unusable, Crash):
            if case is not base and bench.judge(case):
                continue  # Already wrong to first order, which another probe reports.
            if seen := _judge_backward(bench, case):
                yield _finding(bench, seen)
                return


def _judge_backward(bench: Bench, case: Case) -> Mismatch | None:
    """Backward is right by now, so its own finite differences are the second derivatives."""
    run, count = bench.run(case), len(case.items)
    upstream = {k: g for k, g in enumerate(bench.upstream(run)) if g is not None and run.tracked(k)}
    if not upstream:
        return None

    def backward(*items: Any) -> list[Tensor]:
        copies = [copy(item) if isinstance(item, Tensor) else item for item in items[:count]]
        outputs = flatten(bench.subject.call(*case.arguments(copies)))
        inputs = [items[i] for i in case.wrt]
        grads = torch.autograd.grad(
            [outputs[k] for k in upstream],
            inputs,
            [grad.clone() for grad in items[count:]],
            create_graph=True,
            materialize_grads=True,
        )
        # A gradient that was cut off from the graph must be judged, not taken for a constant.
        return [
            grad.to_dense() + x.flatten()[:0].sum() for grad, x in zip(grads, inputs, strict=True)
        ]

    extended = replace(
        case,
        items=(*case.items, *upstream.values()),
        names=(*case.names, *["grad_output"] * len(upstream)),
        wrt=(*case.wrt, *range(count, count + len(upstream))),
        nesting=None,
    )
    return replace(
        bench,
        subject=replace(bench.subject, call=backward),
        options=replace(bench.options, domain=None, reference=None, order=1),
        reference=None,
        guide=None,
    ).judge(extended)


def _finding(bench: Bench, seen: Mismatch) -> Finding:
    lines = observation(seen)
    if isinstance(seen, WrongGradient):
        name = seen.case.names[seen.position]
        lines = [f"Differentiating your gradient with respect to {name} goes wrong.", *lines]
        if all(peak(grad) == 0 for grad in seen.actual.values()):
            lines.append(
                "Your gradient has no graph at all, as under no_grad, once_differentiable or NumPy."
            )
        elif peak(seen.actual[seen.position]) == 0:
            lines.append(
                f"Your gradient's graph has no path to {name}. Autograd takes an intermediate "
                "that forward saved for a constant."
            )
    return Finding(
        "broken-double-backward",
        f"{bench.subject.backward} is right, but its own derivative is not.",
        (setting(seen.case), *lines),
        "build the gradient from saved inputs and outputs, with operations that autograd records.",
    )

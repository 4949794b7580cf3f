"""The probe for `order=2`: the same comparison, applied to backward itself."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from gradsmith.checking import variations
from gradsmith.checking.bench import Bench
from gradsmith.checking.case import Case, flatten, is_continuous
from gradsmith.checking.causes.circumstances import observation
from gradsmith.checking.causes.wording import contrast, entry, setting, worst
from gradsmith.checking.mismatch import Mismatch, Raised, Unusable, WrongGradient
from gradsmith.checking.numbers import peak
from gradsmith.checking.report import Finding
from gradsmith.checking.run import Crash, Run, copy
from gradsmith.checking.study import BIG, Study

_NUDGE = 1e-3
_AFTER_A_CRASH = (
    "look for a step that autograd cannot differentiate, such as NumPy, out= or a write in place."
)
_AFTER_A_WRONG_VALUE = (
    "build the gradient from saved inputs and outputs, with operations that autograd records."
)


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
                yield _finding(bench, case, seen)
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


def _finding(bench: Bench, case: Case, seen: Mismatch) -> Finding:
    lines = _explained(bench, case, seen) if isinstance(seen, WrongGradient) else observation(seen)
    return Finding(
        "broken-double-backward",
        f"{bench.subject.backward} is right, but its own derivative is not.",
        (setting(seen.case), *lines),
        _AFTER_A_CRASH if isinstance(seen, Raised) else _AFTER_A_WRONG_VALUE,
    )


def _explained(bench: Bench, case: Case, seen: WrongGradient) -> list[str]:
    i, name = seen.position, seen.case.names[seen.position]
    at = worst(seen.wrong[i], seen.actual[i], seen.expected[i])
    right, mine = contrast(seen.expected[i][at], seen.actual[i][at])
    lines = [
        f"Differentiating your gradient with respect to {entry(name, at)} should give {right}. "
        f"Yours gives {mine}."
    ]
    if all(peak(grad) == 0 for grad in seen.actual.values()):
        return [
            *lines,
            "Your gradient has no graph at all, as under no_grad, once_differentiable or NumPy.",
        ]
    if peak(seen.actual[i]) == 0:
        lines.append(f"Your gradient's graph has no path to {name}.")
    if i in case.wrt:  # The others are `grad_output`, which forward never sees.
        lines += [
            f"Forward keeps {kept}, which changes with {name} but has no history. "
            "Wherever backward uses it, autograd takes it for a constant."
            for kept in _false_constants(bench, case, i)
        ]
    return lines


def _false_constants(bench: Bench, case: Case, position: int) -> list[str]:
    """What forward keeps without a history, and yet moves when the input at `position` does."""
    shift = (position, bench.dice.signed(case.items[position]), _NUDGE)
    try:
        before, after = (
            _constants(Run(bench.subject.call, case, bench.options.seed, shift=moved))
            for moved in (None, shift)
        )
    except (Crash, RuntimeError):  # This only adds a remark, and must not cost the finding.
        return []
    moving = (key for key in before if key in after and not before[key].equal(after[key]))
    return list(dict.fromkeys(name for _, name in moving))


def _constants(run: Run) -> dict[tuple[int, str], Tensor]:
    """Copies of the untracked floats that Python nodes keep, by node and name."""
    found: dict[tuple[int, str], Tensor] = {}
    for n, node in enumerate(run.nodes()):
        if not isinstance(node, BackwardCFunction):
            continue
        kept = {f"ctx.saved_tensors[{k}]": value for k, value in enumerate(node.saved_tensors)}
        kept |= {f"ctx.{name}": value for name, value in vars(node).items()}
        for name, value in kept.items():
            if isinstance(value, float):
                value = torch.tensor(value, dtype=torch.float64)
            if is_continuous(value) and not value.requires_grad:
                found[n, name] = value.to_dense().nan_to_num()
    return found

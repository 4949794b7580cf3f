"""Probes for "grad", "jvp" and "vmap". Backward is right by now, so each must agree with it."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import torch
from torch import Tensor
from torch.autograd import forward_ad

from gradsmith.checking.causes.evidence import (
    input_line,
    reproduction,
)
from gradsmith.checking.causes.transformed import first_difference, raised
from gradsmith.checking.causes.wording import (
    contrast,
    output_name,
)
from gradsmith.checking.compare import Comparison
from gradsmith.checking.context import Context
from gradsmith.checking.errors import UntestableError
from gradsmith.checking.execution.run import Upstream, call, feed
from gradsmith.checking.findings import Finding
from gradsmith.checking.inputs import values
from gradsmith.checking.inputs.case import Case
from gradsmith.checking.inputs.nesting import flatten
from gradsmith.checking.tensors import as_real, inner, is_continuous

Flat = Callable[..., list[Tensor]]

_CURES = {
    r"must override the setup_context": "take ctx out of forward, and fill it in setup_context.",
    r"does not have vmap support": "write a vmap method, or set generate_vmap_rule = True.",
    r"must implement the jvp": "write a jvp method.",
    r"not enough values to unpack|tuple index out of range": (
        "backward sees what save_for_backward was given, and jvp what save_for_forward was."
    ),
    r"invalid number of forward gradients": (
        "return one tangent for each output: the sum of what the inputs contribute."
    ),
    r"doesn't have storage": (
        "NumPy cannot read a transform's tensors. Reach it only through a Function's apply."
    ),
}


def _as_function_of(
    comparison: Comparison, case: Case, positions: Sequence[int], *, bare: bool = False
) -> Flat:
    def function(*tensors: Tensor) -> list[Tensor]:
        items = case.changed(dict(zip(positions, tensors, strict=True))).items
        fed = feed(case, items)
        if bare:  # Under vmap a copy has its batch axis first, which would hide the real in_dims.
            fed = [
                items[i] if i in set(positions) - case.calling.symmetric else x
                for i, x in enumerate(fed)
            ]
        outputs = flatten(call(comparison.subject.call, case, fed, comparison.options.seed))
        return [out for out in outputs if isinstance(out, Tensor)]

    return function


def _gradient_function(
    comparison: Comparison, case: Case, upstream: Upstream, batched: Sequence[int]
) -> Flat:
    def gradients(*tensors: Tensor) -> list[Tensor]:
        moved = case.changed(dict(zip(batched, tensors, strict=True)))
        function = _as_function_of(comparison, moved, case.wrt)

        def loss(*inputs: Tensor) -> Tensor:
            pairs = zip(function(*inputs), upstream, strict=False)
            return torch.stack(
                [(as_real(o) * as_real(g)).sum() for o, g in pairs if g is not None]
            ).sum()

        argnums = tuple(range(len(case.wrt)))
        return list(torch.func.grad(loss, argnums)(*(moved.items[i] for i in case.wrt)))

    return gradients


def _arguments_only(context: Context) -> Case:
    """The transforms differentiate arguments, so a module's parameters are constants here."""
    if not context.base.free:
        raise UntestableError("The transforms need a floating-point argument to work on.")
    return context.base.only(context.base.free)


def _smooth_cases(context: Context) -> Iterator[Case]:
    """Points off any kink, where forward and reverse mode may rightly choose differently."""
    comparison, found = context.comparison, False
    for vary in (values.nearby, values.mixed_signs) if "values" in comparison.options.vary else ():
        case = vary(_arguments_only(context), comparison.rng)
        with suppress(UntestableError):
            if comparison.judge(case) is None:
                found = True
                yield case
    if not found:
        yield _arguments_only(context)


def _subsets(case: Case) -> list[tuple[int, ...]]:
    return list(dict.fromkeys([case.wrt, *((i,) for i in case.wrt)]))


def works_under_func_grad(context: Context) -> Iterator[Finding]:
    comparison, case = context.comparison, _arguments_only(context)
    upstream = comparison.upstream(comparison.run(case))
    expected = list(comparison.gradients(case, upstream).values())
    try:
        actual = _gradient_function(comparison, case, upstream, ())()
    except (Exception, SystemExit) as error:
        yield raised(comparison, "broken-func-grad", "torch.func.grad", error, _CURES)
        return
    names = [f"The gradient at {case.names[i]}" for i in case.wrt]
    if difference := first_difference(comparison, actual, expected, names):
        summary = f"{comparison.subject.name} has a different gradient under torch.func.grad."
        yield Finding(
            "broken-func-grad", summary, (difference,), reproduction=reproduction(case, upstream)
        )


def jvp_agrees_with_backward(context: Context) -> Iterator[Finding]:
    """For any tangent t and grad_output v, v . jvp(t) equals backward(v) . t."""
    comparison = context.comparison
    for case in _smooth_cases(context):
        upstream = comparison.upstream(comparison.run(case))
        gradients, precision = (
            comparison.gradients(case, upstream),
            comparison.precision_of(case.items),
        )
        for moved in reversed(_subsets(case)):
            tangents = {i: comparison.rng.weights(case.items[i]) for i in moved}
            try:
                with forward_ad.dual_level():
                    duals = [
                        forward_ad.make_dual(case.items[i].clone(), t.clone())
                        for i, t in tangents.items()
                    ]
                    outputs = _as_function_of(comparison, case, moved)(*duals)
                    pushed = [forward_ad.unpack_dual(out).tangent for out in outputs]
            except (Exception, SystemExit) as error:
                yield raised(comparison, "wrong-jvp", "forward-mode differentiation", error, _CURES)
                return
            pairs = zip(upstream, pushed, strict=False)
            actual = sum(inner(v, t) for v, t in pairs if v is not None and t is not None)
            expected = sum(inner(gradients[i], t) for i, t in tangents.items())
            size = sum(float(gradients[i].norm()) for i in moved)
            room = max(precision.relative, precision.of_largest) * size + precision.floor
            if not abs(actual - expected) <= room:
                right, mine = contrast(expected, actual)
                names = " and ".join(case.names[i] for i in moved)
                yield Finding(
                    "wrong-jvp",
                    f"The jvp of {comparison.subject.name} disagrees with its backward.",
                    (
                        input_line(case),
                        f"With a random tangent for {names}, the output weighted by a random "
                        f"grad_output should change at the rate {right}. Your jvp gives {mine}.",
                    ),
                    "multiply each input's tangent by its slope, and add the results."
                    if math.isfinite(actual)
                    else "look in jvp for 0/0 or 0 * inf, as at an input that is 0.",
                    reproduction=reproduction(
                        case,
                        upstream,
                        **{f"tangent_{case.names[i]}": t for i, t in tangents.items()},
                    ),
                )
                return


def vmap_agrees_with_a_loop(context: Context) -> Iterator[Finding]:
    comparison, case = context.comparison, _arguments_only(context)
    run = comparison.run(case)
    upstream, count = comparison.upstream(run), len(run.outputs)
    members = [case, *(values.nearby(case, comparison.rng) for _ in range(4))]
    for batched in _subsets(case):
        targets = {
            "vmap": (
                _as_function_of(comparison, case, batched, bare=True),
                [output_name(k, count) for k in range(count)],
            )
        }
        if "grad" in comparison.options.transforms and any(map(is_continuous, upstream)):
            names = [f"The gradient at {case.names[i]}" for i in case.wrt]
            targets["vmap(grad)"] = (_gradient_function(comparison, case, upstream, batched), names)
        for axis in (0, -1):
            batches = [torch.stack([m.items[i] for m in members], axis) for i in batched]
            how = f"{' and '.join(case.names[i] for i in batched)} batched along axis {axis}"
            for under, (function, names) in targets.items():
                try:
                    looped = [function(*(m.items[i].clone() for i in batched)) for m in members]
                    actual = torch.vmap(function, axis, randomness="same")(
                        *map(torch.clone, batches)
                    )
                except (Exception, SystemExit) as error:
                    yield raised(comparison, "wrong-vmap", f"{under}, with {how}", error, _CURES)
                    return
                expected = [torch.stack(column) for column in zip(*looped, strict=True)]
                if difference := first_difference(comparison, actual, expected, names):
                    yield Finding(
                        "wrong-vmap",
                        f"Under {under}, {comparison.subject.name} disagrees with a loop.",
                        (f"This shows with {how}.", difference),
                        "check where in_dims says the batch axis is, and where you say it ends up.",
                    )
                    return

"""Probes for "grad", "jvp" and "vmap". Backward is right by now, so each must agree with it."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import torch
from torch import Tensor
from torch.autograd import forward_ad

from gradsmith.checking.bench import Bench
from gradsmith.checking.case import Case, flatten, is_continuous
from gradsmith.checking.causes.transformed import first_difference, raised
from gradsmith.checking.causes.wording import contrast, output_name
from gradsmith.checking.isolation import seed_everything
from gradsmith.checking.mismatch import Unusable
from gradsmith.checking.numbers import as_real, coarsest, inner
from gradsmith.checking.report import Finding
from gradsmith.checking.run import Upstream, feed
from gradsmith.checking.study import Study
from gradsmith.checking.variations import mixed_signs, nearby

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
    bench: Bench, case: Case, positions: Sequence[int], *, bare: bool = False
) -> Flat:
    def function(*tensors: Tensor) -> list[Tensor]:
        items = case.changed(dict(zip(positions, tensors, strict=True))).items
        fed = feed(case, items)
        if bare:  # Under vmap a copy has its batch axis first, which would hide the real in_dims.
            fed = [
                items[i] if i in set(positions) - case.symmetric else x for i, x in enumerate(fed)
            ]
        seed_everything(bench.options.seed, case.device)
        outputs = flatten(bench.subject.call(*case.arguments(fed)))
        return [out for out in outputs if isinstance(out, Tensor)]

    return function


def _gradient_function(
    bench: Bench, case: Case, upstream: Upstream, batched: Sequence[int]
) -> Flat:
    def gradients(*tensors: Tensor) -> list[Tensor]:
        moved = case.changed(dict(zip(batched, tensors, strict=True)))
        function = _as_function_of(bench, moved, case.wrt)

        def loss(*inputs: Tensor) -> Tensor:
            pairs = zip(function(*inputs), upstream, strict=False)
            return torch.stack(
                [(as_real(o) * as_real(g)).sum() for o, g in pairs if g is not None]
            ).sum()

        argnums = tuple(range(len(case.wrt)))
        return list(torch.func.grad(loss, argnums)(*(moved.items[i] for i in case.wrt)))

    return gradients


def _smooth_cases(study: Study) -> Iterator[Case]:
    """Points off any kink, where forward and reverse mode may rightly choose differently."""
    bench, found = study.bench, False
    for vary in (nearby, mixed_signs) if "values" in bench.options.vary else ():
        case = vary(study.base, bench.dice)
        with suppress(Unusable):
            if bench.judge(case) is None:
                found = True
                yield case
    if not found:
        yield study.base


def _subsets(case: Case) -> list[tuple[int, ...]]:
    return list(dict.fromkeys([case.wrt, *((i,) for i in case.wrt)]))


def works_under_func_grad(study: Study) -> Iterator[Finding]:
    bench, case = study.bench, study.base
    upstream = bench.upstream(bench.run(case))
    expected = list(bench.gradients(case, upstream).values())
    try:
        actual = _gradient_function(bench, case, upstream, ())()
    except (Exception, SystemExit) as error:
        yield raised(bench, "broken-func-grad", "torch.func.grad", error, _CURES)
        return
    names = [f"The gradient at {case.names[i]}" for i in case.wrt]
    if difference := first_difference(bench, actual, expected, names):
        summary = f"{bench.subject.name} has a different gradient under torch.func.grad."
        yield Finding("broken-func-grad", summary, (difference,))


def jvp_agrees_with_backward(study: Study) -> Iterator[Finding]:
    """For any tangent t and grad_output v, v . jvp(t) equals backward(v) . t."""
    bench = study.bench
    for case in _smooth_cases(study):
        upstream = bench.upstream(bench.run(case))
        gradients, precision = (
            bench.gradients(case, upstream),
            coarsest(case.items, bench.precision),
        )
        for moved in reversed(_subsets(case)):
            tangents = {i: bench.dice.signed(case.items[i]) for i in moved}
            try:
                with forward_ad.dual_level():
                    duals = [
                        forward_ad.make_dual(case.items[i].clone(), t.clone())
                        for i, t in tangents.items()
                    ]
                    outputs = _as_function_of(bench, case, moved)(*duals)
                    pushed = [forward_ad.unpack_dual(out).tangent for out in outputs]
            except (Exception, SystemExit) as error:
                yield raised(bench, "wrong-jvp", "forward-mode differentiation", error, _CURES)
                return
            pairs = zip(upstream, pushed, strict=False)
            actual = sum(inner(v, t) for v, t in pairs if v is not None and t is not None)
            expected = sum(inner(gradients[i], t) for i, t in tangents.items())
            size = sum(float(gradients[i].norm()) for i in moved)
            if not abs(actual - expected) <= precision.relative * size + precision.floor:
                right, mine = contrast(expected, actual)
                names = " and ".join(case.names[i] for i in moved)
                yield Finding(
                    "wrong-jvp",
                    f"The jvp of {bench.subject.name} disagrees with its backward.",
                    (
                        f"With a random tangent for {names}, a "
                        f"weighted sum of the output should change at the rate {right}. "
                        f"Your jvp gives {mine}.",
                    ),
                    "multiply each input's tangent by its slope, and add the results."
                    if math.isfinite(actual)
                    else "look in jvp for 0/0 or 0 * inf, as at an input that is 0.",
                )
                return


def vmap_agrees_with_a_loop(study: Study) -> Iterator[Finding]:
    bench, case = study.bench, study.base
    run = bench.run(case)
    upstream, count = bench.upstream(run), len(run.outputs)
    members = [case, *(nearby(case, bench.dice) for _ in range(4))]
    for batched in _subsets(case):
        targets = {
            "vmap": (
                _as_function_of(bench, case, batched, bare=True),
                [output_name(k, count) for k in range(count)],
            )
        }
        if "grad" in bench.options.transforms and any(map(is_continuous, upstream)):
            names = [f"The gradient at {case.names[i]}" for i in case.wrt]
            targets["vmap(grad)"] = (_gradient_function(bench, case, upstream, batched), names)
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
                    yield raised(bench, "wrong-vmap", f"{under}, with {how}", error, _CURES)
                    return
                expected = [torch.stack(column) for column in zip(*looped, strict=True)]
                if difference := first_difference(bench, actual, expected, names):
                    yield Finding(
                        "wrong-vmap",
                        f"Under {under}, {bench.subject.name} disagrees with a loop.",
                        (f"This shows with {how}.", difference),
                        "check where in_dims says the batch axis is, and where you say it ends up.",
                    )
                    return

"""Probes that repeat the comparison on other inputs, or under another use of the result."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

import torch
from torch import Tensor

from gradsmith.checking import variations
from gradsmith.checking.bench import Bench
from gradsmith.checking.case import Case, is_continuous
from gradsmith.checking.causes import tracebacks
from gradsmith.checking.causes.chain_rule import scaled
from gradsmith.checking.causes.circumstances import dtype_finding
from gradsmith.checking.causes.explain import explain
from gradsmith.checking.causes.wording import output_name
from gradsmith.checking.mismatch import Mismatch, Raised, Unusable, WrongGradient, WrongOutput
from gradsmith.checking.numbers import DOUBLE, as_real, coarsest, peak
from gradsmith.checking.report import Finding
from gradsmith.checking.run import Crash, Upstream
from gradsmith.checking.study import BIG, Study, in_low_precision


def compare(
    bench: Bench, case: Case, upstream: Upstream | None = None, *, may_refuse: bool = True
) -> Mismatch | None:
    """Judge an input that the caller did not choose. Raises `Unusable` to skip it.

    A forward that refuses the input has a limit and not a wrong gradient. Where `may_refuse` is
    off, only its own `raise` or `assert` counts as a refusal.
    """
    seen = bench.judge(case, upstream)
    if seen is not None and _is_singular(bench, case):
        raise Unusable("Rounding decides the result here.")
    if isinstance(seen, Raised):
        refused = may_refuse and seen.crash.stage == "forward"
        if refused or tracebacks.is_deliberate(seen.crash.error):
            raise Unusable("The function refuses these inputs.")
    elif seen is not None:
        # Two right ways to draw can differ once the shape, layout or dtype does.
        if bench.random and isinstance(seen, WrongOutput):
            raise Unusable("The draws differ.")
        if bench.reference_is_refuted(case) or _forward_overwrites(bench, seen):
            raise Unusable("There is no right answer to compare with here.")
    return seen


def _is_singular(bench: Bench, case: Case) -> bool:
    """Whether the result is huge and a hair's move changes it, as for a matrix with tied rows."""
    precision = coarsest(case.items)
    moved = case.mapped(lambda x: x + precision.nudge * bench.dice.signed(x))
    with suppress(Crash):
        pairs = zip(*(bench.run(c, bench.reference).outputs for c in (case, moved)), strict=False)
        return any(
            peak(a) * precision.eps > 1e-4 and peak(a - b) > 0.5 * peak(a)
            for a, b in pairs
            if is_continuous(a) and a.shape == b.shape
        )
    return False


def _each(study: Study, cases: Iterable[Case], *, may_refuse: bool = True) -> Iterator[Finding]:
    for case in islice(cases, 1 if study.base.size > BIG else None):
        with suppress(Unusable):
            if seen := compare(study.bench, case, may_refuse=may_refuse):
                yield explain(study.bench, seen)


def _under(study: Study, uses: Iterable[tuple[str, Upstream]]) -> Iterator[Finding]:
    for note, upstream in islice(uses, 1 if study.base.size > BIG else None):
        with suppress(Unusable):
            if seen := compare(study.bench, study.base.changed({}, note), upstream):
                yield explain(study.bench, seen)


def _upstream(study: Study) -> Upstream:
    bench = study.bench
    return bench.upstream(bench.admit(study.base) or bench.run(study.base))


def works_on_a_cropped_copy(study: Study) -> Iterator[Finding]:
    if study.base.note:
        yield from _each(study, [study.base])


def works_for_any_grad_output(study: Study) -> Iterator[Finding]:
    upstream = _upstream(study)
    factors = {"a large": 1e4, "a negated": -1.0, "a zero": 0.0}
    yield from _under(
        study, ((f"{w} grad_output", scaled(upstream, f)) for w, f in factors.items())
    )


def works_with_frozen_inputs(study: Study) -> Iterator[Finding]:
    case = study.base
    if len(case.wrt) < 2:
        return
    groups: list[tuple[int, ...]] = [(i,) for i in case.wrt[:6]]
    groups += [tuple(j for j in case.wrt if j != i) for i in case.wrt[:6]]
    cases = (
        case.only(group, f"only {' and '.join(case.names[i] for i in group)} requiring grad")
        for group in dict.fromkeys(groups)
    )
    yield from _each(study, cases, may_refuse=False)


def works_with_unused_outputs(study: Study) -> Iterator[Finding]:
    upstream = _upstream(study)
    used = [k for k, grad in enumerate(upstream) if grad is not None]
    uses = (
        (f"only {output_name(k, 2)} used", [g if n == k else None for n, g in enumerate(upstream)])
        for k in used[:6]
    )
    yield from _under(study, uses if len(used) > 1 else ())


def declares_constant_outputs(study: Study) -> Iterator[Finding]:
    bench = study.bench
    if bench.guide is None:
        return
    run, model = bench.run(study.base), bench.run(study.base, bench.guide)
    for k in range(len(run.outputs)):
        if run.tracked(k) and not model.tracked(k):
            name = output_name(k, len(run.outputs))
            yield Finding(
                "dropped-output-gradient",
                f"{name} of {bench.subject.name} requires grad, but has no gradient.",
                ("Code that uses it builds a graph for nothing, and gets zeros without a word.",),
                "declare it with ctx.mark_non_differentiable.",
            )
            return


def works_for_other_values(study: Study) -> Iterator[Finding]:
    bench, base = study.bench, study.base
    changes = variations.value_changes(base, bench.dice)
    for note, change in changes[: 1 if base.size > BIG else None]:
        try:
            if seen := compare(bench, variations.with_values(base, change, note)):
                yield explain(bench, seen)
        except Unusable:
            # One argument may have a narrow domain. That is no reason to spare the others.
            alone = (variations.with_values(base, change, note, i) for i in base.wrt[:4])
            yield from _each(study, alone if len(base.wrt) > 1 else ())
    yield from _each(study, variations.coinciding_arguments(base))


def works_for_repeated_indices(study: Study) -> Iterator[Finding]:
    yield from _each(study, variations.repeated_indices(study.base))


def _forward_overwrites(bench: Bench, seen: Mismatch) -> bool:
    """As in `scatter`, where repeated indices leave the result, and so the gradient, undefined."""
    if bench.reference is not None or not isinstance(seen, WrongGradient):
        return False
    unused = (not as_real(seen.expected[i])[wrong].any() for i, wrong in seen.wrong.items())
    return bool(seen.case.repeating_indices()) and all(unused)


def works_for_other_scalars(study: Study) -> Iterator[Finding]:
    yield from _each(study, variations.other_scalars(study.base))


def works_for_other_sizes(study: Study) -> Iterator[Finding]:
    yield from _each(study, variations.other_sizes(study.base, study.bench.dice))


def works_for_other_ranks(study: Study) -> Iterator[Finding]:
    yield from _each(study, variations.other_ranks(study.base, study.bench.dice))


def works_with_broadcasting(study: Study) -> Iterator[Finding]:
    yield from _each(study, variations.other_broadcasts(study.base, study.bench.dice))


def works_for_strided_inputs(study: Study) -> Iterator[Finding]:
    run = study.bench.run(study.base)
    if study.bench.options.order:
        run.backward(study.bench.upstream(run))
    if run.sparse:
        return  # torch cannot pass a sparse gradient back through the strided copy that we make.
    yield from _each(study, variations.other_strides(study.base), may_refuse=False)


def works_for_strided_grad_output(study: Study) -> Iterator[Finding]:
    def expanded(grad: Tensor) -> Tensor:
        return grad.flatten()[0].expand(grad.shape) if grad.numel() else grad

    upstream, uses = _upstream(study), []
    for word, layout in {**variations.LAYOUTS, "the gradient of a sum": expanded}.items():
        laid = [None if grad is None else layout(grad) for grad in upstream]
        if not all(grad is None or grad.is_contiguous() for grad in laid):
            uses.append((f"grad_output laid out like {word}", laid))
    yield from _under(study, uses)


def keeps_float64_precision(study: Study) -> Iterator[Finding]:
    if study.loses_precision:
        yield Finding(
            "hard-coded-dtype",
            f"{study.bench.subject.name} rounds float64 data to float32.",
            ("A change of one part in 10^11 is lost, so only about 7 digits are right.",),
            "look for a float or a float32, or a new tensor or array in the default dtype.",
        )


def follows_the_input_dtype(study: Study) -> Iterator[Finding]:
    bench, base = study.bench, study.base
    yield from _wrong_output_dtype(bench, base)
    in_double = coarsest(base.items) is DOUBLE
    if bench.reference is None and not in_double:
        return
    dtype = torch.float32 if in_double else torch.float64
    try:
        other = base.cast(dtype, f"{dtype} inputs")
    except TypeError:  # The device has no float64.
        return
    bench.admit(other)
    judge = in_low_precision(bench, other) if in_double else bench
    # Without a reference, an error may only mean that a module's weights have the other dtype.
    seen = compare(judge, other, may_refuse=bench.reference is None)
    if seen is None:
        yield from _wrong_output_dtype(bench, other)
    elif not (bench.random and isinstance(seen, WrongGradient)):
        works_in = base.items[base.wrt[0]].dtype
        yield dtype_finding(bench, seen, f"The same values pass in {works_in}.")


def _wrong_output_dtype(bench: Bench, case: Case) -> Iterator[Finding]:
    model = bench.admit(case)
    if model is None:
        return
    outputs = bench.run(case).outputs
    for k, (mine, right) in enumerate(zip(outputs, model.outputs, strict=False)):
        if is_continuous(mine) and is_continuous(right) and mine.dtype != right.dtype:
            given = case.items[case.wrt[0]].dtype
            yield Finding(
                "hard-coded-dtype",
                f"{bench.subject.forward} returns {mine.dtype} for {given} inputs.",
                (f"The {output_name(k, len(outputs))} should be {right.dtype}.",),
                "make new tensors and arrays in the dtype of the input.",
            )

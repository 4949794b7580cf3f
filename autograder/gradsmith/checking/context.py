"""Decide how an example can be judged: in which precision, at what size, and against what."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from gradsmith.checking import torch_compat
from gradsmith.checking.compare import Comparison
from gradsmith.checking.errors import CallError, UntestableError
from gradsmith.checking.execution.global_state import next_draws, seed_everything
from gradsmith.checking.execution.run import Gradients, InFloat64, Upstream
from gradsmith.checking.findings import Skipped
from gradsmith.checking.inputs.case import BIG, SMALL, Case
from gradsmith.checking.inputs.properties import is_symmetric
from gradsmith.checking.inputs.shapes import crops
from gradsmith.checking.mismatch import Symptom, WrongGradient
from gradsmith.checking.numerics.distributions import is_mask
from gradsmith.checking.numerics.rounding import rounds_to_float32
from gradsmith.checking.numerics.tolerances import DOUBLE, SINGLE, coarsest
from gradsmith.checking.options import AnyFunction, Options
from gradsmith.checking.subject import Subject
from gradsmith.checking.tensors import is_continuous, is_finite, peak


@dataclass(frozen=True)
class Baseline:
    """What the function gives on the base case. Probes compare with it and save a second call."""

    values: list[Any]
    upstream: Upstream
    gradients: Gradients
    tracked: list[bool]
    has_custom_node: bool
    sparse: bool


@dataclass(frozen=True)
class Context:
    comparison: Comparison
    #: The caller's inputs, as they are.
    example: Case
    #: Where probes start from: in float64 and small, as far as the function allows.
    base: Case
    #: The comparisons that count as "on the example".
    given: tuple[tuple[Comparison, Case], ...]
    #: The function rounds float64 data to float32, and the reference does not.
    loses_precision: bool = False
    #: What the example leaves out of the check.
    skipped: tuple[Skipped, ...] = ()
    # The rest is known once the example has been judged.
    baseline: Baseline | None = None
    #: What is wrong on the example. It would show again on most other inputs.
    known: frozenset[Symptom] = frozenset()
    #: A cropped copy of a big example that is right. The function is wrong on the copy.
    wrong_crop: Case | None = None

    @property
    def options(self) -> Options:
        return self.comparison.options

    @property
    def subject(self) -> Subject:
        return self.comparison.subject


def prepare(comparison: Comparison, example: Case, *, as_it_is: bool) -> Context:
    """With `as_it_is`, the example is neither cropped nor promoted to float64."""
    small = example
    if example.size > SMALL and not as_it_is:
        candidates = (c for c in crops(example, comparison.rng) if c.size < example.size)
        small = next((c for c in candidates if _works(comparison, c)), example)
    base = small
    if coarsest(example.items) is not DOUBLE and not as_it_is:
        with suppress(TypeError):  # Some devices have no float64.
            double = small.cast(torch.float64, "float64 inputs")
            if _works(comparison, double) and _is_alike(comparison, small, double):
                base = small.cast(torch.float64)
    promoted = base is not small

    unguided: list[int] = []
    with suppress(CallError):  # The first comparison meets the same error, and explains it.
        comparison = _with_repeatability(comparison, base)
        comparison, unguided = _with_guide(comparison, base)
        if symmetric := _symmetric_arguments(comparison, base):
            base, example = base.called(symmetric=symmetric), example.called(symmetric=symmetric)
    loses_precision = False
    if coarsest(base.items) is DOUBLE and base.size <= BIG and not comparison.unrepeatable:
        comparison, loses_precision = _with_real_precision(comparison, base)

    guided = [i for i in example.wrt if i not in unguided]
    given = _on_the_example(comparison, example.only(guided), small, promoted)
    skipped = []
    if unguided and comparison.options.surrogate is None:
        alone = replace(comparison, reference=None, guide=None)
        given += _on_the_example(alone, example.only(unguided), small, promoted)[:1]
    elif unguided:
        names = ", ".join(example.names[i] for i in unguided)
        skipped.append(Skipped(f"the gradients for {names}", "The surrogate does not use them."))
        example = example.only(guided)
    return Context(
        comparison, example, base.only(guided), tuple(given), loses_precision, tuple(skipped)
    )


def _on_the_example(
    comparison: Comparison, example: Case, small: Case, promoted: bool
) -> list[tuple[Comparison, Case]]:
    if not promoted:
        return [(comparison, example)]
    low = in_low_precision(comparison, small), example
    if example.size <= BIG:
        return [(comparison, example.cast(torch.float64)), low]
    # A big example is judged once. Finite differences need float64, and a guide does not.
    return [low if comparison.guide else (comparison, example.cast(torch.float64))]


def in_low_precision(comparison: Comparison, case: Case) -> Comparison:
    """A comparison for `case`, which is not in float64, once the function is right in float64."""
    with suppress(UntestableError):
        if comparison.guide is not None and comparison.admit(case, lean=True) is not None:
            return comparison
    surrogate = comparison.options.surrogate
    if case.calling.random:  # The draw may depend on the dtype.
        return replace(comparison, reference=None, guide=surrogate)
    truth = InFloat64(comparison.subject.call)
    return replace(comparison, reference=truth, guide=surrogate or truth)


def draws_random_numbers(comparison: Comparison, case: Case) -> bool:
    """Whether the function, the reference or the surrogate draws from a global generator."""
    case = case.called(random=True)
    seed_everything(comparison.options.seed, case.device)
    undisturbed = next_draws(case.device)
    functions = (comparison.subject.call, comparison.reference, comparison.guide)
    for function in (function for function in functions if function is not None):
        with suppress(CallError):
            comparison.run(case, function)
            if next_draws(case.device) != undisturbed:
                return True
    return False


def _works(comparison: Comparison, case: Case) -> bool:
    """Whether both sides accept `case`. Their results may still differ."""
    try:
        comparison.admit(case, infinite=True)
        run = comparison.run(case)
        if comparison.options.order:
            upstream = comparison.upstream(run)
            run.backward(upstream)
            if comparison.guide is not None:
                comparison.run(case, comparison.guide)
    except (UntestableError, CallError):
        return False
    return True


def _is_alike(comparison: Comparison, low: Case, double: Case) -> bool:
    """A kernel that takes every buffer for float32 accepts float64, and returns nonsense."""
    if low.calling.random:
        return True
    with suppress(CallError):
        pairs = zip(*(comparison.run(case).values for case in (low, double)), strict=False)
        for a, b in pairs:
            if is_continuous(a) and is_continuous(b) and a.shape == b.shape and is_finite(a):
                a = a.to(b.dtype)
                if not torch.dist(a, b) <= 0.7 * a.norm() + 0.01:
                    return False
    return True


def repeats(comparison: Comparison, case: Case, function: AnyFunction | None) -> bool:
    """Whether the same seed gives the same result."""
    first = comparison.run(case, function)
    # Two draws of a small mask are often alike by chance.
    again = range(1 if case.size > BIG else 3 if case.size > 100 else 16)
    return all(comparison.same_outputs(first, comparison.run(case, function)) for _ in again)


def _with_repeatability(comparison: Comparison, case: Case) -> Comparison:
    if not case.calling.random:
        return comparison
    if comparison.reference is None or repeats(comparison, case, comparison.reference):
        if repeats(comparison, case, None):
            return comparison
        x = case.items[case.wrt[0]]
        masks = len(case.wrt) == 1 and is_mask(x, lambda _: comparison.run(case).values)
        if masks or comparison.options.surrogate is not None:
            return replace(comparison, unrepeatable=True)
    raise UntestableError(
        "The result changes from call to call under the same seed. "
        "Draw from torch's global generator, so that the draw can be repeated."
    )


def _with_guide(comparison: Comparison, case: Case) -> tuple[Comparison, list[int]]:
    """Trust the reference's autograd if it has one for every output that needs it.

    Also returns the parameters that the guide does not use, and so can say nothing about.
    """
    guide = comparison.guide or comparison.reference
    if guide is None or not comparison.options.order:
        return comparison, []
    model = comparison.run(case, guide)
    floats = [k for k, out in enumerate(model.outputs) if is_continuous(out)]
    untracked = [k for k in floats if not model.tracked(k)]
    held = [i for i in case.wrt if i not in case.free]
    if comparison.guide is None and untracked:
        run = comparison.run(case)
        wanted = (k for k in untracked if k < len(run.outputs) and run.tracked(k))
        if untracked == floats or not all(is_constant(comparison, guide, case, k) for k in wanted):
            return comparison, held
    comparison = replace(comparison, guide=guide)
    if held or comparison.options.surrogate is None:
        model.backward(comparison.upstream(model))
    return comparison, [i for i in held if i in model.absent]


def is_constant(comparison: Comparison, function: AnyFunction | None, case: Case, k: int) -> bool:
    """Whether output `k` has a slope of zero, as a mask or an index has."""
    # A step that is not tiny would reach the next stair. The first move leaves any tie.
    step = 100 * coarsest(case.items, comparison.precision).nudge
    moves = {i: comparison.rng.weights(case.items[i]) for i in case.wrt}
    a, b = (
        comparison.run(
            case.changed({i: case.items[i].add(move, alpha=n * step) for i, move in moves.items()}),
            function,
        ).values[k]
        for n in (1, 2)
    )
    return isinstance(a, Tensor) and torch.equal(a, b)


def _symmetric_arguments(comparison: Comparison, case: Case) -> frozenset[int]:
    """Symmetric matrices whose gradient is meant for symmetric changes alone.

    Forward shows this by reading one triangle, as `cholesky` and `eigh` do. Backward shows it by
    returning a symmetric gradient where the plain one is not.
    """
    found = set()
    for i in (i for i in case.free if is_symmetric(case.items[i])):
        x = case.items[i]
        bump = comparison.rng.uniform(x, 0.01, 0.02) * x.abs().mean()
        centre = comparison.run(case, comparison.reference)
        moved = [case.changed({i: x + triangle}) for triangle in (bump.triu(1), bump.tril(-1))]
        try:
            runs = [comparison.run(other, comparison.reference) for other in moved]
        except CallError:  # It insists on symmetry.
            found.add(i)
            continue
        if sum(comparison.same_outputs(centre, run) for run in runs) == 1:
            found.add(i)
        elif not (x == x.flatten()[0]).all():
            with suppress(UntestableError):
                seen = comparison.judge(case)
                if isinstance(seen, WrongGradient) and i in seen.wrong:
                    found |= {i} if peak(seen.actual[i]) and is_symmetric(seen.actual[i]) else set()
    return frozenset(found)


def _with_real_precision(comparison: Comparison, case: Case) -> tuple[Comparison, bool]:
    def rounds(function: AnyFunction | None) -> bool:
        seed, backward = comparison.options.seed, comparison.options.order > 0
        return function is not None and rounds_to_float32(function, case, seed, backward=backward)

    mine = rounds(comparison.subject.call)
    # With a guide, a reference that rounds is noticed after a mismatch, which costs less.
    theirs = (mine or comparison.guide is None) and rounds(comparison.reference)
    if mine or theirs:
        comparison = replace(comparison, precision=SINGLE)
    return comparison, mine and not theirs


def baseline_of(comparison: Comparison, case: Case) -> Baseline:
    run = comparison.run(case)
    custom = any(map(torch_compat.is_custom, run.nodes()))
    tracked = [run.tracked(k) for k in range(len(run.outputs))]
    upstream = comparison.upstream(run) if comparison.options.order else []
    gradients = {i: grad.clone() for i, grad in run.backward(upstream).items()}
    return Baseline(run.values, upstream, gradients, tracked, custom, run.sparse)

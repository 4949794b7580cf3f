"""Decide how an example can be judged: in which precision, at what size, and against what."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.utils._pytree import tree_map

from gradsmith.checking.bench import Bench
from gradsmith.checking.case import Case, is_continuous
from gradsmith.checking.mismatch import Unusable
from gradsmith.checking.numbers import DOUBLE, SINGLE, Dice, coarsest
from gradsmith.checking.options import AnyFunction, Options
from gradsmith.checking.randomness import with_randomness
from gradsmith.checking.resizing import reductions
from gradsmith.checking.rounding import rounds_to_float32
from gradsmith.checking.run import Crash, is_custom
from gradsmith.checking.subject import Subject
from gradsmith.checking.variations import nearby

#: Above this many entries, probes use a cropped copy, and gradcheck's dense Jacobian is too dear.
SMALL = 400
#: Above this many entries, the example is judged once, and few variations are affordable.
BIG = 20_000


@dataclass(frozen=True)
class Study:
    bench: Bench
    #: The caller's inputs, as they are.
    example: Case
    #: Where probes start from: in float64 and small, as far as the function allows.
    base: Case
    #: The comparisons that count as "on the given inputs".
    given: tuple[tuple[Bench, Case], ...]
    #: The function rounds float64 data to float32, and the reference does not.
    loses_precision: bool

    @property
    def only_built_in(self) -> bool:
        return not any(map(is_custom, self.bench.run(self.base).nodes()))


def prepare(subject: Subject, options: Options, example: Case) -> Study:
    bench = Bench(subject, options, options.reference, options.surrogate, dice=Dice(options.seed))
    small = example
    if example.size > SMALL:
        small = next((c for c in reductions(example, bench.dice) if _works(bench, c)), example)
    low, base = coarsest(example.items) is not DOUBLE, small
    if low:
        with suppress(TypeError):  # Some devices have no float64.
            if _works(bench, small.cast(torch.float64, "float64 inputs")):
                base = small.cast(torch.float64)
    promoted = base is not small

    with suppress(Crash):  # The first comparison meets the same crash, and explains it.
        symmetric = _symmetric_arguments(bench, base)
        base, example = replace(base, symmetric=symmetric), replace(example, symmetric=symmetric)
        bench = _with_guide(bench, base)
        bench = with_randomness(bench, base)

    loses_precision = False
    if coarsest(base.items) is DOUBLE and base.size <= BIG:
        mine = rounds_to_float32(bench, subject.call, base)
        theirs = bench.reference is not None and rounds_to_float32(bench, bench.reference, base)
        if mine or theirs:
            bench = replace(bench, precision=SINGLE)
        # Working in float32 is the usual way to serve lower precisions, so it is no mistake there.
        loses_precision = mine and not theirs and not low

    given = [(bench, example)]
    if promoted:
        given = [(in_low_precision(bench, small), example)]
        if bench.guide is None and (bench.random or example.size > BIG):
            given = []
        if not given or example.size <= BIG:
            given.insert(0, (bench, example.cast(torch.float64)))
    return Study(bench, example, base, tuple(given), loses_precision)


def in_low_precision(bench: Bench, case: Case) -> Bench:
    """A bench for `case`, which is not in float64, once the function is known to be right there."""
    with suppress(Unusable):
        if bench.guide is not None and bench.admit(case) is not None:
            return bench
    if bench.random:
        return replace(bench, reference=None, guide=None)
    truth = _in_float64(bench.subject.call)
    return replace(bench, reference=truth, guide=truth)


def _in_float64(function: AnyFunction) -> AnyFunction:
    def promote(value: Any) -> Any:
        if not is_continuous(value):
            return value
        return value.to(torch.complex128 if value.is_complex() else torch.float64)

    return lambda *args: function(*tree_map(promote, args))


def _works(bench: Bench, case: Case) -> bool:
    """Whether both sides accept `case`. Their results may still differ."""
    try:
        bench.admit(case)
        run = bench.run(case)
        if bench.options.order:
            run.backward(bench.upstream(run))
    except (Unusable, Crash):
        return False
    return True


def _symmetric_arguments(bench: Bench, case: Case) -> frozenset[int]:
    """Symmetric matrices of which only one triangle is read, as in `cholesky` and `eigh`.

    Their gradient is defined for symmetric changes alone.
    """
    found = set()
    for i in case.wrt:
        x = case.items[i]
        if x.dim() < 2 or not 1 < x.shape[-1] == x.shape[-2] or not bench.same(x, x.mH):
            continue
        centre = bench.run(case, bench.reference)
        bump = bench.dice.uniform(x, 0.01, 0.02) * x.abs().mean()
        read = []
        for triangle in (bump.triu(1), bump.tril(-1)):
            moved = bench.run(case.changed({i: x + triangle}), bench.reference)
            read.append(not bench.same_outputs(centre, moved))
        if sum(read) == 1:
            found.add(i)
    return frozenset(found)


def _with_guide(bench: Bench, case: Case) -> Bench:
    """Trust the reference's autograd if it has one for every output that needs it."""
    if bench.guide is not None or bench.reference is None or not bench.options.order:
        return bench
    model = bench.run(case, bench.reference)
    floats = [k for k, out in enumerate(model.outputs) if is_continuous(out)]
    untracked = [k for k in floats if not model.tracked(k)]
    if untracked == floats:
        return bench
    if untracked:
        with suppress(Crash, IndexError):
            run, moved = bench.run(case), bench.run(nearby(case, bench.dice), bench.reference)
            for k in untracked:
                if run.tracked(k) and not torch.equal(model.outputs[k], moved.outputs[k]):
                    return bench
    model.backward(bench.upstream(model))
    return replace(bench, guide=bench.reference)

"""When no cause is confirmed: the smallest input that still fails, and its Jacobian."""

from collections.abc import Iterator
from contextlib import suppress

import torch

from gradsmith.checking.bench import Bench
from gradsmith.checking.case import Case
from gradsmith.checking.causes.jacobians import jacobian, to_show
from gradsmith.checking.causes.sums import is_shuffled
from gradsmith.checking.causes.wording import advice, arguments, evidence, setting
from gradsmith.checking.mismatch import Unusable, WrongGradient
from gradsmith.checking.numbers import peak
from gradsmith.checking.report import Finding
from gradsmith.checking.resizing import reshaped, resized, shapes_note, sizes

_ATTEMPTS = 100


def wrong_formula(bench: Bench, seen: WrongGradient) -> Finding:
    small = _shrunk(bench, seen)
    shown = arguments(small.case)
    return Finding(
        "wrong-formula",
        f"{bench.subject.backward} gives the wrong gradient for {seen.case.names[seen.position]}.",
        (
            setting(seen.case),
            "The smallest failing input that was found"
            + (":" if shown else f" has {shapes_note(small.case)}."),
            *shown,
            evidence(bench, small),
            _pattern(bench, seen) or _pattern(bench, small),
        ),
        advice(
            bench,
            "differentiate forward by hand at this input, and compare it with backward term by "
            "term.",
            "work out the surrogate's slope at this input, and compare it with backward.",
        ),
        jacobian=to_show(bench, small),
    )


def _severity(seen: WrongGradient) -> float:
    actual, expected = seen.actual[seen.position], seen.expected[seen.position]
    return peak(actual - expected) / (max(peak(actual), peak(expected)) or 1.0)


def _shrunk(bench: Bench, seen: WrongGradient) -> WrongGradient:
    i, attempts = seen.position, iter(range(_ATTEMPTS))
    # An error that has shrunk out of sight would read like rounding.
    plain = min(0.05, _severity(seen) / 2)

    def still_fails(case: Case) -> WrongGradient | None:
        with suppress(Unusable):
            again = bench.judge(case)
            if isinstance(again, WrongGradient) and again.position == i and not again.tie:
                return again if _severity(again) >= plain else None
        return None

    while True:
        tries = (still_fails(c) for c, _ in zip(_smaller(bench, seen.case), attempts, strict=False))
        smaller = next(filter(None, tries), None)
        if smaller is None:
            break
        seen = smaller
    for scale in (10, 1000):
        rounded = seen.case.mapped(lambda x, s=scale: x if x.is_complex() else (x * s).round() / s)  # type: ignore[misc]
        if tidy := still_fails(rounded):
            return tidy
    return seen


def _smaller(bench: Bench, case: Case) -> Iterator[Case]:
    tensors = case.tensors()
    for axis in range(-max(t.dim() for t in tensors.values()), 0):
        cut = {
            i: list(t.shape) for i, t in tensors.items() if t.dim() >= -axis and t.shape[axis] > 1
        }
        for shape in cut.values():
            shape[axis] = 1
        if cut:
            yield reshaped(case, cut, bench.dice)
    for n in reversed(sizes(case)):
        for new in dict.fromkeys([-(-n // 2), n - 1] if n < 8 else [-(-n // 2)]):
            for start in (0, n - new):
                yield resized(case, {n: new}, bench.dice, start)


def _pattern(bench: Bench, seen: WrongGradient) -> str:
    """A regularity in the error, if there is one."""
    if is_shuffled(bench, seen):
        return "Your gradient holds the right numbers, in the wrong places."
    matrices = jacobian(bench, seen, limit=32)
    if matrices is None:
        return ""
    yours, expected = matrices
    if bench.options.surrogate is None and not expected.any() and seen.case.size > 2:
        return "The function is flat here. A deliberate slope has to be stated with surrogate=."
    if yours.shape[0] != yours.shape[1] or len(yours) < 2:
        return ""
    mixes = bool(((expected != 0).sum(1) > 1).any())
    if mixes and bench.same(yours, torch.diag(expected.diagonal())):
        return "Only the Jacobian's diagonal is there, but each output depends on several inputs."
    if bench.same(yours, expected.T):
        return (
            "Your Jacobian is the right one transposed: it moves gradients as forward moves values."
        )
    return ""

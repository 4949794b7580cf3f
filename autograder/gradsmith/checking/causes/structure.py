"""Causes of a wrong gradient that show in how it relates to the right one."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from torch import Tensor

from gradsmith.checking.bench import Bench
from gradsmith.checking.case import Case, is_continuous
from gradsmith.checking.causes.jacobians import to_show
from gradsmith.checking.causes.wording import advice, evidence, number, setting
from gradsmith.checking.mismatch import Unusable, WrongGradient
from gradsmith.checking.numbers import inner
from gradsmith.checking.report import Finding
from gradsmith.checking.run import Crash, Upstream
from gradsmith.checking.variations import nearby


def _right(bench: Bench, case: Case, upstream: Upstream, i: int) -> Tensor:
    seen = bench.judge(case, upstream)
    if isinstance(seen, WrongGradient):
        return seen.expected[i]
    if seen is not None:
        raise Unusable("The function fails in another way here.")
    return bench.gradients(case, upstream)[i]


def constant_ratio(bench: Bench, seen: WrongGradient) -> float | None:
    """The number by which the gradient is off, if it is the same everywhere."""
    i = seen.position
    actual, expected = seen.actual[i], seen.expected[i]
    ratio = inner(actual, expected) / (inner(expected, expected) or 1.0)
    if not ratio or not bench.same(actual / ratio, expected):
        return None
    # With one entry any ratio fits, so it has to hold at other values too.
    try:
        other = nearby(seen.case, bench.dice)
        right = _right(bench, other, seen.upstream, i)
    except Unusable:
        return ratio if int(expected.count_nonzero()) > 2 else None
    return ratio if bench.same(bench.gradients(other, seen.upstream)[i] / ratio, right) else None


def wrong_sign_or_factor(bench: Bench, seen: WrongGradient) -> Finding | None:
    ratio = constant_ratio(bench, seen)
    if ratio is None:
        return None
    who, name = bench.subject.backward, seen.case.names[seen.position]
    if abs(ratio + 1) < 1e-4:
        return Finding(
            "wrong-sign",
            f"{who} has the wrong sign for {name}.",
            (setting(seen.case), evidence(bench, seen), "Every entry is the right one, negated."),
            advice(
                bench,
                f"ask whether the output rises or falls as {name} rises.",
                "take the sign from the surrogate rule, and not from forward.",
            ),
        )
    size = f"{number(ratio, 6)} times the right one"
    if abs(ratio) < 0.6 and abs(1 / ratio - round(1 / ratio)) < 1e-4:
        size = f"the right one divided by {round(1 / ratio)}"
    return Finding(
        "wrong-factor",
        f"{who} is off by a constant factor for {name}.",
        (
            setting(seen.case),
            evidence(bench, seen),
            f"Every entry is {size}.{_familiar(seen, abs(ratio))}",
        ),
        advice(
            bench,
            "look for a constant that forward multiplies or divides by, or that differentiating "
            "brings down.",
            "compare the constants in backward with those in the surrogate rule.",
        ),
    )


def _familiar(seen: WrongGradient, ratio: float) -> str:
    """Point out where else the factor appears."""
    case = seen.case
    known = {
        f"{n} is": v for n, v in zip(case.names, case.items, strict=True) if type(v) in (int, float)
    }
    known[f"the number of entries in {case.names[seen.position]} is"] = seen.actual[
        seen.position
    ].numel()
    for words, value in known.items():
        if value and min(abs(ratio / abs(value) - 1), abs(ratio * abs(value) - 1)) < 1e-4:
            return f" Here {words} {number(value)}."
    return ""


def missing_conjugate(bench: Bench, seen: WrongGradient) -> Finding | None:
    i = seen.position
    if not seen.actual[i].is_complex():
        return None
    mirrored = [None if grad is None else grad.conj().resolve_conj() for grad in seen.upstream]
    if not bench.same(seen.actual[i], _right(bench, seen.case, mirrored, i).conj().resolve_conj()):
        return None
    return Finding(
        "missing-conjugate",
        f"{bench.subject.backward} leaves out a complex conjugate for {seen.case.names[i]}.",
        (evidence(bench, seen), "torch multiplies grad_output by the conjugate of the derivative."),
        "conjugate the local derivative, and not grad_output.",
    )


def missing_transpose(bench: Bench, seen: WrongGradient) -> Finding | None:
    each = (_missing_transpose(bench, replace(seen, wrong={i: w})) for i, w in seen.wrong.items())
    return next(filter(None, each), None)


def _applies_forwards_matrix(bench: Bench, seen: WrongGradient) -> bool:
    """Whether backward computes J v, where it should compute J^T v: then u . J v = v . J^T u."""
    i, (v, *others) = seen.position, seen.upstream
    matrices = sum(tensor.dim() > 1 for tensor in seen.case.tensors().values())
    if matrices < 2 or others or v is None or v.shape != seen.actual[i].shape:
        return False
    for _ in range(2):
        u = bench.dice.signed(v)
        mine, adjoint = inner(seen.actual[i], u), inner(_right(bench, seen.case, [u], i), v)
        if not mine or abs(mine - adjoint) > 1e-5 * abs(adjoint):
            return False
    return True


def _missing_transpose(bench: Bench, seen: WrongGradient) -> Finding | None:
    case, i = seen.case, seen.position

    def square(tensor: Tensor | None) -> bool:
        return tensor is not None and tensor.dim() > 1 and tensor.shape[-1] == tensor.shape[-2] > 1

    def candidates() -> Iterator[tuple[str, Tensor]]:
        if square(seen.expected[i]):
            yield "Yours is the transpose of the right gradient.", seen.expected[i].mT
        for n, tensor in case.tensors().items():
            if is_continuous(tensor) and square(tensor):
                with suppress(Unusable, Crash):
                    flipped = case.changed({n: tensor.mT.contiguous()})
                    words = f"Yours would be right if {case.names[n]} were its own transpose."
                    yield words, _right(bench, flipped, seen.upstream, i)
        if any(map(square, seen.upstream)):
            turned = [
                g.mT.contiguous() if g is not None and square(g) else g for g in seen.upstream
            ]
            words = "Yours would be right if grad_output were its own transpose."
            yield words, _right(bench, case, turned, i)
        if _applies_forwards_matrix(bench, seen):
            yield (
                "You apply the matrix that forward applies. It needs its transpose.",
                seen.actual[i],
            )

    for words, candidate in candidates():
        if bench.same(seen.actual[i], candidate):
            return Finding(
                "missing-transpose",
                f"{bench.subject.backward} has a missing or stray transpose for {case.names[i]}.",
                (setting(case), evidence(bench, seen), words),
                "write the operation with indices, and sum over the index of the output.",
                jacobian=to_show(bench, seen),
            )
    return None

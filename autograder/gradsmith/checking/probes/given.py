"""The core verdict: the caller's own inputs."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from torch import Tensor
from torch.autograd.gradcheck import gradcheck

from gradsmith.checking.bench import Bench
from gradsmith.checking.case import Case, flatten, is_continuous
from gradsmith.checking.causes.explain import explain
from gradsmith.checking.causes.jacobians import one_hot
from gradsmith.checking.isolation import seed_everything
from gradsmith.checking.mismatch import Mismatch, Unusable, WrongGradient
from gradsmith.checking.numbers import DOUBLE, coarsest
from gradsmith.checking.report import Finding
from gradsmith.checking.run import Crash, feed
from gradsmith.checking.study import SMALL, Study

_BROKEN_REFERENCE = (
    "The reference's gradient is not the slope of its own values. "
    "If that is deliberate, pass it as surrogate= too."
)


def first_mismatch(study: Study) -> tuple[Bench, Mismatch] | None:
    """Compare values and gradients on the given inputs. Raises `Unusable` if it cannot."""
    for bench, case in study.given:
        if seen := bench.judge(case):
            return bench, seen
    return None


def explain_given(study: Study, bench: Bench, seen: Mismatch) -> Finding:
    if isinstance(seen, WrongGradient) and study.bench.reference_is_refuted(study.base):
        raise Unusable(_BROKEN_REFERENCE)
    if seen.case.size > study.base.size:
        # The same mistake is quicker to examine, and to read about, on the cropped copy.
        with suppress(Unusable):
            if type(small := study.bench.judge(study.base)) is type(seen) and small:
                return explain(study.bench, small)
    return explain(bench, seen)


def has_something_to_differentiate(study: Study) -> None:
    with suppress(Crash):
        outputs = study.bench.run(study.base).outputs
        if not any(is_continuous(out) and out.numel() for out in outputs):
            raise Unusable(f"{study.bench.subject.forward} returns no floating-point values.")


def passes_gradcheck(study: Study) -> Iterator[Finding]:
    """Run gradcheck, and follow up an objection: it also objects to kinks and to rounding."""
    bench, case = study.bench, study.base
    upstream = bench.upstream(bench.admit(case) or bench.run(case))
    rows = sum(grad.numel() for grad in upstream if grad is not None)
    affordable = max(case.size, rows) <= SMALL
    applies = bench.options.surrogate is None and coarsest(case.items, bench.precision) is DOUBLE
    if affordable and applies and _gradcheck(bench, case):
        return
    if bench.reference_is_refuted(case):
        raise Unusable(_BROKEN_REFERENCE)
    every_row = one_hot(upstream) if affordable else []
    for row in every_row[:: len(every_row) // 12 + 1]:
        with suppress(Unusable):
            if seen := bench.judge(case, row):
                yield explain(bench, seen)
                return


def _gradcheck(bench: Bench, case: Case) -> bool:
    def function(*leaves: Tensor) -> tuple[Any, ...]:
        items = case.changed(dict(zip(case.wrt, leaves, strict=True))).items
        seed_everything(bench.options.seed, case.device)
        outputs = flatten(bench.subject.call(*case.arguments(feed(case, items))))
        return tuple(out for out in outputs if is_continuous(out))

    leaves = tuple(case.items[i].contiguous().clone().requires_grad_() for i in case.wrt)
    try:
        return gradcheck(
            function, leaves, rtol=1e-4, raise_exception=False, check_undefined_grad=False
        )
    except (Exception, SystemExit):
        return False

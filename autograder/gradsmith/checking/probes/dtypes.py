"""Probes of precision: float64 must keep its digits, and other dtypes must work."""

from collections.abc import Iterator

import torch

from gradsmith.checking.causes.explain import reproducible
from gradsmith.checking.causes.layout_and_dtype import dtype_finding
from gradsmith.checking.causes.wording import output_name
from gradsmith.checking.compare import Comparison
from gradsmith.checking.context import Context, in_low_precision
from gradsmith.checking.errors import UntestableError
from gradsmith.checking.execution.run import Run
from gradsmith.checking.findings import Finding
from gradsmith.checking.inputs.case import Case
from gradsmith.checking.mismatch import Mismatch
from gradsmith.checking.numerics.tolerances import DOUBLE, coarsest
from gradsmith.checking.probes.probe import Outcome, Passed
from gradsmith.checking.probes.screening import Trial
from gradsmith.checking.probes.trials import Trials
from gradsmith.checking.tensors import in_precision, is_continuous

_UNCLAIMED = 'The example is not in float64. To insist on that, name "dtypes" in vary=.'


def _unclaimed(context: Context, case: Case) -> str:
    """Why a mistake on `case` is only advice, if it is."""
    claimed = coarsest(context.example.items) is DOUBLE or "dtypes" in context.options.insisted
    return "" if claimed or coarsest(case.items) is not DOUBLE else _UNCLAIMED


def keeps_float64_precision(context: Context) -> Iterator[Outcome]:
    if context.loses_precision:
        reason = _unclaimed(context, context.base)
        yield Finding(
            "hard-coded-dtype",
            f"{context.subject.name} rounds float64 data to float32.",
            ("A change of one part in 10^11 is lost, so only about 7 digits are right.", reason),
            "look for a float or a float32, or a new tensor or array in the default dtype.",
            advice=bool(reason),
        )


def follows_the_input_dtype(context: Context) -> Iterator[Outcome]:
    comparison, base, baseline = context.comparison, context.base, context.baseline
    yield from _wrong_output_dtype(context, comparison.admit(base, infinite=True, lean=True))
    in_double = coarsest(base.items) is DOUBLE
    if not base.wrt or (comparison.reference is None and not in_double):
        return
    dtype = torch.float32 if in_double else torch.float64
    try:
        other = base.cast(dtype, f"{dtype} inputs")
    except TypeError:
        raise UntestableError("The device has no float64.") from None
    works_in = base.items[base.wrt[0]].dtype

    def explain(judge: Comparison, seen: Mismatch) -> list[Finding]:
        finding = dtype_finding(judge, seen, f"This does not happen with {works_in} inputs.")
        return [reproducible(judge, finding, seen)]

    model = comparison.admit(other, infinite=True, lean=True)
    trials = Trials(
        context,
        "dtypes",
        kind="hard-coded-dtype",
        # Without a reference, an error may only mean that a constant has the other dtype.
        may_refuse=comparison.reference is None,
        advice=_unclaimed(context, other),
        comparison=in_low_precision(comparison, other) if in_double else comparison,
        explainer=explain,
    )
    trial = Trial(other)
    if baseline and in_double and baseline.upstream:
        upstream = [None if g is None else in_precision(g, dtype) for g in baseline.upstream]
        trial = Trial(other, upstream, 1)
    yield from (outcomes := list(trials.each([trial])))
    if Passed.INPUT in outcomes:
        yield from _wrong_output_dtype(context, model)


def _wrong_output_dtype(context: Context, model: Run | None) -> Iterator[Finding]:
    """`model` is the reference's run."""
    if model is None or not model.case.wrt:
        return
    comparison, case = context.comparison, model.case
    reuse = context.baseline if case is context.base else None
    outputs = reuse.values if reuse else comparison.run(case, lean=True).values
    for k, (mine, right) in enumerate(zip(outputs, model.values, strict=False)):
        if is_continuous(mine) and is_continuous(right) and mine.dtype != right.dtype:
            given, reason = case.items[case.wrt[0]].dtype, _unclaimed(context, case)
            yield Finding(
                "hard-coded-dtype",
                f"{comparison.subject.forward} returns {mine.dtype} for {given} inputs.",
                (f"The {output_name(k, len(outputs))} should be {right.dtype}.", reason),
                "make new tensors and arrays in the dtype of the input.",
                advice=bool(reason),
            )

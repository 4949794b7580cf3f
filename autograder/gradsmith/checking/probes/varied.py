"""Probes that repeat the comparison with other values, scalars and shapes."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from gradsmith.checking.context import Context
from gradsmith.checking.findings import Finding
from gradsmith.checking.inputs import scalars, shapes, values
from gradsmith.checking.inputs.case import Case
from gradsmith.checking.probes.probe import Outcome, Passed
from gradsmith.checking.probes.trials import Trials


def works_for_other_values(context: Context) -> Iterator[Outcome]:
    base, trials = context.base, Trials(context, "values")
    changes = values.value_changes(base, context.comparison.rng) if base.free else []
    cases = (values.with_values(base, change, note) for note, change in changes)
    narrower: list[Case] = []
    for (case, outcomes), (note, change) in zip(trials.outcomes(cases), changes, strict=False):
        yield from outcomes
        if Passed.INPUT not in outcomes and not any(map(_fails, outcomes)):
            # One argument may have a narrow domain. That is no reason to spare the others.
            alone = base.free[:4] if len(base.free) > 1 else ()
            narrower += [values.with_values(base, change, note, i) for i in alone]
            narrower += filter(None, [values.symmetrised(case, base)])
    yield from trials.each(chain(narrower, values.coinciding_arguments(base)))


def _fails(outcome: Outcome) -> bool:
    return isinstance(outcome, Finding) and not outcome.advice


def works_for_other_parameters(context: Context) -> Iterator[Outcome]:
    comparison, case = context.comparison, context.base.only(context.example.wrt)
    if case.wrt == case.free:
        return
    if (
        case.wrt != context.base.wrt
    ):  # The reference has its own copy of some, which would not move.
        comparison = replace(comparison, reference=None, guide=None)
    other = values.other_parameters(case, comparison.rng)
    yield from Trials(context, "values", comparison=comparison).each([other])


def works_for_other_indices(context: Context) -> Iterator[Outcome]:
    base, invent = context.base, context.options.reference is not None
    cases = chain(values.other_indices(base), values.sentinel_indices(base, invent=invent))
    yield from Trials(context, "values").each(cases)


def works_for_other_scalars(context: Context) -> Iterator[Outcome]:
    base = context.base
    cases = chain(
        scalars.other_scalars(base), scalars.integers_among_indices(base), scalars.other_signs(base)
    )
    yield from Trials(context, "scalars").each(cases)


def works_for_other_sizes(context: Context) -> Iterator[Outcome]:
    crop = [context.wrong_crop] if context.wrong_crop else []
    cases = chain(crop, shapes.other_sizes(context.base, context.comparison.rng))
    yield from Trials(context, "sizes").each(cases)


def works_for_other_ranks(context: Context) -> Iterator[Outcome]:
    yield from Trials(context, "ranks").each(
        shapes.other_ranks(context.base, context.comparison.rng)
    )


def works_with_broadcasting(context: Context) -> Iterator[Outcome]:
    cases = shapes.other_broadcasts(context.base, context.comparison.rng)
    yield from Trials(context, "broadcasting").each(cases)

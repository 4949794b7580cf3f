"""The labelled cases: every mistake named, and no right Function faulted."""

import pytest
import torch

from cases import REPAIRED, RIGHT, WRONG, field_functions
from functions import kinds, mistakes_in
from gradsmith import diagnose

SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 20))]


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


def examine(case, *, aided=True, dtype=torch.float64, **options):
    inputs = [
        x.detach().to(dtype).requires_grad_() if getattr(x, "requires_grad", False) else x
        for x in case.make_inputs()
    ]
    reference = case.reference if aided else None
    return diagnose(case.fn, *inputs, reference=reference, order=case.order, **options)


@pytest.mark.parametrize("seed", SEEDS)
@each(WRONG)
def test_the_mistake_is_named_first_and_briefly(case, seed):
    report = examine(case, seed=seed)
    assert not report.ok
    assert kinds(report)[0] == case.mistake
    assert len(str(report.findings[0]).splitlines()) <= 12


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("aided", [True, False], ids=["reference", "alone"])
@each(RIGHT + REPAIRED)
def test_right_code_gets_no_finding(case, aided, seed):
    report = examine(case, aided=aided, seed=seed)
    assert report.ok and mistakes_in(report) == []


@pytest.mark.parametrize("aided", [True, False], ids=["reference", "alone"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@each(RIGHT + REPAIRED)
@pytest.mark.in_ci
def test_right_code_passes_with_low_precision_examples(case, dtype, aided):
    # These need NumPy or LAPACK, which have no bfloat16.
    if dtype == torch.bfloat16 and case.name.removeprefix("Repaired") in {
        "Arcsinh",
        "Arctan",
        "Square",
        "LogDeterminant",
    }:
        dtype = torch.float32
    report = examine(case, aided=aided, dtype=dtype)
    assert report.ok and mistakes_in(report) == []


# Only a reference can say what dtype an output should have, or that it is a constant.
@each([case for case in WRONG if case.name not in {"FadeIn", "ReluWithMask"}])
def test_finite_differences_alone_catch_the_mistake(case):
    assert not examine(case, aided=False).ok


# Rounding to float32 is no mistake when the example is float32.
@each([case for case in WRONG if case.name != "Arctan"])
def test_the_mistake_is_named_from_a_float32_example(case):
    assert kinds(examine(case, dtype=torch.float32))[:1] == [case.mistake]


@pytest.mark.parametrize("seed", [pytest.param(0, marks=pytest.mark.in_ci), *SEEDS[1:5]])
@each(field_functions.CASES)
def test_a_pattern_from_published_code_gets_its_verdict(case, seed):
    report = diagnose(case.fn, *case.make_inputs(), **case.options, seed=seed)
    verdicts = {"ok": report.ok, "fails": not report.ok, "reported": bool(report.findings)}
    assert verdicts.get(case.expect, not report.ok and kinds(report)[0:1] == [case.expect])


@pytest.mark.parametrize("require", [None, {"wrong-formula"}], ids=["all", "formula"])
@each(WRONG + RIGHT)
@pytest.mark.in_ci
def test_leaving_out_the_advice_keeps_every_failure(case, require):
    whole, brief = (examine(case, require=require, advice=advice) for advice in (True, False))
    assert brief.findings == tuple(finding for finding in whole.findings if not finding.advice)


@each(WRONG)
def test_one_mistake_is_one_finding(case):
    assert [f.kind for f in examine(case).findings if not f.advice] == [case.mistake]

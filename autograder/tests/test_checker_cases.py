"""The labelled cases: every mistake named, and no right Function faulted."""

import pytest
import torch

from cases import REPAIRED, RIGHT, WRONG
from functions import kinds
from gradsmith import diagnose

SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 20))]


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


def examine(case, *, aided=True, dtype=torch.float64, seed=0):
    inputs = [
        x.detach().to(dtype).requires_grad_() if getattr(x, "requires_grad", False) else x
        for x in case.make_inputs()
    ]
    reference = case.reference if aided else None
    return diagnose(case.fn, *inputs, reference=reference, order=case.order, seed=seed)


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
    assert examine(case, aided=aided, seed=seed).findings == ()


@pytest.mark.parametrize("aided", [True, False], ids=["reference", "alone"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@each(RIGHT + REPAIRED)
def test_right_code_passes_with_low_precision_examples(case, dtype, aided):
    # These need NumPy or LAPACK, which have no bfloat16.
    if dtype == torch.bfloat16 and case.name.removeprefix("Repaired") in {
        "Arcsinh",
        "Arctan",
        "Square",
        "LogDeterminant",
    }:
        dtype = torch.float32
    assert examine(case, aided=aided, dtype=dtype).findings == ()


# Only a reference can say what dtype an output should have, or that it is a constant.
@each([case for case in WRONG if case.name not in {"FadeIn", "ReluWithMask"}])
def test_finite_differences_alone_catch_the_mistake(case):
    assert not examine(case, aided=False).ok


# Rounding to float32 is no mistake when the example is float32.
@each([case for case in WRONG if case.name != "Arctan"])
def test_the_mistake_is_named_from_a_float32_example(case):
    assert kinds(examine(case, dtype=torch.float32))[:1] == [case.mistake]

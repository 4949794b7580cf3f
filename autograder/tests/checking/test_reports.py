"""What a check says, and that it leaves no trace."""

import json
import os
import pickle
import random
import sys
import warnings

import numpy as np
import pytest
import torch

from cases import WRONG, mistakes
from functions import SIN, function, sample
from gradsmith import GradientError, check, diagnose

x = sample(3, 4)


def test_check_returns_none_or_raises_an_assertion_error_with_the_report():
    assert check(SIN, x) is None
    with pytest.raises(AssertionError) as caught:
        check(mistakes.Modulate, x, sample(3, 4, seed=1))
    error = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(error, GradientError) and not error.report.ok
    assert "amplitude is in the place of phase" in str(error)
    assert error._render_traceback_() == str(error.report).splitlines()


def test_an_exception_shows_the_authors_line_and_no_torch_frames():
    def backward(grad, x):
        return torch.nn.functional.softmax(grad, dim=7)

    text = str(diagnose(function(torch.sin, backward), x))
    assert "IndexError: Dimension out of range" in text
    assert "return torch.nn.functional.softmax(grad, dim=7)" in text
    assert "functional.py" not in text and len(text.splitlines()) <= 6


def test_a_wrong_formula_shows_a_small_jacobian_in_every_form():
    report = diagnose(mistakes.Softmax, x, reference=lambda x: x.softmax(-1))
    jacobian = json.loads(report.to_json())["findings"][0]["jacobian"]
    assert jacobian["columns"] == ["x[0, 0]", "x[0, 1]"]
    assert jacobian["yours"][0][1] == 0 > jacobian["expected"][0][1]
    for form in (str(report), report._repr_html_()):
        assert "yours" in form and "expected" in form and "difference" in form


def test_text_from_the_function_is_escaped_and_bounded():
    def forward(x):
        raise ValueError("<script>alert(1)</script>\x1b[2J" + "long " * 10_000)

    report = diagnose(function(forward, None, "<img src=x>"), x)
    html = report._repr_html_()
    assert "<script" not in html and "<img" not in html and "&lt;script&gt;" in html
    assert "\x1b" not in str(report) and len(str(report)) < 1000


def test_warnings_and_stderr_are_reported_and_cost_nothing(capfd):
    def forward(x):
        warnings.warn("slow", stacklevel=1)
        print("from Python", file=sys.stderr)
        os.write(2, b"from C\n")
        print("debugging")
        return x.sin()

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        report = diagnose(function(forward, lambda g, x: g * x.cos()), x, reference=torch.sin)
    assert report.ok and report.warnings == ("slow", "from Python", "from C")
    assert capfd.readouterr() == ("debugging\n", "")


def state():
    return [
        torch.get_rng_state().tolist(),
        np.random.get_state()[1].tolist(),
        random.getstate(),
        torch.get_default_dtype(),
        torch.is_grad_enabled(),
        torch.is_anomaly_enabled(),
        torch.get_num_threads(),
    ]


@pytest.mark.parametrize("case", WRONG, ids=lambda case: case.name)
def test_no_trace_is_left_and_the_report_repeats(case):
    inputs = case.make_inputs()
    inputs[0].grad = torch.ones_like(inputs[0])
    before = state()
    first = diagnose(case.fn, *inputs, reference=case.reference, order=case.order)
    assert state() == before
    for used, fresh in zip(inputs, case.make_inputs(), strict=True):
        assert not torch.is_tensor(used) or (torch.equal(used, fresh) and used._version == 0)
    assert bool((inputs[0].grad == 1).all())
    torch.rand(3)
    assert (
        diagnose(case.fn, *inputs, reference=case.reference, order=case.order).to_json()
        == first.to_json()
    )


def test_a_function_cannot_change_the_callers_settings():
    def forward(x):
        torch.set_default_dtype(torch.float64)
        torch.manual_seed(1)
        return x.sin()

    before = state()
    assert diagnose(function(forward, lambda g, x: g * x.cos()), x).ok
    assert state() == before


@pytest.mark.parametrize(
    "mode", [torch.no_grad, torch.inference_mode, torch.autograd.detect_anomaly]
)
@pytest.mark.filterwarnings("ignore:Anomaly Detection")
def test_the_callers_mode_does_not_change_the_verdict(mode):
    with mode():
        inputs, before = torch.linspace(-1, 2, 5), state()
        assert diagnose(SIN, inputs).ok
        assert diagnose(mistakes.FourthPower, inputs).findings[0].kind == "non-finite-gradient"
        assert state() == before


# The two left out make tensors on the default device in their own backward.
@pytest.mark.parametrize(
    "case", [c for c in WRONG if c.name not in ("Arctan", "RedrawnDropout")], ids=lambda c: c.name
)
def test_new_tensors_follow_the_inputs_device_and_not_the_default(case):
    """With "meta" as the default, a tensor made without naming a device has no values."""

    def on_cpu(call):
        def wrapped(*inputs):
            with torch.device("cpu"):
                return call(*inputs)

        return wrapped

    inputs = case.make_inputs()
    with torch.device("meta"):
        report = diagnose(
            on_cpu(case.fn), *inputs, reference=on_cpu(case.reference), order=case.order
        )
    assert report.findings[0].kind == case.mistake

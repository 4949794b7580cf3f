"""A report says what ran and what did not, hides no mistake, and can be reproduced."""

import json
import re
import threading
import warnings

import pytest
import torch
import torch.nn.functional as F

from cases import WRONG, mistakes
from functions import SIN, function, kinds, sample
from gradsmith import CannotJudge, GradientWarning, Report, check, diagnose
from gradsmith.checking import runner
from gradsmith.checking.probes.probe import Passed, Probe

x = sample(3, 4)


def skipped(report):
    return {entry.what: entry.reason for entry in report.skipped}


def test_without_a_reference_the_values_are_not_claimed():
    report = diagnose(SIN, x)
    assert "values" not in report.checked and "no reference" in skipped(report)["the values"]
    assert "Not checked: the values" in str(report) and "Not checked" in report._repr_html_()
    assert Report._from_json(report.to_json()) == report


def test_a_probe_that_forward_refuses_is_listed():
    def forward(x):
        assert x.dim() == 2, "matrices only"
        return x.sin()

    picky = diagnose(function(forward, lambda g, x: g * x.cos()), x, reference=torch.sin)
    assert picky.ok and "matrices only" in skipped(picky)["other ranks"]
    whole = diagnose(SIN, x, reference=torch.sin)
    assert whole.skipped == ()
    assert "right on the example" in diagnose(SIN, x, reference=torch.sin, order=0, vary=()).checked


@pytest.mark.parametrize(
    ("subject", "example"),
    [
        (lambda x: x.detach().sign(), x),
        (lambda x: torch.ones(3), x),
        (SIN, torch.ones(0, 3)),
    ],
)
def test_if_nothing_was_differentiated_that_is_no_pass(subject, example):
    with pytest.raises(CannotJudge):
        diagnose(subject, example)


def test_an_empty_example_that_breaks_backward_fails():
    subject = function(torch.sin, lambda g, x: (g * x.cos()).reshape(len(x), -1))
    assert kinds(diagnose(subject, torch.ones(0, 3))) == ["exception"]


@pytest.mark.parametrize("reference", [torch.sin, None])
@pytest.mark.parametrize(
    "holds",
    [lambda g, x: x.dim() < 3, lambda g, x: g.is_contiguous(), lambda g, x: x.abs().max() < 20],
)
def test_an_assert_in_backward_is_no_refusal(holds, reference):
    def backward(g, x):
        assert holds(g, x)
        return g * x.cos()

    assert not diagnose(function(torch.sin, backward), x, reference=reference).ok


@pytest.mark.parametrize(
    ("backward", "found"),
    [
        (lambda g, a, b: (-g * b, 2 * g * a), {"wrong-sign", "wrong-factor"}),
        (lambda g, a, b: (-g * b, g * a * b / b), {"wrong-sign", "non-finite-gradient"}),
        (
            lambda g, a, b: (-g * b, g.view(-1).view(g.shape) * a),
            {"wrong-sign", "assumes-contiguous"},
        ),
        (
            lambda g, a, b: (g * b * a / a, g * a * (a.dim() < 3)),
            {"non-finite-gradient", "missing-gradient"},
        ),
    ],
)
def test_one_finding_does_not_hide_another(backward, found):
    subject = function(torch.mul, backward)
    report = diagnose(subject, x, sample(3, 4, seed=1), reference=torch.mul)
    assert {finding.kind for finding in report.findings if not finding.advice} >= found


def test_a_wrong_forward_hides_no_mistake_in_backward_and_invents_none():
    def found(backward):
        return kinds(diagnose(function(torch.cos, backward), x, reference=torch.sin))

    assert found(lambda g, x: x.cos()) == ["wrong-forward", "ignores-grad-output"]
    assert found(lambda g, x: g * x.cos()) == found(lambda g, x: -g * x.sin()) == ["wrong-forward"]


def test_a_better_name_for_the_cause_does_not_excuse_a_wrong_gradient():
    report = diagnose(mistakes.TemperedSigmoid, x, 1.0, require={"wrong-formula"})
    assert not report.ok and kinds(report) == ["wrong-factor"]
    assert diagnose(mistakes.TemperedSigmoid, x, 1.0, require={"exception"}).ok


def test_a_new_probe_does_not_change_what_the_others_try(monkeypatch):
    def greedy(context):
        context.comparison.rng.weights(x)
        torch.rand(5)
        yield Passed.INPUT

    def report():
        return diagnose(mistakes.Huber, 0.2 * x.tanh(), reference=mistakes.huber)

    before, probes_for = report(), runner.probes_for
    monkeypatch.setattr(runner, "probes_for", lambda o: [Probe("new", greedy), *probes_for(o)])
    assert not before.ok and report() == before


def test_a_fault_in_a_probe_is_no_pass(monkeypatch):
    monkeypatch.setattr(runner, "probes_for", lambda _: [Probe("new", lambda _: [1 / 0])])
    with pytest.raises(CannotJudge, match="The checker itself failed"):
        diagnose(SIN, x)


SENTENCE = r"(?:gradient at|At) (\w+)(\[[\d, ]+\])? = .*should be (\S+?)\.(?: Yours is (\S+)\.)?$"


def test_the_numbers_in_a_finding_follow_from_what_it_shows():
    reproduced = 0
    for case in WRONG:
        report = diagnose(case.fn, *case.make_inputs(), reference=case.reference, order=case.order)
        finding = report.findings[0]
        for said in filter(None, (re.search(SENTENCE, line) for line in finding.details)):
            made = {}
            exec(finding.reproduction, {"torch": torch}, made)
            upstream = [made.pop(name) for name in list(made) if name.startswith("grad_output")]
            for call, number in ((case.reference, said[3]), (case.fn, said[4])):
                (grad,) = torch.autograd.grad(
                    call(*made.values()), made[said[1]], upstream, materialize_grads=True
                )
                value = eval(f"grad{said[2] or ''}", {"grad": grad}).item()
                assert number is None or value == pytest.approx(float(number), 1e-3, 1e-9)
            reproduced += 1
    assert reproduced >= 12


def test_softplus_has_a_slope_of_1_at_1000():
    said = str(diagnose(mistakes.Softplus, torch.tensor([0.0, 1000.0]), reference=F.softplus))
    assert "At x[1] = 1000, with grad_output = 1 throughout, the gradient should be 1." in said


def test_a_pass_with_advice_does_not_claim_every_input():
    report = diagnose(mistakes.Softplus, x, reference=F.softplus, require=())
    assert report.ok and re.search(r"right on \d+ of the inputs", report.checked)


def test_advice_is_a_warning_at_the_callers_line():
    with pytest.warns(GradientWarning, match="keeps x in ctx.x") as caught:
        check(mistakes.CauchyLoss, x, require=())
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        check(mistakes.CauchyLoss, x, require=(), advice=False)
        check(SIN, x)


def test_a_report_from_before_skips_were_listed_still_opens():
    data = json.loads(diagnose(mistakes.Cosine, x).to_json())
    del data["skipped"], data["findings"][0]["reproduction"]
    assert "wrong sign" in str(Report._from_json(json.dumps(data)))


def test_two_threads_get_the_reports_that_each_gets_alone():
    def report(case):
        return diagnose(case.fn, *case.make_inputs(), reference=case.reference).to_json()

    cases = [c for c in mistakes.CASES if c.name in ("Dropout", "RedrawnDropout", "Softsign")] * 2
    alone, together = list(map(report, cases)), {}
    before = torch.get_rng_state().tolist(), list(warnings.filters)
    threads = [
        threading.Thread(target=lambda n=n: together.update({n: report(cases[n])}))
        for n in range(len(cases))
    ]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert [together[n] for n in range(len(cases))] == alone
    assert (torch.get_rng_state().tolist(), list(warnings.filters)) == before

"""Right code in awkward forms passes, and what cannot be judged is not called wrong."""

import numpy as np
import pytest
import scipy.special
import torch
import torch.nn.functional as F
from torch.autograd import Function

from functions import SIN, function, kinds, sample
from gradsmith import CannotJudge, GradientError, diagnose

x = sample(3, 4)
kinked = torch.tensor([-1.0, 0.0, 2.0, 0.0], dtype=torch.float64)
AIDED = pytest.mark.parametrize("aided", [True, False], ids=["reference", "alone"])


@AIDED
@pytest.mark.parametrize("slope", [0.0, 0.3, 1.0])
def test_any_subgradient_passes(slope, aided):
    relu = function(torch.relu, lambda g, x: g * ((x > 0) + slope * (x == 0).to(x.dtype)))
    assert diagnose(relu, kinked, reference=torch.relu if aided else None).findings == ()


def test_a_slope_outside_the_subgradients_fails():
    relu = function(torch.relu, lambda g, x: g * ((x > 0) + 2 * (x == 0)))
    assert not diagnose(relu, kinked, reference=torch.relu).ok


@AIDED
def test_another_choice_among_ties_passes(aided):
    def last_maximum(x):
        return x.shape[-1] - 1 - x.flip(-1).argmax(-1, keepdim=True)

    subject = function(
        lambda x: (x.amax(-1, keepdim=True), last_maximum(x)),
        lambda g, _, x: torch.zeros_like(x).scatter(-1, last_maximum(x), g),
    )
    reference = (lambda x: tuple(x.max(-1, keepdim=True))) if aided else None
    assert diagnose(subject, torch.ones(2, 3), reference=reference).findings == ()


def dropout(draw, scale=2):
    class Dropout(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mask = draw(x)
            return x * ctx.mask * scale

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.mask * scale

    return Dropout


@pytest.mark.parametrize(
    "draw",
    [lambda x: torch.rand_like(x) > 0.5, lambda x: torch.as_tensor(np.random.rand(*x.shape) > 0.5)],
)
def test_a_random_function_may_draw_in_its_own_way_but_must_have_the_right_distribution(draw):
    assert diagnose(dropout(draw), x, reference=F.dropout).findings == ()
    assert kinds(diagnose(dropout(draw, scale=1), x, reference=F.dropout)) == ["wrong-forward"]


def test_a_reference_without_a_gradient_is_differenced():
    def j0(x):
        return torch.as_tensor(scipy.special.j0(x.detach().numpy()))

    def j1(x):
        return torch.as_tensor(scipy.special.j1(x.detach().numpy()))

    assert diagnose(function(j0, lambda g, x: -g * j1(x)), x, reference=j0).findings == ()
    assert kinds(diagnose(function(j0, lambda g, x: g * j1(x)), x, reference=j0)) == ["wrong-sign"]


@AIDED
def test_complex_inputs(aided):
    z, reference = sample(2, 3, dtype=torch.complex128), torch.sin if aided else None
    right = function(torch.sin, lambda g, z: g * z.cos().conj())
    assert diagnose(right, z, reference=reference, order=2).findings == ()
    assert diagnose(right, z.to(torch.complex64), reference=reference).findings == ()
    assert kinds(diagnose(SIN, z, reference=reference)) == ["missing-conjugate"]


def test_optional_arguments_and_constants():
    def forward(x, target, weight):
        return (x - target) ** 2 * (1 if weight is None else weight)

    subject = function(
        forward, lambda g, x, t, w: (2 * g * (x - t) * (1 if w is None else w), None, None)
    )
    assert diagnose(subject, x, torch.ones(3, 4), None, reference=forward).findings == ()


def test_a_module_with_float32_weights_is_judged_in_float32():
    layer = torch.nn.Linear(4, 2)
    assert diagnose(layer, x.float()).findings == ()
    assert layer.weight.grad is None
    doubled = function(layer, lambda g, x: 2 * g @ layer.weight)
    assert kinds(diagnose(doubled, x.float(), reference=layer)) == ["wrong-factor"]


def test_a_stated_refusal_is_a_limit_and_not_a_mistake():
    def forward(x):
        if x.dtype != torch.float64 or not x.is_contiguous() or x.dim() != 2:
            raise ValueError("contiguous float64 matrices only")
        return x.sin()

    assert (
        diagnose(function(forward, lambda g, x: g * x.cos()), x, reference=torch.sin).findings == ()
    )


def test_an_infinite_output_that_the_reference_shares_is_fine():
    masked = torch.tensor([[0.5, -torch.inf, 1.0]], dtype=torch.float64)
    reference = torch.nn.LogSoftmax(-1)
    subject = function(reference, lambda g, x: g - x.softmax(-1) * g.sum(-1, keepdim=True))
    assert diagnose(subject, masked, reference=reference).findings == ()


@pytest.mark.slow
def test_a_solver_that_never_converges_on_a_varied_input_is_abandoned():
    def forward(x):
        while x.dtype == torch.float32:
            pass
        return x.sin()

    assert diagnose(function(forward, lambda g, x: g * x.cos()), x, reference=torch.sin).ok


@pytest.mark.parametrize(
    ("subject", "inputs", "reference", "words"),
    [
        (SIN, [x], lambda x: x.no_such_method(), "The reference raised AttributeError"),
        (SIN, [x], torch.log, "The reference returns NaN"),
        (SIN, [kinked.abs()], torch.sqrt, "gradient for x is not finite"),
        (SIN, [x], lambda x: x + (x.sin() - x).detach(), "pass it as surrogate="),
        (SIN, [torch.arange(3)], None, "None of the inputs"),
        (SIN, [x.to_sparse()], None, "not a dense tensor"),
        (torch.argmax, [x], None, "no floating-point values"),
        (lambda x: x * np.random.default_rng().random(), [x], None, "under the same seed"),
    ],
)
def test_cannot_judge(subject, inputs, reference, words):
    with pytest.raises(CannotJudge, match=words) as caught:
        diagnose(subject, *inputs, reference=reference)
    assert not isinstance(caught.value, GradientError | AssertionError)


def raising(error):
    def forward(x):
        raise error

    return function(forward, None)


@pytest.mark.parametrize(
    ("subject", "kind"),
    [
        (raising(CannotJudge("please")), "exception"),
        (raising(SystemExit(0)), "exception"),
        (raising(NotImplementedError()), "not-attempted"),
        (None, "exception"),
        (lambda x: None, "wrong-forward"),
        (lambda x: x.detach().numpy(), "wrong-forward"),
        (lambda x: (x.sin(), x), "wrong-forward"),
        (lambda x: x * torch.nan, "wrong-forward"),
        (lambda x: x.sin().detach(), "missing-gradient"),
        (lambda x: x.sin() + torch.rand(()), "wrong-forward"),
    ],
)
def test_whatever_the_function_does_is_a_finding(subject, kind):
    assert kinds(diagnose(subject, x, reference=torch.sin)) == [kind]


@AIDED
@pytest.mark.in_ci
def test_a_big_example_is_judged_whole(aided):
    big, reference = sample(300, 400), torch.sin if aided else None

    def wrong_far_out(grad, x):
        result = grad * x.cos()
        result.view(-1)[100_000:100_001] += 5
        return result

    assert diagnose(SIN, big, reference=reference).findings == ()
    report = diagnose(
        function(torch.sin, lambda g, x: wrong_far_out(g.contiguous(), x.contiguous())),
        big,
        reference=reference,
    )
    assert not report.ok and "x[250, 0]" in str(report)


def test_an_infinite_output_needs_no_reference():
    masked = torch.tensor([[0.5, -torch.inf, 1.0]], dtype=torch.float64)
    subject = function(
        torch.nn.LogSoftmax(-1), lambda g, x: g - x.softmax(-1) * g.sum(-1, keepdim=True)
    )
    assert diagnose(subject, masked).ok


def test_a_singular_matrix_has_no_gradient_to_miss():
    def triangle(a):
        return torch.linalg.qr(a).R

    subject = function(triangle, lambda g, a: torch.func.vjp(triangle, a)[1](g))
    assert diagnose(subject, sample(4, 3, seed=1), vary="values").ok

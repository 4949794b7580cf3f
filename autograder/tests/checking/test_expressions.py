"""Random expressions: the right backward always passes, and one 0.05% off never does."""

import pytest
import torch
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from functions import function, sample
from gradsmith import diagnose

UNARY = [
    "{}.sin()", "{}.tanh()", "{}.sigmoid()", "{}.abs()", "{}.relu()", "{}.square()", "(-{})",
    "{}.atan()", "{}.erf()", "{}.softmax(-1)", "{}.cumsum(0)", "{}.flip(-1)", "{}.clamp(-1, 1)",
    "(2.5 * {})", "({}.square() + 1).log()", "({}.square() + 1).sqrt()", "{}.tanh().exp()",
    "{}.amax(-1, keepdim=True)", "{}.mean(0, keepdim=True)", "{}.sort(-1).values",
]  # fmt: skip
BINARY = [
    "({} + {})",
    "({} - {})",
    "({} * {})",
    "({} / (1 + {}.square()))",
    "torch.maximum({}, {})",
]


def combine(parts):
    return st.builds(str.format, st.sampled_from(UNARY), parts) | st.builds(
        str.format, st.sampled_from(BINARY), parts, parts
    )


expressions = combine(st.recursive(st.sampled_from("xy"), combine, max_leaves=5))


def compiled(text, factor):
    def reference(x, y):
        return eval(text, {"torch": torch}, {"x": x, "y": y})

    def backward(grad, *inputs):
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        with torch.enable_grad():
            grads = torch.autograd.grad(reference(*leaves), leaves, grad, materialize_grads=True)
        return tuple(factor * g for g in grads)

    return function(reference, backward), reference


def seeded(examples):
    quiet = list(HealthCheck)
    return settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=quiet,
    )


EFFORT = pytest.mark.parametrize(
    "examples",
    [pytest.param(30, marks=pytest.mark.in_ci), pytest.param(400, marks=pytest.mark.slow)],
)
AIDED = pytest.mark.parametrize("aided", [True, False], ids=["reference", "alone"])


@EFFORT
@AIDED
def test_the_right_backward_passes(aided, examples):
    @seeded(examples)
    @given(expressions, st.integers(0, 1000))
    def holds(text, seed):
        subject, reference = compiled(text, 1)
        inputs = sample(2, 3, seed=seed), sample(2, 3, seed=seed + 1)
        report = diagnose(subject, *inputs, reference=reference if aided else None, seed=seed)
        assert report.findings == ()

    holds()


@EFFORT
@AIDED
def test_a_gradient_scaled_by_1_0005_fails(aided, examples):
    @seeded(examples)
    @given(expressions, st.integers(0, 1000))
    def holds(text, seed):
        subject, reference = compiled(text, 1.0005)
        inputs = sample(2, 3, seed=seed), sample(2, 3, seed=seed + 1)
        jacobians = torch.autograd.functional.jacobian(reference, inputs)
        assume(max(jacobian.abs().max() for jacobian in jacobians) > 1e-3)
        assert not diagnose(subject, *inputs, reference=reference if aided else None, seed=seed).ok

    holds()

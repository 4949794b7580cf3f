"""Modules, containers and checkpoints, as people write them."""

import copy
from collections import namedtuple
from dataclasses import dataclass
from functools import partial

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from functions import SIN, function, kinds, sample
from gradsmith import CannotJudge, diagnose

x = sample(3, 4).detach().float()


@pytest.fixture(autouse=True)
def same_initial_weights():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def product(weight_factor):
    return function(torch.mm, lambda g, x, w: (g.mm(w.T), weight_factor * x.T.mm(g)))


class Layer(nn.Module):
    def __init__(self, weight_factor=1):
        super().__init__()
        self.op, self.weight = product(weight_factor), nn.Parameter(sample(4, 4).detach().float())

    def forward(self, x, gain=1):
        return self.op.apply(x, self.weight) * gain


class Checkpointed(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return checkpoint(self.inner, x, use_reentrant=True)


def twin_of(layer):
    class Plain(Layer):
        def forward(self, x):
            return x @ self.weight

    twin = Plain()
    twin.load_state_dict(layer.state_dict())
    return twin


CALLS = {
    "the module": lambda layer: (layer, None),
    "nested": lambda layer: (nn.Sequential(nn.Tanh(), layer), None),
    "its forward": lambda layer: (layer.forward, None),
    "a lambda": lambda layer: (lambda x: layer(x, gain=2), None),
    "a partial": lambda layer: (partial(layer, gain=2), None),
    "a reentrant checkpoint": lambda layer: (Checkpointed(layer), None),
    "a reference that shares the weight": lambda layer: (layer, lambda x: x @ layer.weight),
    "a twin as the reference": lambda layer: (layer, twin_of(layer)),
    "a reference with a copy": lambda layer: (
        layer,
        partial(lambda w, x: x @ w.to(x.dtype), layer.weight.detach().clone()),
    ),
}


@pytest.mark.parametrize("call", CALLS)
def test_parameters_are_differentiated_and_named(call):
    subject, reference = CALLS[call](Layer())
    report = diagnose(subject, x, reference=reference)
    assert report.ok and "weight" in report.checked
    subject, reference = CALLS[call](Layer(weight_factor=-7))
    first = diagnose(subject, x, reference=reference).findings[0]
    assert first.kind == "wrong-factor" and "weight" in first.summary and not first.advice


def test_a_frozen_parameter_is_not_differentiated():
    report = diagnose(Layer(weight_factor=-7).requires_grad_(False), x)
    assert report.ok and "weight" not in report.checked


def test_a_module_that_takes_only_indices_is_checked():
    assert "weight" in diagnose(nn.Embedding(5, 2), torch.tensor([1, 1, 4])).checked


def test_second_derivatives_reach_the_parameters():
    assert diagnose(Layer(), x, order=2).ok
    layer = Layer()
    layer.op = function(torch.mm, lambda g, x, w: (g.mm(w.detach().T), x.T.mm(g)))
    report = diagnose(layer, x, order=2)
    assert kinds(report)[0] == "broken-double-backward" and "weight" in str(report)


@pytest.mark.parametrize("wrap", [lambda m: m, lambda m: lambda x: m(x), Checkpointed])
def test_a_module_is_left_as_it_was(wrap):
    class Counting(nn.Module):
        calls = 0

        def forward(self, x):
            self.calls += 1
            self.last = x
            return x

    block = nn.Sequential(Layer(), nn.BatchNorm1d(4), Counting())
    block[0].weight.grad = held = torch.ones(4, 4)
    before = copy.deepcopy(block.state_dict())
    places = [tensor.data_ptr() for tensor in block.state_dict().values()]
    assert diagnose(wrap(block), x).ok
    for name, value in block.state_dict().items():
        assert value.dtype == before[name].dtype and torch.equal(value, before[name])
    assert [tensor.data_ptr() for tensor in block.state_dict().values()] == places
    assert block[0].weight.grad is held and bool((held == 1).all()) and block[1].bias.grad is None
    assert all(parameter.requires_grad for parameter in block.parameters())
    assert block[2].calls == 0 and not hasattr(block[2], "last")


def test_buffers_that_backward_moves_are_named():
    report = diagnose(Checkpointed(nn.BatchNorm1d(4)), x)
    moved = next(finding for finding in report.findings if finding.kind == "mutates-buffer")
    assert report.ok and "inner.running_mean" in moved.summary
    assert "mutates-buffer" not in kinds(diagnose(Checkpointed(nn.BatchNorm1d(4).eval()), x))


def test_a_lazy_module_is_refused_in_plain_words():
    with pytest.raises(CannotJudge, match="Call the lazy module once"):
        diagnose(nn.LazyLinear(2), x)


def test_a_parameter_does_not_decide_for_the_other_inputs():
    wrong_for_x = function(torch.mm, lambda g, x, w: (-g.mm(w.T), x.T.mm(g)))
    weight = nn.Parameter(torch.ones(4, 2))
    assert kinds(diagnose(wrong_for_x, x, weight))[0] == "wrong-sign"
    report = diagnose(wrong_for_x, x, weight.detach().requires_grad_())
    assert report.ok and "gradients for y are right" in report.checked


@dataclass(frozen=True)
class Boxed:
    value: torch.Tensor
    label: str = "kept"


@pytest.mark.parametrize("box", [Boxed, namedtuple("Pair", "value label", defaults=["kept"])])
def test_tensors_inside_containers_are_found_and_named(box):
    def through(op):
        return lambda batch: box(op.apply(batch.value), batch.label)

    assert diagnose(through(SIN), box(x), reference=lambda b: box(b.value.sin())).findings == ()
    negated = function(torch.sin, lambda g, x: -g * x.cos())
    assert "wrong sign for batch.value" in str(diagnose(through(negated), box(x)))


def test_a_tensor_that_was_computed_before_the_check_is_not_blamed():
    weight = nn.Parameter(torch.ones(4, dtype=torch.float64))
    doubled = 2 * weight
    report = diagnose(lambda x: SIN.apply(x * doubled + weight), x.double())
    assert report.ok and "computed earlier" in str(report) and weight.grad is None


def test_parameters_are_tried_away_from_the_values_that_they_start_with():
    block = nn.Sequential(Layer(weight_factor=-7), nn.Linear(4, 2))
    nn.init.zeros_(block[1].weight)
    assert diagnose(block, x, vary=()).ok
    assert "0.weight" in diagnose(block, x).findings[0].summary


def test_none_for_a_parameter_fails_through_a_lambda_too():
    layer = Layer()
    layer.op = function(torch.mm, lambda g, x, w: (g.mm(w.T), None))
    assert kinds(diagnose(lambda x: layer(x), x))[0] == "missing-gradient"


def test_parameters_that_finite_differences_would_misjudge_are_listed_as_skipped():
    normed = nn.utils.spectral_norm(nn.Linear(4, 3))
    report = diagnose(normed, x)
    assert report.ok and "gradients for input are" in str(report) and "after eval()" in str(report)
    assert "weight_orig" in diagnose(normed.eval(), x).checked
    table = nn.Sequential(nn.Embedding(3, 4, padding_idx=0), Layer())
    report = diagnose(table, torch.tensor([0, 2]))
    assert report.ok and "padding row" in str(report)


def test_a_check_steps_no_optimiser_and_spoils_no_earlier_graph():
    block, steps = nn.Sequential(Layer(), nn.BatchNorm1d(4)), []
    block[0].weight.register_post_accumulate_grad_hook(steps.append)
    earlier = block(x).square().sum() * block[1].running_mean.sum()
    diagnose(Checkpointed(block), x)
    assert steps == []
    earlier.backward()
    assert len(steps) == 1

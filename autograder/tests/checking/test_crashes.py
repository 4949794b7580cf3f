"""Compiled code that crashes gives a report, and code that is only slow does not."""

import ctypes
import importlib
import sys
import time

import pytest
import torch
from torch import nn

from functions import SIN, function, kinds, sample
from gradsmith import CannotJudge, diagnose, forking
from gradsmith.checking.inputs.reachable import reachable_from
from support import run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The guard needs Linux")
x = sample(3, 4)


def segfault():
    ctypes.string_at(0)


def crashing(forward=lambda x: False, backward=lambda x: False):
    return function(
        lambda x: segfault() if forward(x) else x.sin(),
        lambda g, x: segfault() if backward(x) else g * x.cos(),
    )


@pytest.mark.parametrize("stage", ["forward", "backward"])
def test_a_crash_on_the_example_fails(stage):
    report = diagnose(crashing(**{stage: lambda x: True}), x)
    assert not report.ok and kinds(report) == ["crash"] and "segmentation fault" in str(report)


def test_a_crash_on_another_input_fails_if_the_reference_accepts_it():
    subject = crashing(forward=lambda x: x.dim() == 1)
    report = diagnose(subject, x, reference=torch.sin)
    assert not report.ok and "x of shape (4,)" in str(report)
    report = diagnose(subject, x)
    assert report.ok and kinds(report) == ["crash"] and "other ranks" in str(report.skipped)


def test_a_crash_hides_no_other_mistake():
    subject = function(
        lambda x: segfault() if x.dim() == 1 else x.square(), lambda g, x: 2 * g * x * x / x
    )
    assert kinds(diagnose(subject, x))[:2] == ["non-finite-gradient", "crash"]


def test_a_crash_of_the_reference_is_no_verdict():
    with pytest.raises(CannotJudge, match="The reference crashed"):
        diagnose(SIN, x, reference=lambda x: segfault())


def test_a_kernel_for_one_dtype_and_size_is_checked_as_it_is():
    subject = crashing(forward=lambda x: x.dtype != torch.float32 or x.shape != (30, 30))
    assert diagnose(subject, sample(30, 30).float(), vary="values").ok


def test_a_private_operator_that_trusts_its_shapes_passes(monkeypatch):
    monkeypatch.setattr(forking, "_IDLE_SECONDS", 15)  # Damaged memory can hang the allocator too.

    def normalise(x, weight, bias):
        mean, variance = x.new_zeros(x.shape[1]), x.new_ones(x.shape[1])
        return torch.ops.aten._batch_norm_with_update(x, weight, bias, mean, variance, 0.1, 1e-5)[0]

    assert diagnose(lambda *a: SIN.apply(normalise(*a)), x, sample(4), sample(4, seed=1)).ok


@pytest.mark.in_ci
def test_slow_code_is_no_crash(monkeypatch):
    monkeypatch.setattr(forking, "SECONDS", 2.0)

    def slow(x):
        began = time.process_time()
        while time.process_time() - began < (0.02 if calls else 3.0):
            pass
        calls.append(1)
        return x.sin() if x.numel() >= 0 else segfault()

    calls = []
    assert diagnose(function(slow, lambda g, x: g * x.cos()), x, reference=torch.sin, vary=()).ok
    assert calls == []  # They were all made in the child.


class Holder:
    __slots__ = ("kernel",)

    def __init__(self, kernel):
        self.kernel = kernel

    def __call__(self, x):
        return self.kernel(x)


def imports_an_extension(x):
    import an_extension_that_is_not_loaded_yet

    return an_extension_that_is_not_loaded_yet.kernel(x)


@pytest.mark.parametrize(
    ("code", "may_crash"),
    [
        (SIN.apply, False),
        (nn.Sequential(nn.Linear(2, 2), nn.GELU()), False),
        (lambda x: torch.from_numpy(x.numpy().cumsum()), False),
        (lambda x: torch.ops.aten.relu(x), True),
        (lambda x: torch._softmax(x, 0, False), True),
        (lambda x: x if x.is_contiguous() else segfault(), True),
        (Holder(ctypes.CDLL(None).abs), True),
        (imports_an_extension, True),
        (lambda x: importlib.import_module("unknown").kernel(x), True),
    ],
)
def test_only_code_that_may_crash_pays_for_a_fork(code, may_crash):
    assert reachable_from({"": code}).may_crash == may_crash


def test_the_guard_works_after_autograd_has_started_threads_for_a_device():
    """A backend registered from Python makes autograd start them, just as a GPU does."""
    script = """
import ctypes, torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend
_setup_privateuseone_for_python_backend()
torch.ones(1, requires_grad=True).sum().backward()
from gradsmith import diagnose, forking
print(forking._has_device_threads(), diagnose(torch.ops.aten.sin, torch.ones(3)).ok)
print(diagnose(lambda x: ctypes.string_at(0), torch.ones(3)).findings[0].kind)
"""
    assert run(sys.executable, "-c", script).stdout.split() == ["True", "True", "crash"]

"""A short way to write a Function for a test."""

import torch

from gradsmith.checking.kinds import CONDITIONS


def function(forward, backward, name="Subject"):
    """`backward(*grads, *inputs)`. In messages the inputs are called x, y and z."""

    def run_forward(ctx, *inputs):
        ctx.save_for_backward(*(x if torch.is_tensor(x) else None for x in inputs))
        ctx.others = [None if torch.is_tensor(x) else x for x in inputs]
        return forward(*inputs)

    def run_backward(ctx, *grads):
        saved = zip(ctx.saved_tensors, ctx.others, strict=True)
        return backward(*grads, *(other if x is None else x for x, other in saved))

    run_forward.__wrapped__ = lambda ctx, x, y, z: None
    methods = {"forward": staticmethod(run_forward), "backward": staticmethod(run_backward)}
    return type(torch.autograd.Function)(name, (torch.autograd.Function,), methods)


def sample(*shape, seed=0, dtype=torch.float64):
    generator = torch.Generator().manual_seed(seed)
    wide = torch.complex128 if dtype.is_complex else torch.float64
    return torch.randn(shape, generator=generator, dtype=wide).to(dtype).requires_grad_()


def kinds(report):
    return [finding.kind for finding in report.findings]


def mistakes_in(report):
    """Its findings, less the advice on conditions that no example claims, such as autocast."""
    return [finding for finding in report.findings if finding.kind not in CONDITIONS.values()]


SIN = function(torch.sin, lambda g, x: g * x.cos(), "Sin")

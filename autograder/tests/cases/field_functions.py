"""Patterns from published PyTorch code, each with the verdict that it must get.

The code was written for this project, and the verdicts are model-labelled. `source` says where the
pattern was met, and `why` what a checker may get wrong. `expect` is "ok" (it passes, with or
without advice), "fails", "reported" (it fails or gets advice), or the kind of the first finding.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import nn, randn
from torch.autograd import Function
from torch.utils.checkpoint import checkpoint


@dataclass(frozen=True)
class Case:
    name: str
    fn: Callable
    make_inputs: Callable[[], tuple]
    options: dict
    expect: str
    why: str
    source: str


CASES: list[Case] = []
GH, PYPI = "https://github.com/", "https://pypi.org/project/"


def add(name, fn, make, expect, why, source, **options):
    def make_inputs():
        with torch.random.fork_rng():
            torch.manual_seed(0)
            return tuple(make())

    CASES.append(Case(name, fn, make_inputs, options, expect, why, source))


def function(name, value, gradients):
    """A Function from `value(*args)` and `gradients(g, *args)`; None is added for trailing args."""

    def forward(ctx, *args):
        ctx.save_for_backward(*(a for a in args if torch.is_tensor(a)))
        ctx.plain = [... if torch.is_tensor(a) else a for a in args]
        return value(*args)

    def backward(ctx, *g):
        saved = iter(ctx.saved_tensors)
        args = [next(saved) if a is ... else a for a in ctx.plain]
        result = gradients(g[0] if len(g) == 1 else g, *args)
        result = result if isinstance(result, tuple) else (result,)
        return result + (None,) * (len(args) - len(result))

    return type(
        name, (Function,), {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    )


def seeded(build):
    with torch.random.fork_rng():
        torch.manual_seed(1)
        return build()


def matrix():
    return (randn(3, 4),)


def positive_definite(n):
    a = randn(n, n)
    return a @ a.T / n + torch.eye(n)


def bell(x):
    return x.sigmoid() * (-x).sigmoid()


# ================================================================ missed bugs
class Layer(nn.Module):
    def __init__(self, op, *shape):
        super().__init__()
        self.op, self.weight = op, nn.Parameter(seeded(lambda: randn(*shape)))

    def forward(self, x):
        return self.op.apply(x, self.weight)


NegatedWeight = function("NegatedWeight", torch.mm, lambda g, x, w: (g.mm(w.T), -x.T.mm(g)))
SOURCE = GH + "linkedin/Liger-Kernel/pull/1298"
add(
    "module_parameter",
    Layer(NegatedWeight, 4, 2),
    matrix,
    "fails",
    "The weight's gradient is negated, yet the report says that the gradients are right.",
    SOURCE,
)


def through_functional_call(layer):
    return lambda x, parameters: torch.func.functional_call(layer, parameters, (x,))


for op, shape in [
    (function("NegatedInput", torch.mm, lambda g, x, w: (-g.mm(w.T), x.T.mm(g))), (4, 2)),
]:
    layer = Layer(op, *shape)
    add(
        "input_beside_parameters",
        through_functional_call(layer),
        lambda layer=layer: (randn(3, 4), dict(layer.named_parameters())),
        "fails",
        "With the documented functional_call recipe the parameters require grad, so x silently goes unchecked.",
        GH + "verl-project/verl/pull/6913",
    )

SOURCE = GH + "pytorch/ao/issues/4616"
add(
    "autocast_missed",
    function("Product", torch.mm, lambda g, x, w: (g.mm(w.T), x.T.mm(g))),
    lambda: (randn(3, 4), randn(4, 2)),
    "reported",
    "Under autocast, backward raises: a bfloat16 gradient meets float32 saved tensors.",
    SOURCE,
    reference=torch.mm,
)

SOURCE = GH + "Sleepwalking/pytorch-softdtw/pull/5"
add(
    "axis_of_one_never_grown",
    function("Energy", lambda d: torch.einsum("bij,bij->b", d, d), lambda g, d: g * 2 * d),
    lambda: (randn(1, 3, 4),),
    "reported",
    "grad_output lines up with the last axis, which is harmless only for the example's batch of one.",
    SOURCE,
)

SOURCE = GH + "pytorch/pytorch/issues/31938"
add(
    "negative_scalar",
    function("Leaky", F.leaky_relu, lambda g, x, s: torch.where(F.leaky_relu(x, s) > 0, g, g * s)),
    lambda: (randn(3, 4), 0.1),
    "fails",
    "The branch is read from the output, which is wrong for a negative slope that the reference accepts.",
    SOURCE,
    reference=F.leaky_relu,
)


def picked_loss(x, target, skip):
    return F.cross_entropy(x, target, reduction="none", ignore_index=skip)


def picked_loss_gradient(g, x, target, skip):
    return (x.softmax(1) - (target[:, None] == torch.arange(x.size(1))).to(x.dtype)) * g[:, None]


SOURCE = GH + "PaddlePaddle/Paddle/pull/28622"
add(
    "sentinel_index",
    function("SkippingLoss", picked_loss, picked_loss_gradient),
    lambda: (randn(3, 5), torch.tensor([1, 0, 3]), -100),
    "fails",
    "Ignored rows still get a gradient, and the integer argument is never placed among the targets.",
    SOURCE,
    reference=picked_loss,
)

SOURCE = GH + "lucidrains/memory-efficient-attention-pytorch/commit/7ce4d63"
add(
    "second_chunk",
    function(
        "ChunkedSine",
        torch.sin,
        lambda g, x: torch.cat([g[: len(part)] * part.cos() for part in x.split(64)]),
    ),
    matrix,
    "fails",
    "Every chunk of 64 rows uses the first chunk's grad_output, and no axis is ever made that long.",
    SOURCE,
    reference=torch.sin,
)


def recomputed(name, layer):
    """Runs `layer` again in backward, with nothing to protect its buffers."""

    def gradient(g, x):
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            return torch.autograd.grad(layer(x), x, g)

    return function(name, layer, gradient)


class Recomputing(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner, self.op = inner, recomputed("Recompute", inner)

    def forward(self, x):
        return self.op.apply(x)


SOURCE = GH + "RobinBruegger/RevTorch/issues/13"
add(
    "backward_moves_buffers",
    Recomputing(nn.BatchNorm1d(4, affine=False)),
    lambda: (randn(6, 4),),
    "reported",
    "Backward updates the running statistics a second time.",
    SOURCE,
)

# ================================================================ false alarms
SOURCE = PYPI + "sinabs/3.1.3/"
add(
    "random_with_surrogate",
    function("Dither", lambda x: (x + torch.rand_like(x)).floor(), lambda g, x: g),
    matrix,
    "ok",
    "Backward is exactly the surrogate's gradient, yet it is compared with the flat random forward.",
    SOURCE,
    surrogate=lambda x: x,
)


def shuffle_inputs():
    order = torch.tensor([2, 0, 3, 1])
    return randn(4, 3), order, order.argsort()


SOURCE = GH + "pytorch/pytorch/blob/main/torch/testing/_internal/autograd_function_db.py"
add(
    "linked_indices",
    function("Shuffle", lambda x, order, back: x[order], lambda g, x, order, back: g[back]),
    shuffle_inputs,
    "ok",
    "The checker alters a permutation without its inverse, then blames backward.",
    SOURCE,
)


add(
    "matrix_structure_lost",
    function(
        "Quadratic", lambda a, v: v @ a @ v, lambda g, a, v: (g * v.outer(v), 2 * g * (a @ v))
    ),
    lambda: (positive_definite(3), randn(3)),
    "ok",
    "The example is symmetric, as the operation requires; the variations are not.",
    PYPI + "gpytorch/1.15.2/",
)

SOURCE = PYPI + "megatron-core/0.16.1/"
add(
    "lossy_flag_flipped",
    function(
        "ThriftySine",
        lambda x, thrifty: x.sin(),
        lambda g, x, thrifty: g * (x.bfloat16().to(x.dtype) if thrifty else x).cos(),
    ),
    lambda: (randn(3, 4), False),
    "ok",
    "The checker switches on an opt-in lossy mode and fails it for being lossy.",
    SOURCE,
)


def pair_margin(x):
    half = len(x) // 2
    return (x[:half] - x[half : 2 * half]).sum(-1)


def pair_margin_gradient(g, x):
    return torch.cat([g, -g]).unsqueeze(-1).expand(-1, *x.shape[1:])


SOURCE = PYPI + "liger-kernel/0.8.5/"
add(
    "ill_formed_shape",
    function("PairMargin", pair_margin, pair_margin_gradient),
    lambda: (randn(4, 3),),
    "ok",
    "The batch is made of pairs; the checker invents an odd one, which forward happens to survive.",
    SOURCE,
)


def spike(x):
    return (x > 0).to(x.dtype)


add(
    "float32_by_design",
    function("Spike32", lambda x: (x > 0).float(), lambda g, x: g * bell(x)),
    matrix,
    "ok",
    "A float32 example fails because a float64 input, which the author never passes, would give float32.",
    PYPI + "snntorch/1.0.0/",
    reference=spike,
    surrogate=torch.sigmoid,
)
add(
    "dtype_hides_real_bug",
    function(
        "SteepSpike",
        lambda x: (x > 0).float(),
        lambda g, x: g * 20 * (-20 * x).exp() / (1 + (-20 * x).exp()) ** 2,
    ),
    lambda: (randn(3, 4) / 2,),
    "non-finite-gradient",
    "The gradient is NaN below -4.5, but the run stops at the harmless output dtype and never says so.",
    GH + "jeshraghian/snntorch/pull/433",
    reference=spike,
    surrogate=lambda x: (20 * x).sigmoid(),
)

# ================================================================ no verdict on fair input
SOURCE = GH + "pytorch/pytorch/blob/main/torch/utils/checkpoint.py"
add(
    "reentrant_checkpoint",
    partial(checkpoint, lambda x, w: (x @ w).tanh(), use_reentrant=True),
    lambda: (randn(3, 4), randn(4, 2)),
    "ok",
    "It works with .backward(), and the checker tries only autograd.grad.",
    SOURCE,
)

# ================================================================ wrong cause
add(
    "surrogate_called_duplicates",
    function("Spike", spike, lambda g, x: g * 4 * bell(4 * x)),
    matrix,
    "wrong-formula",
    "No index is involved: the report should point to surrogate=, not to overwritten duplicates.",
    PYPI + "spikingjelly/2.0.0/",
)


def first_weight_only(g, x, target):
    return g[0] * (x.softmax(1) - F.one_hot(target, x.size(1)))


SOURCE = GH + "linkedin/Liger-Kernel/pull/1298"
add(
    "first_upstream_entry",
    function("TokenLoss", lambda x, t: F.cross_entropy(x, t, reduction="none"), first_weight_only),
    lambda: (randn(3, 5), torch.tensor([1, 0, 3])),
    "ignores-grad-output",
    "It is right for any constant grad_output, so the cause is its unread entries, not the formula.",
    SOURCE,
)

# ================================================================ more false alarms and misses
SOURCE = GH + "fangwei123456/spikingjelly/pull/412"
add(
    "surrogate_without_reference",
    function(
        "WindowSpike", spike, lambda g, x: g * torch.where(x.abs() < 1, 0.5, 0.01).to(g.dtype)
    ),
    matrix,
    "ok",
    "Backward is the surrogate's gradient, yet without reference= it is compared with the flat forward.",
    SOURCE,
    surrogate=lambda x: 0.49 * x.clamp(-1, 1) + 0.01 * x,
)


def insists_on_backward(gradient):
    def guarded(g, x):
        if not torch.autograd._is_checkpoint_valid():
            raise RuntimeError("Call .backward(); this node cannot serve autograd.grad.")
        return gradient(g, x)

    return guarded


SOURCE = PYPI + "memcnn/1.5.2/"
add(
    "backward_only",
    function("GuardedSine", torch.sin, insists_on_backward(lambda g, x: g * x.cos())),
    matrix,
    "ok",
    "Like most reversible layers it serves .backward() only, and is failed with `exception`.",
    SOURCE,
)


def share_gradient(g, x):
    totals = x.exp().sum(-1, keepdim=True)
    mixed = (g * x.exp()).sum(-1) / totals.squeeze()
    return x.softmax(-1) * (g - mixed.unsqueeze(-1))


SOURCE = GH + "deep-spin/entmax/issues/13"
add(
    "new_axis_of_one",
    function("Shares", lambda x: x.exp() / x.exp().sum(-1, True), share_gradient),
    lambda: (randn(3, 5),),
    "reported",
    "A bare squeeze() breaks at shape (3, 1, 5); a new axis is only ever added in front.",
    SOURCE,
    vary={"sizes", "ranks"},
)


def flattened_copy(name, value, slope):
    """Asks a reshaped tensor, not ctx, whether a gradient is wanted. Only the 3-D path reshapes."""

    def forward(ctx, x):
        ctx.save_for_backward(x.flatten(0, 1) if x.dim() == 3 else x)
        return value(x)

    def backward(ctx, g):
        (rows,) = ctx.saved_tensors
        return g * slope(rows).view(g.shape) if rows.requires_grad else None

    return type(
        name, (Function,), {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    )


SOURCE = GH + "verl-project/verl/pull/6913"
add(
    "rank_and_stride_together",
    flattened_copy("RowsSine", torch.sin, torch.cos),
    matrix,
    "reported",
    "A strided 3-D input gets no gradient; from a 2-D example, ranks and strides are never varied together.",
    SOURCE,
)


def series_inverse(g, x):
    """Solves v = g + slope * v by a fixed number of sweeps, as an implicit layer would."""
    slope, v = x.cos() / 4, g
    for _ in range(5):
        v = g + slope * v
    return v


def fixed_point(x):
    y = x
    for _ in range(40):
        y = x + y.sin() / 4
    return y


SOURCE = PYPI + "torchdiffeq/0.2.5/"
add(
    "tolerance",
    function("FixedPoint", fixed_point, lambda g, x: series_inverse(g, fixed_point(x))),
    matrix,
    "ok",
    "An iterative backward is good to 0.03%, and rtol= says that this is enough.",
    SOURCE,
    rtol=1e-3,
)


SOURCE = PYPI + "entmax/1.3/"
add(
    "integer_stepped_to_pole",
    function(
        "PowerMean",
        lambda x, p: x.abs() ** p,
        lambda g, x, p: g * x.sign() * x.abs() ** (p - 1) * p * (p - 1) / (p - 1),
    ),
    lambda: (randn(3, 4), 2),
    "ok",
    "An exponent must exceed 1; written as 2 it is stepped to 1, though 2.0 would not be.",
    SOURCE,
)
add(
    "staircase_slope_missed",
    function("Quarters", lambda x: (x * 4).round() / 4, lambda g, x: g * (1 - x.abs()).relu()),
    matrix,
    "reported",
    "Forward is flat and backward is not, with no surrogate= stated; gradcheck objects.",
    GH + "pytorch/pytorch/blob/main/torch/ao/quantization/fx/_decomposed.py",
)


def mixed(op):
    def run(*args):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            return op(*args)

    return run


SOURCE = GH + "pytorch/ao/issues/4616"
add(
    "autocast_false_alarm",
    mixed(torch.mm),
    lambda: (randn(3, 4), randn(4, 2)),
    "ok",
    "torch's own product is failed for the rounding that its bfloat16 output must have.",
    SOURCE,
)


@dataclass
class Boxed:
    value: torch.Tensor


SOURCE = PYPI + "transformers/5.23.0/"
NegatedSine = function("NegatedSine", torch.sin, lambda g, x: -g * x.cos())
add(
    "dataclass_output",
    lambda x: Boxed(NegatedSine.apply(x)),
    matrix,
    "wrong-sign",
    "A tensor inside a dataclass is not seen, and the report blames the dtype.",
    SOURCE,
)

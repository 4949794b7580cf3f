"""Which varied inputs bring a mistake out, and whether it then fails or is advice."""

import pytest
import torch
import torch.nn.functional as F

from functions import SIN, function, kinds, mistakes_in, sample
from gradsmith import diagnose

x, image = sample(3, 4), sample(2, 3, 4, 5)


def verdict(report):
    return "fails" if not report.ok else "advice" if mistakes_in(report) else "passes"


def sine_unless(breaks):
    """Its gradient is twice too large where `breaks(g, x, *others)` holds."""

    def backward(g, x, *others):
        return g * x.cos() * (2 if breaks(g, x, *others) else 1), *[None] * len(others)

    return function(lambda x, *_: x.sin(), backward)


def is_channels_last(t):
    last = t.dim() == 4 and t.is_contiguous(memory_format=torch.channels_last)
    return last and not t.is_contiguous()


TRIGGERS = {
    "a long axis": ({"sizes"}, x, lambda g, x: x.shape[-1] > 1024),
    "an axis of one that grows": ({"sizes"}, x[:1], lambda g, x: x.dim() == 2 and len(x) > 1),
    "an axis of one in the middle": ({"ranks"}, x, lambda g, x: 1 in x.shape[1:-1]),
    "a channels-last input": ({"strides"}, image, lambda g, x: is_channels_last(x)),
    "a channels-last grad_output": ({"strides"}, image, lambda g, x: is_channels_last(g)),
    "both channels-last": ({"strides"}, image, lambda g, x: all(map(is_channels_last, (g, x)))),
    "ranks and strides": (
        {"ranks", "strides"},
        x,
        lambda g, x: x.dim() == 3 and not x.is_contiguous(),
    ),
    "ranks and dtypes": (
        {"ranks", "dtypes"},
        x,
        lambda g, x: x.dim() == 3 and x.dtype == torch.float32,
    ),
    "sizes and values": (
        {"sizes", "values"},
        x.abs(),
        lambda g, x: x.numel() > 12 and x.min() < 0,
    ),
}


@pytest.mark.parametrize("name", TRIGGERS)
def test_a_variation_fails_by_default_and_belongs_to_its_aspects(name):
    aspects, example, breaks = TRIGGERS[name]
    subject = sine_unless(breaks)
    assert not diagnose(subject, example, reference=torch.sin).ok
    assert not diagnose(subject, example, reference=torch.sin, vary=aspects).ok
    for aspect in aspects:
        assert diagnose(subject, example, reference=torch.sin, vary=aspects - {aspect}).ok


def test_a_python_loop_is_spared_the_longest_axis():
    lengths = set()

    def total(x):
        lengths.add(len(x))
        return sum(entry * 2 for entry in x)

    assert diagnose(lambda x: 2 * x.sum(), sample(3), reference=total, vary="sizes").ok
    assert 128 < max(lengths) < 256


def test_loops_within_loops_are_spared_a_long_axis_and_the_report_says_so():
    def backward(g, x):
        rows = g.tolist()
        return torch.tensor([sum(w for j, w in enumerate(rows) if j >= i) for i in range(len(x))])

    subject = function(lambda x: x.cumsum(0), backward)
    report = diagnose(subject, sample(3).float(), reference=lambda x: x.cumsum(0), vary="sizes")
    assert report.ok and [entry.what for entry in report.skipped] == ["a long axis"]


def test_a_forward_that_clamps_a_scalar_has_said_that_it_must_be_positive():
    clamped = function(lambda x, t: x / max(t, 1e-12), lambda g, x, t: (g / max(t, 1e-12), None))
    assert verdict(diagnose(clamped, x, 0.5, reference=torch.div)) == "advice"
    unsigned = function(lambda x, t: x / abs(t), lambda g, x, t: (g / abs(t), None))
    assert verdict(diagnose(unsigned, x, 0.5, reference=torch.div)) == "fails"


def test_a_negative_axis_fails_where_the_reference_accepts_it():
    def forward(x, axis):
        return x.sum(axis)

    def spread(g, x, axis):
        shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        return g.reshape(shape).expand_as(x), None

    assert verdict(diagnose(function(forward, spread), x, 1, reference=forward)) == "fails"
    mended = function(forward, lambda g, x, axis: spread(g, x, axis % x.dim()))
    assert verdict(diagnose(mended, x, 1, reference=forward)) == "passes"


def test_a_negative_scalar_fails_only_with_a_reference_to_ask():
    scale = function(torch.mul, lambda g, x, c: (g * abs(c), None))
    assert verdict(diagnose(scale, x, 0.5, reference=torch.mul)) == "fails"
    report = diagnose(scale, x, 0.5)
    assert verdict(report) == "advice" and "y = -0.5" in str(report)
    assert diagnose(scale, x, 0.5, reference=torch.mul, domain=lambda x, c: c > 0).findings == ()


def test_a_reference_that_ignores_an_argument_does_not_vouch_for_its_values():
    def chunked(x, rows):
        result = torch.zeros_like(x)
        for start in range(0, len(x), rows):
            result[start : start + rows] = x[start : start + rows].sin()
        return result

    subject = function(chunked, lambda g, x, _: (g * x.cos(), None))
    assert diagnose(subject, x, 2, reference=lambda x, _: x.sin()).ok


def test_a_surrogate_rule_is_not_held_to_a_negative_width():
    spike = function(lambda x, k: x.sign(), lambda g, x, k: (g * k / (1 + k * x.abs()) ** 2, None))
    rule = {"reference": lambda x, k: x.sign(), "surrogate": lambda x, k: F.softsign(k * x)}
    assert diagnose(spike, x, 4.0, **rule).ok


@pytest.mark.parametrize(
    ("forward", "backward", "argument"),
    [
        (torch.pow, lambda g, x, n: (g * 2 * x, None), 2),
        (lambda x, flip: -x.sin() if flip else x.sin(), lambda g, x, _: (g * x.cos(), None), False),
    ],
)
def test_backward_must_follow_a_flag_or_an_integer_without_a_reference(forward, backward, argument):
    assert verdict(diagnose(function(forward, backward), x, argument)) == "fails"


def test_an_integer_argument_is_set_to_one_of_the_indices():
    def rows(ids, table, padding):
        return table[ids] * (ids != padding)[:, None]

    def backward(g, ids, table, padding):
        return None, torch.zeros_like(table).index_add(0, ids, g), None

    example = torch.tensor([4, 5]), sample(7, 2), 1
    assert not diagnose(function(rows, backward), *example, vary="scalars").ok


def test_a_symmetric_example_is_varied_within_its_symmetry():
    a = x @ x.T

    def quadratic(a):
        return (a @ a).trace()

    right = function(quadratic, lambda g, a: 2 * g * a)
    assert verdict(diagnose(right, a)) == "advice"
    assert "is symmetric" in str(diagnose(right, a))
    clipped = function(quadratic, lambda g, a: 2 * g * a.clamp(-20, 20))
    assert verdict(diagnose(clipped, a)) == "fails"


def test_a_forward_that_needs_the_examples_structure_is_not_failed_for_that():
    def solve(a, b):
        return torch.linalg.solve_triangular(a, b, upper=False)

    lower = (sample(3, 3).detach().tril() + 3 * torch.eye(3), x.detach().requires_grad_())
    assert diagnose(solve, *lower, reference=torch.linalg.solve).ok
    inverse = function(
        lambda a: torch.linalg.inv((a + a.mT) / 2), lambda g, a: -a.inverse() @ g @ a.inverse()
    )
    assert diagnose(inverse, x @ x.T, reference=torch.linalg.inv, vary=None, order=0).ok
    assert not diagnose(inverse, x @ x.T, reference=torch.linalg.inv, vary="values", order=0).ok


def running_logsumexp(x):
    top, total = x.new_full(x.shape[:-1], -torch.inf), 0
    for block in x.split(2, -1):
        new = torch.maximum(top, block.amax(-1))
        top, total = new, total * (top - new).exp() + (block - new[..., None]).exp().sum(-1)
    return top + total.log()


def logsumexp(x):
    return x.logsumexp(-1)


def softmax_slope(g, x):
    return g[..., None] * x.softmax(-1)


#: The condition, its kind, a faulty Function, a mended one, the reference and the example.
CONDITIONS = [
    (
        "autocast",
        "broken-autocast",
        function(torch.mm, lambda g, x, w: (g.mm(w.T), x.T.mm(g))),
        function(torch.mm, lambda g, x, w: (g.to(w.dtype).mm(w.T), x.T.mm(g.to(x.dtype)))),
        torch.mm,
        (x, sample(4, 2)),
    ),
    (
        "empty",
        "broken-empty-batch",
        function(torch.sin, lambda g, x: (g * x.cos()).reshape(*x.shape[:1], -1).view(x.shape)),
        SIN,
        torch.sin,
        (x,),
    ),
    (
        "infinite",
        "broken-masked-input",
        function(running_logsumexp, softmax_slope),
        function(logsumexp, softmax_slope),
        logsumexp,
        (sample(3, 6),),
    ),
    (
        "inplace",
        "broken-inplace-step",
        function(lambda x: x.flatten().sin().view(x.shape), lambda g, x: g * x.cos()),
        SIN,
        torch.sin,
        (x,),
    ),
]


@pytest.mark.parametrize("row", CONDITIONS, ids=lambda row: row[0])
def test_a_condition_advises_until_vary_names_it(row):
    name, kind, faulty, mended, reference, example = row
    report = diagnose(faulty, *example, reference=reference)
    assert report.ok and kinds(report) == [kind] and f'"{name}"' in str(report)
    insisted = diagnose(faulty, *example, reference=reference, vary=name, require=())
    assert not insisted.ok and kinds(insisted) == [kind]
    assert diagnose(faulty, *example, reference=reference, vary="values").findings == ()
    for vary in (None, name):
        assert diagnose(mended, *example, reference=reference, vary=vary).findings == ()


def test_an_example_that_holds_a_condition_makes_it_fail():
    _, _, faulty, mended, reference, example = CONDITIONS[0]
    example = [tensor.float() for tensor in example]
    with torch.autocast("cpu"):
        assert not diagnose(faulty, *example, reference=reference).ok
        assert diagnose(mended, *example, reference=reference).ok
        assert torch.is_autocast_enabled("cpu")
    masked = torch.tensor([[-torch.inf, -torch.inf, 1.0, 2.0]])
    assert not diagnose(CONDITIONS[2][2], masked, reference=logsumexp).ok


def test_a_float32_result_for_float64_inputs_fails_once_float64_is_claimed():
    subject = function(lambda x: x.sin().float(), lambda g, x: g * x.cos())
    assert verdict(diagnose(subject, x.float(), reference=torch.sin)) == "advice"
    assert verdict(diagnose(subject, x.float(), reference=torch.sin, vary="dtypes")) == "fails"
    assert verdict(diagnose(subject, x, reference=torch.sin)) == "fails"


@pytest.mark.parametrize("aided", [True, False])
def test_a_float32_buffer_for_a_float64_gradient_fails(aided):
    def rows(table, index):
        return table[index]

    def backward(g, table, index):
        total = torch.zeros(table.shape)
        return total.index_put_((index,), g.float(), accumulate=True), None

    report = diagnose(
        function(rows, backward), x, torch.tensor([2, 0, 2]), reference=rows if aided else None
    )
    assert not report.ok and kinds(report)[0] == "hard-coded-dtype"


@pytest.mark.parametrize(
    "constant", [lambda x: (x > 0.5).to(x.dtype), lambda x: x.flatten().argsort().to(x.dtype)]
)
def test_a_constant_output_has_to_be_marked(constant):
    def forward(x):
        return x.sin(), constant(x)

    subject = function(forward, lambda g, _, x: g * x.cos())
    report = diagnose(subject, sample(9, 9), reference=forward)
    assert not report.ok and "mark_non_differentiable" in report.findings[0].next_step


def test_an_index_that_overflows_on_a_long_axis_is_found_without_a_reference():
    def backward(g, x):
        return torch.zeros_like(x).scatter(-1, x.argmax(-1, True).to(torch.uint8).long(), g)

    assert not diagnose(function(lambda x: x.amax(-1, True), backward), x, vary="sizes").ok


def test_a_negative_axis_is_tried_together_with_a_flag():
    def backward(g, x, axis, keep):
        shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :]) if keep else None
        return (g.reshape(shape) if keep else g.unsqueeze(axis)).expand_as(x), None, None

    assert not diagnose(function(torch.sum, backward), image, 1, False, reference=torch.sum).ok


def test_an_error_in_backward_for_a_flag_fails_without_a_reference():
    subject = function(torch.sum, lambda g, x, d, keep: (g.unsqueeze(d).expand_as(x), None, None))
    assert kinds(diagnose(subject, x, 1, False))[0] == "exception"


def test_naming_an_aspect_claims_it_without_a_reference_too():
    relu = function(torch.relu, lambda g, x: g)
    assert verdict(diagnose(relu, x.sigmoid())) == "advice"
    assert verdict(diagnose(relu, x.sigmoid(), vary="values")) == "fails"


def test_broadcasting_that_works_by_accident_is_advice_until_it_is_named():
    def backward(g, x, w, b):
        return g @ w, g.flatten(0, -2).T @ x.flatten(0, -2), g.flatten(0, -2).sum(0)

    example = sample(2, 3, 4), sample(5, 4), sample(5)
    subject = function(F.linear, backward)
    rules = {"reference": F.linear, "domain": lambda x, w, b: x.dim() > 1 and w.dim() == 2}
    assert verdict(diagnose(subject, *example, **rules)) == "advice"
    assert verdict(diagnose(subject, *example, **rules, vary="broadcasting")) == "fails"


def test_a_kernel_that_misreads_float64_is_judged_in_the_examples_dtype():
    def forward(x):
        misread = x.contiguous().flatten().view(torch.float32)[: x.numel()].view(x.shape)
        return misread.sin().to(x.dtype)

    report = diagnose(function(forward, lambda g, x: g * x.cos()), x.float(), reference=torch.sin)
    assert report.ok and "hard-coded-dtype" in kinds(report)

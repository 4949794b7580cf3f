"""Every probe, in the order in which their findings are listed: the most harmful first."""

from collections.abc import Iterator

from gradsmith.checking.options import Options
from gradsmith.checking.probes import (
    authorship,
    combinations,
    compiling,
    conditions,
    dtypes,
    example,
    long_axis,
    memory,
    reuse,
    saved_tensors,
    second_order,
    strides,
    transforms,
    uses,
    varied,
    writes,
)
from gradsmith.checking.probes.probe import Needs, Probe

#: These spoil results in ordinary use, often with no sign of it.
_SIDE_EFFECTS = [
    Probe(
        "a second backward",
        reuse.backward_can_run_twice,
        "single-use-backward",
        order=1,
        needs=Needs.FORWARD,
    ),
    Probe("writes in place", writes.leaves_its_tensors_alone, needs=Needs.FORWARD),
    Probe(
        "interleaved calls",
        reuse.calls_are_independent,
        "shared-state",
        order=1,
        needs=Needs.FORWARD,
    ),
    Probe("gradcheck", example.passes_gradcheck, order=1, needs=Needs.GRADIENTS),
]
_OTHER_INPUTS = [
    Probe("other values of grad_output", uses.works_for_any_grad_output, order=1, varies=True),
    Probe("frozen inputs", uses.works_with_frozen_inputs, order=1, varies=True),
    Probe("unused outputs", uses.works_with_unused_outputs, order=1, varies=True),
    Probe("other scalars", varied.works_for_other_scalars, aspect="scalars", varies=True),
    Probe(
        "other parameters", varied.works_for_other_parameters, order=1, aspect="values", varies=True
    ),
    Probe("other indices", varied.works_for_other_indices, aspect="values", varies=True),
    Probe("other values", varied.works_for_other_values, aspect="values", varies=True),
    Probe("strided inputs", strides.works_for_strided_inputs, aspect="strides", varies=True),
    Probe(
        "a strided grad_output",
        strides.works_for_strided_grad_output,
        order=1,
        aspect="strides",
        varies=True,
    ),
    Probe(
        "other sizes", varied.works_for_other_sizes, aspect="sizes", needs=Needs.SHAPES, varies=True
    ),
    Probe(
        "a long axis",
        long_axis.works_for_a_long_axis,
        aspect="sizes",
        needs=Needs.SHAPES,
        varies=True,
    ),
    Probe(
        "broadcasting",
        varied.works_with_broadcasting,
        aspect="broadcasting",
        needs=Needs.SHAPES,
        varies=True,
    ),
    Probe(
        "other ranks", varied.works_for_other_ranks, aspect="ranks", needs=Needs.SHAPES, varies=True
    ),
    Probe(
        "float64 precision",
        dtypes.keeps_float64_precision,
        "hard-coded-dtype",
        aspect="dtypes",
        varies=True,
    ),
    Probe(
        "other dtypes",
        dtypes.follows_the_input_dtype,
        "hard-coded-dtype",
        aspect="dtypes",
        varies=True,
    ),
    Probe(
        "several changes at once",
        combinations.works_for_combinations,
        needs=Needs.GRADIENTS,
        varies=True,
    ),
]
#: These do harm only when other code uses the Function in a certain way.
_HOW_IT_IS_BUILT = [
    Probe(
        "saved tensors",
        saved_tensors.saves_tensors_properly,
        "tensor-on-ctx",
        order=1,
        needs=Needs.FORWARD,
    ),
    Probe(
        "constant outputs",
        uses.declares_constant_outputs,
        "dropped-output-gradient",
        order=1,
        varies=True,
    ),
    Probe(
        "buffers",
        writes.leaves_buffers_alone_in_backward,
        order=1,
        needs=Needs.FORWARD,
        only_advises=True,
    ),
]
_CONDITIONS = [
    ("autocast", "autocast", conditions.works_under_autocast, 0),
    ("an empty batch", "empty", conditions.works_for_an_empty_batch, 0),
    ("entries of -inf", "infinite", conditions.works_for_masked_logits, 0),
    ("an in-place step on the result", "inplace", conditions.allows_an_inplace_step, 1),
]
_TRANSFORMS = {
    "grad": transforms.works_under_func_grad,
    "jvp": transforms.jvp_agrees_with_backward,
    "vmap": transforms.vmap_agrees_with_a_loop,
    "compile": compiling.compiled_agrees_with_eager,
}


def probes_for(options: Options) -> list[Probe]:
    """Those that the options ask for."""
    return [
        probe
        for probe in _all(options)
        if probe.order <= options.order
        and (probe.aspect is None or probe.aspect in options.vary)
        and (options.advice or _can_fail(probe, options))
    ]


def _can_fail(probe: Probe, options: Options) -> bool:
    return not probe.only_advises and (probe.kind is None or options.fails_on(probe.kind))


def _all(options: Options) -> Iterator[Probe]:
    yield from _SIDE_EFFECTS
    if options.own_node or options.by_hand:
        yield Probe("own_node", authorship.has_its_own_node, promised=True)
    if options.by_hand:
        yield Probe("by_hand", authorship.derives_the_gradient_by_hand, order=1, promised=True)
    if options.max_saved_bytes is not None:
        yield Probe("memory", memory.stays_within_its_budget, promised=True)
    right = Needs.GRADIENTS
    run = second_order.backward_is_differentiable
    yield Probe("second derivatives", run, order=2, needs=right, promised=True)
    for name, run in _TRANSFORMS.items():
        if name in options.transforms:
            yield Probe(name, run, needs=right, promised=True)
    yield from _OTHER_INPUTS
    yield from _HOW_IT_IS_BUILT
    for name, aspect, condition, order in _CONDITIONS:
        insisted = aspect in options.insisted
        yield Probe(
            name, condition, None, order, aspect, right, not insisted, only_advises=not insisted
        )

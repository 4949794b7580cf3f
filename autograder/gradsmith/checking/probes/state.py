"""Probes of side effects: what a Function changes, and what it keeps between calls."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from gradsmith.checking import variations
from gradsmith.checking.bench import Bench
from gradsmith.checking.case import Case, is_continuous
from gradsmith.checking.causes import tracebacks
from gradsmith.checking.keeping import ctx_contents
from gradsmith.checking.mismatch import Unusable
from gradsmith.checking.options import AnyFunction
from gradsmith.checking.report import Finding
from gradsmith.checking.run import Crash, Gradients, Run, copy, is_custom
from gradsmith.checking.study import BIG, Study


def _cases(study: Study) -> Iterator[Case]:
    """A write may depend on the values, so try more than the example's."""
    yield study.base
    if "values" in study.bench.options.vary and study.base.size <= BIG:
        with suppress(Unusable):
            other = variations.mixed_signs(study.base, study.bench.dice)
            study.bench.admit(other)
            yield other


def _same_values(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and (
        torch.equal(a, b) or bool(((a == b) | (a != a) & (b != b)).all())
    )


def _same_gradients(bench: Bench, a: Gradients, b: Gradients) -> bool:
    return all(bench.same(a[i].nan_to_num(), b[i].nan_to_num()) for i in a)


def _undeclared_writes(bench: Bench, function: AnyFunction, case: Case) -> dict[int, str]:
    """The arguments that change without autograd being told, and in which stage."""
    before: dict[int, tuple[Tensor, int, object]] = {}

    def note(fed: list[Any]) -> None:
        before.update(
            {i: (fed[i].detach().clone(), fed[i]._version, fed[i].grad_fn) for i in case.tensors()}
        )

    def written(fed: list[Any]) -> list[int]:
        # Writes through NumPy escape the version counter, so compare the values too.
        return [
            i
            for i, (values, version, node) in before.items()
            if fed[i].grad_fn is node
            and (fed[i]._version != version or not _same_values(fed[i].detach(), values))
        ]

    run = Run(function, case, bench.options.seed, before_call=note)
    found = dict.fromkeys(written(run.fed), "forward")
    if bench.options.order:
        note(run.fed)
        with suppress(Crash):
            run.backward(bench.upstream(run))
        found = dict.fromkeys(written(run.fed), "backward") | found
    return found


def leaves_inputs_alone(study: Study) -> Iterator[Finding]:
    bench = study.bench
    for case in _cases(study):
        writes = _undeclared_writes(bench, bench.subject.call, case)
        if writes:
            # Running statistics and buffers are there to be written to.
            meant = set(case.tensors()) - set(case.wrt)
            if bench.reference is not None:
                meant = set(_undeclared_writes(bench, bench.reference, case))
            for i in sorted(set(writes) - meant):
                who = getattr(bench.subject, writes[i])
                declare = ", or declare the change with ctx.mark_dirty" * (writes[i] == "forward")
                yield Finding(
                    "mutates-input",
                    f"{who} changes the caller's {case.names[i]} in place.",
                    (
                        "Autograd is not told, so other users of that tensor get other values.",
                        "x += ..., x[mask] = ... and methods that end in _ all write in place.",
                    ),
                    f"compute into a new tensor{declare}.",
                )
                return


def leaves_grad_output_alone(study: Study) -> Iterator[Finding]:
    bench = study.bench
    for case in _cases(study):
        run = bench.run(case)
        upstream = bench.upstream(run)
        lent = [None if grad is None else copy(grad) for grad in upstream]
        run.backward(lent, lend=True)
        pairs = [
            (a, b) for a, b in zip(lent, upstream, strict=True) if a is not None and b is not None
        ]
        if any(a._version or not _same_values(a, b) for a, b in pairs):
            yield Finding(
                "mutates-grad-output",
                f"{bench.subject.backward} changes grad_output in place.",
                (
                    "The same tensor may be on its way to other nodes. After an addition, both "
                    "branches receive it, and one of them would get your changed values.",
                ),
                "compute into a new tensor, or clone grad_output first.",
            )
            return


def backward_can_run_twice(study: Study) -> Iterator[Finding]:
    bench = study.bench
    run = bench.run(study.base)
    upstream = bench.upstream(run)
    first = {i: grad.clone() for i, grad in run.backward(upstream, keep=True).items()}
    try:
        if _same_gradients(bench, first, run.backward(upstream)):
            return
        seen = ["With the same grad_output, the second pass gives a different gradient."]
    except Crash as crash:
        text = tracebacks.message(crash.error)
        if "clear_saved_tensors_on_access" in text:  # The Function has declared this limit.
            return
        seen = [f"The second pass raises {text}", *tracebacks.own_line(crash.error)]
    yield Finding(
        "single-use-backward",
        f"{bench.subject.backward} is right only the first time it runs.",
        (*seen, "retain_graph=True, gradcheck and Jacobians all run one node's backward again."),
        "look for something saved that backward overwrites or deletes.",
    )


def calls_are_independent(study: Study) -> Iterator[Finding]:
    bench, case = study.bench, study.base
    alone = bench.run(case)
    upstream = bench.upstream(alone)
    expected = {i: grad.clone() for i, grad in alone.backward(upstream).items()}
    others = [
        variations.nearby(case, bench.dice),
        variations.mixed_signs(case, bench.dice),
        *islice(variations.other_scalars(case), 4),
        *islice(variations.repeated_indices(case), 1),
        *islice(variations.other_sizes(case, bench.dice), case.size <= BIG),
    ]
    for other in others[: 1 if case.size > BIG else None]:
        try:
            bench.admit(other)
            run = bench.run(case)
            bench.run(other, reseed=1)
        except (Unusable, Crash):
            continue
        with suppress(Crash):
            if _same_gradients(bench, run.backward(upstream), expected):
                continue
        yield Finding(
            "shared-state",
            f"{bench.subject.name} mixes up two calls.",
            (
                "One call alone is right. With a second forward before the first one's backward, "
                "the first gradient changes.",
                "A network calls the same Function many times before any backward runs.",
            ),
            "keep everything that belongs to one call on ctx, not on the class or in a global.",
        )
        return


def _shares_memory(kept: Any, tensor: Tensor) -> bool:
    if isinstance(kept, Tensor) and kept.layout != torch.strided:
        return False
    address = kept.data_ptr() if isinstance(kept, Tensor) else kept.ctypes.data
    storage = tensor.untyped_storage()
    return bool(storage.data_ptr() <= address < storage.data_ptr() + storage.nbytes())


def _visible(run: Run) -> dict[str, Tensor]:
    """The tensors that the caller holds after forward, and is free to change."""
    outputs = {
        "its output" if len(run.outputs) == 1 else f"its output[{k}]": out
        for k, out in enumerate(run.outputs)
        if isinstance(out, Tensor)
    }
    return {run.case.names[i]: run.fed[i] for i in run.case.tensors()} | outputs


def saves_tensors_properly(study: Study) -> Iterator[Finding]:
    bench = study.bench
    run = bench.run(study.base)
    if not any(map(is_custom, run.nodes())):
        return
    contents = [pair for node in run.nodes() for pair in ctx_contents(node)]
    for name, tensor in _visible(run).items():
        attribute = next((a for a, kept in contents if _shares_memory(kept, tensor)), None)
        if attribute or _goes_stale(bench, study.base, name):
            where = f"in ctx.{attribute}" if attribute else "without save_for_backward"
            itself = any(kept is tensor for _, kept in contents)
            in_cycle = itself and tensor.grad_fn is not None and is_custom(tensor.grad_fn)
            cycle = "It also makes a reference cycle, which keeps the graph's memory alive."
            yield Finding(
                "tensor-on-ctx",
                f"{bench.subject.saver} keeps {name} {where}.",
                (
                    "If that tensor is later changed in place, backward uses the new values, and "
                    "nothing warns you.",
                    cycle if in_cycle else "",
                ),
                "keep inputs and outputs with ctx.save_for_backward.",
            )
            return


def _goes_stale(bench: Bench, case: Case, name: str) -> bool:
    """Whether a later write to the tensor changes the gradient, and autograd does not object."""
    clean, run = bench.run(case), bench.run(case)
    tensor = _visible(run)[name]
    if not is_continuous(tensor) or case.size > BIG:
        return False
    upstream = bench.upstream(clean)
    try:
        tensor.detach().mul_(-0.7)
        return not _same_gradients(bench, run.backward(upstream), clean.backward(upstream))
    except (Crash, RuntimeError):
        return False

"""Probes for `transforms=`. Backward is right by now, so each transform must agree with it."""

import logging
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from traceback import walk_tb
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves

from gradsmith.checking.bench import Bench
from gradsmith.checking.case import Case, flatten, is_continuous
from gradsmith.checking.causes import tracebacks
from gradsmith.checking.causes.crashes import blank_finding
from gradsmith.checking.causes.wording import contrast, entry, output_name, worst
from gradsmith.checking.isolation import seed_everything
from gradsmith.checking.mismatch import Unusable
from gradsmith.checking.numbers import as_real, coarsest, inner
from gradsmith.checking.report import Finding
from gradsmith.checking.run import Crash, Upstream, feed
from gradsmith.checking.study import SMALL, Study
from gradsmith.checking.variations import mixed_signs, nearby

Flat = Callable[..., list[Tensor]]

# The next step, for errors in which torch names the symptom and not the cure.
_CURES = {
    r"must override the setup_context": "take ctx out of forward, and fill it in setup_context.",
    r"does not have vmap support": "write a vmap method, or set generate_vmap_rule = True.",
    r"must implement the jvp": "write a jvp method.",
    r"not enough values to unpack|tuple index out of range": (
        "backward sees what save_for_backward was given, and jvp what save_for_forward was."
    ),
    r"invalid number of forward gradients": (
        "return one tangent for each output: the sum of what the inputs contribute."
    ),
    r"doesn't have storage": (
        "NumPy cannot read a transform's tensors. Reach it only through a Function's apply."
    ),
    r"no fake impl": "give the operator a fake kernel, with register_fake.",
    r"Unable to cast": "a fake kernel returns an empty tensor, and not a shape.",
    r"not supported for tensor subclasses|data-dependent": (
        "fake kernels and backward are traced without values. Read those only inside an operator."
    ),
    r"Unsupported custom jvp": "a Function with a jvp cannot be traced. Leave it out of the graph.",
    r"^Unsupported": "put the code that cannot be traced inside a torch.library.custom_op.",
}


def _as_function_of(
    bench: Bench, case: Case, positions: Sequence[int], *, bare: bool = False
) -> Flat:
    def function(*tensors: Tensor) -> list[Tensor]:
        items = case.changed(dict(zip(positions, tensors, strict=True))).items
        fed = feed(case, items)
        if bare:  # Under vmap a copy has its batch axis first, which would hide the real in_dims.
            fed = [
                items[i] if i in set(positions) - case.symmetric else x for i, x in enumerate(fed)
            ]
        seed_everything(bench.options.seed, case.device)
        outputs = flatten(bench.subject.call(*case.arguments(fed)))
        return [out for out in outputs if isinstance(out, Tensor)]

    return function


def _gradient_function(
    bench: Bench, case: Case, upstream: Upstream, batched: Sequence[int]
) -> Flat:
    def gradients(*tensors: Tensor) -> list[Tensor]:
        moved = case.changed(dict(zip(batched, tensors, strict=True)))
        function = _as_function_of(bench, moved, case.wrt)

        def loss(*inputs: Tensor) -> Tensor:
            pairs = zip(function(*inputs), upstream, strict=False)
            return torch.stack(
                [(as_real(o) * as_real(g)).sum() for o, g in pairs if g is not None]
            ).sum()

        argnums = tuple(range(len(case.wrt)))
        return list(torch.func.grad(loss, argnums)(*(moved.items[i] for i in case.wrt)))

    return gradients


def _smooth_cases(study: Study) -> Iterator[Case]:
    """Points off any kink, where forward and reverse mode may rightly choose differently."""
    bench, found = study.bench, False
    for vary in (nearby, mixed_signs) if "values" in bench.options.vary else ():
        case = vary(study.base, bench.dice)
        with suppress(Unusable):
            if bench.judge(case) is None:
                found = True
                yield case
    if not found:
        yield study.base


def _subsets(case: Case) -> list[tuple[int, ...]]:
    return list(dict.fromkeys([case.wrt, *((i,) for i in case.wrt)]))


def _route(error: BaseException) -> str:
    """Several methods may share the helper that raised, so say which of them called it."""
    own = tracebacks.own_frame(error)
    names = [
        frame.f_code.co_name
        for frame, _ in walk_tb(error.__traceback__)
        if own and frame.f_globals is own.tb_frame.f_globals
    ]
    return f"The calls that led there: {' > '.join(names)}." if names[1:] else ""


def _raised(bench: Bench, kind: str, under: str, error: BaseException) -> Finding:
    if tracebacks.is_blank(error):
        frame = tracebacks.own_frame(error)
        name = f"{bench.subject.name}.{frame.tb_frame.f_code.co_name}" if frame else under
        return blank_finding(name, error)
    details = (tracebacks.message(error), *tracebacks.own_line(error), _route(error))
    cure = next((cure for words, cure in _CURES.items() if re.search(words, details[0])), "")
    return Finding(kind, f"{bench.subject.name} raises an error under {under}.", details, cure)


def _first_difference(
    bench: Bench, actual: list[Tensor], expected: list[Tensor], names: Sequence[str]
) -> str:
    for mine, right, name in zip(actual, expected, names, strict=False):
        if mine.shape != right.shape:
            return f"{name} should have shape {tuple(right.shape)}. Yours has {tuple(mine.shape)}."
        if not bench.same(mine, right):
            at = worst(torch.ones_like(as_real(mine), dtype=torch.bool), mine, right)
            wanted, got = contrast(right[at], mine[at])
            return f"{entry(name, at)} should be {wanted}. Yours is {got}."
    return ""


def works_under_func_grad(study: Study) -> Iterator[Finding]:
    bench, case = study.bench, study.base
    upstream = bench.upstream(bench.run(case))
    expected = list(bench.gradients(case, upstream).values())
    try:
        actual = _gradient_function(bench, case, upstream, ())()
    except (Exception, SystemExit) as error:
        yield _raised(bench, "broken-func-grad", "torch.func.grad", error)
        return
    names = [f"The gradient at {case.names[i]}" for i in case.wrt]
    if difference := _first_difference(bench, actual, expected, names):
        summary = f"{bench.subject.name} has a different gradient under torch.func.grad."
        yield Finding("broken-func-grad", summary, (difference,))


def jvp_agrees_with_backward(study: Study) -> Iterator[Finding]:
    """For any tangent t and grad_output v, v . jvp(t) equals backward(v) . t."""
    bench = study.bench
    for case in _smooth_cases(study):
        upstream = bench.upstream(bench.run(case))
        gradients, precision = (
            bench.gradients(case, upstream),
            coarsest(case.items, bench.precision),
        )
        for moved in reversed(_subsets(case)):
            tangents = {i: bench.dice.signed(case.items[i]) for i in moved}
            try:
                with forward_ad.dual_level():
                    duals = [
                        forward_ad.make_dual(case.items[i].clone(), t.clone())
                        for i, t in tangents.items()
                    ]
                    outputs = _as_function_of(bench, case, moved)(*duals)
                    pushed = [forward_ad.unpack_dual(out).tangent for out in outputs]
            except (Exception, SystemExit) as error:
                yield _raised(bench, "wrong-jvp", "forward-mode differentiation", error)
                return
            pairs = zip(upstream, pushed, strict=False)
            actual = sum(inner(v, t) for v, t in pairs if v is not None and t is not None)
            expected = sum(inner(gradients[i], t) for i, t in tangents.items())
            size = sum(float(gradients[i].norm()) for i in moved)
            if not abs(actual - expected) <= precision.relative * size + precision.floor:
                right, mine = contrast(expected, actual)
                names = " and ".join(case.names[i] for i in moved)
                yield Finding(
                    "wrong-jvp",
                    f"The jvp of {bench.subject.name} disagrees with its backward.",
                    (
                        f"With a random tangent for {names}, a "
                        f"weighted sum of the output should change at the rate {right}. "
                        f"Your jvp gives {mine}.",
                    ),
                    "multiply each input's tangent by its slope, and add the results."
                    if math.isfinite(actual)
                    else "look in jvp for 0/0 or 0 * inf, as at an input that is 0.",
                )
                return


def vmap_agrees_with_a_loop(study: Study) -> Iterator[Finding]:
    bench, case = study.bench, study.base
    run = bench.run(case)
    upstream, count = bench.upstream(run), len(run.outputs)
    members = [case, *(nearby(case, bench.dice) for _ in range(4))]
    for batched in _subsets(case):
        targets = {
            "vmap": (
                _as_function_of(bench, case, batched, bare=True),
                [output_name(k, count) for k in range(count)],
            )
        }
        if "grad" in bench.options.transforms and any(map(is_continuous, upstream)):
            names = [f"The gradient at {case.names[i]}" for i in case.wrt]
            targets["vmap(grad)"] = (_gradient_function(bench, case, upstream, batched), names)
        for axis in (0, -1):
            batches = [torch.stack([m.items[i] for m in members], axis) for i in batched]
            how = f"{' and '.join(case.names[i] for i in batched)} batched along axis {axis}"
            for under, (function, names) in targets.items():
                try:
                    looped = [function(*(m.items[i].clone() for i in batched)) for m in members]
                    actual = torch.vmap(function, axis, randomness="same")(
                        *map(torch.clone, batches)
                    )
                except (Exception, SystemExit) as error:
                    yield _raised(bench, "wrong-vmap", f"{under}, with {how}", error)
                    return
                expected = [torch.stack(column) for column in zip(*looped, strict=True)]
                if difference := _first_difference(bench, actual, expected, names):
                    yield Finding(
                        "wrong-vmap",
                        f"Under {under}, {bench.subject.name} disagrees with a loop.",
                        (f"This shows with {how}.", difference),
                        "check where in_dims says the batch axis is, and where you say it ends up.",
                    )
                    return


@contextmanager
def _without_compile_caches() -> Iterator[None]:
    """A cached graph outlives the operators that it was traced from, so none may be used."""
    import torch._dynamo  # Over a second, which only this probe should cost.

    with ExitStack() as stack:
        stack.enter_context(torch.compiler.config.patch(force_disable_caches=True))
        stack.enter_context(
            torch._dynamo.config.patch(
                caching_precompile=False, disable=False, suppress_errors=False
            )
        )
        stack.enter_context(torch.compiler.set_stance("default"))
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.ERROR)  # torch logs a whole traceback for a fake kernel's error.
        yield


class _Compiled:
    """`function`, traced afresh. After a call, `planned` has the shapes and dtypes as traced."""

    def __init__(self, function: Callable[..., Any]) -> None:
        def traced(*args: Any) -> Any:
            result = function(*args)
            plan = [(t.shape, t.dtype) for t in tree_leaves(result) if isinstance(t, Tensor)]
            return result, plan, torch.compiler.is_compiling()

        # Graphs are cached on the code object, so a copy starts with none. torch.compiler.reset()
        # would throw away the caller's graphs too.
        code, names = traced.__code__.replace(), dict(traced.__globals__)
        fresh = FunctionType(code, names, closure=traced.__closure__)
        self._call = torch.compile(fresh, backend="aot_eager", fullgraph=True, dynamic=False)
        self.planned: list[tuple[torch.Size, torch.dtype]] = []
        self.real: list[tuple[torch.Size, torch.dtype]] = []
        self.was_traced = False

    def __call__(self, *args: Any) -> Any:
        result, self.planned, self.was_traced = self._call(*args)
        self.real = [(t.shape, t.dtype) for t in tree_leaves(result) if isinstance(t, Tensor)]
        return result


def _raised_under_compile(bench: Bench, error: BaseException) -> Finding:
    # The compiler wraps what it catches.
    while type(error).__module__.startswith("torch._dynamo") and (
        inner_error := error.__cause__ or error.__context__
    ):
        error = inner_error
    if type(error) is NotImplementedError and not error.args:  # A stub, less its traceback.
        return blank_finding(f"The fake kernel of {bench.subject.name}", error)
    return _raised(bench, "broken-compile", "torch.compile", error)


def _compiled_differs(bench: Bench, case: Case, *, backward: bool) -> Finding | None:
    name, eager, compiled = bench.subject.name, bench.run(case), _Compiled(bench.subject.call)
    upstream = bench.upstream(eager) if backward else []
    expected = eager.backward(upstream) if backward else {}
    try:
        run = bench.run(case, torch.set_grad_enabled(backward)(compiled))
        if not compiled.was_traced:
            raise Unusable("torch.compile is switched off here. Unset TORCHDYNAMO_DISABLE.")
        for planned, real in zip(compiled.planned, compiled.real, strict=False):
            if planned != real:
                said, got = (f"shape {tuple(shape)} in {dtype}" for shape, dtype in (planned, real))
                return Finding(
                    "broken-compile",
                    f"A fake kernel misleads torch.compile about the result of {name}.",
                    (f"The fake result has {said}, and the real one has {got}.",),
                    "work out the fake result's shape and dtype from the arguments.",
                )
        actual = run.backward(upstream) if backward else {}
    except Crash as crash:
        return _raised_under_compile(bench, crash.error)
    mine, right = (
        [*(out.detach() for out in one.outputs if isinstance(out, Tensor)), *gradients.values()]
        for one, gradients in ((run, actual), (eager, expected))
    )
    count = len(right) - len(expected)
    names = [output_name(k, count) for k in range(count)]
    names += [f"The gradient at {case.names[i]}" for i in expected]
    if difference := _first_difference(bench, mine, right, names):
        summary = f"Under torch.compile, {name} disagrees with eager mode."
        step = "a fake kernel must return a new tensor, and traced code must not depend on state."
        return Finding("broken-compile", summary, (difference,), step)
    return None


def compiled_agrees_with_eager(study: Study) -> Iterator[Finding]:
    cases, backward = [study.base], study.bench.options.order > 0
    if coarsest(study.example.items) != coarsest(study.base.items) and study.example.size <= SMALL:
        cases.append(study.example)  # A fake kernel may be right in only one dtype.
    with _without_compile_caches():
        for case in cases:
            if finding := _compiled_differs(study.bench, case, backward=backward):
                # A wrong fake kernel often raises first in backward, which is not to blame.
                earlier = backward and _compiled_differs(study.bench, case, backward=False)
                yield earlier or finding
                return

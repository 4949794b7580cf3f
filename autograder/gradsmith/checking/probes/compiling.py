"""The probe for `transforms="compile"`: one graph, traced afresh, must agree with eager mode."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

from gradsmith.checking import torch_compat
from gradsmith.checking.causes.exceptions import blank_finding
from gradsmith.checking.causes.transformed import first_difference, raised
from gradsmith.checking.causes.wording import (
    output_name,
)
from gradsmith.checking.compare import Comparison
from gradsmith.checking.context import Context
from gradsmith.checking.errors import CallError, UntestableError
from gradsmith.checking.findings import Finding
from gradsmith.checking.inputs.case import SMALL, Case
from gradsmith.checking.numerics.tolerances import coarsest

_CURES = {
    r"no fake impl": "give the operator a fake kernel, with register_fake.",
    r"Unable to cast": "a fake kernel returns an empty tensor, and not a shape.",
    r"not supported for tensor subclasses|data-dependent": (
        "fake kernels and backward are traced without values. Read those only inside an operator."
    ),
    r"Unsupported custom jvp": "a Function with a jvp cannot be traced. Leave it out of the graph.",
    r"^Unsupported": "put the code that cannot be traced inside a torch.library.custom_op.",
}


@contextmanager
def _without_compile_caches() -> Iterator[None]:
    """A cached graph outlives the operators that it was traced from, so none may be used."""
    with ExitStack() as stack:
        config: Any = torch.compiler.config  # It gains `patch` only at run time.
        stack.enter_context(config.patch(force_disable_caches=True))
        stack.enter_context(torch_compat.compiler_switched_on())
        stack.enter_context(torch.compiler.set_stance("default"))
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.ERROR)  # torch logs a whole traceback for a fake kernel's error.
        yield


def _leaves(result: Any) -> list[Any]:
    """Like `flatten`, in the little Python that the compiler is sure to trace."""
    if isinstance(result, dict):
        result = list(result.values())
    if isinstance(result, list | tuple):
        return [leaf for member in result for leaf in _leaves(member)]
    return [result]


class _Compiled:
    """`function`, traced afresh. After a call, `planned` has the shapes and dtypes as traced."""

    def __init__(self, function: Callable[..., Any]) -> None:
        def traced(*args: Any) -> Any:
            result = function(*args)
            plan = [(t.shape, t.dtype) for t in _leaves(result) if isinstance(t, Tensor)]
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
        self.real = [(t.shape, t.dtype) for t in _leaves(result) if isinstance(t, Tensor)]
        return result


def _raised_under_compile(comparison: Comparison, error: BaseException) -> Finding:
    # The compiler wraps what it catches.
    while torch_compat.is_compiler_error(error) and (
        inner_error := error.__cause__ or error.__context__
    ):
        error = inner_error
    if type(error) is NotImplementedError and not error.args:  # A stub, less its traceback.
        return blank_finding(f"The fake kernel of {comparison.subject.name}", error)
    return raised(comparison, "broken-compile", "torch.compile", error, _CURES)


def _compiled_differs(comparison: Comparison, case: Case, *, backward: bool) -> Finding | None:
    name, eager, compiled = (
        comparison.subject.name,
        comparison.run(case),
        _Compiled(comparison.subject.call),
    )
    upstream = comparison.upstream(eager) if backward else []
    expected = eager.backward(upstream) if backward else {}
    try:
        run = comparison.run(case, torch.set_grad_enabled(backward)(compiled))
        if not compiled.was_traced:
            raise UntestableError("torch.compile is switched off here. Unset TORCHDYNAMO_DISABLE.")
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
    except CallError as failure:
        return _raised_under_compile(comparison, failure.error)
    mine, right = (
        [*(out.detach() for out in one.outputs if isinstance(out, Tensor)), *gradients.values()]
        for one, gradients in ((run, actual), (eager, expected))
    )
    count = len(right) - len(expected)
    names = [output_name(k, count) for k in range(count)]
    names += [f"The gradient at {case.names[i]}" for i in expected]
    if difference := first_difference(comparison, mine, right, names):
        summary = f"Under torch.compile, {name} disagrees with eager mode."
        step = "a fake kernel must return a new tensor, and traced code must not depend on state."
        return Finding("broken-compile", summary, (difference,), step)
    return None


def compiled_agrees_with_eager(context: Context) -> Iterator[Finding]:
    cases, backward = [context.base], context.options.order > 0
    if (
        coarsest(context.example.items) != coarsest(context.base.items)
        and context.example.size <= SMALL
    ):
        cases.append(context.example)  # A fake kernel may be right in only one dtype.
    with _without_compile_caches():
        for case in cases:
            if finding := _compiled_differs(context.comparison, case, backward=backward):
                # A wrong fake kernel often raises first in backward, which is not to blame.
                earlier = backward and _compiled_differs(context.comparison, case, backward=False)
                yield earlier or finding
                return

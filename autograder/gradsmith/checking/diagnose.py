"""The entry point of the checker."""

from contextlib import redirect_stdout
from typing import Any

from gradsmith.checking.case import from_example
from gradsmith.checking.causes import tracebacks
from gradsmith.checking.examination import examine
from gradsmith.checking.isolation import Discard, captured_warnings, untouched
from gradsmith.checking.kinds import KINDS
from gradsmith.checking.mismatch import Unusable
from gradsmith.checking.options import ASPECTS, TRANSFORMS, AnyFunction, Names, Options, chosen
from gradsmith.checking.report import CannotJudge, Finding, Report
from gradsmith.checking.run import Crash
from gradsmith.checking.study import prepare
from gradsmith.checking.subject import as_callable, describe


def diagnose(
    function: Any,
    *inputs: Any,
    reference: AnyFunction | None = None,
    order: int = 1,
    require: Names | None = None,
    own_node: bool = False,
    by_hand: bool = False,
    surrogate: AnyFunction | None = None,
    max_saved_bytes: int | None = None,
    transforms: Names = (),
    vary: Names | None = None,
    domain: AnyFunction | None = None,
    seed: int = 0,
) -> Report:
    """Test `function` on `inputs` and on variations of them, and return a `Report`.

    Args:
        function: A `torch.autograd.Function` class, or any callable.
        inputs: Example arguments. The tensors that require grad are differentiated; if none
            does, every floating-point tensor is. They are never changed.
        reference: The intended operation in plain torch. Without it, values go unchecked and
            gradients are compared with finite differences.
        order: 0 checks values only, 1 also gradients, 2 also double backward.
        require: The kinds of finding that fail; the rest are advice. By default all fail. A
            wrong result on `inputs` always fails, and so does breaking one of the options below.
        own_node: The gradient must come from a custom autograd node, not from built-in ones.
        by_hand: As `own_node`, and the node must not call autograd.
        surrogate: A function whose gradient backward must give, in place of the true one.
        max_saved_bytes: The most that forward may keep alive for backward, on `inputs`.
        transforms: Any of "grad" (`torch.func.grad`), "jvp", "vmap" and "compile"
            (`torch.compile`, in one graph), which must work too. By default, none.
        vary: What may differ from `inputs`: any of "values", "scalars", "sizes", "ranks",
            "broadcasting", "strides" and "dtypes". By default, all.
        domain: Takes the same arguments as `function`, and says whether they may be tried.
        seed: Chooses the variations. One seed always gives one verdict.

    Raises:
        CannotJudge: No verdict is possible, for instance because the reference is broken.
    """
    options = Options(
        reference=as_callable(reference),
        order=order,
        require=chosen("require", require, KINDS),
        own_node=own_node,
        by_hand=by_hand,
        surrogate=as_callable(surrogate),
        max_saved_bytes=max_saved_bytes,
        transforms=chosen("transforms", transforms or (), TRANSFORMS),
        vary=chosen("vary", vary, ASPECTS),
        domain=domain,
        seed=seed,
    )
    subject = describe(function, reference)
    warnings: list[str] = []
    device = from_example(inputs, ()).device
    with untouched(device), captured_warnings([]):
        example = from_example(inputs, subject.parameters)
        if not example.wrt:
            raise CannotJudge("None of the inputs is a floating-point tensor with entries.")
        try:
            with redirect_stdout(Discard()):
                study = prepare(subject, options, example)
            findings = examine(study, warnings)
        except Unusable as reason:
            raise CannotJudge(str(reason)) from reason.__cause__
        except Crash as crash:
            findings = [_unrepeatable(subject.name, crash)]
        except CannotJudge:
            raise
        except Exception as error:
            # The code under test raises only as a Crash. This fault is ours, so no wrong answer.
            raise CannotJudge(f"The checker itself failed: {tracebacks.message(error)}") from error
    return Report(subject.name, tuple(findings), tuple(warnings), _checked(options))


def _unrepeatable(name: str, crash: Crash) -> Finding:
    return Finding(
        "exception",
        f"{name} worked at first, then raised an error in {crash.stage} on a later call.",
        (tracebacks.message(crash.error), *tracebacks.own_line(crash.error)),
        "look for something that one call leaves behind for the next.",
    )


def _checked(options: Options) -> str:
    parts = ["values"] if options.reference else []
    parts += ["gradients", "second derivatives"][: options.order]
    parts += sorted(options.transforms) + ["memory"] * (options.max_saved_bytes is not None)
    listed = f"{', '.join(parts[:-1])} and {parts[-1]}" if parts[1:] else parts[0]
    return f"its {listed} are right"

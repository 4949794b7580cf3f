"""Run the probes, and gather what they found into a report."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from gradsmith.checking.causes import tracebacks
from gradsmith.checking.causes.wording import listed, output_name
from gradsmith.checking.compare import Comparison
from gradsmith.checking.context import Context, prepare, repeats
from gradsmith.checking.errors import (
    CallError,
    RefusedError,
    TimeLimitError,
    UntestableError,
    message,
)
from gradsmith.checking.execution.global_state import captured_warnings, silenced
from gradsmith.checking.execution.timeout import Timeout
from gradsmith.checking.findings import Finding, Skipped
from gradsmith.checking.first_call import first_call
from gradsmith.checking.inputs.case import Case
from gradsmith.checking.probes.catalogue import probes_for
from gradsmith.checking.probes.example import judge_example
from gradsmith.checking.probes.probe import Needs, Passed, Probe
from gradsmith.checking.report import Report
from gradsmith.checking.tensors import is_continuous
from gradsmith.errors import CannotJudge

#: With one of these on the example, every other shape would only show it again.
_OF_SHAPES = {"missing-transpose", "swapped-gradients", "wrong-reduction"}
_OF_A_GRADIENT = {"miscounted-ties", "non-finite-gradient", "wrong-formula"}


@dataclass
class ProbeResult:
    """A probe has passed if it has no findings and nothing skipped."""

    findings: list[Finding] = field(default_factory=list)
    skipped: Skipped | None = None
    #: On how many inputs the function was right.
    passed: int = 0
    #: A fault of the checker's own, which leaves the probe's verdict unknown.
    fault: str = ""


#: Runs a probe, which it is given ready to call, in some place of safety.
Guard = Callable[[Probe, Callable[[], ProbeResult]], ProbeResult]


def run_check(
    comparison: Comparison, example: Case, *, guard: Guard | None = None, as_it_is: bool = False
) -> Report:
    """Raises `CannotJudge` if there is no verdict. `as_it_is` is passed on to `prepare`."""
    warnings: list[str] = []
    started = time.process_time()
    with captured_warnings(warnings):
        example, skipped = first_call(comparison, example)
    # The processor time after which a call on a varied input is taken never to end.
    patience = 3 + 50 * (time.process_time() - started)

    def attempt(case: Case) -> Report:
        try:
            context, findings, passed = judge_example(prepare(comparison, case, as_it_is=as_it_is))
        except UntestableError as reason:
            raise CannotJudge(str(reason)) from reason.__cause__
        except CallError as failure:
            return Report(comparison.subject.name, (_unrepeatable(comparison, failure),))
        context = replace(context, skipped=(*skipped, *context.skipped))
        return _report(context, findings, passed, _run_probes(context, findings, patience, guard))

    with silenced():
        try:
            report = attempt(example)
            hidden = not report.ok and _draws_unseen(comparison, example)
        except CannotJudge:
            if not (hidden := _draws_unseen(comparison, example)):
                raise
        if hidden:
            report = attempt(example.called(random=True))
    return replace(report, warnings=tuple(warnings))


def _draws_unseen(comparison: Comparison, example: Case) -> bool:
    """Whether results vary with no global generator in use. That makes every mismatch suspect."""
    with suppress(CallError):
        functions = () if example.calling.random else dict.fromkeys([None, comparison.reference])
        return not all(repeats(comparison, example, function) for function in functions)
    return False


def _report(
    context: Context, findings: list[Finding], passed: int, results: list[tuple[Probe, ProbeResult]]
) -> Report:
    findings = _in_order(findings, [f for _, result in results for f in result.findings])
    findings = [finding for finding in findings if context.options.advice or not finding.advice]
    on_example, passed = passed, passed + sum(result.passed for _, result in results)
    where = f"{passed} of the inputs that were compared"
    if passed == on_example:
        where = "the example"
    elif passed > 1 and not findings:
        where = f"the {passed} inputs that were compared"
    if all(finding.advice for finding in findings):
        _need_grounds_for_a_pass(context, results, passed)
    skipped = [*_left_out(context), *context.skipped]
    skipped += [result.skipped for _, result in results if result.skipped]
    checked = _checked(context, where) if all(finding.advice for finding in findings) else ""
    return Report(context.subject.name, tuple(findings), (), checked, tuple(skipped))


def _run_probes(
    context: Context, on_example: list[Finding], patience: float, guard: Guard | None
) -> list[tuple[Probe, ProbeResult]]:
    def run_apart(probe: Probe) -> ProbeResult:
        with Timeout() as own:
            return _run(probe, context, own, patience)

    results = []
    with Timeout() as timeout:
        for probe in probes_for(context.options):
            if reason := _reason_to_skip(probe, context, on_example):
                result = ProbeResult(skipped=Skipped(probe.name, reason))
            elif guard is None:
                result = _run(probe, context, timeout, patience)
            else:
                result = guard(probe, partial(run_apart, probe))
            results.append((probe, result))
    return results


def _reason_to_skip(probe: Probe, context: Context, on_example: list[Finding]) -> str:
    if on_example:
        kinds = {finding.kind for finding in on_example}
        if "not-attempted" in kinds or ("exception", "forward") in context.known:
            return "The function does not run on the example."
        if any(kind not in _OF_A_GRADIENT for kind, _ in context.known):
            holds = Needs.FORWARD
        else:
            holds = Needs.VALUES if kinds & _OF_SHAPES else Needs.SHAPES
        if probe.needs > holds or (probe.varies and "rng-not-replayed" in kinds):
            return "The mistake on the example would decide the result."
    built_in = context.baseline is not None and not context.baseline.has_custom_node
    if probe.varies and built_in and context.options.reference is context.options.surrogate is None:
        return "There is no reference, and the graph holds only torch's own operations."
    return ""


def _run(probe: Probe, context: Context, timeout: Timeout, patience: float) -> ProbeResult:
    context = replace(context, comparison=context.comparison.for_purpose(probe.name))
    fails = probe.kind is None or context.options.fails_on(probe.kind)
    result, untried, stopped = ProbeResult(), list[UntestableError](), ""
    try:
        # A promise is examined on the caller's own inputs, so it has all the time that it needs.
        with timeout.limit(math.inf if probe.promised else patience):
            for outcome in probe.run(context):
                if outcome is Passed.INPUT:
                    result.passed += 1
                elif isinstance(outcome, Finding):
                    result.findings.append(outcome if fails else replace(outcome, advice=True))
                elif isinstance(outcome, UntestableError):
                    untried.append(outcome)
    except UntestableError as reason:
        stopped = str(reason)
    except CallError as failure:
        if probe.promised and not context.known:
            result.findings.append(_unrepeatable(context.comparison, failure))
        stopped = f"{failure.stage.capitalize()} raised {failure.message}"
    except TimeLimitError:
        stopped = f"A call had not returned after {patience:.0f} seconds."
    except CannotJudge:
        raise
    except Exception as error:
        stopped = result.fault = f"The checker itself failed: {message(error)}"

    partly = bool(result.passed or result.findings)
    # Inputs that the reference rejects are no gap in a probe that tried others.
    gaps = [e for e in untried if isinstance(e, RefusedError)] or ([] if partly else untried)
    if stopped or gaps:
        what = f"{probe.name} (in part)" if partly else probe.name
        result.skipped = Skipped(what, stopped or str(gaps[0]))
    return result


def _in_order(on_example: list[Finding], others: list[Finding]) -> list[Finding]:
    """One finding of each kind. Those that fail come first, in the order of the probes."""
    crashes = [finding for finding in others if finding.kind == "crash"]
    # Overwriting a value that is still needed looks like a wrong formula, and is the real cause.
    unexplained = on_example and on_example[0].kind in ("wrong-formula", "wrong-forward")
    writes = [
        f for f in others if unexplained and f.kind in ("mutates-input", "mutates-grad-output")
    ]
    by_kind: dict[str, Finding] = {}
    for finding in sorted([*crashes, *writes, *on_example, *others], key=lambda f: f.advice):
        by_kind.setdefault(finding.kind, finding)
    return list(by_kind.values())


def _need_grounds_for_a_pass(
    context: Context, results: list[tuple[Probe, ProbeResult]], passed: int
) -> None:
    for probe, result in results:
        if result.skipped and (probe.promised or (result.fault and not probe.only_advises)):
            raise CannotJudge(f"It was not possible to check {probe.name}. {result.skipped.reason}")
    name, baseline = context.subject.forward, context.baseline
    if context.options.order and baseline is not None:
        filled = [is_continuous(y) and y.numel() > 0 for y in baseline.values]
        if not any(filled):
            raise CannotJudge(f"{name} returns no floating-point values.")
        if not any(map(min, filled, baseline.tracked)):
            raise CannotJudge(f"No output of {name} requires grad, so nothing was differentiated.")
        if not any(context.example.items[i].numel() for i in context.example.wrt):
            raise CannotJudge("The inputs have no entries, so nothing was differentiated.")
    if not passed:
        reason = f" {context.skipped[-1].reason}" if context.skipped else ""
        raise CannotJudge(f"There was no input on which the result could be confirmed.{reason}")


def _left_out(context: Context) -> list[Skipped]:
    options, baseline = context.options, context.baseline
    if options.reference is not None:
        return []
    skipped = [Skipped("the values", "There is no reference to compare them with.")]
    for k, value in enumerate(baseline.values if baseline else ()):
        if baseline and is_continuous(value) and not baseline.tracked[k]:
            what = f"the gradient of {output_name(k, len(baseline.values))}"
            skipped.append(Skipped(what, "It does not require grad, which is taken as meant."))
    return skipped


def _checked(context: Context, where: str) -> str:
    options, example = context.options, context.example
    parts = ["values"] if options.reference else []
    if options.order:
        floats = [i for i, tensor in example.tensors().items() if is_continuous(tensor)]
        names = [example.names[i] for i in example.wrt]
        names = names if len(names) < 7 else [*names[:5], f"{len(names) - 5} more"]
        which = f" for {listed(names)}" * (tuple(floats) != example.wrt or bool(context.skipped))
        parts.append(f"{'surrogate ' * (options.surrogate is not None)}gradients{which}")
    promises = ["second derivatives"] * (options.order == 2) + sorted(options.transforms)
    promises += ["memory"] * (options.max_saved_bytes is not None)
    also = f", and it passes the checks of {listed(promises)}" if promises else ""
    return f"its {' and '.join(parts)} are right on {where}{also}"


def _unrepeatable(comparison: Comparison, failure: CallError) -> Finding:
    name = comparison.subject.name
    return Finding(
        "exception",
        f"{name} worked at first, then raised an error in {failure.stage} on a later call.",
        (failure.message, *tracebacks.own_line(failure.error)),
        "look for something that one call leaves behind for the next.",
    )

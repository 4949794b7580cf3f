"""Check code that may crash in a forked process, and turn a crash into a finding."""

import io
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import replace
from importlib import import_module

from gradsmith import forking
from gradsmith.checking import torch_compat
from gradsmith.checking.compare import Comparison
from gradsmith.checking.findings import Finding, Skipped
from gradsmith.checking.inputs.case import SMALL
from gradsmith.checking.probes.probe import Probe
from gradsmith.checking.report import Report
from gradsmith.checking.runner import ProbeResult
from gradsmith.errors import CannotJudge
from gradsmith.forking import ChildDiedError


def prepare_to_fork() -> None:
    # gradcheck imports this on first use, which every child would otherwise do afresh.
    import_module("torch.fx.experimental.symbolic_shapes")


def crash_finding(name: str, death: ChildDiedError, *details: str) -> Finding:
    return Finding(
        "crash",
        f"{name} did not survive its check.",
        (f"It {death}.", *details, "It ran in a separate process, so yours is unharmed."),
        "look at loop bounds, indices, pointers, an empty optional, or a call that never returns.",
    )


def run_contained(comparison: Comparison, check: Callable[..., Report]) -> Report:
    """Run `check`, which takes the keywords of `run_check`, in a child.

    After a crash on an input that the checker chose, it starts again with a process for each probe.
    The other probes then still count, and damaged memory cannot be blamed on the wrong input.
    """
    prepare_to_fork()
    if "compile" in comparison.options.transforms:
        torch_compat.import_compiler()

    def guard(probe: Probe, run: Callable[[], ProbeResult]) -> ProbeResult:
        try:
            return forking.in_child(run)
        except ChildDiedError as death:
            return _after(death, comparison, probe.name)

    try:
        return _with_its_prints(check)
    except ChildDiedError as death:
        first = death
    name, result = comparison.subject.name, _after(first, comparison, "other inputs")
    fails = any(not finding.advice for finding in result.findings)
    if fails and (first.timed_out or not first.notes.get("varied")):
        return Report(name, tuple(result.findings))
    for as_it_is in (False, True):  # A cropped or float64 copy may be what it cannot take.
        try:
            report = _with_its_prints(lambda: check(guard=guard, as_it_is=as_it_is))  # noqa: B023
        except ChildDiedError as death:
            last = _after(death, comparison, "the example")
            continue
        if not result.findings or any(finding.kind == "crash" for finding in report.findings):
            return report
        # Damaged memory does not crash every time, and once is enough.
        findings = sorted([*result.findings, *report.findings], key=lambda f: f.advice)
        return replace(report, findings=tuple(findings))
    if not any(not finding.advice for finding in last.findings):
        raise CannotJudge(last.skipped.reason if last.skipped else f"It {first}.")
    return Report(name, tuple(last.findings))


def _with_its_prints(check: Callable[[], Report]) -> Report:
    def run() -> tuple[Report, str]:
        with redirect_stdout(io.StringIO()) as printed:
            return check(), printed.getvalue()

    report, printed = forking.in_child(run)
    sys.stdout.write(printed)
    return report


def _after(death: ChildDiedError, comparison: Comparison, what: str) -> ProbeResult:
    """What a death shows, going by the note that the child left of the call that it was in."""
    options, notes, note = comparison.options, death.notes, death.notes.get("note", "")
    others = {id(options.reference), id(options.surrogate)} - {id(comparison.subject.call)}
    where = f" with {note}" if note else ""
    if notes.get("who") in others:
        return ProbeResult(skipped=Skipped(what, f"The reference {death}{where}."))
    # Only a small input makes sure that a long call is not just slow.
    if not death.by_its_own_fault or (death.timed_out and notes.get("size", 0) > SMALL):
        hint = "To check it in this process, set GRADSMITH_FORK=0."
        return ProbeResult(skipped=Skipped(what, f"Its process {death}{where}. {hint}"))
    fair = not note or notes.get("certain") == note
    if others - {id(None)}:
        certain = fair
    else:
        # Compiled code may not check its arguments. Then its forward crashes where Python's would
        # refuse, or damages memory that makes some later call crash.
        harmless = not notes.get("varied") or (note and notes.get("stage") == "backward")
        certain = bool(fair and harmless and not notes.get("doubted"))
    finding = crash_finding(
        comparison.subject.name,
        death,
        f"This shows in {notes.get('stage')}, with {note}." if note else "",
        "" if certain else "A varied input may be outside its domain. Forward should refuse it.",
    )
    shown = [replace(finding, advice=not certain)] if certain or options.advice else []
    return ProbeResult(shown, Skipped(what, f"It {death}{where}."))

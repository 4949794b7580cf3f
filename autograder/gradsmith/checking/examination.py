"""Which probes run, in what order, and which of their findings fail."""

import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout, suppress
from dataclasses import replace

from gradsmith.checking.isolation import Discard, captured_warnings
from gradsmith.checking.mismatch import Unusable
from gradsmith.checking.options import Options
from gradsmith.checking.probes import (
    authorship,
    compiling,
    given,
    memory,
    second_order,
    state,
    transforms,
    varied,
)
from gradsmith.checking.report import Finding
from gradsmith.checking.run import Crash
from gradsmith.checking.study import Study
from gradsmith.checking.watchdog import Overdue, Watchdog

Probe = Callable[[Study], Iterator[Finding]]

# Each probe is listed with the least `order` at which it applies.
_SIDE_EFFECTS: list[tuple[Probe, int]] = [
    (state.leaves_grad_output_alone, 1),
    (state.backward_can_run_twice, 1),
    (state.leaves_inputs_alone, 0),
    (state.calls_are_independent, 1),
    (state.saves_tensors_properly, 1),
]
# These also name the aspect of `vary=` that allows them, if they need one.
_OTHER_INPUTS: list[tuple[Probe, int, str | None]] = [
    (varied.works_on_a_cropped_copy, 0, "sizes"),
    (varied.works_for_any_grad_output, 1, None),
    (varied.works_with_frozen_inputs, 1, None),
    (varied.works_with_unused_outputs, 1, None),
    (varied.declares_constant_outputs, 1, None),
    (varied.keeps_float64_precision, 0, "dtypes"),
    (varied.follows_the_input_dtype, 0, "dtypes"),
    (varied.works_for_other_scalars, 0, "scalars"),
    (varied.works_for_repeated_indices, 0, "values"),
    (varied.works_for_other_values, 0, "values"),
    (varied.works_for_strided_inputs, 0, "strides"),
    (varied.works_for_strided_grad_output, 1, "strides"),
    (varied.works_for_other_sizes, 0, "sizes"),
    (varied.works_with_broadcasting, 0, "broadcasting"),
    (varied.works_for_other_ranks, 0, "ranks"),
]
_TRANSFORMS: dict[str, Probe] = {
    "grad": transforms.works_under_func_grad,
    "jvp": transforms.jvp_agrees_with_backward,
    "vmap": transforms.vmap_agrees_with_a_loop,
    "compile": compiling.compiled_agrees_with_eager,
}


def _promises(options: Options) -> Iterator[Probe]:
    if options.own_node or options.by_hand:
        yield authorship.has_its_own_node
    if options.by_hand and options.order:
        yield authorship.derives_the_gradient_by_hand
    yield memory.stays_within_its_budget
    if options.order == 2:
        yield second_order.backward_is_differentiable
    yield from (probe for name, probe in _TRANSFORMS.items() if name in options.transforms)


def examine(study: Study, warnings: list[str]) -> list[Finding]:
    """Findings that fail, likeliest cause first, then advice. Raises `Unusable` for no verdict."""
    started = time.process_time()
    # Prints and warnings from the caller's own inputs are of use. Those from a hundred varied
    # inputs are noise.
    with captured_warnings(warnings):
        failure = given.first_mismatch(study)
    patience = 5 + 2000 * (time.process_time() - started) * study.base.size / max(
        1, study.example.size
    )
    with redirect_stdout(Discard()), Watchdog() as watchdog:
        examination = _Examination(study, watchdog, patience)
        if failure is None:
            examination.probe_further()
        else:
            finding = given.explain_given(study, *failure)
            if finding.kind in ("wrong-formula", "wrong-forward"):
                # Overwriting a value that is still needed looks like a wrong formula.
                examination.run(state.leaves_inputs_alone)
                if study.bench.options.order:
                    examination.run(state.leaves_grad_output_alone)
            examination.add(finding, fails=True)
    return sorted(examination.findings.values(), key=lambda finding: finding.advice)


class _Examination:
    def __init__(self, study: Study, watchdog: Watchdog, patience: float) -> None:
        self._study, self._watchdog, self._patience = study, watchdog, patience
        self._options = study.bench.options
        self.findings: dict[str, Finding] = {}

    def add(self, finding: Finding, *, fails: bool) -> None:
        known = self.findings.get(finding.kind)
        if known is None or (fails and known.advice):
            self.findings[finding.kind] = replace(finding, advice=not fails)

    def run(self, probe: Probe) -> bool:
        """Run a probe up to its first failing finding, and say whether there was one."""
        with suppress(Unusable, Crash, Overdue), self._watchdog.limit(self._patience):
            for finding in probe(self._study):
                fails = self._options.fails_on(finding.kind)
                self.add(finding, fails=fails)
                if fails:
                    return True
        return False

    def probe_further(self) -> None:
        study, options = self._study, self._options
        for probe, order in _SIDE_EFFECTS:
            if order <= options.order:
                self.run(probe)
        if options.order:
            given.has_something_to_differentiate(study)
            for finding in given.passes_gradcheck(study):
                self.add(finding, fails=not study.base.note or options.fails_on(finding.kind))
        for promise in _promises(options):
            # No `suppress` here: a promise that could not be examined must not count as kept.
            for finding in promise(study):
                self.add(finding, fails=True)
        if study.only_built_in and options.reference is None:
            return  # Other inputs could only find the limits of torch's own operations.
        for probe, order, aspect in _OTHER_INPUTS:
            # A write to an expanded grad_output raises, which is the same mistake over again.
            echo = (
                probe is varied.works_for_strided_grad_output
                and "mutates-grad-output" in self.findings
            )
            allowed = order <= options.order and (aspect is None or aspect in options.vary)
            if allowed and not echo and self.run(probe):
                break  # The same mistake would show again, under other names.

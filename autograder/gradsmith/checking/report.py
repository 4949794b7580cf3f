"""The verdict on one function, and the error and the warning that carry it."""

import json
import math
from dataclasses import asdict, dataclass
from typing import Any

from gradsmith.checking import render_html
from gradsmith.checking.findings import Finding, Jacobian, Matrix, Skipped


@dataclass(frozen=True, repr=False)
class Report:
    """The verdict on one function.

    `findings` has the most harmful first, and advice last. `checked` says what a pass shows, and
    `skipped` what was not tried.
    """

    name: str
    findings: tuple[Finding, ...] = ()
    warnings: tuple[str, ...] = ()
    checked: str = ""
    skipped: tuple[Skipped, ...] = ()

    @property
    def ok(self) -> bool:
        return all(finding.advice for finding in self.findings)

    def to_json(self) -> str:
        """The report as strict JSON. A number that is not finite becomes null."""
        data = {"format": 1, "ok": self.ok, **asdict(self)}
        return json.dumps(json.loads(json.dumps(data), parse_constant=lambda _: None))

    @classmethod
    def _from_json(cls, text: str) -> "Report":
        def matrix(rows: list[list[float | None]]) -> Matrix:
            return tuple(tuple(math.nan if v is None else v for v in row) for row in rows)

        data = json.loads(text)
        for finding in data["findings"]:
            if j := finding["jacobian"]:
                labels = tuple(j["rows"]), tuple(j["columns"])
                finding["jacobian"] = Jacobian(*labels, matrix(j["yours"]), matrix(j["expected"]))
        findings = tuple(Finding(**finding) for finding in data["findings"])
        skipped = tuple(Skipped(**entry) for entry in data.get("skipped", ()))
        return cls(data["name"], findings, tuple(data["warnings"]), data["checked"], skipped)

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        if self.ok:
            lines = [self._passed(), *(f"Advice: {finding}" for finding in self.findings)]
        else:
            lines = [str(self.findings[0])]
            lines += [f"{'Advice' if f.advice else 'Also'}: {f.summary}" for f in self.findings[1:]]
        lines += [f"Not checked: {line}" for line in self._skipped_lines()]
        lines += [f"Warning (not a failure): {text}" for text in self.warnings]
        return "\n".join(lines)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        passed = self._passed() if self.ok else ""
        return render_html.report_card(passed, self.findings, self.warnings, self._skipped_lines())

    def _passed(self) -> str:
        advice = ", with advice" if self.findings else ""
        return f"{self.name} passed{advice}" + (f": {self.checked}." if self.checked else ".")

    def _skipped_lines(self) -> list[str]:
        """One line for each reason. A failure is about its findings, so it shows none."""
        by_reason: dict[str, list[str]] = {}
        for entry in self.skipped if self.ok else ():
            by_reason.setdefault(entry.reason, []).append(entry.what)
        return [f"{', '.join(whats)}. {reason}" for reason, whats in by_reason.items()]


class GradientError(AssertionError):
    """The function under test is wrong. `report` says how."""

    def __init__(self, report: Report) -> None:
        super().__init__(str(report))
        self.report = report
        self._shown_as: str | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.report,)

    def _render_traceback_(self) -> list[str]:
        """What IPython prints in place of a traceback."""
        return (self._shown_as or str(self)).splitlines()


class GradientWarning(UserWarning):
    """Outside a notebook, `check` gives this when a function passes with advice."""

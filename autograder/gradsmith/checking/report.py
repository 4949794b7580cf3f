"""What a check found, as plain data, and its text form."""

import json
import math
import re
from dataclasses import asdict, dataclass
from typing import Any

from gradsmith.checking import cards

Matrix = tuple[tuple[float, ...], ...]

_MAX_LINES = 12
_MAX_WIDTH = 240
_CONTROL = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]+")


def one_line(text: str) -> str:
    """Bound `text` and remove terminal controls: it may come from the code under test."""
    text = _CONTROL.sub(" ", text[: 4 * _MAX_WIDTH]).rstrip()
    return text if len(text) <= _MAX_WIDTH else text[: _MAX_WIDTH - 3] + "..."


@dataclass(frozen=True)
class Jacobian:
    """Derivatives of one output (rows) with respect to one argument (columns)."""

    rows: tuple[str, ...]
    columns: tuple[str, ...]
    yours: Matrix
    expected: Matrix

    @property
    def panels(self) -> dict[str, Matrix]:
        difference = tuple(
            tuple(_gap(a, b) for a, b in zip(mine, right, strict=True))
            for mine, right in zip(self.yours, self.expected, strict=True)
        )
        return {"yours": self.yours, "expected": self.expected, "difference": difference}

    def text(self) -> list[str]:
        panels, width = self.panels, 10 * len(self.columns)
        margin = max(len(label) for label in ("Jacobian:", *self.rows))
        lines = ["Jacobian:".ljust(margin) + "".join(t.rjust(width + 3) for t in panels)]
        for row, label in enumerate(self.rows):
            cells = ("   " + "".join(f"{v + 0.0:10.3g}" for v in m[row]) for m in panels.values())
            lines.append(label.ljust(margin) + "".join(cells))
        return lines


def _gap(yours: float, expected: float) -> float:
    return 0.0 if abs(yours - expected) <= 1e-7 * abs(expected) + 1e-10 else yours - expected


@dataclass(frozen=True)
class Finding:
    """One mistake: its `kind`, what was seen, and one next step.

    An `advice` finding is one that `require=` left out. It does not fail the check.
    """

    kind: str
    summary: str
    details: tuple[str, ...] = ()
    next_step: str = ""
    advice: bool = False
    jacobian: Jacobian | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "summary", one_line(self.summary))
        object.__setattr__(self, "details", tuple(one_line(d) for d in self.details if d))
        object.__setattr__(self, "next_step", one_line(self.next_step))

    def __str__(self) -> str:
        body = list(self.details[: _MAX_LINES - 2])
        room = _MAX_LINES - len(body) - 3
        if self.jacobian and len(self.jacobian.rows) <= room and len(self.jacobian.columns) <= 4:
            body += self.jacobian.text()
        if self.next_step:
            body.append(f"Next: {self.next_step}")
        return "\n  ".join([self.summary, *body])


@dataclass(frozen=True, repr=False)
class Report:
    """The verdict on one function. `findings` has the likeliest cause first, and advice last."""

    name: str
    findings: tuple[Finding, ...] = ()
    warnings: tuple[str, ...] = ()
    checked: str = ""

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
        return cls(data["name"], findings, tuple(data["warnings"]), data["checked"])

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        rest = self.findings if self.ok else self.findings[1:]
        lines = [cards.passed_line(self) if self.ok else str(self.findings[0])]
        lines += [f"{'Advice' if f.advice else 'Also'}: {f.summary}" for f in rest]
        lines += [f"Warning (not a failure): {text}" for text in self.warnings]
        return "\n".join(lines)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return cards.report_card(self)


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


class CannotJudge(Exception):  # noqa: N818
    """The check could not reach a verdict. This is neither a pass nor a wrong answer."""

    def _render_traceback_(self) -> list[str]:
        return [f"Cannot judge: {self}"]

"""`gradsmith report`: what to teach again, and to whom."""

import math
import statistics
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from gradsmith.errors import CommandError
from gradsmith.storage import notebooks
from gradsmith.storage.files import write_atomically
from gradsmith.teaching.grading.score import Verdict
from gradsmith.teaching.marks import MISSING, UNMARKED, Part, Standing, Standings
from gradsmith.teaching.publish.pages import render

_MAX_BARS = 21


@dataclass
class Mistake:
    kind: str
    cases: list[tuple[Standing, Part, Verdict]] = field(default_factory=list)

    @property
    def students(self) -> int:
        return len({standing.student.id for standing, _, _ in self.cases})

    @property
    def parts(self) -> list[tuple[str, int]]:
        return Counter(part.title for _, part, _ in self.cases).most_common()

    @property
    def example(self) -> tuple[Standing, Part, Verdict]:
        return next(case for case in self.cases if case[1].title == self.parts[0][0])


def write_report(standings: Standings, out: Path) -> None:
    everyone, lesson = list(standings.all()), standings.master.name
    exercises = [part for part in standings.parts if not part.by_hand]
    graded = [s for s in everyone if s.scores and None not in map(s.score, exercises)]
    if not graded:
        raise CommandError(
            f"No work on {lesson} has current marks. Run `gradsmith grade {lesson}`."
        )
    most = sum(part.maximum for part in exercises)
    marks = {s.student.id: sum(s.score(part) or 0 for part in exercises) for s in graded}
    mistakes = _mistakes(graded, exercises)
    rates = [(part, Counter(_state(s, part) for s in graded)) for part in exercises]
    page = render(
        "report.html",
        title=notebooks.title_of(standings.master.template, lesson),
        everyone=everyone,
        graded=graded,
        most=most,
        median=statistics.median(marks.values()),
        mean=statistics.fmean(marks.values()),
        bars=_bars(list(marks.values()), most),
        rates=rates,
        hardest=[
            (part, counts, _commonest(mistakes, part))
            for part, counts in sorted(rates, key=lambda rate: rate[1]["passed"])[:2]
            if counts["passed"] < len(graded)
        ],
        mistakes=[(mistake, _code(standings, *mistake.example[:2])) for mistake in mistakes],
        unmarked=sum(s.obstacle == UNMARKED for s in everyone),
        missing=[s for s in everyone if s.obstacle == MISSING],
        attention=[
            (s, marks.get(s.student.id), reasons)
            for s in sorted(everyone, key=lambda s: marks.get(s.student.id, -1))
            if (reasons := _reasons(s, marks.get(s.student.id), most))
        ],
    )
    write_atomically(out, page)


def _first_failure(standing: Standing, part: Part) -> Verdict | None:
    """One that the instructor has overruled is no mistake."""
    verdicts = standing.record.verdicts if standing.record else []
    own = (v for v in verdicts if v.test in part.points and not v.passed)
    return next((v for v in own if (standing.scores[v.test] or 0) < part.points[v.test]), None)


def _state(standing: Standing, part: Part) -> str:
    if (score := standing.score(part) or 0) >= part.maximum:
        return "passed"
    failure = _first_failure(standing, part)
    return "partly" if score else "blank" if failure and _is_blank(failure) else "failed"


def _is_blank(verdict: Verdict) -> bool:
    return verdict.kind == "not-attempted" or verdict.message.startswith("NotImplementedError")


def _mistakes(graded: list[Standing], exercises: list[Part]) -> list[Mistake]:
    cases = defaultdict(list)
    for standing in graded:
        for part in exercises:
            if (failure := _first_failure(standing, part)) and not _is_blank(failure):
                cases[failure.kind or _plain_kind(failure)].append((standing, part, failure))
    found = [Mistake(kind, its) for kind, its in cases.items()]
    return sorted(found, key=lambda mistake: (-mistake.students, mistake.kind))


def _plain_kind(verdict: Verdict) -> str:
    """For a test that does not use the checker."""
    return "wrong-behaviour" if verdict.message.startswith("AssertionError") else "exception"


def _commonest(mistakes: list[Mistake], part: Part) -> tuple[str, int] | None:
    headlines = Counter(
        verdict.message.partition("\n")[0]
        for mistake in mistakes
        for _, where, verdict in mistake.cases
        if where is part
    )
    return next(iter(headlines.most_common(1)), None)


def _bars(marks: list[float], most: float) -> list[tuple[str, int]]:
    width = max(1, math.ceil((most + 1) / _MAX_BARS))
    counts = Counter(int(min(mark, most) // width) for mark in marks)
    return [(f"{n * width}" + "+" * (width > 1), counts[n]) for n in range(int(most // width) + 1)]


def _code(standings: Standings, standing: Standing, part: Part) -> str:
    lesson = standings.master.name
    with suppress(CommandError):
        path = standings.course.autograded / standing.student.id / lesson / f"{lesson}.ipynb"
        cells = notebooks.read(path).cells
        return "\n\n".join(c.source for c in cells if notebooks.grade_id(c) in part.answers)
    return ""


def _reasons(standing: Standing, mark: float | None, most: float) -> list[str]:
    reasons = []
    if standing.obstacle not in ("", MISSING, UNMARKED):
        reasons.append(f"No mark: {standing.obstacle}.")
    if mark is not None and mark < most / 2:
        reasons.append("Below half marks.")
    if standing.days_late:
        reasons.append(f"{standing.days_late} day{'s' * (standing.days_late > 1)} late.")
    elif standing.receipt and standing.receipt.late and standing.when is None:
        reasons.append("Late, says Canvas.")
    return reasons + (standing.record.notes if standing.record else [])

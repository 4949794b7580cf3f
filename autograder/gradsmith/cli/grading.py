"""`gradsmith grade`."""

import json
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated

import typer

from gradsmith.checking.findings import one_line
from gradsmith.cli.instructor import Assignment, here, say
from gradsmith.errors import CommandError

if TYPE_CHECKING:
    from gradsmith.teaching.pipeline import Outcome


def grade(
    assignment: Assignment,
    as_json: Annotated[bool, typer.Option("--json", help="Print the results as JSON.")] = False,
    jobs: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Submissions at once. Default: one for each core."),
    ] = None,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="The limit for a cell. Default: 30.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Run unchanged work again too.")] = False,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run the work on this Dask cluster.")
    ] = None,
) -> None:
    """Grade submitted/ into nbgrader's gradebook. Only what has changed is run."""
    from gradsmith.sandbox.session import Runner

    if scheduler is not None and jobs is not None:
        raise CommandError("With --scheduler, the workers' threads set the pace: leave out --jobs.")
    with ExitStack() as stack:
        # Started first, so that it loads torch while this process loads nbgrader.
        runner = stack.enter_context(Runner()) if scheduler is None else None
        from gradsmith.teaching import cluster, executors
        from gradsmith.teaching.course import master as masters
        from gradsmith.teaching.course import options
        from gradsmith.teaching.grading import read

        course = here()
        master = masters.load(course, course.lessons([assignment])[0])
        limits = options.limits(course, timeout)
        if not (folders := read.find(course, master, limits)):
            raise CommandError(
                f"Nobody has handed in {master.name}. Use `gradsmith import`, or put each notebook "
                f"in {course.submitted.name}/STUDENT/{master.name}/."
            )
        if runner is None:
            hire = cluster.at(str(scheduler), say)
        else:
            hire = executors.locally(runner, jobs or executors.default_jobs(), say)
        graded = executors.grade(course, master, folders, limits, hire, say, force=force)
        stack.callback(graded.close)
        maximum = sum(master.points.values())
        outcomes = _followed(graded, len(folders), None if as_json else maximum)
    outcomes.sort(key=lambda outcome: outcome.student)
    if as_json:
        print(json.dumps([_entry(outcome, maximum) for outcome in outcomes], indent=2))
    else:
        _print_attention(outcomes, maximum)
    for line in _summary(outcomes):
        print(line, file=sys.stderr if as_json else sys.stdout)


def _mark(score: float | None, maximum: float | None = None) -> str:
    return "no score" if score is None else f"{score:g}" + (f" / {maximum:g}" if maximum else "")


def _followed(outcomes: Iterable["Outcome"], total: int, maximum: float | None) -> list["Outcome"]:
    """Collect them under a progress bar. With a `maximum`, also print each new mark."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console, seen = Console(stderr=True), []
    with Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=sys.stdout.isatty(),
        refresh_per_second=4,
    ) as bar:
        for outcome in bar.track(outcomes, total, description="Grading"):
            seen.append(outcome)
            if maximum is not None and not outcome.unchanged:
                print(
                    f"{one_line(outcome.student):<28} {_mark(outcome.score, maximum):>9}",
                    flush=True,
                )
    return seen


def _entry(outcome: "Outcome", maximum: float) -> dict[str, object]:
    return {
        "student": outcome.student,
        "status": "flagged" if outcome.score is None else "graded",
        "auto_score": outcome.score,
        "max_auto_score": maximum,
        "notes": outcome.notes,
    }


def _print_attention(outcomes: list["Outcome"], maximum: float) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = (Column(title, overflow="fold") for title in ("Needs attention", "Mark", "Why"))
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False)
    for outcome in sorted(outcomes, key=lambda outcome: outcome.score is not None):
        if outcome.notes:
            why = "\n".join(map(one_line, outcome.notes))
            table.add_row(
                *map(Text, (one_line(outcome.student), _mark(outcome.score, maximum), why))
            )
    if table.rows:
        console = Console(width=None if sys.stdout.isatty() else 300)
        with console.capture() as captured:
            console.print(table)
        print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def _summary(outcomes: list["Outcome"]) -> Iterable[str]:
    for outcome in outcomes:
        if outcome.changes:
            tests = ", ".join(test for test, _, _ in outcome.changes)
            yield (
                f"Changed: {one_line(outcome.student)}, from {_mark(outcome.score_before)} "
                f"to {_mark(outcome.score)} ({tests})."
            )
    graded = sum(outcome.score is not None for outcome in outcomes)
    unchanged = sum(outcome.unchanged for outcome in outcomes)
    yield (
        f"Graded {graded} of {len(outcomes)}."
        + f" {unchanged} had not changed, and were not run again." * bool(unchanged)
        + f" {len(outcomes) - graded} flagged, with no score." * (graded < len(outcomes))
    )

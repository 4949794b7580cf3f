"""The settings in a course's `nbgrader_config.py`: `c.Gradsmith`, and two of nbgrader's."""

import math
import os
from dataclasses import fields, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from traitlets.config.loader import LazyConfigValue

from gradsmith.errors import CommandError
from gradsmith.sandbox.limits import Limits
from gradsmith.teaching.course.folder import CONFIG_FILE, Course

_DEFAULTS: dict[str, Any] = {field.name: field.default for field in fields(Limits)} | {
    "archive_mb": 2000
}
_A_DAY = 24 * 3600


def _settings(course: Course) -> dict[str, Any]:
    given = dict(course.config.Gradsmith)
    for name, value in given.items():
        where = f"c.Gradsmith.{name} in {CONFIG_FILE}"
        if name not in _DEFAULTS:
            close = get_close_matches(name, _DEFAULTS, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"There are: {', '.join(_DEFAULTS)}."
            raise CommandError(f"{where} is not a setting. {hint}")
        if name == "confine":
            fits, wanted = isinstance(value, bool), "True or False"
        elif name == "readable":
            wanted = "a list of paths"
            fits = isinstance(value, list | tuple) and all(
                isinstance(path, str | os.PathLike) for path in value
            )
        else:
            fits, wanted = type(value) in (int, float) and 0 < value < math.inf, "a number above 0"
        if not fits:
            raise CommandError(f"{where} must be {wanted}, and is {value!r}.")
    return given


def limits(course: Course, timeout: float | None = None) -> Limits:
    """`timeout` comes from the command line. nbgrader's own setting for it is honoured last."""
    if timeout is not None and not 0 < timeout < math.inf:
        raise CommandError(f"--timeout must be a number of seconds above 0, and is {timeout:g}.")
    given = _settings(course)
    given.pop("archive_mb", None)
    given["readable"] = tuple(str(course.root / path) for path in given.get("readable", ()))
    theirs = course.config.Execute.get(
        "timeout", course.config.ExecutePreprocessor.get("timeout", Limits.timeout)
    )
    timeout = timeout or given.get("timeout") or (theirs if theirs and theirs > 0 else _A_DAY)
    given.setdefault("total_timeout", max(Limits.total_timeout, 20 * timeout))
    return replace(Limits(**given), timeout=timeout)


def editable_files(course: Course, lesson: str) -> frozenset[Path]:
    given = course.config.Autograde.get("exclude_overwriting", {})
    if isinstance(given, LazyConfigValue):  # It was set with `.update(...)`.
        given = given.get_value({})
    names = given.get(lesson, ()) if isinstance(given, dict) else None
    if not isinstance(names, list | tuple | set) or not all(
        isinstance(name, str | os.PathLike) for name in names
    ):
        raise CommandError(
            f"c.Autograde.exclude_overwriting in {CONFIG_FILE} must give a list of files for each "
            f"lesson, as in {{{lesson!r}: ['helper.py']}}, and is {given!r}."
        )
    return frozenset(map(Path, names))


def archive_mb(course: Course) -> float:
    return float((_DEFAULTS | _settings(course))["archive_mb"])

"""Building, verifying and grading a course. Only `configure` is public."""

from pathlib import Path
from typing import Any

__all__ = ["configure"]


def configure(config: Any, config_file: str | Path) -> None:
    """Set nbgrader up for the course whose `nbgrader_config.py` is `config_file`.

    Settings made after this call override it.
    """
    # Imported here because the worker that runs students' code lives below this package, and
    # has no use for nbgrader.
    from gradsmith.teaching.settings import apply

    apply(config, Path(config_file).resolve().parent)

"""Building, verifying and grading a course. Only `configure` is public."""

from pathlib import Path
from typing import Any

__all__ = ["configure"]


def configure(config: Any, config_file: str | Path) -> None:
    """Set nbgrader up for the course whose `nbgrader_config.py` is `config_file`.

    Settings made after this call override it.
    """
    # Imported here, since every module of this package loads this one first.
    from gradsmith.teaching.nbgrader_plugin import plug_in

    plug_in(config, Path(config_file).resolve().parent)

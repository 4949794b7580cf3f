"""The course's own records in `.gradsmith/`. Unlike grading's results, they cannot be remade."""

import json
from typing import Any

from gradsmith.errors import CommandError
from gradsmith.storage.files import write_atomically
from gradsmith.teaching.course.folder import Course

FORMAT = 1


def load(course: Course, name: str) -> dict[str, Any]:
    path = course.private / f"{name}.json"
    if not path.exists():
        return {}
    try:
        data: dict[str, Any] = json.loads(path.read_bytes())
        version = data.pop("format")
    except (ValueError, LookupError, TypeError, AttributeError):
        raise CommandError(
            f"{course.relative(path)} is damaged. Restore it, or move it away."
        ) from None
    if version != FORMAT:
        raise CommandError(
            f"{course.relative(path)} was written by a newer gradsmith. Upgrade this one."
        )
    return data


def save(course: Course, name: str, data: dict[str, Any]) -> None:
    text = json.dumps({"format": FORMAT, **data}, indent=1)
    write_atomically(course.private / f"{name}.json", text.encode())

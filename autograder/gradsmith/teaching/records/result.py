"""What was found for each submission, and of which files: `.gradsmith/results/LESSON/STUDENT`.

The gradebook has the marks. These say whether they are still current, and why they are as they are.
"""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from gradsmith.storage.files import write_atomically
from gradsmith.teaching.course.folder import Course
from gradsmith.teaching.grading.score import Verdict

FORMAT = 1


@dataclass(frozen=True)
class Record:
    #: Digests of the lesson and of the handed-in files.
    lesson: str
    delivery: str
    #: Empty if nothing could be run.
    verdicts: list[Verdict] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    #: The limits in force, if one of them may have cost a mark.
    limits: dict[str, Any] | None = None

    @property
    def score(self) -> float | None:
        scores = [verdict.score for verdict in self.verdicts if verdict.score is not None]
        return round(sum(scores), 6) if scores and len(scores) == len(self.verdicts) else None


def _path(course: Course, lesson: str, student: str) -> Path:
    return course.private / "results" / lesson / student


def load(course: Course, lesson: str, student: str) -> Record | None:
    """One that is damaged, or in another format, counts as absent: grading makes it again."""
    try:
        data = json.loads(_path(course, lesson, student).read_bytes())
        if data.pop("format") != FORMAT:
            return None
        return Record(**data | {"verdicts": [Verdict(**verdict) for verdict in data["verdicts"]]})
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None


def save(course: Course, lesson: str, student: str, record: Record) -> None:
    text = json.dumps({"format": FORMAT, **asdict(record)})
    write_atomically(_path(course, lesson, student), text.encode(), durable=False)

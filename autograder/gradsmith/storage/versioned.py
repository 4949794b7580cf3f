"""JSON files that state their format's version, and whose shape is checked when they are read."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter

from gradsmith.errors import CommandError
from gradsmith.storage.files import write_atomically

Content = TypeVar("Content")
Json = dict[str, Any]


class DamagedFileError(CommandError):
    """A stored file is not what its format says."""


@dataclass(frozen=True)
class Format(Generic[Content]):
    #: A dataclass.
    content: type[Content]
    version: int = 1
    #: By earlier version, how to make the next one of it.
    migrations: Mapping[int, Callable[[Json], Json]] = field(default_factory=dict)

    @cached_property
    def _adapter(self) -> TypeAdapter[Content]:
        return TypeAdapter(self.content)

    def load(self, path: Path) -> Content | None:
        """None if there is no such file."""
        if not path.exists():
            return None
        try:
            data = json.loads(path.read_bytes())
            if (version := data.pop("format")) > self.version:
                raise CommandError(f"{path} was written by a newer gradsmith. Upgrade this one.")
            for earlier in range(version, self.version):
                data = self.migrations[earlier](data)
            return self._adapter.validate_python(data, extra="forbid")
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise DamagedFileError(
                f"{path} is damaged. Restore it from a backup. If there is none, move it away "
                "and enter its content again."
            ) from None

    def save(self, path: Path, value: Content, *, durable: bool = True) -> None:
        data = {"format": self.version, **self._adapter.dump_python(value)}
        write_atomically(path, json.dumps(data, indent=1, default=_text).encode(), durable=durable)


def _text(value: Any) -> str:
    return value.name if isinstance(value, Enum) else str(value.isoformat())

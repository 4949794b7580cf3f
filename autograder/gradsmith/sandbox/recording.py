"""A cell's outputs as a notebook would store them, within limits."""

import base64
import json
import re
import traceback
from typing import Any

from gradsmith.checking.causes import tracebacks
from gradsmith.checking.errors import message
from gradsmith.checking.report import GradientError
from gradsmith.cpp.errors import CppError
from gradsmith.errors import CannotJudge

Output = dict[str, Any]

#: The file name that test cells are compiled under.
TEST = "<test cell>"

_MAX_OUTPUTS = 100
_PICTURE = re.compile(r'<img src="data:image/[a-z+]+;base64,[^>]*>')
_KEPT = ("text/plain", "image/png", "image/jpeg")


class Recorder:
    def __init__(self, text: int = 0, pictures: int = 0) -> None:
        """Keep this many characters of printed text, and of everything else."""
        self.outputs: list[Output] = []
        self._most_text, self._text_room, self._rich_room = text, text, pictures

    def write(self, text: str) -> None:
        if self._text_room < 0 or not text:
            return
        room = self._text_room
        self._text_room -= len(text)
        if len(text) > room:
            text = text[:room] + "\n[The rest of this cell's output was dropped.]\n"
        if not self.outputs or self.outputs[-1]["output_type"] != "stream":
            # Always stdout: nbgrader scores a test with any stderr as zero, even a warning.
            self.outputs.append({"output_type": "stream", "text": ""})
        self.outputs[-1]["text"] += text

    def display(self, data: Any, metadata: Any, kind: str = "display_data") -> None:
        kept = {mime: _plain(data[mime]) for mime in _KEPT if mime in data}
        if picture := _PICTURE.search(str(data.get("text/html", ""))):
            kept["text/html"] = picture[0]  # From `plot` or `show_graph`.
        if "text/plain" in kept:
            kept["text/plain"] = kept["text/plain"][: self._most_text]
        report = (metadata or {}).get("gradsmith", {}).get("report")
        encoded = json.dumps({"output_type": kind, "data": kept, "report": report}, default=str)
        if len(encoded) <= self._rich_room and len(self.outputs) < _MAX_OUTPUTS:
            self._rich_room -= len(encoded)
            self.outputs.append(json.loads(encoded))

    def error(self, error: BaseException) -> None:
        """One line of the student's own, and no listing."""
        kind = ""
        if isinstance(error, GradientError | CannotJudge | CppError):
            value, lines = str(error), error._render_traceback_()
            if isinstance(error, GradientError):
                kind = error.report.findings[0].kind
        else:
            lines = [message(error)]
            value = lines[0].partition(": ")[2]
            frame = tracebacks.own_frame(error)
            if (
                frame is not None
                and frame.tb_frame.f_code.co_name.isidentifier()
                and not isinstance(error, SyntaxError)
            ):
                lines += tracebacks.own_line(error)
        self.outputs.append(
            {
                "output_type": "error",
                "ename": type(error).__name__,
                "evalue": value[: self._most_text],
                "traceback": "\n".join(lines)[: self._most_text],
                "kind": kind,
                "line": _line_in_the_test(error),
            }
        )


def _line_in_the_test(error: BaseException) -> int:
    """How far a test cell had got. A `behaviour` block raises anew, at its first line."""
    errors = [error, *filter(None, [error.__context__])]
    frames = (pair for e in errors for pair in traceback.walk_tb(e.__traceback__))
    return max((line or 0 for frame, line in frames if frame.f_code.co_filename == TEST), default=0)


def _plain(value: Any) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)

"""What a cell did: its outputs as a notebook would store them, within limits, and its failure."""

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
from gradsmith.sandbox import refusals
from gradsmith.sandbox.cells import Cause, Failure

Output = dict[str, Any]

#: The file name that test cells are compiled under.
TEST = "<test cell>"

_MAX_OUTPUTS = 100
_PICTURE = re.compile(r'<img src="data:image/[a-z+]+;base64,[^>]*>')
_KEPT = ("text/plain", "image/png", "image/jpeg")
_CAUSES: dict[Any, Cause] = {
    CannotJudge: Cause.CANNOT_JUDGE,
    CppError: Cause.CPP,
    SyntaxError: Cause.SYNTAX,
    ModuleNotFoundError: Cause.MISSING_MODULE,
    NameError: Cause.MISSING_NAME,
    MemoryError: Cause.OUT_OF_MEMORY,
    SystemExit | KeyboardInterrupt | ZeroDivisionError: Cause.UNAVOIDABLE,
}
#: Native code and other processes pass on only the text of the system's or Python's own errors.
_QUOTED_ERRORS = {
    Cause.OUT_OF_MEMORY: re.compile(r"\bMemoryError\b|can't allocate memory|std::bad_alloc"),
    Cause.MISSING_MODULE: re.compile(r"No module named '([\w.]+)'"),
    Cause.DENIED: refusals.DENIAL,
}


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

    @property
    def printed(self) -> str:
        return "".join(output.get("text", "") for output in self.outputs)

    def display(self, data: Any, metadata: Any) -> None:
        kept = {mime: _plain(data[mime]) for mime in _KEPT if mime in data}
        if picture := _PICTURE.search(str(data.get("text/html", ""))):
            kept["text/html"] = picture[0]  # From `plot` or `show_graph`.
        for mime in {"text/markdown", "text/latex"} & data.keys():
            kept["text/plain"] = str(data[mime])  # Its own would only name the object's class.
        if "text/plain" in kept:
            kept["text/plain"] = kept["text/plain"][: self._most_text]
        report = (metadata or {}).get("gradsmith", {}).get("report")
        encoded = json.dumps(
            {"output_type": "display_data", "data": kept, "report": report}, default=str
        )
        if len(encoded) <= self._rich_room and len(self.outputs) < _MAX_OUTPUTS:
            self._rich_room -= len(encoded)
            self.outputs.append(json.loads(encoded))

    def failure(self, error: BaseException) -> Failure:
        """With one line of the student's own, and no listing."""
        if isinstance(error, GradientError | CannotJudge | CppError):
            text, lines = str(error), error._render_traceback_()
        else:
            lines = [message(error)]
            text, frame = lines[0].partition(": ")[2], tracebacks.own_frame(error)
            in_function = frame is not None and frame.tb_frame.f_code.co_name.isidentifier()
            if in_function and not isinstance(error, SyntaxError):
                lines += tracebacks.own_line(error)
        return Failure(
            *_cause(error),
            error=type(error).__name__,
            text=text[: self._most_text],
            traceback="\n".join(lines)[: self._most_text],
            kind=error.report.findings[0].kind if isinstance(error, GradientError) else "",
            line=_line_in_the_test(error),
        )


def _cause(error: BaseException) -> tuple[Cause, str]:
    """And the name of a module that is missing."""
    for kind, cause in _CAUSES.items():
        if isinstance(error, kind):
            return cause, str(getattr(error, "name", ""))
    chain = [error]
    while len(chain) < 20 and (earlier := chain[-1].__cause__ or chain[-1].__context__):
        chain.append(earlier)
    if any(isinstance(link, OSError) and link.errno in refusals.DENIALS for link in chain):
        return Cause.DENIED, ""
    for cause, pattern in _QUOTED_ERRORS.items():
        if found := pattern.search(str(error)):
            return cause, "".join(found.groups())
    if isinstance(error, GradientError):
        is_blank = error.report.findings[0].kind == "not-attempted"
        return Cause.NOT_ATTEMPTED if is_blank else Cause.FINDING, ""
    if tracebacks.is_blank(error):
        return Cause.NOT_ATTEMPTED, ""
    return Cause.ASSERTION if isinstance(error, AssertionError) else Cause.OTHER, ""


def _line_in_the_test(error: BaseException) -> int:
    """How far a test cell had got. A `behaviour` block raises anew, at its first line."""
    errors = [error, *filter(None, [error.__context__])]
    frames = (pair for e in errors for pair in traceback.walk_tb(e.__traceback__))
    return max((line or 0 for frame, line in frames if frame.f_code.co_filename == TEST), default=0)


def _plain(value: Any) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)

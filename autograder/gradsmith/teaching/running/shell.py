"""An IPython shell that records a cell's outputs as a notebook would store them."""

import base64
import io
import json
import sys
from typing import Any

from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from gradsmith.checking.causes import tracebacks
from gradsmith.checking.report import CannotJudge, GradientError
from gradsmith.cpp.errors import CppError

Output = dict[str, Any]

_MAX_TEXT, _MAX_RICH, _MAX_OUTPUTS = 10_000, 1_000_000, 100


class _Recorder:
    """One cell's outputs, within limits."""

    def __init__(self) -> None:
        self.outputs: list[Output] = []
        self._text = self._rich = 0

    def write(self, text: str) -> None:
        if self._text > _MAX_TEXT or not text:
            return
        room = _MAX_TEXT - self._text
        self._text += len(text)
        if len(text) > room:
            text = text[:room] + "\n[The rest of this cell's output was dropped.]\n"
        if not self.outputs or self.outputs[-1]["output_type"] != "stream":
            # Always stdout: nbgrader scores a test with any stderr as zero, even a warning.
            self.outputs.append({"output_type": "stream", "name": "stdout", "text": ""})
        self.outputs[-1]["text"] += text

    def display(self, data: Any, metadata: Any, **fields: Any) -> None:
        output = {"output_type": "display_data", "data": data, "metadata": metadata or {}, **fields}
        encoded = json.dumps(output, default=_plain, skipkeys=True)
        if self._rich + len(encoded) <= _MAX_RICH and len(self.outputs) < _MAX_OUTPUTS:
            self._rich += len(encoded)
            self.outputs.append(json.loads(encoded))


def _plain(value: Any) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


class _Stream(io.TextIOBase):
    encoding = "utf-8"

    def __init__(self, shell: "RecordingShell") -> None:
        self._shell = shell

    def write(self, text: str) -> int:
        self._shell.recorder.write(text)
        return len(text)


class _Publisher(DisplayPublisher):
    def publish(self, data: Any, metadata: Any = None, *args: Any, **kwargs: Any) -> None:
        self.shell.recorder.display(data, metadata)

    def clear_output(self, wait: bool = False) -> None:
        """Everything stays, so that the instructor sees what happened."""


class _Result(DisplayHook):
    def write_output_prompt(self) -> None:
        """A notebook has no `Out[n]:` line."""

    def write_format_data(self, format_dict: Any, md_dict: Any = None) -> None:
        recorder = self.shell.recorder  # type: ignore[union-attr]
        recorder.display(format_dict, md_dict, output_type="execute_result", execution_count=None)


class RecordingShell(InteractiveShell):
    recorder = _Recorder()

    @classmethod
    def start(cls) -> "RecordingShell":
        config = Config()
        config.HistoryManager.enabled = False  # Its thread would not survive a fork.
        return cls.instance(config=config, displayhook_class=_Result, display_pub_class=_Publisher)

    def enable_gui(self, gui: Any = None) -> None:
        """There is no screen, but `%matplotlib inline` must not fail."""

    def showtraceback(self, *args: Any, **kwargs: Any) -> None:
        """`record` describes the error instead."""

    showsyntaxerror = showindentationerror = showtraceback

    def record(self, source: str) -> tuple[bool, list[Output]]:
        """Run a cell. Returns whether it ran to its end, and its outputs."""
        self.recorder = recorder = _Recorder()
        sys.stdout = sys.stderr = _Stream(self)
        result = self.run_cell(source, store_history=False)
        error = result.error_before_exec or result.error_in_exec
        if error is not None:
            recorder.outputs.append(_describe(error))
        return error is None, recorder.outputs


def _describe(error: BaseException) -> Output:
    """One line of the student's own, and no listing: neighbouring lines may be hidden tests."""
    if isinstance(error, GradientError | CannotJudge | CppError):
        value, lines = str(error), error._render_traceback_()
    else:
        lines = [tracebacks.message(error)[:_MAX_TEXT]]
        value = lines[0].partition(": ")[2]
        frame = tracebacks.own_frame(error)
        if (
            frame is not None
            and frame.tb_frame.f_code.co_name.isidentifier()
            and not isinstance(error, SyntaxError)
        ):
            lines += tracebacks.own_line(error)
    return {
        "output_type": "error",
        "ename": type(error).__name__,
        "evalue": value,
        "traceback": lines,
    }

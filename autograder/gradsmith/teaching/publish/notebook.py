"""Make a notebook's outputs from what a job sent back, which may be anything.

Formgrader shows outputs as they are, in the instructor's browser. So only text and pictures are
kept, and the only HTML is written here afresh: a picture's tag, or a check's card from its report.
"""

import json
import re
from contextlib import suppress
from html import escape, unescape
from typing import Any

from nbformat import NotebookNode, from_dict

from gradsmith.checking.report import Report
from gradsmith.sandbox.session import Result
from gradsmith.teaching.grading.execute import error_of

_BASE64 = re.compile(r"[A-Za-z0-9+/=\s]+")
_BITMAPS = ("image/png", "image/jpeg")
_PICTURE = re.compile(
    r'<img src="(data:image/(?:png|svg\+xml);base64,[A-Za-z0-9+/=]+)" alt="([^"]*)" width="(\d+)"'
)
_DROPPED = "[Further output was dropped.]\n"


class Budget:
    """The bytes of output that a submission may still keep. Errors and reports are always kept."""

    def __init__(self, size: int) -> None:
        self._left = size

    def outputs(self, result: Result, count: int) -> list[NotebookNode]:
        kept, error = [], error_of(result)
        for raw in result.outputs[: -1 if error else None]:
            with suppress(LookupError, TypeError, ValueError, AttributeError):
                output = _output(raw, count)
                size = len(json.dumps(output))
                if size <= self._left or (output.get("metadata") and size < 50_000 + self._left):
                    self._left -= size
                    kept.append(output)
                elif _stream(_DROPPED) not in kept:
                    kept.append(_stream(_DROPPED))
        if error:
            lines = str(error.get("traceback", "")).split("\n")
            kept.append(stopped(str(error.get("evalue")), str(error.get("ename")), lines))
        elif not result.ok:
            ending = result.accident or ("did not finish" if result.ran else "was not run")
            kept.append(stopped(f"This cell {ending}."))
        return list(map(from_dict, kept))


def stopped(text: str, name: str = "Stopped", lines: list[str] | None = None) -> dict[str, Any]:
    return {"output_type": "error", "ename": name, "evalue": text, "traceback": lines or [text]}


def picture_in(data: dict[str, str]) -> str:
    """An output's picture as an `<img>`, inside which not even an SVG can run a script."""
    if found := _PICTURE.match(data.get("text/html", "")):
        return f'<img src="{found[1]}" alt="{escape(unescape(found[2]))}" width="{found[3]}">'
    for mime in _BITMAPS:
        if _BASE64.fullmatch(data.get(mime, "")):
            return f'<img src="data:{mime};base64,{"".join(data[mime].split())}" alt="A figure">'
    return ""


def _stream(text: str) -> dict[str, Any]:
    return {"output_type": "stream", "name": "stdout", "text": text}


def _output(raw: dict[str, Any], count: int) -> dict[str, Any]:
    if raw["output_type"] == "stream":
        return _stream(str(raw["text"]))
    data = {"text/plain": str(raw["data"].get("text/plain", ""))}
    for mime in _BITMAPS:
        if _BASE64.fullmatch(str(raw["data"].get(mime, ""))):
            data[mime] = str(raw["data"][mime])
    if "text/html" in raw["data"] and (picture := picture_in(raw["data"])):
        data["text/html"] = picture
    output: dict[str, Any] = {"output_type": "display_data", "data": data, "metadata": {}}
    if raw["output_type"] == "execute_result":
        output |= {"output_type": "execute_result", "execution_count": count}
    elif raw.get("report"):
        report = Report._from_json(json.dumps(raw["report"]))
        data["text/html"] = report._repr_html_()
        output["metadata"] = {"gradsmith": {"report": json.loads(report.to_json())}}
    return output

"""Once C++ cells are loaded, run checks where a crash cannot take the kernel with it."""

import functools
import io
import json
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from importlib import import_module
from typing import Any, ParamSpec

from gradsmith.checking.report import CannotJudge, Finding, Report
from gradsmith.checking.subject import describe
from gradsmith.cpp import containment, registry

Arguments = ParamSpec("Arguments")

#: Well inside the 30 seconds that nbgrader allows a cell.
SECONDS = 10.0
_PASSED_ON = {"CannotJudge": CannotJudge, "TypeError": TypeError, "ValueError": ValueError}


def is_needed() -> bool:
    return registry.in_use() and containment.is_possible() and not containment.Child.inside


def _fork(seconds: float) -> containment.Child:
    # gradcheck imports this on first use, which every child would otherwise do afresh.
    import_module("torch.fx.experimental.symbolic_shapes")
    return containment.Child(seconds)


def crash_report(name: str, death: containment.Died) -> Report:
    finding = Finding(
        "crash",
        f"{name} did not survive its check.",
        (f"It {death}.", "It ran in a separate process, so your notebook is unharmed."),
        "look at loop bounds, indices, pointers, an empty optional, or a call that never returns.",
    )
    return Report(name, (finding,))


def diagnosing(diagnose: Callable[Arguments, Report]) -> Callable[Arguments, Report]:
    @functools.wraps(diagnose)
    def contained(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Report:
        if not is_needed() or not args:
            return diagnose(*args, **kwargs)
        child = _fork(SECONDS)
        if child.is_child:
            reply: dict[str, Any] = {"error": "CannotJudge", "text": "The check was interrupted."}
            try:
                with redirect_stdout(io.StringIO()) as printed:
                    report = diagnose(*args, **kwargs)
                reply = {"report": report.to_json(), "printed": printed.getvalue()}
            except Exception as error:
                reply = {"error": type(error).__name__, "text": str(error)}
            finally:
                child.finish(json.dumps(reply).encode())
        try:
            reply = json.loads(child.result())
        except containment.Died as death:
            return crash_report(describe(args[0], None).name, death)
        if "error" in reply:
            raise _PASSED_ON.get(reply["error"], CannotJudge)(reply["text"])
        sys.stdout.write(reply["printed"])
        return Report._from_json(reply["report"])

    return contained


class Rehearsal:
    """Runs a `with` block in a child first. `begin` raises `Died` if it does not survive."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._child: containment.Child | None = None

    def begin(self) -> None:
        if is_needed():
            self._child = _fork(self._seconds)
            if not self._child.is_child:
                self._child.result()

    def end(self) -> None:
        if self._child is not None and self._child.is_child:
            self._child.finish(b"")

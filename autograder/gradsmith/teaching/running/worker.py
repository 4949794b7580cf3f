"""The process that runs cells. It reads jobs and writes events, each a line of JSON.

A job is `{"folder", "cells"}`. The events are `{"ready"}` once, then for each job `{"pid"}`, an
`{"ok", "outputs"}` for each cell, and `{"exit"}`. With `--fork`, each job runs in a child of this
process, so imports are paid for once. Without it, the process runs one job and ends.
"""

import gc
import io
import json
import os
import sys
from importlib import import_module
from typing import IO, Any

import torch

from gradsmith.teaching.running.shell import RecordingShell

# gradcheck imports the last of these, and with it sympy, on first use.
_WARM = (
    "gradsmith.lesson",
    "gradsmith.notebook.checks",
    "gradsmith.notebook.extension",
    "gradsmith.notebook.graph.show",
    "numpy.random",
    "torch.fx.experimental.symbolic_shapes",
)


def _send(events: IO[str], **event: Any) -> None:
    # The first newline ends whatever a killed child had half written.
    events.write(f"\n{json.dumps(event)}\n")
    events.flush()


def _run(shell: RecordingShell, job: dict[str, Any], events: IO[str]) -> None:
    pid = os.getpid()
    _send(events, pid=pid)
    # Also a must after a fork: a child hangs in OpenMP if its parent ever used more threads.
    torch.set_num_threads(1)
    os.chdir(job["folder"])
    sys.path.insert(0, job["folder"])
    for source in job["cells"]:
        ok, outputs = shell.record(source)
        if os.getpid() != pid:  # The cell forked, and this is its child.
            return
        _send(events, ok=ok, outputs=outputs)


def main() -> None:
    jobs, events = open(os.dup(0), encoding="utf-8"), open(os.dup(1), "w", encoding="utf-8")  # noqa: SIM115
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    os.dup2(nowhere, 1)
    sys.stdin = io.StringIO()
    for module in _WARM:
        import_module(module)
    shell = RecordingShell.start()
    os.dup2(nowhere, 2)  # Until here, it tells the runner why a start failed.
    gc.freeze()
    _send(events, ready=True)
    while line := jobs.readline():
        job = json.loads(line)
        if "--fork" not in sys.argv:
            _run(shell, job, events)
            break
        if pid := os.fork():
            _send(events, exit=os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        else:
            try:
                os.setsid()
                jobs.close()
                _run(shell, job, events)
            finally:
                os._exit(0)
    os._exit(0)


if __name__ == "__main__":
    main()

"""Try compiled code in a forked child, which takes any segfault, abort or endless loop."""

import ctypes
import faulthandler
import mmap
import os
import pickle
import signal
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import torch

Result = TypeVar("Result")

#: How long one call into compiled code may compute. nbgrader allows a whole cell 30 seconds.
SECONDS = 10.0
#: How long a child may wait without computing, as for a lock whose thread was not forked.
_IDLE_SECONDS = 120.0
_NOTE_BYTES = 4096

_CRASHES = {
    "SIGSEGV": "a segmentation fault: it read or wrote memory that is not its own",
    "SIGBUS": "a bus error: it read or wrote memory that is not its own",
    "SIGABRT": "an abort, as from a failed assert or damaged memory",
    "SIGFPE": "an integer division by zero",
    "SIGILL": "an illegal instruction, as when a function ends without returning its value",
    "SIGTRAP": "a trap, as when a function ends without returning its value",
}


class ChildDiedError(Exception):
    """The child did not finish. The message reads after "It"."""

    def __init__(self, status: int, notes: dict[str, Any]) -> None:
        name = signal.Signals(-status).name if status < 0 else ""
        #: What the child last passed to `leave_note`.
        self.notes = notes
        self.timed_out = name == "SIGPROF"
        #: False if something else ended it, such as a lack of memory, which proves no mistake.
        self.by_its_own_fault = self.timed_out or not name or name in _CRASHES
        if self.timed_out:
            how = f"was still in one call to compiled code after {SECONDS:g} seconds"
            super().__init__(f"{how}, as in an endless loop")
        elif name in _CRASHES:
            super().__init__(f"crashed with {_CRASHES[name]}")
        elif name == "SIGALRM":
            super().__init__(f"waited for {_IDLE_SECONDS:g} seconds without computing")
        else:
            super().__init__(
                f"was ended by {name}" if name else f"made the process exit, with status {status}"
            )


def is_possible() -> bool:
    if sys.platform != "linux":
        return False
    return hasattr(ctypes.PyDLL(None), "_Fork") or not _has_device_threads()


def _has_device_threads() -> bool:
    """Autograd starts a thread for each GPU on the first backward pass, even one on the CPU."""
    for path in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # The thread has just ended.
            if path.read_bytes().startswith(b"pt_autograd"):
                return True
    return Child.without_handlers


def _fork_without_handlers() -> int:
    """Once it has device threads, autograd's fork handler makes it refuse to run in the child.

    A graph on the CPU runs in the calling thread and needs none of them, so skip the handlers.
    """
    python = ctypes.pythonapi
    python.PyOS_BeforeFork()
    pid: int = ctypes.PyDLL(None, use_errno=True)._Fork()
    (python.PyOS_AfterFork_Parent if pid else python.PyOS_AfterFork_Child)()
    if pid < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return pid


class Child:
    """Forks on construction. The child must end with `finish`, and the parent call `result`.

    There is no limit on its whole time, so slow code is never taken for an endless loop. The
    limits are on one stretch in which Python does not get to run.
    """

    #: In a child, its own record. Such a process is contained already.
    current: "Child | None" = None
    without_handlers = False

    def __init__(self) -> None:
        self._notes: dict[str, Any] = {}
        self._shared = mmap.mmap(-1, _NOTE_BYTES)
        self._shared.write(pickle.dumps({}))
        self._read, self._write = os.pipe()
        without_handlers = _has_device_threads()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # About forking beside threads.
            self._pid = _fork_without_handlers() if without_handlers else os.fork()
        self.is_child = self._pid == 0
        os.close(self._read if self.is_child else self._write)
        if self.is_child:
            Child.current, Child.without_handlers = self, without_handlers
            _set_up_child()

    def finish(self, reply: bytes) -> NoReturn:
        try:
            with open(self._write, "wb") as pipe:
                pipe.write(reply + b"\n")
        finally:
            os._exit(0)

    def result(self) -> bytes:
        """What the child replied. Raises `ChildDiedError` if it did not."""
        if Child.current:  # Waiting for a child of its own is not being stuck.
            signal.setitimer(signal.ITIMER_REAL, 0)
        try:
            with open(self._read, "rb") as pipe:
                reply = pipe.read()
        finally:
            with suppress(OSError):  # It has ended, or a confined job may not signal it.
                os.kill(self._pid, signal.SIGKILL)
            status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        if reply.endswith(b"\n"):
            return reply[:-1]
        raise ChildDiedError(status, pickle.loads(self._shared[:]))


def leave_note(**notes: str | int) -> None:
    """In a child, record what is about to run, for the parent to read if the child dies."""
    if child := Child.current:
        child._notes |= {k: v[:300] if isinstance(v, str) else v for k, v in notes.items()}
        data = pickle.dumps(child._notes)
        child._shared[: len(data)] = data


def in_child(action: Callable[[], Result]) -> Result:
    """Return what `action` returns in a child, or raise what it raises. Both must be picklable."""
    child = Child()
    if child.is_child:
        reply = pickle.dumps((None, KeyboardInterrupt()))
        try:
            reply = pickle.dumps((action(), None))
        except Exception as error:
            reply = pickle.dumps((None, error))
        finally:
            child.finish(reply)
    result: Result
    result, raised = pickle.loads(child.result())
    if raised is not None:
        raise raised
    return result


def _set_up_child() -> None:
    torch.set_num_threads(1)  # Or it hangs, if the parent has used OpenMP.
    faulthandler.disable()
    # A kernel's streams belong to threads that did not survive the fork.
    sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    os.dup2(sys.stdout.fileno(), 2)
    # Restarting the kernel must not leave an endless loop running.
    set_parent_death_signal = 1
    ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)

    def postpone_the_limits(*_: object) -> None:
        signal.setitimer(signal.ITIMER_PROF, SECONDS)
        signal.setitimer(signal.ITIMER_REAL, _IDLE_SECONDS)

    # These two end the process. The third has a Python handler, which runs only between bytecodes.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.signal(signal.SIGVTALRM, postpone_the_limits)
    signal.siginterrupt(signal.SIGVTALRM, False)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.02, 0.02)
    postpone_the_limits()

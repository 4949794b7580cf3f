"""Try compiled code in a forked child, which takes any segfault, abort or endless loop."""

import faulthandler
import os
import select
import signal
import sys
import time
from contextlib import suppress
from typing import NoReturn

import torch

_ENDINGS = {
    "SIGSEGV": "a segmentation fault: it read or wrote memory that is not its own",
    "SIGBUS": "a bus error: it read or wrote memory that is not its own",
    "SIGABRT": "an abort, as from a failed assert or damaged memory",
    "SIGFPE": "an integer division by zero",
    "SIGILL": "an illegal instruction, as when a function ends without returning its value",
    "SIGTRAP": "a trap, as when a function ends without returning its value",
}


class Died(Exception):  # noqa: N818
    """The child did not finish. The message reads after "It"."""


def is_possible() -> bool:
    """Autograd refuses to run after a fork once it has threads for a GPU."""
    return sys.platform == "linux" and not torch.accelerator.is_available()


class Child:
    """Forks on construction. The child must end with `finish`, and the parent call `result`."""

    #: Whether this process is such a child, and so is contained already.
    inside = False

    def __init__(self, seconds: float) -> None:
        """The child may compute for `seconds`. On a busy machine it may take longer over that."""
        self._seconds = seconds
        self._read, self._write = os.pipe()
        self._pid = os.fork()
        self.is_child = self._pid == 0
        os.close(self._read if self.is_child else self._write)
        if self.is_child:
            Child.inside = True
            torch.set_num_threads(1)  # Or it hangs, if the parent has used OpenMP.
            faulthandler.disable()
            # A kernel's streams belong to threads that did not survive the fork.
            sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115
            os.dup2(sys.stdout.fileno(), 2)
            _die_with_the_parent()
            signal.signal(signal.SIGPROF, signal.SIG_DFL)
            signal.setitimer(signal.ITIMER_PROF, seconds)

    def finish(self, reply: bytes) -> NoReturn:
        try:
            with open(self._write, "wb") as pipe:
                pipe.write(reply + b"\n")
        finally:
            os._exit(0)

    def result(self) -> bytes:
        """What the child replied. Raises `Died` if it did not."""
        reply, deadline, late = b"", time.monotonic() + 2.5 * self._seconds, False
        try:
            while not (
                late := not select.select(
                    [self._read], [], [], max(0, deadline - time.monotonic())
                )[0]
            ):
                if not (chunk := os.read(self._read, 1 << 16)):
                    break
                reply += chunk
        finally:
            os.close(self._read)
            with suppress(OSError):  # It has ended, or a confined job may not signal it.
                os.kill(self._pid, signal.SIGKILL)
            code = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        if late or code == -signal.SIGPROF:
            raise Died(f"was still running after {self._seconds:g} seconds, as in an endless loop")
        if reply.endswith(b"\n"):
            return reply[:-1]
        if code >= 0:
            raise Died(f"made the process exit, with status {code}")
        name = signal.Signals(-code).name
        raise Died(f"crashed with {_ENDINGS.get(name, name)}")


def _die_with_the_parent() -> None:
    """Restarting the kernel must not leave an endless loop running."""
    import ctypes

    set_parent_death_signal = 1
    ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)

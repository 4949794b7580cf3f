"""Abandon an experiment that does not return.

A solver that loops until its error is below 1e-12 is right for its examples and never ends in
float32. The checker chose that input, so the checker has to get out of it. Raising in the running
thread works on every platform and in every thread, which signals do not. It cannot stop a loop
inside compiled code.
"""

import ctypes
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class Overdue(BaseException):
    """Not an Exception, so that a loop's own `except Exception` cannot swallow it."""


class Watchdog:
    def __init__(self) -> None:
        self._watched = ctypes.c_ulong(threading.get_ident())
        self._deadline: float | None = None
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> "Watchdog":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._thread.join()

    @contextmanager
    def limit(self, seconds: float) -> Iterator[None]:
        """Raise `Overdue` in the block once the process has computed for `seconds`."""
        # Processor time, so that a busy or suspended machine gives the same verdict.
        self._deadline = time.process_time() + seconds
        try:
            yield
        finally:
            with self._lock:
                self._deadline = None

    def _watch(self) -> None:
        while not self._closed.wait(0.1):
            with self._lock:
                if self._deadline is not None and time.process_time() > self._deadline:
                    self._deadline = None
                    raise_in = ctypes.pythonapi.PyThreadState_SetAsyncExc
                    raise_in(self._watched, ctypes.py_object(Overdue))

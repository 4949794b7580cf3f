"""Let `multiprocessing` and a `DataLoader` with workers run under confinement.

Both normally use named objects in /dev/shm, which every process on the machine can open. Forked
processes need no names: they inherit anonymous memory, and can send tensors as copies.
"""

import ctypes
import mmap
import multiprocessing
from importlib import import_module
from typing import Any

from gradsmith.checking import torch_compat
from gradsmith.sandbox.confinement import libc


def use_no_named_memory() -> None:
    native = import_module("_multiprocessing")
    named, pages = native.SemLock, []

    def anonymous(kind: int, value: int, most: int, name: str, unlink: bool) -> Any:
        pages.append(page := mmap.mmap(-1, mmap.PAGESIZE))  # Kept as long as the process lives.
        address = ctypes.addressof(ctypes.c_char.from_buffer(page))
        libc().sem_init(ctypes.c_void_p(address), 1, value)
        return named._rebuild(address, kind, most, None)

    import_module("multiprocessing.synchronize")  # It reads a constant of the real class.
    vars(native)["SemLock"] = lambda *arguments: (anonymous if arguments[-1] else named)(*arguments)
    vars(import_module("multiprocessing.heap"))["Arena"]._dir_candidates = []
    multiprocessing.set_start_method("fork", force=True)
    torch_compat.send_tensors_as_copies()

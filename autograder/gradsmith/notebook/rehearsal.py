"""Once C++ cells are loaded, try a lesson's blocks where a crash cannot end the kernel."""

from gradsmith import forking
from gradsmith.checking.containment import prepare_to_fork
from gradsmith.cpp import registry


class Rehearsal:
    """Runs a `with` block in a child first. `begin` raises `ChildDiedError` if that dies."""

    def __init__(self) -> None:
        self._child: forking.Child | None = None

    def begin(self) -> None:
        if registry.in_use() and forking.Child.current is None and forking.is_possible():
            prepare_to_fork()
            self._child = forking.Child()
            if not self._child.is_child:
                self._child.result()

    def end(self) -> None:
        if self._child is not None and self._child.is_child:
            self._child.finish(b"")

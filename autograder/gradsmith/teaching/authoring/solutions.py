"""Run a lesson with its answers in a real kernel, as a learner would."""

import tempfile
from pathlib import Path

from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient
from nbclient.exceptions import CellTimeoutError, DeadKernelError
from nbformat import NotebookNode

from gradsmith.errors import CommandError
from gradsmith.storage import notebooks
from gradsmith.storage.files import write_atomically
from gradsmith.teaching.course.assignment import Assignment
from gradsmith.teaching.course.folder import QUIET
from gradsmith.teaching.course.master import Master

_SECONDS_A_CELL = 600
_WIDGET = "application/vnd.jupyter.widget-view+json"


def unrun(master: Master) -> NotebookNode:
    notebook = master.filled_in(master.answers)
    notebooks.stamp(notebook)
    return notebook


def execute(assignment: Assignment, versions: list[NotebookNode]) -> None:
    """Run a version of each master in one folder, demonstrations included."""
    with tempfile.TemporaryDirectory(prefix="gradsmith-", ignore_cleanup_errors=True) as scratch:
        for path, data in assignment.files.items():
            write_atomically(Path(scratch, path), data)
        for master, notebook in zip(assignment.masters, versions, strict=True):
            notebooks.write(Path(scratch, f"{master.name}.ipynb"), notebook)
        for notebook in versions:
            try:
                _execute(notebook, scratch)
            except (CellTimeoutError, DeadKernelError) as error:
                reason = str(error).splitlines()[0]
                raise CommandError(f"{assignment.name} did not finish: {reason}") from None


def _execute(notebook: NotebookNode, folder: str) -> None:
    """Keeps the outputs that can be read without a kernel."""
    metadata = dict(notebook.metadata)
    # With no folders to search, "python3" can only mean this interpreter.
    specs = KernelSpecManager(kernel_dirs=[])
    manager = AsyncKernelManager(kernel_name="python3", kernel_spec_manager=specs, log=QUIET)
    client = NotebookClient(
        notebook,
        km=manager,
        log=QUIET,
        allow_errors=True,
        coalesce_streams=True,
        record_timing=False,
        skip_cells_with_tag="",
        timeout=_SECONDS_A_CELL,
    )
    with open(Path(folder, ".kernel.log"), "wb") as log:
        client.execute(cleanup_kc=True, cwd=folder, stderr=log)
    notebook.metadata = NotebookNode(metadata)
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            output.get("data", {}).pop(_WIDGET, None)


def faults(notebook: NotebookNode) -> list[tuple[NotebookNode, str]]:
    """The cells of an executed notebook that did not run to their end, and why."""
    found = []
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            note = output.get("metadata", {}).get("gradsmith", {})
            if "stopped" in note:
                found.append((cell, note["stopped"]))
            elif output.output_type == "error" and "raises-exception" not in cell.metadata.get(
                "tags", []
            ):
                found.append((cell, f"{output.ename}: {' '.join(output.evalue.split())[:400]}"))
    return found


def run(assignment: Assignment) -> list[NotebookNode]:
    """The solutions with their outputs. Refuses one that does not run cleanly."""
    execute(assignment, solved := list(map(unrun, assignment.masters)))
    for master, notebook in zip(assignment.masters, solved, strict=True):
        for cell, reason in faults(notebook):
            start = cell.source.strip().splitlines()[0]
            raise CommandError(
                f"The solution of {master.name} fails in the cell that starts `{start}`. {reason}"
            )
    return solved

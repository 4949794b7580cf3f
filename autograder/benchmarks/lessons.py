"""How long each solution takes to run: python autograder/benchmarks/lessons.py [LESSON ...]

Each runs in a new kernel, with its demonstrations and without its optional sections. The C++ header
is prepared beforehand, and every C++ cell is compiled afresh. The peer is a kernel that only
imports torch.
"""

import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

from nbformat import NotebookNode, v4

from gradsmith.cpp import cache
from gradsmith.teaching.authoring import solutions
from gradsmith.teaching.course import master as masters
from gradsmith.teaching.course.folder import Course
from gradsmith.teaching.grading import compiler


def required(cells: list[NotebookNode]) -> Iterator[NotebookNode]:
    optional = False
    for cell in cells:
        if cell.cell_type == "markdown" and cell.source.startswith("## "):
            optional = cell.source.startswith("## Optional")
        if not optional:
            yield cell


def seconds(master: masters.Master, cells: list[NotebookNode]) -> float:
    compiler.prepare_for([cell.source for cell in cells], master.name)
    notebook = v4.new_notebook(cells=cells)
    with tempfile.TemporaryDirectory() as empty:
        cache.branch(Path(empty))
        with patch.dict(os.environ, {cache.CHOICE: empty}):
            start = time.perf_counter()
            solutions.execute(master, notebook)
            taken = time.perf_counter() - start
    for _, reason in solutions.faults(notebook):
        sys.exit(f"{master.name} failed: {reason}")
    return taken


def main() -> None:
    course = Course.open(Path(__file__).resolve().parents[2])
    for name in course.lessons(sys.argv[1:]):
        master = masters.load(course, name)
        peer = seconds(master, [v4.new_code_cell("import torch")])
        own = seconds(master, list(required(solutions.unrun(master).cells)))
        print(
            f"{name:<28}{own:6.1f} s, {own / peer:4.1f} times the peer's {peer:.1f} s", flush=True
        )


if __name__ == "__main__":
    main()

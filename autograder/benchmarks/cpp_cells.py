"""Edit-to-result beside `load_inline`, in one run: python autograder/benchmarks/cpp_cells.py

Each timing covers compiling a changed source, loading it, and a forward and backward call.
"""

import io
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from itertools import count

import torch
from torch.utils.cpp_extension import load_inline

from gradsmith.cpp import building, toolchain
from gradsmith.notebook.cpp_magic import run_cell
from gradsmith.storage.environment import put_scripts_on_path

SOURCE = """
#include <torch/torch.h>
using namespace torch::autograd;

struct Scale : Function<Scale> {
  static torch::Tensor forward(AutogradContext* ctx, const torch::Tensor& x, double c) {
    ctx->saved_data["c"] = c;
    return x * c * EDIT;
  }
  static variable_list backward(AutogradContext* ctx, variable_list grads) {
    return {grads[0] * ctx->saved_data["c"].toDouble() * EDIT, torch::Tensor()};
  }
};

torch::Tensor scale(const torch::Tensor& x, double c) { return Scale::apply(x, c); }
TORCH_LIBRARY(SPACE, m) { m.def("scale(Tensor x, float c) -> Tensor", &scale); }
"""
EDITS = count(1)

Loader = Callable[[str, int], None]


def by_cell(source: str, edit: int) -> None:
    with redirect_stdout(io.StringIO()):
        run_cell("", source, None)


def by_load_inline(source: str, edit: int) -> None:
    load_inline(f"edit{edit}", source, is_python_module=False)


def seconds(load: Loader, edit: int) -> float:
    # load_inline cannot register a namespace twice, so it needs a new one for each edit.
    space = "cell" if load is by_cell else f"inline{edit}"
    x, start = torch.ones((), requires_grad=True), time.perf_counter()
    load(SOURCE.replace("EDIT", str(edit)).replace("SPACE", space), edit)
    getattr(torch.ops, space).scale(x, 2.0).backward()
    assert x.grad == 2 * edit
    return time.perf_counter() - start


def main() -> None:
    put_scripts_on_path()
    peer = statistics.median(seconds(by_load_inline, next(EDITS)) for _ in range(3))
    print(f"torch {torch.__version__}; load_inline takes {peer:.1f} s an edit")
    for compiler in toolchain.compilers():
        os.environ[toolchain.CHOICE], start = compiler.path, time.perf_counter()
        building.prepare(lambda _: None)
        once = time.perf_counter() - start
        edits = [next(EDITS) for _ in range(7)]
        ours = statistics.median(seconds(by_cell, edit) for edit in edits)
        print(
            f"{compiler.path}: {ours:.2f} s an edit, {peer / ours:.1f} times faster; "
            f"unchanged {seconds(by_cell, edits[-1]):.2f} s; preparation {once:.0f} s"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as empty:
        os.environ["GRADSMITH_CACHE"] = os.environ["TORCH_EXTENSIONS_DIR"] = empty
        main()

"""What `check` costs beside its peers, in one run: python autograder/benchmarks/checker.py"""

import platform
import resource
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from gradsmith import GradientWarning, check

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from cases import RIGHT

BIG = ("Tanh", "Sinh", "LogSumExp", "Scale", "Total", "Dropout", "Project")


def seconds(action: Callable[[], object], repeats: int) -> float:
    action()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def in_turn(actions: list[Callable[[], object]], repeats: int) -> list[float]:
    """Each action's median time. They take turns, so a slow spell of the machine hits them all."""
    times = [[seconds(action, 1) for action in actions] for _ in range(repeats)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def bare_gradcheck(case: Any) -> None:
    """gradcheck as it comes. It refuses two of the cases, which then cost it less, not more."""
    try:
        torch.autograd.gradcheck(case.fn, case.make_inputs())
    except RuntimeError:
        return


def small_cases() -> None:
    print(f"{'case':<16}{'gradcheck':>12}{'check':>10}{'ratio':>8}{'order':>7}{'no reference':>14}")
    ratios, unaided = [], []
    for case in RIGHT:
        run = partial(check, case.fn, *case.make_inputs(), order=case.order)
        actions = [partial(bare_gradcheck, case), partial(run, reference=case.reference), run]
        peer, ours, alone = in_turn(actions, 9)
        ratios.append(ours / peer)
        unaided.append(alone / peer)
        times = f"{peer * 1e3:>9.1f} ms{ours * 1e3:>7.0f} ms"
        print(f"{case.name:<16}{times}{ratios[-1]:>8.1f}{case.order:>7}{unaided[-1]:>14.1f}")
    print(f"median ratio {statistics.median(ratios):.1f}", end="; ")
    print(f"with no reference {statistics.median(unaided):.1f}\n")


def big_case(name: str, dtype: str) -> None:
    case = next(case for case in RIGHT if case.name == name)
    inputs = [
        torch.randn(1000, 1000, dtype=getattr(torch, dtype), requires_grad=True)
        if isinstance(example, torch.Tensor)
        else example
        for example in case.make_inputs()
    ]
    upstream = torch.ones_like(case.fn(*inputs))

    def one_pass() -> None:
        for tensor in filter(torch.is_tensor, inputs):
            tensor.grad = None
        case.fn(*inputs).backward(upstream)

    peer = seconds(one_pass, 21)
    ours = seconds(lambda: check(case.fn, *inputs, reference=case.reference), 5)
    unaided = seconds(lambda: check(case.fn, *inputs), 5)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    times = f"{peer * 1e3:>9.1f} ms{ours * 1e3:>7.0f} ms"
    print(f"{name:<11}{dtype:<9}{times}{ours / peer:>8.0f}{unaided / peer:>14.0f}{peak:>8.0f} MB")


def main() -> None:
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads, {platform.machine()}\n")
    small_cases()
    print(f"{'1000 x 1000':<20}{'one pass':>12}{'check':>10}{'ratio':>8}", end="")
    print(f"{'no reference':>14}{'peak':>11}", flush=True)
    for name in BIG:
        for dtype in ("float64", "float32"):
            # In a process of its own, so that the peak belongs to this case.
            subprocess.run([sys.executable, __file__, name, dtype], check=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", GradientWarning)
    big_case(*sys.argv[1:]) if sys.argv[1:] else main()

"""Keep a check from changing the caller's process, and the caller's settings from changing it."""

import io
import os
import random
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, suppress

import torch

from gradsmith.checking.report import one_line


def seed_everything(seed: int, device: torch.device) -> None:
    """Make a random function repeat its draw. `untouched` puts the generators back."""
    seed %= 2**32
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        module = torch.get_device_module(device)
        state = torch.Generator(device).manual_seed(seed).get_state()
        module.set_rng_state(state, device)
    random.seed(seed)
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed(seed)


def next_draws(device: torch.device) -> list[float]:
    """One number from each generator, which tells whether anything has drawn since the seed."""
    draws = [float(torch.rand((), dtype=torch.float32, device=d)) for d in ("cpu", device)]
    numpy_random = sys.modules.get("numpy.random")
    return [*draws, random.random(), numpy_random.random() if numpy_random else 0.0]


@contextmanager
def untouched(device: torch.device) -> Iterator[None]:
    """Restore the random generators and torch's settings afterwards, whatever happens."""
    with ExitStack() as stack:
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        if device.type != "cpu":
            module = torch.get_device_module(device)
            stack.callback(module.set_rng_state, module.get_rng_state(device), device)
        stack.callback(random.setstate, random.getstate())
        with suppress(ImportError):
            import numpy.random  # Loaded lazily, which would be too late to seed its first draw.

            stack.callback(numpy.random.set_state, numpy.random.get_state())
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        stack.callback(_restore_threads, torch.get_num_threads())
        stack.callback(
            torch.set_anomaly_enabled,
            torch.is_anomaly_enabled(),
            torch.is_anomaly_check_nan_enabled(),
        )
        torch.set_anomaly_enabled(False)
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        yield


def _restore_threads(count: int) -> None:
    if torch.get_num_threads() != count:
        torch.set_num_threads(count)


@contextmanager
def captured_warnings(into: list[str]) -> Iterator[None]:
    """Collect warnings and stderr as a few distinct lines. nbgrader scores any stderr as zero."""
    text = io.StringIO()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            with _native_stderr(text), redirect_stderr(text):
                yield
        finally:
            lines = [str(w.message) for w in caught] + text.getvalue().splitlines()
            into += list(dict.fromkeys(one_line(line) for line in lines if line.strip()))[:3]


@contextmanager
def _native_stderr(into: io.StringIO) -> Iterator[None]:
    """Catch what compiled code writes to file descriptor 2."""
    with ExitStack() as stack:
        with suppress(OSError):  # There may be no descriptor 2, or no temporary folder.
            file = stack.enter_context(tempfile.TemporaryFile())
            stack.callback(lambda: into.write(file.read(4096).decode(errors="replace")))
            stack.callback(file.seek, 0)
            original = os.dup(2)
            stack.callback(os.close, original)
            stack.callback(os.dup2, original, 2)
            os.dup2(file.fileno(), 2)
        yield


class Discard(io.TextIOBase):
    def write(self, text: str) -> int:
        return len(text)

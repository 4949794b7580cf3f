"""Keep a check from changing the caller's process, and the caller's settings from changing it."""

import io
import os
import random
import tempfile
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress

import numpy.random
import torch

from gradsmith.checking.findings import one_line

#: The generators, torch's settings, the warning filters and the streams belong to the whole
#: process, so checks in several threads take turns.
ONE_AT_A_TIME = threading.RLock()


def seed_everything(seed: int, device: torch.device) -> None:
    """Make a random function repeat its draw. `preserved_state` puts the generators back."""
    seed %= 2**32
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        module = torch.get_device_module(device)
        state = torch.Generator(device).manual_seed(seed).get_state()
        module.set_rng_state(state, device)
    random.seed(seed)
    numpy.random.seed(seed)


def next_draws(device: torch.device) -> list[float]:
    """One number from each generator, which tells whether anything has drawn since the seed."""
    draws = [float(torch.rand((), dtype=torch.float32, device=d)) for d in ("cpu", device)]
    return [*draws, random.random(), numpy.random.random()]


@contextmanager
def preserved_state(device: torch.device) -> Iterator[None]:
    """Restore the random generators and torch's settings afterwards, whatever happens."""
    with ONE_AT_A_TIME, ExitStack() as stack:
        stack.callback(torch.set_rng_state, torch.get_rng_state())
        if device.type != "cpu":
            module = torch.get_device_module(device)
            stack.callback(module.set_rng_state, module.get_rng_state(device), device)
        stack.callback(random.setstate, random.getstate())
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
        if autocast_dtype(device) is not None:
            stack.enter_context(torch.autocast(device.type, enabled=False))
        yield


def autocast_dtype(device: torch.device) -> torch.dtype | None:
    """The dtype of the autocast that is in force, if any."""
    kind = device.type
    enabled = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    return torch.get_autocast_dtype(kind) if enabled else None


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
            _redirect_descriptor_2(stack, file.fileno())
        yield


@contextmanager
def silenced() -> Iterator[None]:
    """Prints and warnings from a hundred varied inputs are only noise."""
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(redirect_stdout(_Discard()))
        stack.enter_context(redirect_stderr(_Discard()))
        with suppress(OSError):
            stack.callback(os.close, nowhere := os.open(os.devnull, os.O_WRONLY))
            _redirect_descriptor_2(stack, nowhere)
        yield


def _redirect_descriptor_2(stack: ExitStack, to: int) -> None:
    original = os.dup(2)
    stack.callback(os.close, original)
    stack.callback(os.dup2, original, 2)
    os.dup2(to, 2)


class _Discard(io.TextIOBase):
    def write(self, text: str) -> int:
        return len(text)

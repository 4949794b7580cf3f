"""`gradsmith doctor`."""

import subprocess
import sys
from collections.abc import Iterator
from importlib import metadata

import typer

from gradsmith.errors import CommandError
from gradsmith.storage import lessons

_PACKAGES = {
    "torch": "everything",
    "numpy": "the lessons",
    "scipy": "the lessons",
    "matplotlib": "pictures",
    "ipywidgets": "sliders",
    "ipykernel": "running notebooks",
    "jupyterlab": "opening the lessons",
    "nbgrader": "Validate and grading",
}
_OLDEST_TORCH = (2, 13)

#: What was looked at, and the problem with its fix, if there is one.
Line = tuple[str, str]


def doctor() -> None:
    """Say what is missing from this installation, and how to get it."""
    print(f"Python {sys.version.split()[0]} at {sys.executable}")
    healthy = True
    for subject, problem in (*_packages(), _lessons(), _compiler()):
        print(
            f"  {'PROBLEM' if problem else 'ok':<8} {subject}" + (f": {problem}" if problem else "")
        )
        healthy = healthy and not problem
    if not healthy:
        raise typer.Exit(1)


def _packages() -> Iterator[Line]:
    pip = f"{sys.executable} -m pip install"
    # Each in a process of its own: a broken binary package can crash the one that imports it.
    trials = {
        name: subprocess.Popen(
            [sys.executable, "-P", "-c", f"import {name}"],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        )
        for name in _PACKAGES
    }
    for name, trial in trials.items():
        reason = (trial.communicate()[1].strip().splitlines() or ["it crashed"])[-1]
        if f"No module named '{name}'" in reason:
            yield name, f"missing, and needed for {_PACKAGES[name]}. Run: {pip} {name}"
        elif trial.returncode:
            yield name, f"does not load ({reason}). Run: {pip} --force-reinstall {name}"
        else:
            version = metadata.version(name)
            old = name == "torch" and tuple(map(int, version.split(".")[:2])) < _OLDEST_TORCH
            yield f"{name} {version}", f"too old. Run: {pip} --upgrade torch" if old else ""


def _compiler() -> Line:
    """The same search that `%%cpp` makes."""
    from gradsmith.cpp import errors, toolchain

    if found := toolchain.compilers():
        slow = "" if found[0].clang_version else " (with clang and lld, cells rebuild much faster)"
        return f"C++ compiler {found[0].path}{slow}", ""
    if builder := toolchain.builders_compiler():
        return f"C++ compiler {builder}, through PyTorch's own builder (slow)", ""
    return "C++ compiler", str(errors.NoCompiler())


def _lessons() -> Line:
    try:
        folder = lessons.packaged() / "notebooks"
    except CommandError as error:
        return "lessons", str(error)
    count = len(lessons.lessons_in(folder))
    return f"lessons ({count}) in {folder}", "" if count else "none found. Install gradsmith again."

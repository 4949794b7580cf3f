"""Commands for someone who is taking the course."""

import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

DEFAULT_FOLDER = "my-lessons"


def start(
    context: typer.Context,
    folder: Annotated[
        str, typer.Argument(metavar="[DIR]", help="Where your work is kept.")
    ] = DEFAULT_FOLDER,
    lab: Annotated[bool, typer.Option(help="With --no-lab, only copy the lessons.")] = True,
) -> None:
    """Copy the lessons into DIR and open JupyterLab there. Your work is never overwritten.

    Other options, such as --no-browser or --port=8890, go to JupyterLab.
    """
    from gradsmith.notebook import workspace
    from gradsmith.storage.environment import put_scripts_on_path

    options = list(context.args)
    if folder.startswith("-"):
        folder, options = DEFAULT_FOLDER, [folder, *options]
    if lab:
        import_module("jupyterlab")
    root = Path(folder).expanduser().resolve()
    added = workspace.prepare(root)
    print(f"Your lessons are in {root}" + (f" ({len(added)} new)." if added else "."), flush=True)
    if not lab:
        return
    put_scripts_on_path()
    # Another Python's kernel, installed for the whole user account, must not shadow this one.
    os.environ.setdefault("JUPYTER_PREFER_ENV_PATH", "1")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.append("--allow-root")
    command = [
        sys.executable,
        "-m",
        "jupyterlab",
        f"--LabApp.default_url=/lab/tree/{workspace.START_PAGE}",
        *options,
    ]
    os.chdir(root)
    if os.name == "posix":
        os.execv(sys.executable, command)
    raise typer.Exit(subprocess.call(command))

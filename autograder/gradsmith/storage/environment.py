"""Make an environment that was never activated behave as if it had been."""

import os
import sysconfig


def put_scripts_on_path() -> None:
    """nbgrader runs `alembic` from PATH to make a gradebook, and Jupyter looks there too."""
    scripts, path = sysconfig.get_path("scripts"), os.environ.get("PATH", "")
    if path.split(os.pathsep)[0] != scripts:
        os.environ["PATH"] = os.pathsep.join(filter(None, [scripts, path]))

"""Real installs, outside the checkout, in environments that are never activated."""

import json
import os
import shutil
import subprocess
import sys
import time

import pytest

from browsing import serving
from gradsmith.sandbox import confinement
from support import FIRST, REPOSITORY, hand_in, load_master, run

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name != "posix", reason="uses bin/")]


def committed_copy(target):
    listed = run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=REPOSITORY)
    for name in listed.stdout.splitlines():
        if (REPOSITORY / name).is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, target / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "copy"]):
        run("git", *command, cwd=target)
    return target


def learn_and_grade(command, folder):
    bare = {"PATH": os.defpath}
    with serving([command, "start", folder / "mine"], folder, env=bare) as lab:
        assert FIRST in lab.get("api/contents/start.ipynb")
    run(command, "init", "course", cwd=folder, env=bare)
    course = folder / "course"
    for student, kind in (("blank", "notebooks"), ("right", "solutions")):
        shutil.copytree(course / kind / FIRST, course / "submitted" / student / FIRST)
    installed = command.parents[1] / "share/gradsmith/solutions" / FIRST / f"{FIRST}.ipynb"
    prying = load_master().filled_in(
        {"add": f"open('{installed}')\n{load_master().answers['add']}"}
    )
    assert installed.is_file()
    hand_in(course, "prying", prying)
    results = json.loads(run(command, "grade", FIRST, "--json", cwd=course, env=bare).stdout)
    not_confined = bool(confinement.why_unavailable())
    assert [result["auto_score"] for result in results] == [0, 1, 10]
    # The answer itself is right, and is marked without the line that pries.
    assert ("without that line" in str(results[1]["notes"])) != not_confined
    run(command, "feedback", FIRST, cwd=course, env=bare)
    run(command, "add", "mine", cwd=course, env=bare)


def test_run_script_then_a_wheel_then_a_git_url(tmp_path):
    """One environment serves all three, since installing torch takes most of the time."""
    checkout = committed_copy(tmp_path / "checkout")
    venv = checkout / ".venv"
    first = subprocess.Popen(
        [sys.executable, "run.py", "doctor"], cwd=checkout, start_new_session=True
    )
    while first.poll() is None and not list(venv.glob("lib/*/site-packages/torch/lib")):
        time.sleep(0.1)
    os.killpg(first.pid, 9)
    assert first.wait() == -9
    assert "PROBLEM" not in run(sys.executable, "run.py", "doctor", cwd=checkout).stdout
    again = run(sys.executable, "run.py", "start", "--no-lab", cwd=checkout)
    assert again.stderr == "" and (checkout / "my-lessons/start.ipynb").is_file()
    assert run("git", "status", "--porcelain", cwd=checkout).stdout == ""

    pip = [venv / "bin/python", "-m", "pip"]
    run(*pip, "wheel", "--no-deps", "-w", tmp_path / "dist", checkout)
    for name, source in {
        "wheel": next((tmp_path / "dist").glob("*.whl")),
        "git": f"git+{checkout.as_uri()}",
    }.items():
        run(*pip, "uninstall", "-y", "gradsmith")
        run(*pip, "install", source)
        (tmp_path / name).mkdir()
        where = run(
            venv / "bin/python",
            "-c",
            "from gradsmith.storage import lessons; print(lessons.packaged())",
            cwd=tmp_path,
        )
        assert where.stdout.strip() == str(venv / "share/gradsmith")
        learn_and_grade(venv / "bin/gradsmith", tmp_path / name)

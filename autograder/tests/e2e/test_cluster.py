"""A real Dask scheduler and two workers, on loopback."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

from gradsmith.teaching import cluster
from support import FIRST, grade_here, hand_in, load_master

DASK = [sys.executable, "-m", "dask"]
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.mark.in_ci
def test_a_killed_worker_changes_no_mark(course, runner, tmp_path):
    lesson = load_master()
    wrong = [cell for cell in lesson.author_cells if cell.role == "wrong_answer"][:12]
    for n, cell in enumerate(wrong):
        answers = lesson.answers | {cell.answer: f"import helper\n{cell.code}"}
        path = hand_in(course, f"s{n:02}", lesson.filled_in(answers))
        path.with_name("helper.py").write_text("import time; time.sleep(0.3)")
    local = shutil.copytree(course, tmp_path / "local")
    expected = {s: outcome.score for s, outcome in grade_here(local, runner, FIRST).items()}
    assert len(set(expected.values())) > 1

    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    with ExitStack() as stack:

        def start(*command, cwd=elsewhere, **streams):
            environment = os.environ | {"TMPDIR": str(elsewhere)}
            process = stack.enter_context(
                subprocess.Popen(command, cwd=cwd, env=environment, **streams)
            )
            stack.callback(process.kill)
            return process

        card = elsewhere / "scheduler.json"
        scheduler = start(*DASK, "scheduler", *LOOPBACK, "--port", "0", "--scheduler-file", card)
        while not (card.exists() and card.read_text().endswith("}")):
            assert scheduler.poll() is None
            time.sleep(0.1)
        address = json.loads(card.read_text())["address"]
        workers = [
            start(*DASK, "worker", address, *LOOPBACK, "--nthreads", "1", "--no-nanny")
            for _ in range(2)
        ]
        from distributed import Client

        with Client(address) as client:
            client.wait_for_workers(2, timeout=120)
            command = [sys.executable, "-m", "gradsmith", "grade", FIRST, "--scheduler", address]
            grader = start(*command, cwd=course, stdout=subprocess.PIPE, text=True)
            said = [grader.stdout.readline() for _ in range(3)]
            busy = {name for name, tasks in client.processing().items() if tasks}
            pids = {pid for name, pid in client.run(os.getpid).items() if name in busy}
            next(worker for worker in workers if worker.pid in pids).kill()
        said += grader.stdout.readlines()
        assert grader.wait() == 0
    assert said[-1] == "Graded 12 of 12.\n"
    assert {line.split()[0]: float(line.split()[1]) for line in said[:12]} == expected


def test_an_address_that_is_none_is_refused():
    with pytest.raises(cluster.CommandError, match="No Dask scheduler answers at"):
        cluster.at("nonsense://127.0.0.1:1", None, print).__enter__()

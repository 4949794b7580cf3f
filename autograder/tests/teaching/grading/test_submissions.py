"""Finding and reading what was handed in."""

import json

import pytest

from gradsmith.storage import notebooks
from gradsmith.teaching.course import times
from support import grade_here, load_master


def test_files_in_every_state(small, runner):
    lesson = load_master(small, "small")
    solved = lesson.filled_in(lesson.answers)
    solved.cells[1].source += "  # café"
    right, blank = notebooks.encode(solved), notebooks.encode(lesson.released)
    wrong = right.replace(b"grad * x.cos()", b"grad")
    helped = right.replace(b"x.cos()", b"__import__('helper').slope(x)")
    text = json.dumps(solved, ensure_ascii=False)
    other = notebooks.encode(load_master().released)
    cases = {
        "utf-16": ({"small/small.ipynb": text.encode("utf-16")}, 3, ""),
        "cp1252": ({"small/small.ipynb": text.encode("cp1252")}, 3, ""),
        "[a]*": ({"small/small.ipynb": right, "small/._small.ipynb": b"\0"}, 3, ""),
        "suffix": ({"small/small.ipynb.txt": right}, 3, "Graded small.ipynb.txt"),
        "nested": (
            {"small/a/b.IPYNB": helped, "small/a/helper.py": b"from torch import cos as slope"},
            3,
            "b.IPYNB",
        ),
        "no folder": ({"work.ipynb": right}, 3, "found in submitted/no folder"),
        "odd folder": ({"Week 1/small.ipynb": right}, 3, "found in submitted/odd folder/Week 1"),
        "backup": ({"small/small.ipynb": right, "small/old.ipynb": wrong}, 3, "and not old.ipynb"),
        "twins": ({"small/a.ipynb": right, "small/b.ipynb": right}, 3, "Graded a.ipynb"),
        "shadow": ({"small/small.ipynb": wrong, "small/torch.py": b"raise SystemExit"}, 2, ""),
        "outdone": ({"small/small.ipynb": wrong, "small/v2.ipynb": right}, None, "v2.ipynb does"),
        "two": ({"small/a.ipynb": right, "small/b.ipynb": wrong}, None, "different answers"),
        "blank and cut": ({"small/small.ipynb": blank, "small/b.ipynb": right[:99]}, None, "cut"),
        "other lesson": ({"small/small.ipynb": other}, None, "does not have the exercises"),
        "blank and zip": ({"small/small.ipynb": blank, "small/a.zip": b"PK"}, None, "not in a.zip"),
        "blank and loose": ({"small/small.ipynb": blank, "a.ipynb": right}, 3, "Graded a.ipynb"),
        "cut and lost": ({"hw1/hw1.ipynb": right[:99]}, None, "cut short"),
        "pdf": ({"small/small.pdf": b"%PDF"}, None, "No notebook was handed in, only small.pdf"),
        "list": ({"small/small.ipynb": b"[]"}, None, "no list of cells"),
        "bad cell": ({"small/small.ipynb": b'{"cells": [3]}'}, None, "cell 1 has no readable"),
        "deep": ({"small/small.ipynb": b"[" * 99_000}, None, "is not a notebook"),
        "huge": ({"small/small.ipynb": right + b" " * 300_000}, None, "limit of 0.2 MB"),
        "linked": ({"small/timestamp.txt": b""}, None, "No notebook"),
    }
    for student, (files, _, _) in cases.items():
        for name, data in files.items():
            (small / "submitted" / student / name).parent.mkdir(parents=True, exist_ok=True)
            (small / "submitted" / student / name).write_bytes(data)
    (small / "submitted/linked/small/small.ipynb").symlink_to(small / "solutions/small/small.ipynb")
    outcomes = grade_here(small, runner, notebook_mb=0.2)
    assert {s: o.score for s, o in outcomes.items()} == {s: case[1] for s, case in cases.items()}
    for student, (_, _, words) in cases.items():
        notes = " ".join(outcomes[student].notes)
        assert words in notes and bool(words) == bool(notes), student


@pytest.mark.parametrize(
    "text",
    [
        "2026-01-15 11:30:00.000000 UTC",
        "2026-01-15 13:30:00 +0200",
        "2026-01-15T06:30-05:00",
        "2026-01-15 13:30 UTC+2",
        " 2026-01-15 12:30 Europe/Berlin\r\n",
        "Thursday, 15 January 2026, 11:30 AM",
        "15.01.2026 11:30",
    ],
)
def test_a_time_is_read(text):
    assert str(times.in_utc(times.parse(text))) == "2026-01-15 11:30:00"


@pytest.mark.parametrize(
    "text", ["", "12", "15 January", "01/02/2026 10:00", "2026-01-15 11:30 IST", "halb zwei"]
)
def test_a_doubtful_time_is_not_guessed(text):
    with pytest.raises(ValueError, match="Write it as"):
        times.parse(text)

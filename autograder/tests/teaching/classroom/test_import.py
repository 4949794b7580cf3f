"""Whose work is whose, and what becomes of earlier attempts."""

import io
import zipfile

import pytest

from gradsmith.errors import CommandError
from gradsmith.storage.files import files_in
from support import command, zipped

CANVAS = """Student,ID,SIS Login ID,Section
"Lee, Ana",11,ana,A
"Lee, Ana",12,ana2,A
"Núñez, Zoë",13,zoe,A
"Group_2, Bot",14,bot,A
"""


@pytest.fixture
def root(small):
    (small / "class.csv").write_text(CANVAS, encoding="utf-8")
    command(small, "roster", "class.csv")
    return small


def bring(root, files):
    return command(root, "import", "small", zipped(root / "download.zip", files))


def held(folder):
    return {path.as_posix(): (folder / path).read_text() for path in files_in(folder)}


def test_a_canvas_download(root):
    zipped(inner := io.BytesIO(), {"hw/mine.ipynb": "z", "hw/data/a.csv": "d"})
    said = bring(
        root,
        {
            "week/leeana_11_500_small.ipynb": "first",
            "week/leeana_11_502_small-1.ipynb": "second",
            "week/leeana_11_503_helper-1.py": "help",
            "week/leeana_LATE_12_501_10_other name.ipynb": "b",
            "week/leeana_LATE_12_504_timestamp.txt": "2001-01-01",
            "week/nezzo_13_505_all.zip": inner.getvalue(),
            "week/group_2_bot_14_506_small.ipynb": "bot",
            "week/nobody_99_507_small.ipynb": "?",
            "week/nezzo_13_text.html": "<p>",
            "__MACOSX/week/._leeana_11_500_small.ipynb": "",
        },
    )
    assert held(root / "submitted") == {
        "ana/small/small.ipynb": "second",
        "ana/small/helper.py": "help",
        "ana2/small/small.ipynb": "b",
        "ana2/small/timestamp.txt.from-student": "2001-01-01",
        "zoe/small/small.ipynb": "z",
        "zoe/small/data/a.csv": "d",
        "bot/small/small.ipynb": "bot",
    }
    assert held(root / "attempts") == {"ana/small/1/small.ipynb": "first"}
    assert "Late, says Canvas (1): ana2" in said and "Not placed (2)" in said
    assert "nobody_99_507_small.ipynb: nobody in the class is nobody" in said


def test_resubmissions_repeats_and_old_downloads(root):
    first, second = {"leeana_11_500_a.ipynb": "1"}, {"leeana_11_600_a-1.ipynb": "2"}
    bring(root, first)
    assert "1 replaced" in bring(root, second)
    (root / "submitted/ana/small/small.ipynb").write_text("2, mended")
    assert "1 unchanged" in bring(root, second)
    assert "an earlier attempt of ana's" in bring(root, first)
    assert held(root / "submitted") == {"ana/small/small.ipynb": "2, mended"}
    assert held(root / "attempts") == {"ana/small/1/small.ipynb": "1"}


@pytest.mark.parametrize("joint", ["/", "_/", "_"])
def test_moodle_namesakes_need_the_worksheet(root, joint):
    names = {"Ana Lee_71": "a", "Ana Lee_72": "b", "Zoe\u0308 Núñez_73": "z"}
    files = {f"{name}_assignsubmission_file{joint}x.ipynb": text for name, text in names.items()}
    assert "it could be ana or ana2" in bring(root, files)
    assert held(root / "submitted") == {"zoe/small/small.ipynb": "z"}
    (root / "w.csv").write_text("Identifier,Username\nParticipant 72,ana\nParticipant 71,ana2\n")
    command(root, "roster", "w.csv")
    assert "2 new" in bring(root, files)
    assert held(root / "submitted")["ana/small/small.ipynb"] == "b"


def test_a_folder_of_folders_and_notebooks(root, tmp_path):
    files = {
        "ANA/small/x.ipynb": "a",
        "Zoë Núñez_small.ipynb": "z",
        "bot/y.ipynb": "b",
        "small.ipynb": "?",
    }
    for name, text in files.items():
        (tmp_path / "in/all" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in/all" / name).write_text(text)
    (tmp_path / "in/all/bot/key.txt").symlink_to(root / "nbgrader_config.py")
    said = command(root, "import", "small", tmp_path / "in")
    assert held(root / "submitted") == {
        f"{s}/small/small.ipynb": s[0] for s in ("ana", "zoe", "bot")
    }
    assert "does not say whose it is" in said and "it is a link" in said


def test_without_a_roster_senders_become_students_and_a_later_roster_finds_them(small):
    bring(small, {"leeana_11_500_a.ipynb": "a", "leeana_12_501_a.ipynb": "b"})
    assert list(held(small / "submitted").values()) == ["a", "b"]
    (small / "class.csv").write_text(CANVAS, encoding="utf-8")
    assert "4 students, 2 of them new" in command(small, "roster", "class.csv")


@pytest.mark.parametrize("name", ["../x.ipynb", "a/../../x", "/x.ipynb", "..\\x", "C:/x"])
def test_a_path_that_escapes_refuses_the_whole_archive(root, name):
    with pytest.raises(CommandError, match="leads out of its folder"):
        bring(root, {"leeana_11_500_a.ipynb": "a", name: "x"})
    assert not (root / "submitted").exists()


def test_an_archive_past_the_limit_or_cut_short_is_refused(root):
    with open(root / "nbgrader_config.py", "a") as settings:
        settings.write("get_config().Gradsmith.archive_mb = 1\n")
    with zipfile.ZipFile(root / "big.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("leeana_11_500_a.ipynb", bytes(3_000_000))
    with pytest.raises(CommandError, match="unpacks to 3 MB, and the limit is 1 MB"):
        command(root, "import", "small", "big.zip")
    with pytest.raises(CommandError, match="it unpacks|no work"):
        command(root, "import", "small", zipped(root / "z.zip", {"notes.pdf": ""}))
    said = bring(
        root, {"leeana_11_500_a.zip": (root / "big.zip").read_bytes(), "a_12_1_a.ipynb": ""}
    )
    assert "a.zip: it unpacks to 3 MB" in said
    (root / "cut.zip").write_bytes((root / "big.zip").read_bytes()[:500])
    with pytest.raises(CommandError, match="cut short"):
        command(root, "import", "small", "cut.zip")

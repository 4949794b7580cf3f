"""`run.py`, with pip replaced by a recorder. `test_installing.py` runs it for real."""

import importlib.util

import pytest

from support import REPOSITORY


@pytest.fixture
def script(tmp_path, monkeypatch):
    spec = importlib.util.spec_from_file_location("run", REPOSITORY / "run.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.VENV, module.PYTHON, module.installs = tmp_path, tmp_path / "python", []
    module.PYTHON.touch()
    module.pip_install = lambda *arguments: module.installs.append(arguments)
    module.succeeds = lambda *arguments, **_: True
    return module


@pytest.mark.parametrize("found", [True, False])
def test_the_cpu_index_is_added_only_when_pip_cannot_find_the_wheel(script, found):
    script.succeeds = lambda *arguments: found and "--dry-run" in arguments
    script.install_cpu_torch()
    index = () if found else ("--extra-index-url", "https://download.pytorch.org/whl/cpu")
    assert script.installs == [("torch==2.13.0+cpu", *index)]


def test_a_finished_install_is_not_repeated(script):
    for for_tests in (False, False, True, True, False):
        script.ensure_installed(for_tests=for_tests)
    assert [arguments[1].endswith("[test]") for arguments in script.installs] == [False, True]


def test_an_interrupted_install_is_resumed(script):
    whole, half = (script.VENV / "lib/python3/site-packages" / f"{n}.dist-info" for n in "ab")
    record = script.pip_install

    def interrupted(*_):
        whole.mkdir(parents=True), half.mkdir(), (whole / "RECORD").touch()
        raise KeyboardInterrupt

    script.pip_install = interrupted
    with pytest.raises(KeyboardInterrupt):
        script.ensure_installed(for_tests=False)
    script.pip_install = record
    script.ensure_installed(for_tests=False)
    assert len(script.installs) == 1
    assert whole.exists() and not half.exists()

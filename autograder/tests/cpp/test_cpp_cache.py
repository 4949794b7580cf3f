"""The cache, with the real compiler and a tiny header in place of torch's."""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from gradsmith.cpp import building, cache, header, toolchain
from gradsmith.cpp.building import Source
from gradsmith.cpp.errors import NoCompiler

pytestmark = pytest.mark.skipif(
    not toolchain.compilers() and not os.environ.get("CI"), reason="needs clang or g++, on Linux"
)


@pytest.fixture(autouse=True)
def tiny(tmp_path, monkeypatch):
    include = tmp_path / "include"
    include.mkdir()
    (include / "prelude.h").write_text(
        "#define GRADSMITH_ENTRY_POINTS\ninline int one() { return 1; }\n"
    )
    monkeypatch.setattr(header, "INCLUDE", include)
    monkeypatch.setattr(building, "_unusable", {})
    monkeypatch.setenv("GRADSMITH_CACHE", str(tmp_path / "cache"))
    return include


def build(text="int n = one();", **options):
    said = []
    _, compiled = building.build(Source(text, **options), said.append)
    return compiled, sum(line.startswith("Step 1") for line in said)


def the_header():
    return next(path for path in cache.folder("headers").iterdir() if path.is_dir())


def test_the_key_covers_source_flags_compiler_and_torch(monkeypatch):
    assert build() == (True, 1)
    assert build() == (False, 0)
    assert build("int m = one();") == (True, 0)
    assert build(optimise=True)[0]
    monkeypatch.setattr(toolchain, "torch_identity", lambda: ("9.9",))
    assert build() == (True, 1)
    monkeypatch.setattr(toolchain.Compiler, "identity", ("upgraded",))
    assert build() == (True, 1)


def test_concurrent_builds_prepare_once():
    with ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(build, ["int a = one();", "int b = one();"] * 2))
    assert sum(prepared for _, prepared in outcomes) == 1
    assert build("int a = one();") == build("int b = one();") == (False, 0)


def test_a_build_killed_halfway_is_done_again(tiny):
    script = f"""
import os, pathlib
from gradsmith.cpp import building
from gradsmith.cpp import header
header.INCLUDE = pathlib.Path({str(tiny)!r})
header.write_atomically = lambda *_: os.kill(os.getpid(), 9)
building.build(building.Source(""), print)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -9
    assert list(the_header().iterdir())
    assert build() == (True, 1)


@pytest.mark.parametrize("damage", ["cut", "scrambled", "touched", "deleted"])
def test_a_stale_header_mends_itself(damage):
    build()
    compiled = next(path for path in the_header().iterdir() if path.suffix in (".pch", ".gch"))
    size = compiled.stat().st_size
    if damage == "touched":
        os.utime(the_header() / "prelude.h", (1, 1))
    elif damage == "deleted":
        shutil.rmtree(cache.folder("headers"))
    else:
        compiled.write_bytes(b"x" * (size if damage == "scrambled" else 10))
    assert build("int m = one();")[0]
    assert build("int k = one();") == (True, 0)


def test_a_damaged_cell_is_compiled_again():
    build()
    (entry,) = cache.folder("cells").iterdir()
    entry.write_bytes(entry.read_bytes()[:-100])
    assert build() == (True, 0)


def test_the_cache_is_bounded_and_keeps_what_was_used_last(monkeypatch):
    monkeypatch.setattr(cache, "MAX_CELL_BYTES", 3500)
    for age, name in enumerate("edcba"):
        (cache.folder("headers") / name).mkdir()
        os.utime(cache.folder("headers") / name, (1000 - age, 1000 - age))
    (cache.folder("work") / "killed").mkdir()
    os.utime(cache.folder("work") / "killed", (1, 1))
    for name in "abcd":
        cache.store(name, cache.Binary(bytes(1000), []))
        time.sleep(0.02)
        cache.fetch("a")
        time.sleep(0.02)
    kept = {
        name: sorted(p.name for p in cache.folder(name).iterdir())
        for name in ("cells", "headers", "work")
    }
    assert kept == {"cells": ["a", "c", "d"], "headers": ["c", "d", "e"], "work": []}


def test_an_unfit_compiler_gives_way_to_the_next(monkeypatch):
    broken, working = toolchain.Compiler(shutil.which("false")), toolchain.compilers()[0]
    monkeypatch.setattr(toolchain, "builders_compiler", lambda: None)
    monkeypatch.setattr(toolchain, "compilers", lambda: [broken])
    with pytest.raises(NoCompiler, match="false cannot build torch's headers"):
        build()
    monkeypatch.setattr(toolchain, "compilers", lambda: [broken, working])
    assert build() == (True, 1)

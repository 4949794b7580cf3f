"""The one-off preparation: torch's headers, parsed once for every cell to share."""

import json
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from gradsmith.cpp import cache, toolchain
from gradsmith.cpp.errors import first_error
from gradsmith.cpp.toolchain import Compiler
from gradsmith.storage.files import write_atomically

INCLUDE = Path(__file__).parent / "include"

Progress = Callable[[str], None]


class UnusableCompilerError(Exception):
    """This compiler cannot build torch's headers."""


def texts() -> list[str]:
    return [path.read_text(encoding="utf-8") for path in sorted(INCLUDE.glob("*.h"))]


class Header:
    """A folder in the cache. It counts only once its list of contents has been written."""

    def __init__(self, compiler: Compiler, *, optimise: bool) -> None:
        self._compiler = compiler
        # clang can use one header at every level of optimisation. g++ needs one for each.
        self._optimise = optimise and not compiler.clang_version
        key = cache.digest(
            compiler.identity, compiler.flags, self._optimise, toolchain.torch_identity(), texts()
        )
        self.folder = cache.folder("headers") / key
        self._contents = self.folder / "contents.json"

    def is_ready(self) -> bool:
        try:
            sizes = json.loads(self._contents.read_bytes())
            if any((self.folder / name).stat().st_size != size for name, size in sizes.items()):
                return False
        except (OSError, ValueError, AttributeError):
            return False
        with suppress(OSError):
            self.folder.touch()
        return True

    def discard(self) -> None:
        self._contents.unlink(missing_ok=True)

    def compile_flags(self, *, optimise: bool) -> list[str]:
        if not self._compiler.clang_version:
            return ["-include", str(self.folder / "prelude.h")]
        # clang objects to a header made without optimisation only because __OPTIMIZE__ differs.
        return [
            "-include-pch",
            str(self.folder / "prelude.pch"),
            *["-Xclang", "-fno-validate-pch"] * optimise,
        ]

    def objects(self) -> list[Path]:
        return [self.folder / "prelude.o"] if self._compiler.clang_version else []

    def prepare(self, progress: Progress) -> None:
        if self.is_ready():
            return
        progress("Preparing torch's C++ headers. This happens once, and takes about a minute.")
        with FileLock(self.folder.with_suffix(".lock")):
            if not self.is_ready():  # Another process may have done it while we waited.
                self._build(progress)
        cache.prune()

    def _build(self, progress: Progress) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        shutil.copytree(INCLUDE, self.folder)
        compiler, prelude, pch = (
            self._compiler,
            self.folder / "prelude.h",
            self.folder / "prelude.pch",
        )
        parse = [
            *compiler.flags,
            "-O2" if self._optimise else "-O0",
            "-c",
            "-x",
            "c++-header",
            prelude,
        ]
        steps: dict[str, list[object]] = {"parsing": [*parse, "-o", f"{prelude}.gch"]}
        if compiler.clang_version:
            # Its inline functions are compiled here, once, and not again in each cell.
            sections = ["-ffunction-sections", "-fdata-sections"]
            steps = {
                "parsing": [*parse, "-fpch-instantiate-templates", "-fpch-codegen", "-o", pch],
                "compiling": [*compiler.flags, "-w", *sections, "-c", pch, "-o", *self.objects()],
            }
        program = Path(compiler.path).name
        for number, (name, arguments) in enumerate(steps.items(), 1):
            progress(f"Step {number} of {len(steps)}: {name} them with {program}.")
            done = toolchain.run(compiler.path, *arguments)
            if done.returncode:
                shutil.rmtree(self.folder, ignore_errors=True)
                raise UnusableCompilerError(
                    f"{program} cannot build torch's headers ({first_error(done.stdout)})."
                )
        sizes = {path.name: path.stat().st_size for path in self.folder.iterdir()}
        write_atomically(self._contents, json.dumps(sizes).encode())

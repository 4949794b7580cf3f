"""The manual's examples are run, and its links and lists are whole."""

import re
import sys

import pytest
import torch

from functions import function, kinds, mistakes_in, sample
from gradsmith import diagnose
from gradsmith.checking.kinds import KINDS
from support import REPOSITORY, run


def page(name):
    return (REPOSITORY / "docs" / name).read_text(encoding="utf-8")


MISTAKES = page("mistakes.md")
ROWS = re.findall(r"^\| `([\w-]+)` \|[^|]+\| `(.+?)` \| `(.+?)` \| `(.+?)` \|$", MISTAKES, re.M)
DIFFS = re.findall(r"^### `([\w-]+)`.*?```diff\n(.*?)```", MISTAKES, re.M | re.S)
EXAMPLES = {
    "x": sample(3, 3),
    "z": sample(3, dtype=torch.complex128),
    "w": sample(3, 3, seed=1),
    "b": sample(3, seed=2),
    "c": 2.0,
    "i": torch.tensor([2, 0, 1]),
}


def test_every_kind_is_in_the_manual_and_every_example_is_found():
    assert {kind for kind in KINDS if f"`{kind}`" not in MISTAKES} == set()
    assert (len(ROWS), len(DIFFS)) == (20, 6)


@pytest.mark.parametrize(("kind", "forward", "wrong", "mended"), ROWS, ids=[row[0] for row in ROWS])
def test_a_row_of_the_table(kind, forward, wrong, mended):
    names = [name for name in EXAMPLES if re.search(rf"\b{name}\b", forward)]
    arguments = ", ".join(names)
    reference = eval(f"lambda {arguments}: {forward}")

    def report(backward):
        subject = function(
            reference, eval(f"lambda g, {arguments}: (lambda y: ({backward}))({forward})")
        )
        order = 2 if kind == "broken-double-backward" else 1
        return diagnose(subject, *map(EXAMPLES.get, names), reference=reference, order=order)

    assert kinds(report(wrong))[0] == kind
    assert mistakes_in(report(mended)) == []


@pytest.mark.parametrize(("kind", "diff"), DIFFS, ids=[kind for kind, _ in DIFFS])
def test_a_diff(kind, diff):
    def report(dropped):
        namespace = {"torch": torch}
        exec("\n".join(line[1:] for line in diff.splitlines() if line[:1] != dropped), namespace)
        methods = {name: staticmethod(namespace[name]) for name in ("forward", "backward")}
        return diagnose(type("Example", (torch.autograd.Function,), methods), EXAMPLES["x"])

    assert kinds(report("+"))[0] == kind
    assert report("-").findings == ()


@pytest.mark.in_ci
def test_the_python_examples_run_under_pytest(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", page("checker.md") + page("pytest.md"), re.S)
    failing = "def test_wrong():\n    check(Softsign, torch.ones(2), reference=torch.sin)\n"
    (tmp_path / "test_manual.py").write_text("\n".join([*blocks, failing]))
    said = run(sys.executable, "-m", "pytest", "-q", cwd=tmp_path, ok=False).stdout
    assert "1 failed, 5 passed" in said
    assert "Softsign.forward computes the wrong value" in said and "checks.py" not in said


def test_links_lead_somewhere():
    for path in (REPOSITORY / "README.md", *(REPOSITORY / "docs").glob("*.md")):
        for target in re.findall(
            r"\]\((?!http|#)([^)#\s]+)[^)]*\)", path.read_text(encoding="utf-8")
        ):
            assert (path.parent / target).exists(), f"{path.name} links to {target}"

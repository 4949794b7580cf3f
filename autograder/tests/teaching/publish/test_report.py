"""What the class report counts as a mistake, and under which headline."""

import re

from nbformat import v4

from ordinary import answer, check, submit, write_assignment
from support import command, grade_here

STARTER = "def f(x):\n    return x"


def test_each_failure_is_counted_as_what_it_is(root, runner):
    cells = [answer("def f(x): return 2 * x"), v4.new_code_cell(f"%%starter\n{STARTER}")]
    (master,) = write_assignment(root, hw=[*cells, check("assert f(3) == 6, 'not 6'")]).masters
    answers = {
        "untouched": None,
        "commented": f"{STARTER}  # To do",
        "typo": "def f(x) return 2 * x",
        "name": "def f(x): return 2 * y",
        "type": "def f(x): return x()",
        "wrong": "def f(x): return 3 * x",
        "also wrong": "def f(x): return 4 * x",
    }
    for student, text in answers.items():
        submit(root, student, master, {"answer": text})
    grade_here(root, runner, "hw")
    command(root, "report", "hw")
    page = (root / "reports/hw.html").read_text("utf-8")
    assert 'title="2 not attempted"' in page and 'title="5 no marks"' in page
    assert "The commonest finding, for 2 students: “AssertionError: not 6”" in page
    listed = re.findall(r'(\d) students?</span>.*?<pre class="error">(\w+)', page, re.DOTALL)
    errors = [("1", name) for name in ("NameError", "SyntaxError", "TypeError")]
    assert sorted(listed) == [*errors, ("2", "AssertionError")]

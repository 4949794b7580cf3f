"""Written answers reach the marker and come back to the student, and nothing in them is live."""

import base64
import io
import re
from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nbconvert.filters.markdown import markdown2html_mistune
from nbformat import v4
from PIL import Image

from gradsmith.storage import notebooks
from gradsmith.storage.notebooks import cell_named
from gradsmith.teaching.publish.markdown import as_html, made_inert
from ordinary import answer, check, submit, task, write_assignment, written
from support import command, exported, grade_here, graded_cell, hand_in, mark_by_hand

Image.new("RGB", (5, 3), "red").save(_png := io.BytesIO(), "PNG")
PNG = base64.b64encode(_png.getvalue()).decode()
QUESTION = "## Why\nWhy does it work?\nUse two sentences."


def test_only_a_question_with_no_response_anywhere_is_a_zero(root, runner):
    cells = [v4.new_markdown_cell(QUESTION), written(), answer("x = 1"), check("assert x == 1")]
    (master,) = write_assignment(root, hw=cells).masters
    blank = {"essay": None}
    submit(root, "blank", master, blank, add=[v4.new_code_cell("print(x)")])
    submit(root, "last cell", master, blank, add=[v4.new_markdown_cell("Because.")])
    submit(root, "comment", master, blank, add=[v4.new_code_cell("# Because.")])
    printed = v4.new_code_cell("print('It works because the chain rule says so.')")
    submit(root, "printed", master, blank, add=[printed])
    submit(root, "scan", master, blank).with_name("why.pdf").write_text("%PDF")
    for student, old, new in (("inside", "work?", "work?\\nBecause."), ("typo", "two", "tow")):
        path = submit(root, student, master, blank)
        path.write_text(path.read_text().replace(old, new))
    outcomes = grade_here(root, runner, "hw")
    zeros = {"blank", "typo"}
    assert {s for s, points in exported(root, "essay", "hw").items() if points == "0"} == zeros
    assert {s for s, outcome in outcomes.items() if not outcome.notes} == zeros


def test_work_for_a_task_does_not_pass_for_a_blank_code_question(root, runner):
    question = graded_cell("x = 1", "code", solution=True, points=2)
    (master,) = write_assignment(
        root, hw=[question, task(), v4.new_markdown_cell("The end")]
    ).masters
    path = submit(root, "ana", master, {"code": None}, add=[v4.new_code_cell("print(1)")])
    notebook = notebooks.read(path)
    notebook.cells.insert(1, notebook.cells.pop())
    hand_in(root, "ben", notebook, "hw")
    grade_here(root, runner, "hw")
    assert exported(root, "code", "hw") == {"ana": "0", "ben": ""}


def test_pictures_maths_and_a_tasks_work_reach_the_marker_and_the_feedback(root, runner):
    (master,) = write_assignment(root, hw=[written(), task()]).masters
    text = "**So** $a<b^2$: ![](attachment:my%20photo.png) <img src='plot.png'> ![](gone.png)"
    work = [v4.new_markdown_cell("It *falls*."), v4.new_code_cell("print('loss', 6 * 7)")]
    path = submit(root, "ana", master, {"essay": text}, add=work)
    cell_named(notebook := notebooks.read(path), "essay").attachments = {
        "my photo.png": {"image/png": PNG}
    }
    notebooks.write(path, notebook)
    path.with_name("plot.png").write_bytes(base64.b64decode(PNG))
    (note,) = grade_here(root, runner, "hw")["ana"].notes
    assert "The picture gone.png is missing" in note
    shown = cell_named(notebooks.read(root / "autograded/ana/hw/hw.ipynb"), "essay").source
    assert markdown2html_mistune(shown).count(f'<img src="data:image/png;base64,{PNG}"') == 2

    comment = r"Try `x.div(4)`, $$\frac{1}{2}$$ and [this](https://example.org/a)."
    mark_by_hand(root, "hw", "ana", "essay", 1, comment=comment)
    command(root, "feedback", "hw")
    page = (root / "feedback/ana/hw/hw.html").read_text("utf-8")
    assert page.count(PNG) == 2
    for piece in (
        *("<strong>So</strong>", "<msup><mi>b</mi><mn>2</mn></msup>", "<em>falls</em>", "loss 42"),
        *("<code>x.div(4)</code>", "<mfrac>", 'href="https://example.org/a"'),
    ):
        assert piece in page


PIECES = [
    *("[a]", "![a]", "(", ")", "[", "]", ":", "<", ">", "\n\n", " ", "`", "$", "\\", "&#104;", "a"),
    *("javascript:alert(1)", "http://h/p.png", "//h/p.png", "img src=x", "script", "a@b.c"),
    *(r"\href{x}{y}", r"\text{<a href=x>}", f"![A picture](data:image/png;base64,{PNG})"),
]


class Addresses(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.found = []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.found += [tag] * (tag == "script")
        self.found += [value for name, value in attributes if name in ("href", "src")]


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(PIECES), max_size=9).map("".join))
def test_no_link_or_image_of_a_students_is_live(text):
    in_formgrader = markdown2html_mistune(made_inert(text))
    assert not re.search(r"\\href", in_formgrader)
    for page in (in_formgrader, as_html(text)):
        assert set(Addresses(page).found) <= {f"data:image/png;base64,{PNG}"}


@pytest.mark.parametrize(
    "text", ["[a](javascript:x)", "![a](//h/p)", "[a]\n\n[a]: x", "http://h/p"]
)
def test_each_of_these_would_be_live_as_it_was_typed(text):
    assert Addresses(markdown2html_mistune(text)).found
    assert not Addresses(markdown2html_mistune(made_inert(text))).found

"""The product in a real JupyterLab, in a real browser."""

import csv
import sys

import pytest
from playwright.sync_api import expect

from browsing import Notebook, browser_page, screenshot, serving
from support import FIRST, command, hand_in, load_master, wrong_answer

START = [sys.executable, "-m", "gradsmith", "start"]


def test_a_learner_goes_from_a_wrong_answer_to_a_pass(tmp_path):
    lesson = load_master()
    with serving(START, tmp_path) as lab, browser_page() as page:
        page.goto(lab.url())
        Notebook(page, "start.ipynb")
        screenshot(page, "start")
        page.get_by_role("link", name="Forward and backward").first.click()
        notebook = Notebook(page, f"{FIRST}.ipynb")
        notebook.run("setup")

        notebook.run("sigmoid")
        expect(notebook.run("sigmoid_backward")).to_contain_text(
            "Sigmoid.forward: not attempted yet."
        )
        screenshot(page, "blank")

        notebook.run("sigmoid", typing=wrong_answer(lesson, "sigmoid", "ignores-grad-output"))
        expect(notebook.run("sigmoid_forward")).to_contain_text("Sigmoid passed")
        result = notebook.run("sigmoid_backward")
        expect(result).to_contain_text("Sigmoid.backward does not use grad_output.")
        expect(result).not_to_contain_text("Traceback")
        notebook.cell("sigmoid_forward")
        screenshot(page, "diagnosis")

        notebook.run("sigmoid", typing=lesson.answers["sigmoid"])
        expect(notebook.run("sigmoid_backward")).to_contain_text(
            "Sigmoid passed: its values and gradients are right on the "
        )
        screenshot(page, "pass")


@pytest.mark.slow
@pytest.mark.in_ci
def test_a_prediction_the_stepper_and_the_progress_page(tmp_path):
    lesson = load_master()
    with serving(START, tmp_path) as lab, browser_page() as page:
        page.goto(lab.url(f"lab/tree/{FIRST}/{FIRST}.ipynb"))
        notebook = Notebook(page, f"{FIRST}.ipynb")
        notebook.run("setup")

        prediction = notebook.cell("predict").locator(".jp-RenderedMarkdown")
        reason = prediction.get_by_text("Yes, and that is the wrong gradient.")
        expect(reason).to_be_hidden()
        prediction.locator("summary", has_text="12").click()
        expect(reason).to_be_visible()
        expect(prediction.get_by_text("No, though it ought to be.")).to_be_hidden()
        screenshot(page, "prediction")

        expect(notebook.run("power").get_by_alt_text("Autograd graph")).to_be_visible()
        stepper = notebook.run("stepper")
        expect(stepper).to_contain_text("Step 0 of 5.")
        for _ in range(2):
            stepper.get_by_role("button", name="Next node").click()
        expect(stepper).to_contain_text(
            "Step 2 of 5. PowerBackward receives 3.5. It sends 42 to x."
        )
        screenshot(page, "stepper")
        stepper.get_by_role("button", name="Back").click()
        expect(stepper).to_contain_text("Step 1 of 5.")

        notebook.run("add", typing=lesson.answers["add"])
        expect(notebook.run("add_backward")).to_contain_text("Add passed")
        notebook.run("relu")
        expect(notebook.run("relu_backward")).to_contain_text("Not passed yet")
        page.wait_for_function(
            "jupyterapp.shell.currentWidget.sessionContext.session.kernel.status == 'idle'"
        )

        notebook.command("docmanager:open", path="start.ipynb")
        table = Notebook(page, "start.ipynb").run("progress")
        expect(table).to_contain_text("1 passed, 1 failed, 3 not attempted")
        expect(table).to_contain_text("Forward and backward, exercise 2.")
        screenshot(page, "progress")
        table.get_by_role("link", name="solution").first.click()
        solution = Notebook(page, f"solutions/{FIRST}/{FIRST}.ipynb")
        expect(solution.cell("stepper").get_by_alt_text("Autograd graph")).to_be_visible()


@pytest.mark.slow
@pytest.mark.in_ci
def test_a_mark_given_in_formgrader_reaches_the_export_after_a_regrade(course):
    lesson = load_master()
    answers = lesson.answers | {"huber": wrong_answer(lesson, "huber", "wrong-sign")}
    hand_in(course, "partly", lesson.filled_in(answers))
    lab_command = [sys.executable, "-m", "jupyterlab", "--allow-root"]
    with serving(lab_command, course) as lab, browser_page() as page:
        page.goto(lab.url("lab"))  # Sets the cookies that Formgrader's requests need.
        page.goto(lab.url(f"formgrader/manage_submissions/{FIRST}"))
        page.locator("td.autograde a").click()
        expect(page.get_by_text("Successfully autograded")).to_be_visible()

        page.goto(lab.url(f"formgrader/gradebook/{FIRST}/{FIRST}"))
        expect(page.locator("#main-table")).to_contain_text("8 / 12")
        page.get_by_role("link", name="Submission #1").click()
        expect(
            page.get_by_text("Huber.backward has the wrong sign for target.").first
        ).to_be_visible()
        page.wait_for_load_state("networkidle")
        for field, text in (("#explain", "1.5"), ("#explain-comment", "Name the chain rule.")):
            with page.expect_response(lambda response: response.request.method == "PUT"):
                page.locator(field).fill(text)
                page.locator(field).blur()
        screenshot(page, "formgrader")

        assert "1 had not changed" in command(course, "grade", FIRST)
        hand_in(course, "partly", lesson.filled_in(lesson.answers))
        assert "Changed: partly, from 8 to 10" in command(course, "grade", FIRST)
        command(course, "export", FIRST, "--out", "marks.csv")
        with open(course / "marks.csv", encoding="utf-8-sig") as file:
            (row,) = csv.DictReader(file)
        assert (row["explain"], row["score"]) == ("1.5", "11.5")

        command(course, "feedback", FIRST)
        page.goto((course / "feedback/partly" / FIRST / f"{FIRST}.html").as_uri())
        expect(page.get_by_text("Name the chain rule.")).to_be_visible()
        expect(page.get_by_text("11.5 / 12")).to_be_visible()

"""Put a student's work into the master's order, tests and setup.

Nothing in a submission is trusted but the text of its cells. Ids only say which cell is which.
"""

import copy
from collections import defaultdict

from nbformat import NotebookNode, v4

from gradsmith.storage.notebooks import grade_id, grading_of, is_answer
from gradsmith.teaching.authoring.master import Master


def rebuild(master: Master, submission: NotebookNode) -> tuple[NotebookNode, list[str]]:
    """The notebook to grade, and notes on whatever had to be guessed."""
    released = master.released.cells
    answers: dict[int, list[NotebookNode]] = defaultdict(list)
    # The student's own cells, by the master cell that they follow.
    extras: dict[int, list[NotebookNode]] = defaultdict(list)
    anchor = -1
    for cell in submission.cells:
        place = _place(cell, released, anchor)
        if place is not None:
            anchor = place
            if grading_of(released[place]).get("solution"):
                answers[place].append(cell)
        elif cell.source.strip():
            extras[anchor].append(cell)

    notebook, notes = copy.deepcopy(master.template), []
    cells = [_own(cell) for cell in extras[-1]]
    for place, cell in enumerate(notebook.cells):
        drafts: list[NotebookNode] = []
        if grading_of(cell).get("solution"):
            # Of copies, the last that was worked on is the answer, as it would be when run.
            worked = [c for c in answers[place] if c.source.strip() != cell.source.strip()]
            if worked:
                *drafts, final = worked
                cell.source = final.source
            elif not answers[place]:
                # Empty, since a stub would undo an answer that was typed into another cell.
                cell.source = ""
                where = (
                    "the other cells were run in its place" if is_answer(cell) else "look nearby"
                )
                notes.append(f"The answer cell {grade_id(cell)} is missing; {where}.")
        cells += [*map(_own, drafts), cell, *map(_own, extras[place])]
    for number, cell in enumerate(cells):
        if notebook.nbformat_minor >= 5:
            cell.setdefault("id", f"student-cell-{number}")
    notebook.cells = cells
    return notebook, notes


def _place(cell: NotebookNode, released: list[NotebookNode], anchor: int) -> int | None:
    """Which released cell this is: by grade id, else by cell id, else by its text."""
    name, text = grade_id(cell), cell.source.strip()
    for place, known in enumerate(released):
        if grade_id(known) and (
            name == grade_id(known) or (not name and cell.get("id", 0) == known.get("id"))
        ):
            return place
    same = [place for place, known in enumerate(released) if text and known.source.strip() == text]
    return next((place for place in same if place > anchor), same[-1] if same else None)


def _own(cell: NotebookNode) -> NotebookNode:
    """A cell of the student's, without its outputs, tags and metadata."""
    make = {"code": v4.new_code_cell, "markdown": v4.new_markdown_cell}.get(
        str(cell.cell_type), v4.new_raw_cell
    )
    fresh: NotebookNode = make(cell.source)
    del fresh["id"]
    return fresh

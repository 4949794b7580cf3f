"""Put a student's work into the master's order, tests and setup.

Nothing in a submission is trusted but the text of its cells. Ids only say which cell is which.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, field

from nbformat import NotebookNode

from gradsmith.storage.notebooks import grade_id, grading_of, is_answer, is_cpp, is_test
from gradsmith.teaching.course import definitions
from gradsmith.teaching.course.master import Master, is_skipped

_STUB = re.compile(r"^\s*(raise |C10_THROW_ERROR\()NotImplementedError", re.MULTILINE)
_FENCED = re.compile(r"\A\s*```\w*\n(.*)\n```\s*\Z", re.DOTALL)
_TAG = re.compile(r"<(?=[A-Za-z/!?])")


@dataclass
class Work:
    """What a student did, sorted by the released cell that it belongs to."""

    #: The answers that differ from their stubs, by grade id. A lost one is "".
    answers: dict[str, str] = field(default_factory=dict)
    #: The student's own cells, by the place of the released cell that they follow.
    extras: dict[int, list[NotebookNode]] = field(default_factory=lambda: defaultdict(list))
    #: What the student made of the lesson's other code cells. An answer may lean on it.
    edits: list[str] = field(default_factory=list)
    #: The answers that were not in a cell with their grade id.
    recovered: list[str] = field(default_factory=list)
    #: Whatever had to be guessed.
    notes: list[str] = field(default_factory=list)
    #: False for some other notebook altogether.
    is_this_lesson: bool = True

    @property
    def attempted(self) -> dict[str, str]:
        """The answers that are neither empty nor still hold a stub's line."""
        texts = ((name, text.strip()) for name, text in self.answers.items())
        return {name: text for name, text in texts if text and not _STUB.search(text)}


def sort_out(master: Master, submission: NotebookNode) -> Work:
    released, work = master.released.cells, Work()
    copies: dict[int, list[NotebookNode]] = defaultdict(list)
    index, anchor, foreign = _Index(released), -1, set()
    for cell in submission.cells:
        place = index.place(cell, anchor)
        if place is None:
            foreign |= {grade_id(cell)} if is_answer(cell) else set()
            work.extras[anchor] += [_plain(cell)] if cell.source.strip() else []
            continue
        anchor = place
        if grading_of(released[place]).get("solution"):
            copies[place].append(cell)
        elif cell.source.strip() != released[place].source.strip():
            if released[place].cell_type == "code":
                work.edits.append(cell.source)
                work.extras[anchor] += _added_to_setup(cell, released[place])
            elif cell.cell_type == "code" or cell.source.startswith(released[place].source):
                added = cell.source.removeprefix(released[place].source).strip()
                work.extras[anchor].append(_plain(cell, added))
    places = [n for n, cell in enumerate(released) if grading_of(cell).get("solution")]
    for place in places:
        _choose_copy(master, work, place, copies[place])
        if copies[place] and not any(map(grade_id, copies[place])):
            work.recovered.append(grade_id(released[place]))
    present = 0
    for place in places:
        if is_answer(released[place]):
            found = _look_elsewhere(master, work, place, bool(copies[place]))
            present += found or bool(copies[place])
        else:
            _look_nearby(master, work, place)
        if not copies[place] and (name := grade_id(released[place])) not in work.answers:
            # Empty, since a stub would undo an answer that is defined in some way unseen.
            work.answers[name] = ""
            work.notes.append(f"The answer cell {name} is missing, and no other cell replaces it.")
    if names := ", ".join(dict.fromkeys(work.recovered)):
        work.notes.append(f"Taken from cells that are not marked as those answers: {names}.")
    work.is_this_lesson = present > 0 and present >= len(foreign) or not master.expected
    return work


def _added_to_setup(cell: NotebookNode, original: NotebookNode) -> list[NotebookNode]:
    """The setup is restored, so a line such as `sys.path.append(...)` gets a cell of its own."""
    if is_test(original) or is_skipped(original) or is_cpp(original):
        return []
    added = definitions.additions(cell.source, original.source)
    return [_plain(original, added)] if added else []


class _Index:
    """Tells which released cell a cell is: by grade id, else by cell id, else by its text."""

    def __init__(self, released: list[NotebookNode]) -> None:
        self._named = {grade_id(cell): n for n, cell in enumerate(released) if grade_id(cell)}
        self._ids = {cell.id: n for n, cell in enumerate(released) if "id" in cell}
        self._texts: dict[str, list[int]] = defaultdict(list)
        for n, cell in enumerate(released):
            self._texts[cell.source.strip()] += [n] if cell.source.strip() else []

    def place(self, cell: NotebookNode, anchor: int) -> int | None:
        if grade_id(cell) in self._named:
            return self._named[grade_id(cell)]
        if not grade_id(cell) and str(cell.get("id")) in self._ids:
            return self._ids[cell.id]
        same = self._texts.get(cell.source.strip())
        return next((n for n in same if n > anchor), same[-1]) if same else None


def _choose_copy(master: Master, work: Work, place: int, copies: list[NotebookNode]) -> None:
    """Of copies, the last that was worked on is the answer, as it would be when they are run."""
    stub = master.released.cells[place]
    if is_answer(stub):  # A copy that was made Markdown or raw has been set aside.
        copies = sorted(copies, key=lambda cell: cell.cell_type == "code")
    name = grade_id(stub)
    texts = [_FENCED.sub(r"\1", cell.source) if is_answer(stub) else cell.source for cell in copies]
    stubs = {cell.source.strip() for cell in master.released.cells if is_answer(cell)}
    worked = [
        t for t in dict.fromkeys(texts[::-1]) if t.strip() not in {*stubs, stub.source.strip()}
    ]
    worked = [text for text in worked[::-1] if text.strip()]
    if not worked:
        return
    if not is_answer(stub):
        work.answers[name] = "\n\n".join(worked)
        return
    rivals = [t for t in worked if definitions.defined(t) & master.expected.get(name, set())]
    work.answers[name] = final = (rivals or worked)[-1]
    for n, text in enumerate(worked):
        if text is not final:
            anchor = place - (n < worked.index(final))
            work.extras[anchor].append(_plain(stub, text))
    if len(rivals) > 1:
        work.notes.append(f"There are {len(rivals)} different answers to {name}. The last counts.")


def _look_elsewhere(master: Master, work: Work, place: int, has_its_cell: bool) -> bool:
    """If the answer's own cell does not define what the tests need, take it from one that does."""
    name = grade_id(master.released.cells[place])
    wanted, own = master.expected.get(name, set()), work.answers.get(name, "")
    if own and (wanted & definitions.defined(own) or not definitions.statements(own)):
        return False
    extras = [(cells, cell) for _, cells in sorted(work.extras.items()) for cell in cells]
    nearby = [cell.source for cell in (*work.extras[place - 1], *work.extras[place])]
    prose = [cell.source for _, cell in extras if cell.cell_type != "code"]
    others = [text for key, text in work.answers.items() if key != name]
    sources = [*others, *work.edits, *(cell.source for _, cell in extras)]
    # Far from the answer's place, `from torch.nn import ReLU` is no answer to a blank cell.
    if has_its_cell:
        sources = [s for s in sources if s in nearby or wanted & definitions.declared(s)]
    sources.sort(
        key=lambda s: (bool(wanted & definitions.declared(s)), s not in prose, s in nearby)
    )
    stub = {s.source for s in definitions.statements(master.released.cells[place].source)}
    everything = set[str]().union(*master.expected.values())
    for source in reversed(sources):
        if not wanted & (defined := definitions.defined(source)):
            continue
        # A cell that holds just this answer is taken whole. Of any other, only the answer is.
        holder = next((pair for pair in extras[::-1] if pair[1].source is source), None)
        holder = holder if defined & everything <= wanted else None
        parts = (
            definitions.statements(source)
            if holder
            else definitions.extract(wanted, [source], set())
        )
        if any(wanted & p.defines if p.is_import else p.source not in stub for p in parts):
            break
    else:
        return False
    if own:
        work.extras[place - 1].append(_plain(master.released.cells[place], own))
    if holder:
        holder[0].remove(holder[1])
        work.answers[name] = source
    else:
        work.answers[name] = "\n\n".join(part.source for part in parts)
        work.edits.append(source)
    work.recovered.append(name)
    return True


def _look_nearby(master: Master, work: Work, place: int) -> None:
    """A written answer in a new cell must not be marked as no response."""
    name = grade_id(master.released.cells[place])
    nearby = [*work.extras[place - 1], *work.extras[place]]
    prose = [c for c in nearby if c.cell_type != "code" or not definitions.statements(c.source)]
    if name in work.answers or not prose:
        return
    work.answers[name] = "\n\n".join(cell.source for cell in prose)
    for anchor in (place - 1, place):
        work.extras[anchor] = [cell for cell in work.extras[anchor] if cell not in prose]
    work.recovered.append(name)


def rebuild(master: Master, work: Work) -> NotebookNode:
    """Cells and their metadata are new objects, and what lies deeper is the master's."""
    notebook = _copied(master.template)
    notebook.cells = list(map(_copied, notebook.cells))
    cells = [_inert(cell) for cell in work.extras[-1]]
    for place, cell in enumerate(notebook.cells):
        if grade_id(cell) in work.answers:
            cell.source = work.answers[grade_id(cell)]
            cell = _inert(cell)
        cells += [cell, *map(_inert, work.extras[place])]
    for number, cell in enumerate(cells):
        if notebook.nbformat_minor >= 5:
            cell.setdefault("id", f"student-cell-{number}")
    notebook.cells = cells
    return notebook


def _copied(node: NotebookNode) -> NotebookNode:
    return NotebookNode(node, metadata=NotebookNode(node.metadata))


def _plain(cell: NotebookNode, source: str | None = None) -> NotebookNode:
    """A cell of the student's, without its outputs, tags and metadata."""
    fresh = NotebookNode(source=cell.source if source is None else source, metadata=NotebookNode())
    if cell.cell_type == "code":
        fresh.update(cell_type="code", outputs=[], execution_count=None)
    else:
        fresh.cell_type = "markdown"
    return fresh


def _inert(cell: NotebookNode) -> NotebookNode:
    """Formgrader would run a script in a Markdown cell. A zero-width space keeps a tag as text."""
    if cell.cell_type != "code":
        cell.source = _TAG.sub("<\u200b", cell.source)
    return cell

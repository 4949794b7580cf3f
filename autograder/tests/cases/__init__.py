"""Model-labelled Functions, right and wrong, for the checker, and submissions for grading."""

import inspect
from dataclasses import replace

from cases import mistakes
from cases.mistake_repairs import REPAIRS

WRONG = [case for case in mistakes.CASES if case.mistake]
RIGHT = [case for case in mistakes.CASES if not case.mistake]


def repaired(case):
    source = inspect.getsource(case.fn.__self__)
    edits = REPAIRS[case.name]
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        assert old in source
        source = source.replace(old, new)
    namespace = dict(vars(mistakes))
    exec(source, namespace)
    return replace(case, name=f"Repaired{case.name}", fn=namespace[case.name].apply, mistake=None)


REPAIRED = [repaired(case) for case in WRONG]

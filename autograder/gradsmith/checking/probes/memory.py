"""The probe for `max_saved_bytes`."""

from collections.abc import Iterator

from gradsmith.checking.causes.wording import (
    plural,
)
from gradsmith.checking.context import Context
from gradsmith.checking.execution.saved_memory import kept_for_backward
from gradsmith.checking.findings import Finding


def stays_within_its_budget(context: Context) -> Iterator[Finding]:
    comparison, budget = context.comparison, context.options.max_saved_bytes
    if budget is None:
        return
    kept = kept_for_backward(
        comparison.subject.call, context.example, comparison.options.seed, budget
    )
    total = sum(block.nbytes for block in kept)
    if total > budget:
        lines = [f"  {block.nbytes:,} bytes: {block.what}" for block in kept[:5]]
        if kept[5:]:
            lines.append(f"  and {plural(len(kept) - 5, 'smaller one')}")
        yield Finding(
            "saves-too-much",
            f"{comparison.subject.forward} keeps {total:,} bytes, and its budget is {budget:,}.",
            ("After forward, these stay in memory only for the sake of backward:", *lines),
            "ask what backward really needs, and what it could work out again.",
        )

"""Tasks as a person reads them."""

from __future__ import annotations

from itertools import groupby

from weft_engine.service.tasks import Entry, TaskNote
from weft_engine.util.json_data import shorten
from weft_engine.util.text import json_text
from weft_mcp.cli.terminal import one_line, paragraph, width

_STYLES = {"in_progress": "cyan", "blocked": "yellow", "done": "dim", "cancelled": "dim"}


def show_rows(entries: list[Entry], total: int) -> None:
    for workflow, group in groupby(entries, lambda entry: entry.workflow):
        paragraph(one_line(workflow), "bold")
        for task in (entry.task for entry in group):
            row = f"{task.id}  {task.status:11}  {task.priority:8}  {one_line(task.title)}"
            paragraph(shorten(row, width() - 2), _STYLES.get(task.status, ""), indent=2)
    if not entries:
        paragraph("No tasks match.")
    elif total > len(entries):
        paragraph(f"{len(entries):,} of {total:,} tasks. Raise --limit for more.", "dim")


def show_task(entry: Entry, notes: list[TaskNote]) -> None:
    task = entry.task
    paragraph(one_line(task.title), "bold")
    facts = {
        "id": f"{task.id}, revision {task.revision}",
        "workflow": entry.workflow,
        "key": task.dedupe_key,
        "status": task.status,
        "priority": task.priority,
        "tags": ", ".join(task.tags),
        "files": ", ".join(task.related_files),
        "needs": ", ".join(task.dependencies),
    }
    for name, value in facts.items():
        if value:
            paragraph(f"{name:9} {one_line(value)}", indent=2)
    criteria = (
        f"{place}. [{'x' if each.met else ' '}] {one_line(each.text)}"
        for place, each in enumerate(task.acceptance_criteria, 1)
    )
    sections = [
        ("Description", task.description),
        ("Acceptance criteria", "\n".join(criteria)),
        ("Extensions", "" if task.extensions is None else json_text(task.extensions)),
        *((f"Note by {one_line(note.by)}, {note.at.astimezone():%Y-%m-%d %H:%M}", note.text) for note in notes),
    ]
    for heading, text in sections:
        if text:
            paragraph(f"\n{heading}", "bold")
            paragraph(text, indent=2)

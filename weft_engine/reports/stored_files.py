"""The files that are made from a journal and stored beside it: `state.json`, `tree.json` and `report.md`.

They are called projections. Any of them can be deleted, and is then made again.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress
from typing import NotRequired, cast

from pydantic_core import from_json, to_json
from typing_extensions import TypedDict

from weft_engine.errors import JournalError, UsageError, reject_unknown
from weft_engine.hints import Hint
from weft_engine.journal.events import Origin
from weft_engine.journal.reader import Reader
from weft_engine.journal.state import ENDED, Status
from weft_engine.journal.store import RunStorage
from weft_engine.reports.changes import render_patches
from weft_engine.reports.events import Tail
from weft_engine.reports.pending import render_pending
from weft_engine.reports.report import render_report
from weft_engine.reports.status import Spent, StepCounts, progress_of, spent_json
from weft_engine.reports.step_detail import render_step
from weft_engine.reports.tree import render_tree, tree_json
from weft_engine.reports.view import RunView
from weft_engine.util.durations import format_time
from weft_engine.util.gc_pause import collector_paused
from weft_engine.util.json_data import Json, shorten
from weft_engine.util.markdown import visible
from weft_engine.util.text import json_text

SECTIONS = ("report", "tree", "output", "patch", "pending")

_FILES = ("state.json", "tree.json", "report.md")
_SHORT_INPUT = 200
# Increase this when the projections of an unchanged journal would differ, so that stored ones are made again.
_VERSION = 2


class ListedRun(TypedDict):
    """The few facts of a run that `weft.list` gives. A long `input` is cut, and is then text."""

    run_id: str
    workflow: str
    status: Status
    started_at: str
    input: Json
    spent: Spent
    # The question of its oldest open request.
    question: NotRequired[str]
    wakes_at: NotRequired[str]
    # Only in a list of several repositories.
    repository: NotRequired[str]


class RunSummary(ListedRun):
    """A run as lists show it, and the content of `state.json`. `pending` counts its open requests."""

    origin: Origin
    steps: StepCounts
    pending: int
    ended_at: NotRequired[str]
    # From its first start to its end, less the time for which it was ended or dead before a resume.
    seconds: NotRequired[float]
    was_killed: NotRequired[bool]
    # The part of `spent` that a fork took over from its original.
    inherited: NotRequired[Spent]


def summarize(reader: Reader, status: Status) -> RunSummary:
    """Summarize a run from its folded journal."""
    state = reader.state
    given = reader.load(state.created.get("content"))
    text = json.dumps(given, ensure_ascii=False)
    summary: RunSummary = {
        "run_id": state.run_id,
        "workflow": state.workflow,
        "origin": state.created["origin"],
        "status": status,
        "started_at": format_time(state.began_at),
        "input": given if len(text) <= _SHORT_INPUT else shorten(text, _SHORT_INPUT),
        "spent": spent_json(state.spent),
        "steps": progress_of(RunView(reader, status)).as_json(),
        "pending": len(pending := state.pending()),
    }
    if status in ENDED:
        summary["ended_at"] = format_time(state.updated_at)
        summary["seconds"] = round(state.seconds(state.began_at, state.updated_at), 3)
        if state.was_killed:
            summary["was_killed"] = True
    if state.forked_from:
        summary["inherited"] = spent_json(state.inherited)
    if pending:
        summary["question"] = shorten(pending[0].question, _SHORT_INPUT)
    if state.wakes_at:
        summary["wakes_at"] = format_time(state.wakes_at)
    return summary


def stored_summary(storage: RunStorage) -> RunSummary | None:
    """The summary in `state.json`, if the journal has not been touched since it was made."""
    with suppress(AttributeError, KeyError, TypeError, ValueError):
        stored = from_json(storage.read_projection("state.json") or b"")
        if tuple(stored.pop("journal")) == storage.stamp() and stored.pop("version") == _VERSION:
            return cast(RunSummary, stored)
    return None


@collector_paused()
def write_projections(reader: Reader, status: Status, stamp: tuple[int, int]) -> None:
    """Write the files derived from a run's journal: `tree.json`, `report.md`, `state.json` and its children's events.

    `stamp` is that of the journal as `reader` last read it. A failure to write is ignored.
    """
    view, storage = RunView(reader, status), reader.storage
    with suppress(JournalError):  # on a full disk the journal still says it all
        storage.write_projection("tree.json", to_json(tree_json(view)))
        storage.write_projection("report.md", render_report(view).encode())
        for scope, lines in _child_journals(view).items():
            storage.write_projection(f"children/{scope}.jsonl", b"".join(lines))
        summary = {**summarize(reader, status), "journal": stamp, "version": _VERSION}
        storage.write_projection("state.json", to_json(summary, indent=2))


def restore_projections(reader: Reader, status: Status) -> None:
    """Write the report and other derived files of a parked or ended run, if any is missing or out of date."""
    storage = reader.storage
    if status not in ("running", "interrupted") and not (
        stored_summary(storage) and all(storage.read_projection(name) for name in _FILES)
    ):
        write_projections(reader, status, reader.stamp)


def _child_journals(view: RunView) -> dict[str, list[bytes]]:
    """Each child's own events, out of the one file that orders the whole run."""
    journals: dict[str, list[bytes]] = {scope: [] for scope in view.children}
    state = view.state
    for _, line in Tail(view.reader) if journals else ():
        event = from_json(line)
        request = state.requests.get(event.get("id", ""))
        record_id = request.step if request else event.get("step", event.get("n", 0))
        if (record := state.steps.get(record_id) or state.marks.get(record_id)) and record.scope:
            journals[record.scope].append(line + b"\n")
    return journals


def render_section(view: RunView, section: str, step: str | None, diff_in: Callable[[bytes], str]) -> str:
    """One of `SECTIONS` as text, or one step if `step` is given. `diff_in` gives the diff of a stored patch."""
    reject_unknown("section", [section], SECTIONS)
    if section == "patch":
        return render_patches(view, step, lambda ref: diff_in(view.reader.storage.get_blob(ref)))
    if section == "pending":
        return render_pending(view, step)
    if step is not None:
        return render_step(view, step)
    if section == "output":
        if view.own_status != "complete":
            raise UsageError(f"Run {view.run_id} has no output: it is {view.own_status}.", Hint.READ_REPORT)
        output = view.output
        return visible(output) if isinstance(output, str) else json_text(output)
    return render_tree(view) if section == "tree" else render_report(view)

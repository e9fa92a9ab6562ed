"""`weft task`."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from itertools import groupby
from typing import Annotated

from cyclopts import App, Parameter

from weft_engine.errors import UsageError
from weft_engine.service.tasks import Backlog, Entry, Selector, TaskNote, TaskPriority, TaskStatus, Update, Upsert
from weft_engine.util.json_data import JsonObject, shorten
from weft_engine.util.text import json_text
from weft_mcp.cli.calling import connect
from weft_mcp.cli.options import AsJson, Switch, parse_json
from weft_mcp.cli.terminal import one_line, paragraph, print_json, width

task = App(name="task", help="Read and edit the tasks that workflows keep.")

TaskName = Annotated[str, Parameter(help="The task's id or dedupe key.")]


_STATUS_STYLES = {"in_progress": "cyan", "blocked": "yellow", "done": "dim", "cancelled": "dim"}


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Fields:
    """The options that `weft task create` and `weft task update` share."""

    description: Annotated[str | None, Parameter(help="What it is about.")] = None
    status: Annotated[TaskStatus | None, Parameter(help="Where it stands.")] = None
    priority: Annotated[TaskPriority | None, Parameter(help="How much it matters.")] = None
    tags: Annotated[list[str] | None, Parameter(name="--tag", negative="--no-tags", help="A tag.")] = None
    related_files: Annotated[
        list[str] | None, Parameter(name="--file", negative="--no-files", help="A related file.")
    ] = None
    dependencies: Annotated[
        list[str] | None, Parameter(name="--needs", negative="--no-needs", help="The id of a task that it depends on.")
    ] = None
    acceptance_criteria: Annotated[
        list[str] | None, Parameter(name="--criterion", negative="--no-criteria", help="An acceptance criterion.")
    ] = None
    extensions: Annotated[
        str | None,
        Parameter(allow_leading_hyphen=True, help="The workflow's own data, whole, as JSON; `-` reads stdin."),
    ] = None

    def given(self) -> JsonObject:
        """The options as a task's fields, with `extensions` parsed."""
        if self.extensions is None:
            return asdict(self)
        if (extensions := parse_json("--extensions", self.extensions)) is None:
            raise UsageError("--extensions cannot be null.", "Give a value that fits the workflow's schema.")
        return asdict(self) | {"extensions": extensions}


_UNCHANGED = Fields()


@task.command(alias="list")
def ls(
    workflow: str | None = None,
    /,
    *,
    status: Annotated[list[TaskStatus] | None, Parameter(negative=())] = None,
    tag: Annotated[list[str] | None, Parameter(negative=())] = None,
    file: Annotated[list[str] | None, Parameter(negative=())] = None,
    key: Annotated[list[str] | None, Parameter(negative=())] = None,
    limit: int = 50,
    json: AsJson = False,
) -> None:
    """List tasks, oldest first. Repeat a selector to allow several values.

    ```
    weft task ls
    weft task ls audit --status todo --status blocked --tag security
    ```

    Parameters
    ----------
    workflow
        A workflow's id. By default, all of them.
    status
        Only with this status.
    tag
        Only with this tag.
    file
        Only with this related file.
    key
        Only with this dedupe key.
    limit
        The most to list.
    """
    selector = Selector(statuses=status, tags=tag, related_files=file, dedupe_keys=key, limit=limit)
    entries, total = _backlog().select(workflow, selector)
    if json:
        print_json({"total": total, "tasks": [entry.as_json() for entry in entries]})
    else:
        _show_rows(entries, total)


@task.command
def show(task: TaskName, /, *, json: AsJson = False) -> None:
    """Show a task, with all of its notes.

    ```
    weft task show flaky-login
    ```
    """
    backlog = _backlog()
    entry = backlog.find(task)
    if json:
        print_json(backlog.with_notes(entry))
    else:
        _show_task(entry, backlog.notes(entry))


@task.command
def create(
    workflow: str, title: str, /, *, key: str | None = None, fields: Fields = _UNCHANGED, json: AsJson = False
) -> None:
    """Add a task for a workflow to find. List options can be repeated.

    ```
    weft task create audit 'Login test is flaky' --key flaky-login --tag ci
    ```

    Parameters
    ----------
    workflow
        The id in the workflow's `@workflow(id=...)`.
    title
        One line.
    key
        The dedupe key. By default, the title.
    """
    new = Upsert(op="upsert", dedupe_key=title if key is None else key, title=title, **fields.given())
    _done("Created", _backlog().create(workflow, new), json)


@task.command
def update(
    task: TaskName,
    /,
    *,
    title: str | None = None,
    fields: Fields = _UNCHANGED,
    note: str | None = None,
    if_revision: int | None = None,
    json: AsJson = False,
) -> None:
    """Change a task. A list option, repeated as needed, replaces that list.

    ```
    weft task update flaky-login --status done --note 'Fixed the clock'
    ```

    Parameters
    ----------
    title
        A new title.
    note
        A note to add.
    if_revision
        Refuse if the task is no longer at this revision.
    """
    if (title, note, fields) == (None, None, _UNCHANGED):
        raise UsageError("Nothing to change was given.", "`weft task update --help` lists the fields.")
    backlog = _backlog()
    entry = backlog.find(task)
    edit = Update(op="update", id=entry.task.id, title=title, note=note, if_revision=if_revision, **fields.given())
    after = backlog.apply(entry.workflow, edit)
    _done("Unchanged:" if after == entry else "Updated", after, json)


@task.command
def note(task: TaskName, text: Annotated[str, Parameter(help="The note.")], /, *, json: AsJson = False) -> None:
    """Add a note to a task.

    ```
    weft task note flaky-login 'Only fails on macOS'
    ```
    """
    backlog = _backlog()
    entry = backlog.find(task)
    _done("Noted on", backlog.add_note(entry, text), json)


@task.command
def criterion(task: TaskName, criterion: str, /, *, unmet: Switch = False, json: AsJson = False) -> None:
    """Mark an acceptance criterion as met.

    ```
    weft task criterion flaky-login 1
    ```

    Parameters
    ----------
    criterion
        Its number in `weft task show`, or its id.
    unmet
        Mark it as not met.
    """
    backlog = _backlog()
    entry = backlog.find(task)
    _done(f"Marked {'unmet' if unmet else 'met'} on", backlog.mark_criterion(entry, criterion, met=not unmet), json)


@task.command(alias="rm")
def delete(task: TaskName, /, *, if_revision: int | None = None, json: AsJson = False) -> None:
    """Delete a task and its notes, for good. Tasks that depend on it lose that link.

    ```
    weft task delete flaky-login
    ```

    Parameters
    ----------
    if_revision
        Refuse if the task is no longer at this revision.
    """
    backlog = _backlog()
    entry = backlog.find(task)
    was = backlog.delete(entry, if_revision)
    if json:
        print_json(was)
    else:
        paragraph(f"Deleted {entry.task.id} in {entry.workflow}: {one_line(entry.task.title)}")


def _backlog() -> Backlog:
    return Backlog(connect()[0].places)


def _done(verb: str, entry: Entry, json: bool) -> None:
    if json:
        print_json(entry.as_json())
    else:
        paragraph(f"{verb} {entry.task.id} in {entry.workflow} (revision {entry.task.revision}).")


def _show_rows(entries: list[Entry], total: int) -> None:
    """Print one line for each task, grouped by workflow."""
    for workflow, group in groupby(entries, lambda entry: entry.workflow):
        paragraph(one_line(workflow), "bold")
        for task in (entry.task for entry in group):
            row = f"{task.id}  {task.status:11}  {task.priority:8}  {one_line(task.title)}"
            paragraph(shorten(row, width() - 2), _STATUS_STYLES.get(task.status, ""), indent=2)
    if not entries:
        paragraph("No tasks match.")
    elif total > len(entries):
        paragraph(f"{len(entries):,} of {total:,} tasks. Raise --limit for more.", "dim")


def _show_task(entry: Entry, notes: list[TaskNote]) -> None:
    """Print one task in full."""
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

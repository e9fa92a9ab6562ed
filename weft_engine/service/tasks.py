"""Reading and editing the tasks of every workflow in a repository, on behalf of a person."""

from __future__ import annotations

import secrets
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import anyio

from weft_engine.config.places import Places
from weft_engine.errors import NotFoundError, UsageError, reject_unknown, require_count, require_text
from weft_engine.hints import Hint
from weft_engine.journal.files import FileStore
from weft_engine.loading.registry import Registry
from weft_engine.loading.shadowing import unapproved
from weft_engine.runner.probes import validate_extensions
from weft_engine.tasks.records import Task, TaskChange
from weft_engine.tasks.records import TaskNote as TaskNote
from weft_engine.tasks.records import TaskPriority as TaskPriority
from weft_engine.tasks.records import TaskStatus as TaskStatus
from weft_engine.tasks.requests import PAGE, Delete, Edit, Note, Operation, SetCriterion
from weft_engine.tasks.requests import Selector as Selector
from weft_engine.tasks.requests import Update as Update
from weft_engine.tasks.requests import Upsert as Upsert
from weft_engine.tasks.tracker import Tracker
from weft_engine.util.json_data import Json, JsonObject, plain, require_portable
from weft_engine.util.schemas import schema_of
from weft_engine.util.text import finds

# The id under which the built-in `review` keeps its findings.
_REVIEW = "weft.review"
_OPERATIONS: dict[str, Any] = {"update": Update, "note": Note, "set_criterion": SetCriterion}


def selector_for(statuses: list[str], tags: list[str], limit: int) -> Selector:
    """A selector from text that has not been checked, such as a query string. An empty list allows everything."""
    given = {"statuses": statuses or None, "tags": tags[:PAGE] or None, "limit": limit}
    return schema_of(Selector).check(given, "query")


@dataclass(frozen=True)
class Entry:
    """A task, with the id of the workflow that it belongs to."""

    workflow: str
    task: Task

    def as_json(self) -> JsonObject:
        """The task's fields, with `workflow` beside them."""
        return {"workflow": self.workflow, **plain(self.task, "task")}

    def has_words(self, text: str) -> bool:
        """Whether each word of `text` occurs in the task's id, key, title, description, tags or files."""
        task = self.task
        return finds(text, task.id, task.dedupe_key, task.title, task.description, *task.tags, *task.related_files)

    def criterion_id(self, reference: str) -> str:
        """The id of a criterion that is given by its id, or by its place in the list, counted from 1."""
        by_place = {str(place): each.id for place, each in enumerate(self.task.acceptance_criteria, 1)}
        return by_place.get(reference, reference)


class Backlog:
    """The tasks of all workflows. Each change is recorded as a person's."""

    def __init__(self, places: Places) -> None:
        self._places = places
        self._tracker = Tracker(FileStore(places.runs))

    def select(self, workflow: str | None, selector: Selector, text: str = "") -> tuple[list[Entry], int]:
        """The matching tasks up to the selector's limit, and how many match in all. Each has every word of `text`."""
        require_count("--limit", selector.limit, 1)
        if text.strip():
            found = [e for e in self.select(workflow, replace(selector, limit=sys.maxsize))[0] if e.has_words(text)]
            return found[: selector.limit], len(found)
        entries: list[Entry] = []
        total = 0
        for name in self._workflows(workflow):
            page = self._tracker.select(name, selector)
            total += page.total
            entries += [Entry(name, task) for task in page.tasks]
            while page.next_cursor and len(entries) < selector.limit:
                page = self._tracker.select(name, selector, page.next_cursor)
                entries += [Entry(name, task) for task in page.tasks]
        return entries[: selector.limit], total

    def find(self, reference: str, workflow: str | None = None) -> Entry:
        """Find one task by its id or its dedupe key."""
        found = list(self._named(require_text("The task", reference), workflow))
        if not found:
            raise NotFoundError(f"There is no task {reference!r:.80}.", Hint.LIST_TASKS)
        if len(found) > 1:
            choices = ", ".join(f"{entry.task.id} in {entry.workflow}" for entry in found)
            raise UsageError(f"{reference!r:.80} could be any of {choices}.", "Give one of those ids.")
        return found[0]

    def findings_in(self, output: Json) -> list[Task]:
        """The tasks of the findings in a review's output, in its order. Any other output has none."""
        listed = output.get("findings") if isinstance(output, dict) else None
        ids = [each.get("id") for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
        if not (keys := [name for name in ids if isinstance(name, str)][:PAGE]):
            return []
        tasks = self._tracker.select(_REVIEW, Selector(dedupe_keys=keys, limit=PAGE)).tasks
        return sorted(tasks, key=lambda task: keys.index(task.dedupe_key))

    def notes(self, entry: Entry) -> list[TaskNote]:
        """All notes of a task."""
        return self._tracker.notes(entry.workflow, entry.task.id)

    def with_notes(self, entry: Entry) -> JsonObject:
        """A task as JSON, with all of its notes."""
        return entry.as_json() | {"notes": plain(self.notes(entry), "notes")}

    def create(self, workflow: str, task: Upsert) -> Entry:
        """Add a task. It is refused if the workflow already has one with that key."""
        selector = Selector(dedupe_keys=[require_text("The key", task.dedupe_key)])
        if taken := self._tracker.select(require_text("The workflow", workflow), selector).tasks:
            raise UsageError(
                f"Task {taken[0].id} already has the key {task.dedupe_key!r:.80}.", "Update it, or give another --key."
            )
        return self.apply(workflow, replace(task, if_revision=0))

    def add_note(self, entry: Entry, text: str) -> Entry:
        """Add a note to a task, and return the task as it is then."""
        return self.apply(entry.workflow, Note(op="note", id=entry.task.id, text=text))

    def mark_criterion(self, entry: Entry, reference: str, *, met: bool) -> Entry:
        """Mark an acceptance criterion, named by its id or its place in the list, as met or not."""
        mark = SetCriterion(op="set_criterion", id=entry.task.id, criterion_id=entry.criterion_id(reference), met=met)
        return self.apply(entry.workflow, mark)

    def apply_json(self, entry: Entry, body: JsonObject) -> Entry:
        """Check an operation that came as JSON, and apply it to a task. Without an `op`, it is an update."""
        body = {"op": "update"} | body | {"id": entry.task.id}
        reject_unknown("op", [body["op"]], _OPERATIONS)
        return self.apply(entry.workflow, schema_of(_OPERATIONS[body["op"]]).parse(body, "body"))

    def apply(self, workflow: str, operation: Operation) -> Entry:
        """Change a task, and return it as it is then.

        Do not call this on an event loop: it waits for the database and, to check extensions, for a process.
        """
        if isinstance(operation, Edit) and operation.extensions is not None:
            operation = replace(
                operation, extensions=_validated_extensions(self._places, workflow, operation.extensions)
            )
        return self.find(self._commit(workflow, operation).id, workflow)

    def delete(self, entry: Entry, if_revision: Json = None) -> JsonObject:
        """Delete a task, and return it as it was, with its notes. Do not call this on an event loop."""
        given = {"op": "delete", "id": entry.task.id, "if_revision": if_revision}
        was = self.with_notes(entry)
        self._commit(entry.workflow, schema_of(Delete).parse(given, "delete"))
        return was

    def workflows(self) -> list[str]:
        """The ids of the workflows that have tasks."""
        return sorted(self._tracker.workflows())

    def _commit(self, workflow: str, operation: Operation) -> TaskChange:
        return self._tracker.apply(workflow, [operation], token=f"person:{secrets.token_hex(8)}", by="person")[0]

    def _workflows(self, only: str | None) -> list[str]:
        known = self.workflows()
        if only is None:
            return known
        reject_unknown("workflow id", [only], known, f"These have tasks: {', '.join(known) or 'none'}.")
        return [only]

    def _named(self, reference: str, workflow: str | None) -> Iterator[Entry]:
        for name in self._workflows(workflow):
            tasks = self._tracker.select(name, Selector(ids=[reference])).tasks
            tasks = tasks or self._tracker.select(name, Selector(dedupe_keys=[reference])).tasks
            yield from (Entry(name, task) for task in tasks)


def _validated_extensions(places: Places, workflow_id: str, extensions: Json) -> Json:
    """Check extensions against the schema that the workflow declares, and return them as they are stored."""
    require_portable(extensions, "extensions")
    registry = Registry(places)
    name = next((listing.name for listing in registry.listings() if listing.id == workflow_id), None)
    if name is None:
        raise UsageError(
            f"No saved workflow has @workflow(id={workflow_id!r:.80}), so nothing can check these extensions.",
            "Save it in .weft/workflows, with the id written out there.",
        )
    path = registry.by_name(name)
    if shadow := unapproved(places, path):
        raise UsageError(shadow.refusal)
    return anyio.run(validate_extensions, places, path, extensions)

"""What each operation does to a task, and when it is refused."""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime

from weft_engine.errors import StepError
from weft_engine.hints import Hint
from weft_engine.tasks.records import Criterion, Task, TaskChange, TaskNote
from weft_engine.tasks.requests import Delete, Edit, Note, Operation, SetCriterion, Update, Upsert
from weft_engine.tasks.tables import Tables
from weft_engine.util.json_data import digest

_VALUES = ("title", "description", "status", "priority", "extensions")
_SETS = ("tags", "dependencies", "related_files")


def perform(tables: Tables, operation: Operation, by: str, at: datetime) -> TaskChange:
    """Apply one operation to its task, or raise `StepError`. If nothing changes, the revision stays the same."""
    before = task = _target(tables, operation, at)
    if operation.if_revision not in (None, before.revision):
        raise StepError(
            f"Task {before.id} is at revision {before.revision}, not {operation.if_revision}.",
            Hint.OBSERVE_TASK,
            code="conflict",
        )
    if isinstance(operation, Delete):
        return _delete(tables, task, by, at)
    if isinstance(operation, SetCriterion):
        task, text = _with_criterion_set(task, operation), None
    elif isinstance(operation, Note):
        text = operation.text
    else:
        task, text = _edited(task, operation), operation.note
        _check_dependencies(tables, task, [added for added in task.dependencies if added not in before.dependencies])
    if text is not None:
        tables.add_note(task.id, note := TaskNote(text, by, at))
        task = replace(task, latest_note=note)
    if task != before or text is not None or not before.revision:
        task = replace(task, revision=before.revision + 1, updated_at=at)
        tables.put(task)
    return TaskChange(task.id, task.dedupe_key, task.revision, created=not before.revision)


def _delete(tables: Tables, task: Task, by: str, at: datetime) -> TaskChange:
    """Delete a task. Each task that depends on it loses that link, and gets a note that says so."""
    note = f'The task "{task.title}" ({task.id}) was deleted, so this one no longer depends on it.'
    for dependant in tables.dependants(task.id):
        rest = [other for other in dependant.dependencies if other != task.id]
        perform(tables, Update(op="update", id=dependant.id, dependencies=rest, note=note), by, at)
    tables.delete(task.id)
    return TaskChange(task.id, task.dedupe_key, 0, created=False)


def _target(tables: Tables, operation: Operation, at: datetime) -> Task:
    """Return the task that the operation is for. An upsert with a new key gets a blank task at revision 0."""
    if not isinstance(operation, Upsert):
        return _existing(tables, operation.id)
    key = operation.dedupe_key
    task_id = f"t-{digest([tables.workflow, key])[:16]}"
    if task := tables.get(task_id):
        return task
    if operation.title is None:
        raise StepError(f'There is no task "{key:.80}" yet, and a new one needs a title.', "Give it a title.")
    return Task(task_id, key, 0, operation.title, "", "todo", "medium", [], [], [], [], None, None, at, at)


def _existing(tables: Tables, task_id: str) -> Task:
    if task := tables.get(task_id):
        return task
    raise StepError(f'{tables.workflow} has no task "{task_id:.80}".', "Use a task's id, which is not its dedupe key.")


def _edited(task: Task, edit: Edit) -> Task:
    given = {name: value for name in (*_VALUES, *_SETS) if (value := getattr(edit, name)) is not None}
    given |= {name: list(dict.fromkeys(given[name])) for name in _SETS if name in given}
    was_met = {criterion.text: criterion.met for criterion in task.acceptance_criteria}
    criteria = [
        Criterion(f"c-{digest(text)[:10]}", text, was_met.get(text, False) and not edit.reset_acceptance)
        for text in dict.fromkeys(was_met if edit.acceptance_criteria is None else edit.acceptance_criteria)
    ]
    return replace(task, **given, acceptance_criteria=criteria)


def _with_criterion_set(task: Task, mark: SetCriterion) -> Task:
    known = [criterion.id for criterion in task.acceptance_criteria]
    if mark.criterion_id not in known:
        raise StepError(
            f'Task {task.id} has no criterion "{mark.criterion_id:.80}".',
            f"Use a criterion's id, not its text. It has: {', '.join(known) or 'none'}.",
        )
    criteria = [replace(c, met=mark.met) if c.id == mark.criterion_id else c for c in task.acceptance_criteria]
    return replace(task, acceptance_criteria=criteria)


def _check_dependencies(tables: Tables, task: Task, added: list[str]) -> None:
    """Check that the newly `added` dependencies exist and form no cycle."""
    needed_by, frontier = dict.fromkeys(added, task.id), list(added)
    while frontier:
        current = frontier.pop()
        if current == task.id:
            path = [task.id, needed_by[task.id]]
            while path[-1] != task.id:
                path.append(needed_by[path[-1]])
            raise StepError(
                f"The dependencies would form a cycle: {' -> '.join(reversed(path))}.", "Leave out one of those links."
            )
        found = _existing(tables, current)
        if task.revision:  # nothing can depend on a new task, so its creation need not walk the graph
            unseen = [further for further in found.dependencies if further not in needed_by]
            needed_by |= dict.fromkeys(unseen, current)
            frontier += unseen

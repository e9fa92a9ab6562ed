"""The record of the files that changed during a command, a check or a git write, from which reports show a diff.

Around a command Weft only hashes the user's files. So a file's earlier text is at hand only if git has it, from a
commit, the index or a snapshot, and its new text has to be kept before the file changes again.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress

from pydantic_core import to_json

from weft_engine.config.deny_rules import DenyRules
from weft_engine.errors import WeftError
from weft_engine.git.patches import working_files
from weft_engine.git.store.object_store import Change, ObjectStore
from weft_engine.git.store.trees import EXECUTABLE, PLAIN, blob, mode
from weft_engine.git.wrapper import on_disk
from weft_engine.journal.memos import CommandMemo
from weft_engine.journal.outcomes import tree_of
from weft_engine.replay.step import LiveStep
from weft_engine.steps.repository import RunRepository
from weft_engine.util import limits
from weft_engine.util.json_data import printable

_FILES_NAMED = 50


def record_changes(live: LiveStep, repo: RunRepository, before: str, after: str) -> None:
    """Save in the step's memo what differs between two trees or tree marks. The texts go into a blob, scrubbed."""
    if tree_of(before) == tree_of(after):
        return
    with suppress(WeftError):  # The step has run, and its result must not be lost for want of a diff.
        changes = repo.store.changes(tree_of(before), tree_of(after))
        named = changes[:_FILES_NAMED]
        paths = [printable(change.path) for change in named]
        live.save_at_end(CommandMemo(changed=paths, more_changed=len(changes) > len(named)))
        if texts := live.journal.secrets.scrub(dict(_texts(repo.store, named))):
            live.save_at_end(CommandMemo(texts=live.journal.storage.put_blob(to_json(texts))))


def _texts(store: ObjectStore, changes: Sequence[Change]) -> Iterator[tuple[str, list[str | None]]]:
    """Yield each text file's path with its old and its new text, where `None` stands for no file."""
    rules = DenyRules(store.root)
    earlier = store.read_available((blob(change.old) for change in changes if change.old), limits.COMPARED)
    for change in changes:
        is_file = all(mode(entry) in (PLAIN, EXECUTABLE) for entry in (change.old, change.new) if entry)
        if not is_file or rules.against("Read", change.path):
            continue
        with suppress(KeyError, OSError, ValueError):  # A side is not at hand, or is not text.
            old = earlier[blob(change.old)] if change.old else None
            sides = [old, _new_content(store, change) if change.new else None]
            if not any(b"\0" in side for side in sides if side):
                yield printable(change.path), [None if side is None else side.decode() for side in sides]


def _new_content(store: ObjectStore, change: Change) -> bytes:
    """Read the file from disk. Raise `ValueError` if it is too large, or has changed again."""
    if on_disk(store.root, change.path).stat().st_size <= limits.COMPARED:
        content = working_files.content(store, change.path)
        if working_files.current(store, change.path) == change.new:
            return content
    raise ValueError(change.path)

"""Detects recorded reads and checks that no longer describe the user's files. Such a result is *stale*.

For example, a run reads `a.py` and waits for an approval, and the user edits `a.py` meanwhile. Normally the stale
result is kept, and the report gets a caveat. A resume of a `fresh` workflow runs the step again instead, unless the run
has since changed the files itself, and so has already acted on the result.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from weft_engine.journal.memos import Memo
from weft_engine.journal.outcomes import is_stale
from weft_engine.journal.records import Record
from weft_engine.journal.state import RunState
from weft_engine.journal.writer import Journal
from weft_engine.replay.step import Step, StepCall

# Returns the repository's current tree mark, or `None` outside git. It blocks.
Mark = Callable[[], str | None]

_COMMANDS = ("exec", "bash")


class CanGoStale(ABC):
    """A step whose result the user's own edits can make stale."""

    @abstractmethod
    def differs(self, record: Record, journal: Journal, mark: Mark) -> bool | None:
        """Return True if the files differ from what `record` saw, or `None` if that is unknown. This blocks."""


@dataclass(frozen=True)
class _OwnChanges:
    """Journal positions of the run's last step that may have changed files, and of the last that certainly did."""

    possible: int = 0
    certain: int = 0
    # The state in which the run left the repository.
    left: str | None = None
    unfinished: bool = False


class Staleness:
    """Marks stale results in the journal.

    It compares them with the files while a resume replays. After a wait it compares them once more, before the run next
    changes files or completes.
    """

    def __init__(self, journal: Journal, mark: Mark, *, resuming: bool) -> None:
        self._journal = journal
        self._mark = cache(mark)
        self._resuming = resuming
        self._due = bool(journal.state.steps) and not resuming
        self._results: list[tuple[CanGoStale, Record]] = []

    def why_again(self, call: StepCall, record: Record) -> str | None:
        """Return the reason why a stale record must run again, or `None` if it can be replayed."""
        if not (self._resuming and isinstance(call.step, CanGoStale) and record.status in ("done", "failed")):
            return None
        stale = self._is_stale(call.step, record)
        if call.scope.fresh and stale is not False and self._own.certain < record.position:
            return "the files have changed since" if stale else "what it depends on may have changed since"
        self._note(record, stale=bool(stale))
        return None

    def starting(self, step: Step[Any]) -> None:
        """Look for stale results before a step changes files. After that, the user's edits look like the run's own."""
        if _may_change(step):
            self.look()

    def ended(self, call: StepCall, record: Record, *, live: bool) -> None:
        """Keep track of a result that is about to be delivered, and of whether another comparison is due."""
        step = call.step
        if isinstance(step, CanGoStale):
            self._results.append((step, record))
            self._due |= live and call.scope.fresh  # the user may edit while its agents work
        if live and (record.request or step.kind == "sleep"):
            self._due = True
        if live and (_may_change(step) or step.kind == "check"):
            self._forget()

    def look(self) -> None:
        """Mark the results that are stale now, if the user has had a chance to edit since the last comparison."""
        if self._due and self._results:
            self._forget()
            self._due = self._own.unfinished
            for step, record in () if self._due else self._results:
                self._note(record, stale=bool(self._is_stale(step, record)))

    def _is_stale(self, step: CanGoStale, record: Record) -> bool | None:
        own = self._own
        if own.possible > record.position:
            if is_stale(record) and record.memo.stale < own.possible:
                return True
            if own.unfinished or self._mark() == own.left:  # whatever differs is the run's own doing
                return False
        return step.differs(record, self._journal, self._mark)

    def _note(self, record: Record, *, stale: bool) -> None:
        """Save whether `record` is stale. It is saved as a journal position, so a later rerun of a check clears it."""
        if stale != is_stale(record):
            self._journal.save_memo(record, Memo(stale=self._journal.state.position if stale else 0))

    def _forget(self) -> None:
        self._mark.cache_clear()
        vars(self).pop("_own", None)

    @cached_property
    def _own(self) -> _OwnChanges:
        return _own_changes(self._journal.state)


def _may_change(step: Step[Any]) -> bool:
    return step.mutates or step.kind == "integrate"


def _wrote(record: Record) -> bool:
    return bool(record.landing.landed or record.landing.intent)


def _own_changes(state: RunState) -> _OwnChanges:
    possible, certain, left, unfinished = 0, 0, None, False
    for record in state.steps.values():
        memo, position = record.memo, record.position or state.position
        if record.kind == "check":
            if not (memo.found and (check := record.check.check)) or check["tested"] == check["left"]:
                continue  # it generated no file
        elif record.kind in _COMMANDS and memo.after and memo.after == memo.before:
            pass
        elif memo.after or record.kind in (*_COMMANDS, "fs.write") or (record.kind == "integrate" and _wrote(record)):
            certain = max(certain, position)
            unfinished |= record.status == "running" and record.current
        else:
            continue
        if position > possible:
            possible, left = position, memo.after or memo.found or left
    return _OwnChanges(possible, certain, left, unfinished)

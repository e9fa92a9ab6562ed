"""Reads and checks of the user's files, which can tell whether later edits have made their results stale."""

from __future__ import annotations

from dataclasses import replace
from typing import TypeVar

from weft_engine.journal import outcomes
from weft_engine.journal.memos import CheckMemo
from weft_engine.journal.records import Record
from weft_engine.journal.writer import Journal
from weft_engine.runtime.lifecycle import LiveStep
from weft_engine.runtime.staleness import Mark, Perishable
from weft_engine.steps.check import CheckStep
from weft_engine.steps.observation import Observation
from weft_engine.values.errors import StepError
from weft_engine.values.results import FileStat
from weft_engine.values.wire import Json

T = TypeVar("T")


class Read(Observation[T], Perishable):
    def differs(self, record: Record, journal: Journal, mark: Mark) -> bool:
        try:
            now = journal.secrets.scrub(self._result.dump(self._look()))
        except StepError:
            return record.error is None
        if record.error:
            return True
        then = journal.load(record.value)
        return now != then and _untimed(self._result.parse(now)) != _untimed(self._result.parse(then))


def _untimed(result: object) -> object:
    """A file that was only touched, as by a branch switch and back, has not changed."""
    return replace(result, mtime_ms=None) if isinstance(result, FileStat) else result


class CommandCheck(CheckStep, Perishable):
    """A check that runs a command, in the user's tree or on patches."""

    def differs(self, record: Record, journal: Journal, mark: Mark) -> bool | None:
        last = record.check.latest
        if not last or last["disposition"] != "executed":
            return False
        if (now := mark()) is None or last["tested"] is None:
            return None
        if self._spec.on:
            return bool(self._trees.tree_now_with(self._spec.on) != last["tested"])
        if outcomes.tree_of(now) not in (last["tested"], last["left"]):
            return True
        return None if last["status"] == "pass" else False  # a pass also rests on ignored files and on packages

    async def run(self, live: LiveStep) -> Json:
        """Output differs from run to run, if only in its timings. A check that a fresh workflow takes again, with the
        same verdict, keeps the output that agents have been given since. Otherwise they would be paid again.
        """
        result, earlier = await super().run(live), live.ticket.replaces
        if earlier and earlier.status == "done" and live.ticket.scope.fresh and not earlier.retired:
            first, then = earlier.check.output_of or earlier.id, live.journal.load(earlier.value)
            paid = any(agent.id > first and not agent.error for agent in live.journal.state.of_kind("agent"))
            if paid and then["status"] == result["status"]:
                live.save_at_end(CheckMemo(output_of=first))
                return then
        return result

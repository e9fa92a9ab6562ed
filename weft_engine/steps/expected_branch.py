"""The check, before a scheduled run's first effect, that the schedule's branch is the one checked out."""

from __future__ import annotations

import asyncio
from pathlib import Path

from weft_engine.journal.records import Record
from weft_engine.journal.state import RunState
from weft_engine.runtime.lifecycle import LiveStep
from weft_engine.runtime.step import Step
from weft_engine.values.errors import StepError
from weft_engine.values.wire import Json
from weft_engine.workspace.git import Git


class BranchCheck(Step[None]):
    kind = "branch"
    aside = True

    def __init__(self, root: Path, expected: str) -> None:
        self._root = root
        self._expected = expected

    @classmethod
    def is_due(cls, state: RunState) -> bool:
        return "expected_branch" in state.created and all(r.status != "done" for r in state.of_kind(cls.kind))

    async def run(self, live: LiveStep) -> Json:
        from weft_engine.steps.landing import ask_action, awaited_action
        from weft_engine.workspace.facts import current_branch

        expected, action = self._expected, await awaited_action(live)
        while action != "abort":
            found = await asyncio.to_thread(current_branch, Git(self._root))
            if found == expected or (action == "proceed" and found == live.record.memo["found_branch"]):
                return found
            live.note(found_branch=found)
            text = f"This run's schedule was added on {expected}, but {found} is checked out. What now?"
            actions = {
                "retry": f"look again, once {expected} is checked out",
                "proceed": f"run on {found} this time",
                "abort": "stop the run; the schedule fires again at its next time",
            }
            action = await ask_action(live, text, "Nothing has been done yet.", actions, again=action is not None)
        raise StepError(f"The run was stopped, since {expected} was not checked out.", "Check it out, then resume.")

    def decode(self, raw: Json, record: Record) -> None:
        return None

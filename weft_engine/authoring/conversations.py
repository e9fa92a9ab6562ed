"""Finds the step that an `after=` argument means."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from weft_engine.errors import UsageError
from weft_engine.journal.records import Record
from weft_engine.steps.agents.follow_up import FollowUp
from weft_engine.steps.agents.step import Placement
from weft_engine.values.results import AgentResult


@dataclass(frozen=True)
class Conversation:
    """A `result` that the workflow has received, its `record`, and the options that chose its provider."""

    result: AgentResult[Any]
    record: Record
    routing: Sequence[Mapping[str, Any]]

    def follow_up(self, placement: Placement | None) -> FollowUp:
        """Return the link to it for a step that runs in `placement`."""
        patch, on = self.result.patch, placement.on if placement else ()
        return FollowUp(self.record, patch_left_out=patch is not None and patch.id not in on)


class Conversations:
    """The results of one execution's `ctx.agent.detailed` calls."""

    def __init__(self) -> None:
        self._by_name: dict[tuple[str, str | None], list[Conversation]] = {}

    def add(self, conversation: Conversation) -> None:
        """Make a result one that later steps can follow."""
        result = conversation.result
        self._by_name.setdefault((result.key, result.session_id), []).append(conversation)

    def find(self, given: object) -> Conversation | None:
        """Return the conversation of `given`, which may be a copy that came through a child workflow, or `None`."""
        if given is None:
            return None
        if not isinstance(given, AgentResult):
            raise UsageError(
                f"after got {given!r:.80}, which is not an agent's result.",
                "Pass what `await ctx.agent.detailed(...)` returned. Unwrap lanes with `ctx.all`.",
            )
        if not (named := self._by_name.get((given.key, given.session_id))):
            raise UsageError(f"after got the result of {given.key}, which is no step of this run.")
        # Children can use the same keys, and not every provider has session ids.
        return max(reversed(named), key=lambda one: (one.result is given, one.result == given))

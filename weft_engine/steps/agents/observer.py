"""Receives a provider's reports during an agent's turn, journals them, and tells it whether it may go on."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from weft_engine.journal.events import StepSaid
from weft_engine.journal.memos import AgentMemo, Memo
from weft_engine.providers.briefing import prohibitions
from weft_engine.providers.protocol import AgentRequest
from weft_engine.replay.lanes import Share
from weft_engine.replay.step import LiveStep
from weft_engine.steps.agents.backoff import Backoff
from weft_engine.steps.agents.steering import Messenger, Paused
from weft_engine.steps.budget import BudgetTracker
from weft_engine.steps.human import Terms, answer_to, question_for
from weft_engine.util.json_data import JsonObject, printable, shorten
from weft_engine.util.schemas import Schema
from weft_engine.util.worktree_variables import as_export
from weft_engine.values.budgets import PlanUsage, Usage
from weft_engine.values.requests import WHOLE_PROMPT, Shown

_LONGEST_QUESTION = 4000


class StepObserver:
    """Implements the `Observer` of `providers/protocol.py` for one attempt of an agent step."""

    def __init__(
        self,
        live: LiveStep,
        budget_tracker: BudgetTracker,
        share: Share | None,
        backoff: Backoff,
        timeout: float | None,
    ) -> None:
        self._live = live
        self._budget_tracker = budget_tracker
        self._share = share
        self._backoff = backoff
        self._vendor = backoff.vendor
        self._timeout = timeout
        self._caveats: dict[str, None] = {}
        # The names of the tools that the agent has called.
        self.called: set[str] = set()
        self.stops_for_pause = False
        self.messenger: Messenger | None = None

    async def session(self, session_id: str) -> None:
        self._live.save_now(AgentMemo(session=session_id, provider=self._vendor.name))
        await self._live.journal.durable()

    def charge(self, usage: Usage, model: str) -> None:
        self._live.charge(usage, model)
        if self.messenger:
            self.messenger.confirm()
        if self._share:
            self._share.add(usage)

    def caveat(self, text: str) -> None:
        self._caveats[text] = None
        self._live.save_at_end(Memo(caveat=" ".join(self._caveats)))

    def transcript(self, entry: JsonObject) -> None:
        role, text = printable(entry.get("role", "assistant")), printable(entry.get("text", ""))
        event = StepSaid(type="step.said", step=self._live.record.id, role=role, text=text)
        if tool := entry.get("tool"):
            event["tool"] = printable(tool)
            self.called.add(tool)
        self._live.journal.append(event)
        if role == "tool":
            self._backoff.answered()

    def plan(self, usage: PlanUsage) -> None:
        self._vendor.hear(self._live, usage)
        if usage.overage and usage.reached(1, self._live.journal.clock.now()):
            self.caveat(
                f"The plan of {self._vendor.name} was used up during this run, and any usage beyond it is billed."
            )

    def checkpoint(self) -> None:
        self._budget_tracker.require(self._live)
        self._vendor.require_plan()
        if self.stops_for_pause and self._live.journal.state.paused_by:
            raise Paused("The run is paused.")

    async def ask_caller(self, request: AgentRequest) -> JsonObject:
        live = self._live
        schema: Schema[Any] | None = live.call.step.schema
        assert schema is not None
        if request.write:
            task = (
                f"Edit files in {request.cwd} and nowhere else, keeping to {', '.join(request.write)}. Do not commit."
            )
            if export := as_export(request.environment, Path(request.cwd)):
                task += f" So that commands there use its code and not the user's, begin them with `{export}`."
        else:
            task = f"Work in {request.cwd}, and change nothing."
        if denied := prohibitions(request.deny_rules()):
            task += f" {denied}"
        whole = WHOLE_PROMPT + request.prompt if len(request.prompt) > _LONGEST_QUESTION else ""
        shown = Shown(detail=task + whole, cwd=request.cwd, write=list(request.write or ()))
        text = shorten(request.prompt, _LONGEST_QUESTION)
        question = question_for("agent", text, schema, Terms(timeout=self._timeout), shown)
        live.save_at_end(AgentMemo(unmetered=True))
        # A retry is a new attempt, and must not get the answer to the previous one.
        again = live.record.agent.asked_in_attempt != live.record.agent.retried
        if again:
            live.save_now(AgentMemo(asked_in_attempt=live.record.agent.retried))
        return answer_to(live, await live.ask(question, again=again))

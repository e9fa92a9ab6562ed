"""Builds a run's state by applying its events in order, which is called the *fold*. `events.py` has the events."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Literal, cast

from weft_engine.journal import events
from weft_engine.journal.memos import AgentMemo, Memo
from weft_engine.journal.records import NO_USAGE, Record, Request, Signal
from weft_engine.util.json_data import Json
from weft_engine.values.budgets import Budget, PlanUsage, PlanWindow, Usage

FORMAT = 2

# No event says "interrupted": that is a running run whose lock is free.
Status = Literal["running", "waiting", "interrupted", "complete", "failed", "cancelled"]

ENDED = ("complete", "failed", "cancelled")

# The kind of the step that takes landings back. It also runs in a run that has ended, whose status it only borrows.
UNDO = "undo"
_BORROWED = ("status", "replaying", "wakes_at", "sleeping", "blocked", "paused_by")


class RunState:
    """Everything that a run's journal says so far. Only `apply` changes it."""

    def __init__(self, run_id: str) -> None:
        self.run_id = run_id
        self.position = 0
        # Like `origin`, `routing` and `environment`, it is empty until the first event.
        self.created = cast("events.RunCreated", {})
        self.forked_from: str | None = None
        # The branch of an `on_branch` run, that of a fork's original, and how the work last went onto the branch.
        self.on_branch: str | None = None
        self.forked_branch: str | None = None
        self.branch_saved: events.BranchSaved | None = None
        # The requests that the user has been notified of, whether any was since the run last ended, and if that failed.
        self.notified: set[str] = set()
        self.unattended = False
        self.notifying_failed = False
        self.endings = 0
        self.status: Status = "running"
        # For a fork, when it was forked.
        self.began_at = 0.0
        self.updated_at = 0.0
        # When it was last started, resumed or woken.
        self.continued_at = 0.0
        # The periods in which the run was ended or its runner dead, before it was continued. Waiting does not count.
        self.absences: list[tuple[float, float]] = []
        # Whether a runner died. The time of death is unknown, so the run's duration is then a lower bound.
        self.was_killed = False

        # What the latest start or resume settled. A wake keeps all of it.
        self.workflow = ""
        self.origin = cast("events.Origin", {})
        self.source = ""
        self.cwd = ""
        self.home = ""
        self.budget = Budget()
        # Whether someone named a ceiling in dollars, which only a priced model can be held to.
        self.usd_given = False
        self.routing = cast("events.Routing", {})
        self.environment = cast("events.Logins", {})
        self.reuse_by_key = False
        self.resumes: list[int] = []
        self.resumed_at = 0.0
        self.child_sources: dict[str, str] = {}
        self.last_child_sources: dict[str, str] = {}  # the same, but not emptied by a resume

        self.sources: dict[str, Json] = {}
        self.steps: dict[int, Record] = {}
        self.marks: dict[int, Record] = {}
        self.requests: dict[str, Request] = {}
        self.signals: dict[int, Signal] = {}
        # The name of each early signal that turned out not to fit its wait, and why.
        self.rejected_signals: list[tuple[str, str]] = []
        self.messages: set[str] = set()
        self.tree_changes: list[Record] = []
        # The steps that someone has given a control.
        self.steered: list[Record] = []
        # The most recent tree mark that a step recorded.
        self.tree: str | None = None
        # The branch, commit and so on that the run began with, or that its own steps or an answer have left.
        self.expected: dict[str, str] = {}
        self.spent = NO_USAGE
        # The part of `spent` that a fork's original paid.
        self.inherited = NO_USAGE
        self.spent_by_child: dict[str, Usage] = {}
        # When each provider that has reported a usage limit may be tried again.
        self.limited: dict[str, float] = {}
        # The reason, for a provider that is held back by something other than a usage limit, such as an outage.
        self.why_limited: dict[str, str | None] = {}
        # What each provider last said of the subscription that pays for it.
        self.plans: dict[str, PlanUsage] = {}

        self.replaying = False
        self.wakes_at: float | None = None
        self.sleeping = False
        self.blocked: str | None = None
        # Who has paused the run. No step starts until it is resumed.
        self.paused_by: events.Answerer | None = None
        self.output: Json = None
        self.error: events.RunFailure | None = None
        self.ended_by: list[int] = []
        # The undo that is under way. Until it ends, nothing else in the run can move or be answered.
        self.undo: Record | None = None
        self._before_undo: dict[str, object] = {}
        self._unanswered: dict[str, Request] = {}
        self._by_kind: dict[str, list[Record]] = {}

    def apply(self, event: events.Event) -> None:
        """Update the state with the journal's next event."""
        _FOLD[event["type"]](self, event)
        self.position = event["n"]
        self.updated_at = event["at"]
        if "message" in event:
            self.messages.add(event["message"])

    def pending(self) -> list[Request]:
        """Return the requests that can be answered now, oldest first."""
        if self.replaying or self.status in ENDED:
            return []
        return [request for request in self._unanswered.values() if self.is_pending(request)]

    def is_pending(self, request: Request) -> bool:
        """Return True if `request` is the latest request of a step that is still running and in use."""
        step = self.steps[request.step]
        return step.status == "running" and step.current and step.request is request and self.undo in (None, step)

    def current_steps(self) -> Iterator[Record]:
        """Yield the workflow's steps that the latest version of its code uses."""
        return (record for record in self.steps.values() if record.current and not record.internal)

    def of_kind(self, *kinds: str) -> list[Record]:
        """Return all steps of these kinds, including replaced and unused ones."""
        return [record for kind in kinds for record in self._by_kind.get(kind, ())]

    def has_any(self, *kinds: str) -> bool:
        """Return True if the run has ever started a step of one of these kinds."""
        return not self._by_kind.keys().isdisjoint(kinds)

    def current_marks(self, kind: str) -> list[Record]:
        """Return the marks of this kind that the latest version of the code uses."""
        return [mark for mark in self.marks.values() if mark.kind == kind and mark.current]

    def name_of(self, record: Record) -> str:
        """Return a step's name for users: its key, or else `label#id`. In a child workflow it is `child/key`."""
        return self.qualified(record.scope, record.key or f"{record.label or record.kind}#{record.id}")

    def child(self, scope: str) -> Record:
        """Return the step that started the child workflow whose scope id is `scope`."""
        return self.steps[int(scope[1:])]

    def qualified(self, scope: str, name: str) -> str:
        """Prefix `name` with the names of the child workflows that `scope` is in."""
        return f"{self.name_of(self.child(scope))}/{name}" if scope else name

    def spans(self, start: float, end: float) -> list[tuple[float, float]]:
        """Return the (start, end) parts of a period, leaving out the times when the run lay ended or interrupted.

        No part has a negative length, even if the clock was set back.
        """
        spans, end = [], max(start, end)
        for left, back in self.absences:
            if back > start and left < end:
                spans.append((start, max(start, left)))
                start = min(back, end)
        return [*spans, (start, end)]

    def seconds(self, start: float, end: float) -> float:
        """Return the length of a period, leaving out the times when the run lay ended or interrupted."""
        if not self.absences:
            return max(0.0, end - start)
        return sum(until - since for since, until in self.spans(start, end))

    def _run_created(self, event: events.RunCreated) -> None:
        self.created, self.began_at, self.on_branch = event, event["at"], event.get("on_branch")
        if event.get("staged"):
            self.expected = {"staged": event["staged"], "stash": event.get("stash", "")}
        self._run_started(event)

    def _run_forked(self, event: events.RunForked) -> None:
        self._record_absence(event)
        self.forked_from, self.began_at, self.inherited = event["parent"], event["at"], self.spent
        if first := self.created.get("on_branch"):  # a fork gets a branch of its own
            self.forked_branch = first if self.on_branch == first else f"{first}-{event['parent'][-6:]}"
            self.on_branch = self.expected["branch"] = f"{first}-{self.run_id[-6:]}"
            self.branch_saved = None
        for record in self.steps.values():
            if record.status in ("running", "stopped"):
                record.leave_work_with_original()

    def _branch_saved(self, event: events.BranchSaved) -> None:
        self.branch_saved = event

    def _run_notified(self, event: events.RunNotified) -> None:
        self.notified.update(event["requests"])
        self.unattended, self.notifying_failed = True, event.get("failed", False)

    def _source_retained(self, event: events.SourceRetained) -> None:
        self._keep_source(event)
        self.child_sources[event["child"]] = self.last_child_sources[event["child"]] = event["source"]

    def _keep_source(self, event: events.Source) -> None:
        if "value" in event:
            self.sources[event["source"]] = event["value"]

    def _run_started(self, event: events.RunCreated | events.RunStarted) -> None:
        self.workflow, self.origin, self.source = event["workflow"], event["origin"], event["source"]
        self.cwd, self.routing, self.environment = event["cwd"], event["routing"], event["environment"]
        self._budget_set(event)
        self.limited, self.paused_by = {}, None
        self.home, self.child_sources = event["home"], {}
        self.resumes.append(event["n"])
        if "branch" in event:
            self.expected = {"branch": event["branch"], "head": event["head"]} | self.expected
        self._keep_source(event)
        if event["type"] == "run.started":
            self.reuse_by_key, self.resumed_at = event["reuse"] == "key", event["at"]
            for step, why in event["retire"]:
                self.steps[step].retired = why
        self._run_woken(event)

    def _run_woken(self, event: events.Event) -> None:
        self._record_absence(event)
        self._set_running()
        self.continued_at = event["at"]
        if not self.undo:
            self.replaying = bool(self.steps or self.marks)
            self.output, self.error, self.ended_by = None, None, []

    def _run_replayed(self, event: events.RunReplayed) -> None:
        self.replaying = False
        for unused in event["unused"]:
            self._record(unused).unused = True

    def _run_waiting(self, event: events.RunWaiting) -> None:
        self.status = "waiting"
        self.wakes_at, self.blocked = event.get("wakes_at"), event.get("blocked")
        self.sleeping = event.get("sleeping", False)

    def _run_paused(self, event: events.RunPaused) -> None:
        self.paused_by = event["by"] if event["paused"] else None
        self.continued_at = self.continued_at if event["paused"] else event["at"]
        self._set_running()

    def _run_ended(self, event: events.RunEnded) -> None:
        if killed := [record for record in self.steps.values() if record.status == "running"]:
            self._record_absence(event)
        self._set_running()
        self.status, self.paused_by = event["status"], None
        self.output, self.error = event.get("value"), event.get("error")
        self.ended_by = event.get("ended_by", [])
        self.unattended, self.endings = False, self.endings + 1
        for record in killed:
            record.status, record.ended_at = "stopped", event["at"]

    def _step_started(self, event: events.StepStarted) -> None:
        record = self.steps[event["n"]] = _new_record(event)
        record.doubt, record.seen, record.internal = event.get("doubt"), event.get("seen"), "aside" in event
        self._by_kind.setdefault(record.kind, []).append(record)
        if "replaces" in event:
            self.steps[event["replaces"]].replaced = True
        if record.kind == UNDO:
            self._record_absence(event)
            self.undo, self._before_undo = record, {name: getattr(self, name) for name in _BORROWED}
            self.replaying, self.paused_by = False, None
        self._set_running()

    def _step_continued(self, event: events.StepContinued) -> None:
        record = self.steps[event["step"]]
        record.status, record.ended_at = "running", None
        self._set_running()

    def _step_reused(self, event: events.StepReused) -> None:
        record = self._record(event["step"])
        record.identity, record.source = event["identity"], event["source"]
        record.lane, record.occurrence = event.get("lane", ""), event.get("occurrence", 0)
        record.label, record.phase, record.where = event.get("label"), event.get("phase"), event.get("where")
        record.unused = False

    def _step_noted(self, event: events.StepNoted) -> None:
        vars(self.steps[event["step"]].memo).update(event["memo"])
        self.expected.update(Memo(**event["memo"]).expects)
        for name, plan in AgentMemo(**event["memo"]).plans.items():
            self.plans[name] = PlanUsage(tuple(PlanWindow(**window) for window in plan["windows"]), plan["overage"])

    def _step_attempted(self, event: events.StepAttempted) -> None:
        record = self.steps[event["step"]]
        record.attempts += (event,)
        record.latest, record.active_at = event, event["at"]

    def _step_charged(self, event: events.StepCharged) -> None:
        usage, record = Usage(**event["usage"]), self.steps[event["step"]]
        record.usage += usage
        record.active_at = event["at"]
        record.usage_by_model[event["model"]] = record.usage_by_model.get(event["model"], NO_USAGE) + usage
        self.spent += usage
        while record.scope:
            self.spent_by_child[record.scope] = self.spent_by_child.get(record.scope, NO_USAGE) + usage
            record = self.child(record.scope)

    def _step_said(self, event: events.StepSaid) -> None:
        """Record when the agent was last active, and its latest message. The whole transcript stays in the file."""
        record = self.steps[event["step"]]
        record.active_at = event["at"]
        if event["role"] == "assistant" or (event["role"] == "user" and record.latest is None):
            record.latest = event

    def _step_steered(self, event: events.StepSteered) -> None:
        if not (record := self.steps[event["step"]]).controls:
            self.steered.append(record)
        record.controls += (event,)
        if event["action"] != "say":
            self._set_running()

    def _step_obeyed(self, event: events.StepObeyed) -> None:
        record = self.steps[event["step"]]
        if event["what"] == "retry":
            record.restarted = event["until"]
        else:
            record.heard = event["until"]

    def _budget_set(self, event: events.Ceiling) -> None:
        self.budget, self.usd_given = Budget(**event["budget"]), self.usd_given or event["usd_given"]

    def _provider_limited(self, event: events.ProviderLimited) -> None:
        self.limited[event["provider"]] = event["until"]
        self.why_limited[event["provider"]] = event.get("why")

    def _step_ended(self, event: events.StepEnded) -> None:
        record = self.steps[event["step"]]
        record.status, record.position, record.ended_at = event["status"], event["n"], event["at"]
        record.value, record.error, record.latest = event.get("value"), event.get("error"), None
        if "memo" in event:
            vars(memo := record.memo).update(event["memo"])
            self.tree = memo.after or memo.found or self.tree
            if memo.after != memo.before:
                self.tree_changes.append(record)
        self._set_running()
        if record is self.undo:
            self.undo = None
            vars(self).update(self._before_undo)

    def _mark(self, event: events.Marked) -> None:
        record = self.marks[event["n"]] = _new_record(event)
        record.status, record.value = "done", event.get("value")

    def _request_opened(self, event: events.RequestOpened) -> None:
        request = Request(
            event["id"],
            event["step"],
            event["kind"],
            event["question"],
            event["answer_by"],
            event["content"],
            event.get("deadline"),
            event.get("confirm"),
            event["at"],
        )
        self.requests[request.id] = self._unanswered[request.id] = self.steps[request.step].request = request

    def _request_escalated(self, event: events.RequestEscalated) -> None:
        request = self.requests[event["id"]]
        request.escalated, request.deadline = True, None

    def _request_answered(self, event: events.RequestAnswered) -> None:
        request = self._unanswered.pop(event["id"])
        request.answered_by, request.via, request.answer = event["by"], event["via"], event.get("value")
        request.answered_at = event["at"]
        self.signals.pop(event.get("signal") or 0, None)
        self._set_running()

    def _signal_received(self, event: events.SignalReceived) -> None:
        self.signals[event["n"]] = Signal(event["n"], event["name"], event["value"], event["by"], event["via"])

    def _signal_rejected(self, event: events.SignalRejected) -> None:
        self.rejected_signals.append((self.signals.pop(event["signal"]).name, event["why"]))

    def _record_absence(self, event: events.Event) -> None:
        """Add the time before `event`, during which the run lay ended or interrupted, to `absences`.

        A killed runner counts as dead from its last event on.
        """
        if self.position and self.status != "waiting" and event["at"] > self.updated_at:
            self.absences.append((self.updated_at, event["at"]))
            self.was_killed |= self.status == "running"

    def _set_running(self) -> None:
        """Note that the run is making progress, and so is no longer waiting or ended."""
        self.status, self.wakes_at, self.blocked = "running", None, None

    def _record(self, record_id: int) -> Record:
        return self.steps.get(record_id) or self.marks[record_id]


def _new_record(event: events.StepStarted | events.Marked) -> Record:
    return Record(
        event["n"],
        event["kind"],
        event["identity"],
        event.get("key"),
        event.get("label"),
        event.get("phase"),
        event.get("where"),
        event.get("scope", ""),
        event.get("lane", ""),
        event.get("occurrence", 0),
        event["source"],
        event.get("content"),
        event["at"],
    )


_FOLD: dict[str, Callable[[RunState, Any], None]] = {
    "run.created": RunState._run_created,
    "run.forked": RunState._run_forked,
    "branch.saved": RunState._branch_saved,
    "run.notified": RunState._run_notified,
    "source.retained": RunState._source_retained,
    "run.started": RunState._run_started,
    "run.woken": RunState._run_woken,
    "run.replayed": RunState._run_replayed,
    "run.waiting": RunState._run_waiting,
    "run.paused": RunState._run_paused,
    "run.ended": RunState._run_ended,
    "step.started": RunState._step_started,
    "step.continued": RunState._step_continued,
    "step.reused": RunState._step_reused,
    "step.noted": RunState._step_noted,
    "step.attempted": RunState._step_attempted,
    "step.charged": RunState._step_charged,
    "step.said": RunState._step_said,
    "step.steered": RunState._step_steered,
    "step.obeyed": RunState._step_obeyed,
    "budget.set": RunState._budget_set,
    "provider.limited": RunState._provider_limited,
    "step.ended": RunState._step_ended,
    "mark": RunState._mark,
    "request.opened": RunState._request_opened,
    "request.escalated": RunState._request_escalated,
    "request.answered": RunState._request_answered,
    "signal.received": RunState._signal_received,
    "signal.rejected": RunState._signal_rejected,
}
EVENT_TYPES = frozenset(_FOLD)

"""The service's replies, and the caller that they are made for.

Each reply about a run has a sentence that says what to call next, and is cut to the size that the caller can take.
"""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Literal, NotRequired, cast

from typing_extensions import TypedDict

from weft_engine.config.workers import LOCAL
from weft_engine.hints import AS_WRITTEN, Wording
from weft_engine.journal.state import RunState, Status
from weft_engine.launch.options import Preview
from weft_engine.replay.inbox import answer_command
from weft_engine.reports.activity import Activity
from weft_engine.reports.requests import PendingRequest as PendingRequest
from weft_engine.reports.requests import takes_files as takes_files
from weft_engine.reports.requests import with_prompt_once as with_prompt_once
from weft_engine.reports.status import Pending, RunResult, Spent, losses, spent_json
from weft_engine.reports.status import StepCounts as StepCounts
from weft_engine.service.fitting import CUT, abridged, fit_items, fit_text, size
from weft_engine.service.pending import SentRequests as SentRequests
from weft_engine.service.pending import select_requests
from weft_engine.util.json_data import Json, shorten
from weft_engine.util.text import listed
from weft_engine.values.requests import ShownText as ShownText

_ASK_USER = "Put this to your user unless they have already decided it"
_MOST_CAVEATS = 10
_LEAST_SUMMARY = 200
# What is kept free beside the requests, for `cut` and a longer `next`.
_ADVICE_ROOM = 750


class ReplyError(TypedDict):
    """Why a run failed. `where` is the author's `file:line`."""

    message: str
    step: str | None
    where: str | None
    hint: str | None
    traceback: str


class ResumeCounts(TypedDict):
    """How many finished steps the latest resume kept, and how many have run since."""

    kept: int
    ran: int


class RunOutcome(TypedDict, total=False):
    """What came of a complete run. `ok` is false if the workflow noted `failures`. `summary` is Markdown."""

    ok: bool
    failures: list[str]
    summary: str
    output: Json


class RunStanding(RunOutcome):
    """Where a run stands. Its outcome is there once it is complete, and `error` once it has failed."""

    run_id: str
    workflow: str
    status: Status
    pending: list[PendingRequest]
    # How many more requests are open than `pending` has.
    pending_left_out: NotRequired[int]
    # By request id, why one of several answers was not taken.
    refused: NotRequired[dict[str, str]]
    progress: StepCounts
    spent: Spent
    # What the running agents are doing, the longest idle first.
    agents: NotRequired[list[Activity]]
    paused: NotRequired[bool]
    # By provider, whose account pays.
    billing: NotRequired[dict[str, str]]
    error: NotRequired[ReplyError]
    # By provider and period, the share of a subscription's allowance that is used.
    plan_usage: NotRequired[dict[str, dict[str, float]]]
    # The run's own branch, where its work goes in place of the user's files.
    branch: NotRequired[str]
    wakes_at: NotRequired[str]
    scripted: NotRequired[bool]
    resumed: NotRequired[ResumeCounts]
    caveats: NotRequired[list[str]]
    # Says that something was left out to fit the caller's room, and how to read it.
    cut: NotRequired[str]


class RunReply(RunStanding):
    """The reply to every call about a run. `next` says what to do now."""

    next: str


class RerunStep(TypedDict):
    """A step that a resume would run, and what it cost last time."""

    step: str
    why: str
    last_usd: float | None


class ReplaceablePatch(TypedDict):
    """A landed patch that a resume may replace, and the files in which it would be undone."""

    patch: str
    files: list[str]


class PreviewReply(TypedDict):
    """The reply to a dry run: the fields of a `Preview` that are not empty, and what to do next."""

    reused: list[str]
    rerun: list[RerunStep]
    waiting: NotRequired[list[str]]
    undecided: NotRequired[list[str]]
    undecided_usd: NotRequired[float]
    error: NotRequired[str]
    replaceable: NotRequired[list[ReplaceablePatch]]
    previewed: NotRequired[str]
    note: str
    next: str
    cut: NotRequired[str]


class ReportPage(TypedDict):
    """One page of a report. `next_offset` is `None` on the last."""

    text: str
    next_offset: int | None


@dataclass(frozen=True)
class Caller:
    """Who makes a call, and how they want the reply.

    `default_wait` is how many seconds a call waits if it names no `wait`, and `room` is the most bytes that a reply may
    take. `shown` remembers the requests and deadlines that this caller has been told of, so that a wait does not return
    for them again.
    """

    by: Literal["person", "assistant"]
    via: str
    default_wait: float
    room: int
    shown: set[tuple[str, str]] = field(default_factory=set)
    on_progress: Callable[[StepCounts], Awaitable[None]] | None = None
    wording: Wording = AS_WRITTEN
    # Writes a reply's `next`, for a caller that has no MCP tools.
    advise: Callable[[RunStanding], str] | None = None
    # With this, a request is sent once. Without it, every reply has every open request.
    requests: SentRequests | None = None


def reply_for(
    result: RunResult,
    room: int,
    remark: str | None = None,
    advise: Callable[[RunStanding], str] | None = None,
    billing: dict[str, str] | None = None,
    requests: SentRequests | None = None,
) -> RunReply:
    """The reply about a run, in at most `room` bytes.

    Its `next` is `remark`, followed by what `advise` says or else by advice that names the MCP tools. `requests` has
    those that the caller has been sent before.
    """
    standing = _standing(result, room, billing)
    advice = advise(standing) if advise else _next(result)
    reply: RunReply = {**standing, "next": " ".join(filter(None, [remark, advice]))}
    if result.pending and (requests or size(reply) > room):
        _select_pending(reply, room, requests or SentRequests())
        if not advise:  # the advice must be about a request that the reply has
            carried = {request["id"] for request in reply["pending"]}
            advice = _next(replace(result, pending=[request for request in result.pending if request.id in carried]))
            reply["next"] = " ".join(filter(None, [remark, _read_first(reply), advice]))
    return reply if size(reply) <= room else _cut(reply, room)


def _read_first(reply: RunReply) -> str | None:
    """A warning if an agent's prompt is cut, since its end often says what to do."""
    cut = [r["id"] for r in reply["pending"] if r["kind"] == "agent" and r["question"].endswith(CUT)]
    return f"The prompt of {listed(cut, 5)} is cut: before you start, read it whole as `cut` says." if cut else None


def _select_pending(reply: RunReply, room: int, requests: SentRequests) -> None:
    """Keep in `reply` only the requests that its caller needs and has room for."""
    if requests.to_chat or size(reply) > room:
        reply["workflow"], reply["progress"] = abridged(reply["workflow"], 200), abridged(reply["progress"], 200)
        room -= _ADVICE_ROOM
    pending = reply["pending"]
    selection = select_requests(reply["run_id"], pending, room - size(reply) + size(pending), requests)
    reply["pending"] = selection.requests
    if left_out := len(pending) - len(selection.requests):
        reply["pending_left_out"] = left_out
    if selection.cut:
        reply["cut"] = selection.cut


def _standing(result: RunResult, room: int, billing: dict[str, str] | None) -> RunStanding:
    reply: RunStanding = {
        "run_id": result.run_id,
        "workflow": result.workflow,
        "status": result.status,
        "pending": [request.as_json() for request in result.pending],
        "progress": result.progress.as_json(),
        "spent": spent_json(result.spent),
    }
    if result.agents:
        reply["agents"] = fit_items(result.agents, room // 5)
    if result.paused:
        reply["paused"] = True
    if result.refused:
        reasons = [(name, fit_text(why, room // 8)) for name, why in result.refused.items()]
        reply["refused"] = dict(fit_items(reasons, room // 5))
    if billing:
        reply["billing"] = billing
    if result.status == "complete":
        reply = {**reply, **_outcome(result, room)}
    if error := result.error:
        reply["error"] = ReplyError(
            message=error.message, step=error.step, where=error.where, hint=error.hint, traceback=error.traceback
        )
    if result.plan_usage:
        reply["plan_usage"] = result.plan_usage
    reply |= {"branch": result.branch} if result.branch else {}
    if result.wakes_at:
        reply["wakes_at"] = result.wakes_at
    if result.scripted:
        reply["scripted"] = True
    if result.resumed:
        reply["resumed"] = {"kept": result.resumed.kept, "ran": result.resumed.ran}
    if result.caveats:
        reply["caveats"] = _first_notes(result.caveats, room // 4, "Remaining risk")
    return reply


def _outcome(result: RunResult, room: int) -> RunOutcome:
    outcome: RunOutcome = {"ok": result.ok}
    if result.failures:
        outcome["failures"] = _first_notes(result.failures, room // 8, "Failures")
    if result.summary:
        outcome["summary"] = result.summary
    outcome["output"] = result.output
    return outcome


def billing_of(state: RunState, *, ahead: bool) -> dict[str, str]:
    """Whose account pays for each provider that the run has used. With `ahead`, also for those that it may use."""
    agents = state.of_kind("agent")
    here, there = ({r.agent.provider for r in agents if bool(r.remote.worker) is remote} for remote in (False, True))
    if ahead and here | there != {"mock"}:  # a rehearsal bills nobody
        (here if state.created.get("worker") in (None, LOCAL) else there).update(state.routing.get("expected", ()))
    found = {name: account for name, account in state.routing.get("billing", {}).items() if name in here}
    return found | {f"{name} on workers": "each worker's own login" for name in sorted(there - {"mock", "host", ""})}


def pause_waits_for(agents: list[Activity]) -> str:
    """A sentence on why a paused run has not stopped yet."""
    names = listed([shorten(agent["step"], 80) for agent in agents], 5)
    return f"The pause waits for {f'the open request or command of {names}' if agents else 'the steps at work'}."


def quiet_agents(agents: list[Activity]) -> str:
    """A sentence that names the agents that have gone quiet, or "" if none has."""
    quiet = [f"{shorten(a['step'], 80)} ({a['idle_seconds'] // 60} min)" for a in agents if a.get("quiet")]
    return f"Gone quiet: {listed(quiet, 5)}." if quiet else ""


def _first_notes(notes: list[str], room: int, section: str) -> list[str]:
    shown = fit_items([shorten(note, 500) for note in notes[:_MOST_CAVEATS]], room)
    left_out = len(notes) - len(shown)
    return shown + [f'{left_out:,} more are in the report, under "{section}".'] * bool(left_out)


def preview_reply(preview: Preview, room: int) -> PreviewReply:
    """The reply to a dry run, in at most `room` bytes. If its lists must be cut, `rerun` gets its room first."""
    reply = {name: value for name, value in asdict(preview).items() if value or name in ("reused", "rerun")}
    reply["note"] = (
        f"This previews a resume, with any edit to the code, and leaves the run as it is. {_outlook(preview)}"
    )
    reply["next"] = (
        "Fix what `error` names before you call weft.resume without `dry_run`."
        if preview.error
        else "To go on for real, call weft.resume with the same arguments, without `dry_run`."
    )
    if size(reply) > room:
        lists = {name: value for name, value in reply.items() if isinstance(value, list)}
        reply["cut"] = "The lists are cut. In all: " + ", ".join(f"{len(v)} {name}" for name, v in lists.items())
        reply |= {name: [] for name in lists} | abridged({"error": preview.error} if preview.error else {}, 500)
        for name in sorted(lists, key=lambda name: name != "rerun"):
            reply[name] = fit_items(lists[name], (room - size(reply)) * 3 // 4)
    return cast(PreviewReply, reply)


def _outlook(preview: Preview) -> str:
    if not (preview.rerun or preview.waiting or preview.undecided or preview.error):
        return "No step has to run again: an edit that changes no step's arguments needs none."
    return "It is exact up to each lane's first step that has to run or wait" + (
        "; an undecided step is reused if the workflow then asks for it unchanged." if preview.undecided else "."
    )


def _cut(reply: RunReply, room: int) -> RunReply:
    """Shorten a reply until it fits `room`: first its names, then its summary and output, or else its error."""
    section = "output" if "output" in reply else "report"
    call = f'weft.report(run_id="{reply["run_id"]}", section="{section}")'
    reply["cut"] = f"This reply is cut. {call} pages through the whole."
    reply["workflow"], reply["progress"] = abridged(reply["workflow"], 200), abridged(reply["progress"], 200)
    if size(reply) <= room:
        return reply
    if summary := reply.get("summary"):
        # It gives way if the output then fits whole, since a program cannot read half of one.
        reply["cut"] += ' The section "report" has the summary.'
        left = room - size(reply) + size(summary) - size(CUT)
        fitted = fit_text(summary, left if left >= _LEAST_SUMMARY else room // 2)
        reply["summary"] = fitted + CUT * (fitted != summary)
    if size(reply) <= room:
        return reply
    if "output" in reply:
        output, reply["output"] = reply["output"], ""
        text = output if isinstance(output, str) else json.dumps(output, ensure_ascii=False)
        reply["output"] = fit_text(text, room - size(reply) - size(CUT)) + CUT
        return reply
    if "error" in reply:
        error = reply["error"]
        for longest in (room // 2, room // 8, 400, 100):
            reply["error"] = abridged(error, longest)
            if size(reply) <= room:
                break
    return reply


def _next(result: RunResult) -> str:
    if result.status == "complete":
        warning = f", and that it is partial: {losses(result.progress)}" if result.progress.dropped else ""
        scripted = "; its agent output was scripted, not a model's" if result.scripted else ""
        told = "the `summary` as it is written" if result.summary else "the output"
        told += " with each of its `caveats`" if result.caveats else ""
        told += ", and that it is not ok because of its `failures`" if result.failures else ""
        told += ", and that any changes are on its `branch` and not in their files" if result.branch else ""
        return f"Tell your user {told}{warning}{scripted}; weft.report has the full record."
    return "Read `caveats` first. " * bool(result.caveats) + _how_to_go_on(result)


def _how_to_go_on(result: RunResult) -> str:
    if result.status == "failed":
        return "Fix what `error` names, then call weft.resume (with `source` for inline code): finished steps are kept."
    if result.status == "cancelled":
        return "Nothing is running; weft.resume would go on from here."
    if result.status == "interrupted":
        return "Its process died: call weft.resume, which keeps every finished step."
    if result.paused and result.status == "running":
        cancel = "weft.cancel stops at once, but a request that it cuts off may be billed twice."
        return f"{pause_waits_for(result.agents)} Call weft.wait. {cancel}"
    if result.paused:
        return "Call weft.resume when your user wants it to go on."
    if result.pending:
        mine = [request for request in result.pending if request.answer_by == "assistant"]
        alike = sum(request.kind == mine[0].kind for request in mine)
        together = " Treat the others of its kind alike, and send all in one call as `answers`." * (alike > 1)
        return _how_to_answer(result.run_id, (mine or result.pending)[0]) + together
    if result.wakes_at:
        return f"It goes on by itself at {result.wakes_at}, also if this chat has ended; call weft.wait then."
    if quiet := quiet_agents(result.agents):
        return f"{quiet} It may be thinking or in a long command: call weft.wait, or weft.control to retry or skip it."
    return "Call weft.wait." if result.status == "running" else "Call weft.resume."


def _how_to_answer(run_id: str, request: Pending) -> str:
    call = f'call weft.answer with request_id "{request.id}"'
    if request.answer_by == "person":
        command = answer_command(run_id, request.id)
        return f"Only a person may answer: ask your user to run `{command}` in their own terminal, then call weft.wait."
    if request.kind in ("gate", "approve"):
        confirm = f', confirm "{request.confirm}"' if request.confirm else ""
        more = ' Add their "note", if any, and "files" if they approve only some.' * bool(request.about.get("patches"))
        return f'{_ASK_USER}, then {call}{confirm} and answer {{"approved": true or false}}.{more}'
    if request.kind == "uncertain":
        return f"Find out whether it took effect, ask your user if you cannot, then {call}."
    if request.kind == "budget":
        return f'{_ASK_USER}, then {call} and answer {{"budget": "<a new total>"}} or {{"stop": true}}.'
    if request.kind == "agent":
        return f"You are this step's agent: do what `question` and `detail` say, then {call} and your result."
    if request.kind == "conflict":
        return f'Put this to your user, since their own edits are involved, then {call} and answer {{"action": ...}}.'
    if request.kind == "signal":
        return f"Once the event has happened, {call}; if someone else will send it, call weft.wait."
    return f"Ask your user if the choice is theirs, then {call} and an answer that fits its schema."

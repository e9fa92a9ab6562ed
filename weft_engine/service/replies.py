"""The one reply shape, with the sentence that says what to call next, cut to the caller's room."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import asdict

from weft_engine.journal.state import RunState
from weft_engine.replay.inbox import answer_command
from weft_engine.reports.status import Pending, RunResult, losses, spent_json
from weft_engine.util.json_data import Json, JsonObject, shorten

_ASK_USER = "Put this to your user unless they have already decided it"
_CUT = "… [cut]"
_MOST_CAVEATS = 10
_ITEMS_SHOWN = 10


def size(value: Json) -> int:
    """As the least economical client would write it."""
    return len(json.dumps(value))


def reply_for(
    result: RunResult,
    room: int,
    remark: str | None = None,
    advise: Callable[[RunResult], str] | None = None,
    billing: dict[str, str] | None = None,
) -> JsonObject:
    reply: JsonObject = {
        "run_id": result.run_id,
        "workflow": result.workflow,
        "status": result.status,
        "pending": [request.as_json() for request in result.pending],
        "progress": asdict(result.progress),
        "spent": spent_json(result.spent),
    }
    if billing:
        reply["billing"] = billing
    if result.status == "complete":
        reply["output"] = result.output
    if result.error:
        reply["error"] = asdict(result.error)
    if result.plan_usage:
        reply["plan_usage"] = result.plan_usage
    if result.wakes_at:
        reply["wakes_at"] = result.wakes_at
    if result.scripted:
        reply["scripted"] = True
    if result.resumed:
        reply["resumed"] = asdict(result.resumed)
    if result.caveats:
        reply["caveats"] = _first_caveats(result.caveats, room // 4)
    reply["next"] = " ".join(filter(None, [remark, (advise or _next)(result)]))
    return reply if size(reply) <= room else _cut(reply, room)


def billing_of(state: RunState, *, ahead: bool) -> dict[str, str]:
    """Whose account pays for each provider that has worked for the run, and with `ahead` for those that may."""
    if not (accounts := state.routing.get("billing")):
        return {}
    used = {record.agent.provider for record in state.of_kind("agent")}
    if ahead and used != {"mock"}:  # a rehearsal bills nobody
        used.update(state.routing.get("expected", ()))
    return {name: account for name, account in accounts.items() if name in used}


def _first_caveats(caveats: list[str], room: int) -> list[str]:
    shown = fitting_items([shorten(caveat, 500) for caveat in caveats[:_MOST_CAVEATS]], room)
    left_out = len(caveats) - len(shown)
    return shown + [f'{left_out:,} more are in the report, under "Remaining risk".'] * bool(left_out)


def preview_reply(preview: JsonObject, room: int) -> JsonObject:
    reply = {name: value for name, value in preview.items() if value or name in ("reused", "rerun")}
    reply["note"] = f"This previews a resume, with any edit to the code, and leaves the run as it is. {_outlook(reply)}"
    reply["next"] = (
        "Fix what `error` names before you call weft.resume without `dry_run`."
        if "error" in reply
        else "To go on for real, call weft.resume with the same arguments, without `dry_run`."
    )
    if size(reply) > room:
        lists = {name: value for name, value in reply.items() if isinstance(value, list)}
        reply["cut"] = "The lists are cut. In all: " + ", ".join(f"{len(v)} {name}" for name, v in lists.items())
        reply |= {name: [] for name in lists} | _abridged({"error": reply["error"]} if "error" in reply else {}, 500)
        for name in sorted(lists, key=lambda name: name != "rerun"):
            reply[name] = fitting_items(lists[name], (room - size(reply)) * 3 // 4)
    return reply


def _outlook(preview: JsonObject) -> str:
    if not any(preview.get(name) for name in ("rerun", "waiting", "undecided", "error")):
        return "No step has to run again: an edit that changes no step's arguments needs none."
    return "It is exact up to each lane's first step that has to run or wait" + (
        "; an undecided step is reused if the workflow then asks for it unchanged." if "undecided" in preview else "."
    )


def _cut(reply: JsonObject, room: int) -> JsonObject:
    section = "output" if "output" in reply else "report"
    call = f'weft.report(run_id="{reply["run_id"]}", section="{section}")'
    reply["cut"] = f"This reply is cut. {call} pages through the whole."
    reply |= _abridged({name: reply[name] for name in ("workflow", "progress")}, 200)
    if size(reply) <= room:
        return reply
    if "output" in reply:
        output, reply["output"] = reply["output"], ""
        text = output if isinstance(output, str) else json.dumps(output, ensure_ascii=False)
        reply["output"] = fitting(text, room - size(reply) - size(_CUT)) + _CUT
        return reply
    requests = reply["pending"]
    reply["cut"] += f" {len(requests)} requests are pending in all." if len(requests) > 1 else ""
    for longest in (room // 2, room // 8, 400, 100):
        reply["pending"] = [_abridged(request, longest) for request in requests[: room // 100]]
        if "error" in reply:
            reply["error"] = _abridged(reply["error"], longest)
        if size(reply) <= room or (longest <= 400 and size(reply["pending"][:1]) < room // 2 and requests):
            break
    for request in reply["pending"]:
        if size(request.get("props")) > room // 4:  # too many fields for shorter texts to help
            request["props"] = fitting(json.dumps(request["props"], ensure_ascii=False), room // 8) + _CUT
    if size(reply["pending"][:1]) > room // 2:
        reply["pending"] = [request | {"schema": {"type": "object"}} for request in reply["pending"]]
    reply["pending"] = fitting_items(reply["pending"], room - size(reply | {"pending": []}))
    return reply


def _abridged(value: Json, longest: int) -> Json:
    if isinstance(value, dict):
        kept = {name: item if name == "schema" else _abridged(item, longest) for name, item in value.items()}
        lists = ((name, len(item) - len(kept[name])) for name, item in value.items() if isinstance(item, list))
        return kept | {f"{name}_left_out": count for name, count in lists if count}
    if isinstance(value, list):
        return [_abridged(item, longest) for item in value[: min(_ITEMS_SHOWN, longest // 30)]]
    return fitting(value, longest) + _CUT if isinstance(value, str) and size(value) > longest else value


def fitting(text: str, room: int) -> str:
    """The longest start of `text` that takes at most `room` bytes as JSON."""
    text = text[: max(0, room)]
    while text and (taken := size(text)) > room:
        text = text[: min(len(text) - 1, len(text) * room // taken)]
    return text


def fitting_items(items: list[Json], room: int) -> list[Json]:
    for count, item in enumerate(items):
        if (room := room - size(item) - 2) < 0:
            return items[:count]
    return items


def _next(result: RunResult) -> str:
    if result.status == "complete":
        warning = f", and that it is partial: {losses(result.progress)}" if result.progress.dropped else ""
        scripted = "; its agent output was scripted, not a model's" if result.scripted else ""
        told = "the output with each of its `caveats`" if result.caveats else "the output"
        return f"Tell your user {told}{warning}{scripted}; weft.report has the full record."
    return "Read `caveats` first. " * bool(result.caveats) + _how_to_go_on(result)


def _how_to_go_on(result: RunResult) -> str:
    if result.status == "failed":
        return "Fix what `error` names, then call weft.resume (with `source` for inline code): finished steps are kept."
    if result.status == "cancelled":
        return "Nothing is running; weft.resume would go on from here."
    if result.status == "interrupted":
        return "Its process died: call weft.resume, which keeps every finished step."
    if result.pending:
        mine = [request for request in result.pending if request.answer_by == "assistant"]
        return _how_to_answer(result.run_id, (mine or result.pending)[0])
    if result.wakes_at:
        return f"It goes on by itself at {result.wakes_at}, also if this chat has ended; call weft.wait then."
    return "Call weft.wait." if result.status == "running" else "Call weft.resume."


def _how_to_answer(run_id: str, request: Pending) -> str:
    call = f'call weft.answer with request_id "{request.id}"'
    if request.answer_by == "person":
        command = answer_command(run_id, request.id)
        return f"Only a person may answer: ask your user to run `{command}` in their own terminal, then call weft.wait."
    if request.kind in ("gate", "approve"):
        confirm = f', confirm "{request.confirm}"' if request.confirm else ""
        return f'{_ASK_USER}, then {call}{confirm} and answer {{"approved": true or false}}.'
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

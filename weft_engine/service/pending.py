"""Which open requests a reply carries, and how much of each.

A chat pays for every byte of every reply, and keeps what it has read. So a request is sent once, and later replies only
name it. Each reply says what it left out, and that the report's section "pending" has all of it.

A caller that is not known to be a chat may be a program that remembers nothing. It gets every open request whole
if they all fit, and otherwise the first one and those that are new. Each has its own schema. While it answers them in
order, it gets only the next, since any other would have to be sent again when its turn came.
"""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import cast

from weft_engine.reports.requests import PendingRequest, with_prompt_once
from weft_engine.service.fitting import CUT, abridged, fit_items, fit_text, size
from weft_engine.util.json_data import JsonObject, digest
from weft_engine.util.text import listed
from weft_engine.values.patches import lines_by_file

# Requests that were sent before are all repeated if together they take no more bytes than this.
_CHEAP = 2000
# A chat gets a summary of a request's diffs if they take more bytes than this.
_LONGEST_DIFFS = 4000
_CHANGES_ROOM = 3000
# The room in which the start of any request fits.
_LEAST_ROOM = 700
_MOST_NAMED = 20
# A start of a prompt that has fewer characters than this is repeated, not referred to.
_LEAST_SHARED = 400
_ESSENTIAL = ("id", "kind", "question", "answer_by", "risk", "confirm")


@dataclass
class SentRequests:
    """What one connection has been sent. `to_chat` says that a model reads the replies, and remembers them."""

    to_chat: bool = False
    # By run, a hash of each open request that was sent. One that has changed since, as by escalating, is new again.
    sent: dict[str, set[str]] = field(default_factory=dict)
    # By run, the hash of the first request in the latest reply.
    first: dict[str, str] = field(default_factory=dict)
    # By run, the ids of the requests for which no reply has had room yet.
    unsent: dict[str, set[str]] = field(default_factory=dict)
    # By run, each schema that was sent, as JSON, with the id of the request that had it.
    schemas: dict[str, dict[str, str]] = field(default_factory=dict)
    # The same for each agent's prompt, less its last line.
    briefs: dict[str, dict[str, str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Selection:
    """The requests that a reply carries. If anything is left out, `cut` says what, and how to read it."""

    requests: list[PendingRequest]
    cut: str | None


def select_requests(run_id: str, pending: list[PendingRequest], room: int, memory: SentRequests) -> Selection:
    """Choose at least one of a run's open requests, to fit in `room` bytes, and note in `memory` that they are sent."""
    hashes = {request["id"]: digest(request) for request in pending}
    sent = memory.sent.get(run_id, set()).intersection(hashes.values())
    old = {name for name, hashed in hashes.items() if hashed in sent}
    first_answered = run_id in memory.first and memory.first[run_id] not in hashes.values()
    candidates = _candidates(pending, old, room, to_chat=memory.to_chat, first_answered=first_answered)
    first_new = next((request for request in candidates if request["id"] not in old), None)

    chosen: list[PendingRequest] = []
    shortened: list[str] = []
    # Only a reply that goes on with those that did not fit may refer to an earlier one.
    goes_on = memory.to_chat and candidates[0]["id"] in memory.unsent.get(run_id, ())
    schemas = memory.schemas[run_id] = memory.schemas[run_id] if goes_on else {}
    briefs = memory.briefs[run_id] = memory.briefs[run_id] if goes_on else {}
    for candidate in candidates:
        name, schema = candidate["id"], json.dumps(candidate["schema"])
        whole = with_prompt_once(candidate) if memory.to_chat or size(candidate) > room else candidate
        brief, _, last_line = whole["question"].rpartition("\n")
        if (like := briefs.get(brief, name)) != name and whole["kind"] == "agent":
            whole = {**whole, "question": f"[The question of {like}, with this as its last line:]\n{last_line}"}
        request = _summarized(whole, _LONGEST_DIFFS if memory.to_chat else room)
        if memory.to_chat and memory.first.get(run_id) == hashes[name] and size(request) > _CHEAP:
            request = _fitted(request, _CHEAP)
        if not chosen or candidate is first_new:
            keep_free = min(_LEAST_ROOM, size(first_new) + 2) if first_new and candidate is not first_new else 0
            request = _fitted(request, room - keep_free)
        owner = schemas.get(schema)
        # If the reply lacks the schema, `cut` must say how to read it.
        is_whole = request is whole and not (owner and not chosen)
        if memory.to_chat and owner not in (None, name):
            request = {**request, "schema": {"same_as": owner}}
        if chosen and candidate is not first_new and size(request) > room:
            break
        if request["schema"] == whole["schema"]:
            schemas.setdefault(schema, name)
        if memory.to_chat and whole["kind"] == "agent" and len(brief) >= _LEAST_SHARED:
            briefs.setdefault(brief, name)
        chosen.append(request)
        shortened += [] if is_whole else [name]
        room -= size(request) + 2

    carried = {request["id"] for request in chosen}
    memory.sent[run_id] = sent | {hashes[name] for name in carried}
    memory.first[run_id] = hashes[chosen[0]["id"]]
    memory.unsent[run_id] = hashes.keys() - old - carried
    earlier = [name for name in hashes if name in old and name not in carried]
    return Selection(chosen, _what_is_cut(run_id, len(pending), earlier, len(memory.unsent[run_id]), shortened))


def _candidates(
    pending: list[PendingRequest], old: set[str], room: int, *, to_chat: bool, first_answered: bool
) -> list[PendingRequest]:
    """The requests that are worth sending, oldest first: the new ones, and few of those whose ids are in `old`."""
    if not to_chat and size(pending) <= room:
        return pending
    if not to_chat and first_answered:
        return [min(pending, key=_for_someone_else)]
    repeats = [request for request in pending if request["id"] in old]
    new = [request for request in pending if request["id"] not in old]
    if len(fit_items(repeats, min(_CHEAP, room - size(new[:1])))) == len(repeats):
        return pending
    if new and to_chat:
        return new
    return [min(repeats, key=_for_someone_else), *new]


def _for_someone_else(request: PendingRequest) -> bool:
    return request["answer_by"] == "person" or request["kind"] == "signal"


def _summarized(request: PendingRequest, longest: int) -> PendingRequest:
    """If the diffs are longer than `longest`, put in their place `changes`: each file with its counts of lines."""
    patches = request.get("patches", [])
    if size([patch["diff"] for patch in patches]) <= longest:
        return request
    changes = [
        f"{path} +{added} -{removed}" for patch in patches for path, added, removed in lines_by_file(patch["diff"])
    ]
    shown = fit_items(changes, _CHANGES_ROOM)
    strays_first = sorted(patches, key=lambda patch: "out_of_scope" not in patch)
    summary: JsonObject = abridged({"patches": [{**patch, "diff": CUT} for patch in strays_first]}, 300)
    summary["changes"] = shown
    if len(shown) < len(changes):
        summary["changes_left_out"] = len(changes) - len(shown)
    return cast(PendingRequest, {**request, **summary})


def _fitted(whole: PendingRequest, room: int) -> PendingRequest:
    """The request in at most `room` bytes. Its texts and lists are cut first, and its schema last."""
    if size(whole) <= room:
        return whole
    request = whole.copy()
    if size(request.get("props")) > room // 2:  # it may have too many fields for shorter texts to help
        request["props"] = fit_text(json.dumps(request["props"], ensure_ascii=False), room // 8) + CUT
    for schema in (request["schema"], {"type": "object"}):
        for longest in (room * 3 // 4, room // 2, room // 4, room // 8, min(room // 8, 100)):
            short: PendingRequest = abridged(request | {"schema": schema}, max(longest, 60))
            if size(short) <= room:
                return short
    return cast(PendingRequest, {name: item for name, item in short.items() if name in (*_ESSENTIAL, "schema")})


def _what_is_cut(run_id: str, total: int, earlier: list[str], unsent: int, shortened: list[str]) -> str | None:
    if not (earlier or unsent or shortened):
        return None
    sentences = [
        f"{total} requests are pending in all." if total > 1 else "",
        f"Sent before, and still open: {listed(earlier, _MOST_NAMED)}." if earlier else "",
        f"{unsent} did not fit, and come with the next replies." if unsent else "",
        f"Shortened here: {listed(shortened, 5)}." if shortened else "",
    ]
    if earlier or shortened:
        call = f'weft.report(run_id="{run_id}", section="pending", step="{(shortened or earlier)[0]}")'
        sentences.append(f"{call} pages through one whole" + ("; with no `step`, all." if total > 1 else "."))
    return " ".join(filter(None, sentences))

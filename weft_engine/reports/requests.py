"""The shape of a request as hosts get it, and what has become of one: who answered, and whether its file changed."""

from __future__ import annotations

from dataclasses import dataclass
from difflib import unified_diff
from typing import Literal, NotRequired

from weft_engine.journal.records import Request
from weft_engine.reports.view import RunView
from weft_engine.util.json_data import Json, JsonObject
from weft_engine.values.requests import WHOLE_PROMPT, RequestExtras
from weft_engine.values.reviews import DELETED, UNREADABLE, Version

_CHANNELS = {"mcp": "over MCP", "cli": "on the command line", "web": "in the browser", "library": "through the library"}
_NO_TEXT = {DELETED: "has been deleted", UNREADABLE: "has stopped being a text file"}


class PendingRequest(RequestExtras):
    """A request that waits for an answer, as a reply has it. An answer must fit `schema`."""

    id: str
    kind: str
    question: str
    answer_by: str
    schema: JsonObject
    detail: NotRequired[str]
    risk: NotRequired[str]
    confirm: NotRequired[str]
    deadline: NotRequired[str]
    escalated: NotRequired[bool]
    # In place of diffs that are too long for a reply: each file with its counts of lines, as in "app.py +3 -1".
    changes: NotRequired[list[str]]


def takes_files(request: PendingRequest) -> bool:
    """Whether it is an approval whose answer may take only some of its patches' files."""
    return request["kind"] in ("gate", "approve") and "files" in request["schema"]["properties"]


def with_prompt_once(request: PendingRequest) -> PendingRequest:
    """If an agent's `question` is only the start of a prompt that `detail` has whole, move the prompt there."""
    task, found, prompt = request.get("detail", "").partition(WHOLE_PROMPT)
    return {**request, "question": prompt, "detail": task} if found and request["kind"] == "agent" else request


@dataclass(frozen=True)
class OnDisk:
    """A file under review, as the last answer found it. `diff` has the lines from what was shown to `content`."""

    sha256: str
    summary: str
    content: str | None
    diff: list[str]


@dataclass(frozen=True)
class RequestState:
    """Whether a request is open, answered or closed.

    It is `closed` if its run has ended or no longer asks it. `who` is `None` if the deadline answered it.
    """

    status: Literal["open", "answered", "closed"]
    run_status: str
    who: str | None
    answer: Json
    on_disk: OnDisk | None


def state_of_request(view: RunView, request: Request) -> RequestState:
    """Where `request` stands, whether or not it is still pending."""
    if request.answered_by:
        who = None if request.answered_by == "timeout" else answerer(request)
        return RequestState("answered", view.status, who, view.reader.load(request.answer), None)
    # Until a replay is through, nobody knows which requests the code still makes.
    is_open = request in view.state.pending() or (view.state.replaying and view.status == "running")
    versions = view.state.steps[request.step].request_memo.versions
    on_disk = _on_disk(view, request, versions[-1]) if versions else None
    return RequestState("open" if is_open else "closed", view.status, None, None, on_disk)


def answerer(request: Request) -> str:
    """Who answered, in words, such as "by the person, in the browser"."""
    if request.via == "cli-no-terminal":
        return "on a command line with no terminal, so perhaps not by a person"
    return f"by the {request.answered_by}, {_CHANNELS.get(request.via or '', request.via)}"


def _on_disk(view: RunView, request: Request, version: Version) -> OnDisk:
    shown, hashed = view.reader.shown(request)["subject"], version["sha256"]
    summary = f"{shown['path']} {_NO_TEXT.get(hashed, 'has changed')} since it was opened."
    if hashed in _NO_TEXT:
        return OnDisk(hashed, summary, None, [])
    content = view.reader.storage.get_blob(version["ref"]).decode()
    diff = unified_diff(shown["content"].splitlines(), content.splitlines(), lineterm="")
    return OnDisk(hashed, summary, content, list(diff)[2:])

"""Putting a pending request to the person at the terminal."""

from __future__ import annotations

import sys
from functools import partial

import anyio
from rich.console import Console

from weft_engine.errors import UsageError
from weft_engine.service.replies import Caller, PendingRequest, takes_files, with_prompt_once
from weft_engine.service.service import Service
from weft_engine.util.json_data import JsonObject
from weft_engine.util.text import json_text
from weft_engine.values.patches import diffstat
from weft_mcp.cli.advice import IN_A_SHELL
from weft_mcp.cli.editing import EDIT_FIELDS, Draft
from weft_mcp.cli.forms import Form
from weft_mcp.cli.terminal import diff_text, one_line, say


def can_ask() -> bool:
    """Whether there is a terminal to read an answer from."""
    return sys.stdin is not None and sys.stdin.isatty()


def show(console: Console, request: PendingRequest) -> None:
    """Print a request's question, with its detail, texts and patches."""
    request = with_prompt_once(request)
    say(console, request["question"], "bold")
    if request.get("detail"):
        say(console, request["detail"])
    if "default" in request:
        say(console, f"With no answer by {request['deadline']}, it is: {json_text(request['default'])}", "dim")
    if "view" in request:
        say(console, f"The props of {one_line(request['view']['name'])}, which `weft ui` shows:", "dim")
        say(console, json_text(request["props"]))
    for item in filter(None, (request.get("subject"), *request.get("attachments", ()))):
        if title := item.get("path") or item.get("label"):
            say(console, one_line(title), "underline")
        is_diff = (item.get("media_type") or "").endswith(("diff", "patch"))
        say(console, diff_text(item["content"]) if is_diff else item["content"])
    for patch in request.get("patches", ()):
        say(console, diff_text(patch["diff"]))
        if patch.get("out_of_scope"):
            say(console, f"Outside its write scope: {one_line(', '.join(patch['out_of_scope']))}", "yellow")
    if "diffstat" in request:  # last, where a long diff does not scroll it away
        say(console, diffstat(request["diffstat"]), "dim")


def heading(request: PendingRequest) -> str:
    """A request's id, kind, risk and deadline, on one line."""
    facts = [request["kind"], request.get("risk") and f"{request['risk']} risk"]
    facts.append(request.get("deadline") and f"until {request['deadline']}")
    facts += [f"{one_line(check)} failed" for check in request.get("failed_checks", ())]
    return f"{request['id']} ({', '.join(filter(None, facts))})"


def ask(console: Console, request: PendingRequest) -> tuple[JsonObject, str | None]:
    """Show a request and read an answer. Return it with the confirmation token, if one was typed."""
    show(console, request)
    return _fill(Form(console), request)


def answer_in_place(console: Console, service: Service, caller: Caller, run_id: str, request: PendingRequest) -> None:
    """Ask until an answer is taken. Raises if the request closes meanwhile, and EOFError if the input ends."""
    say(console, f"\n{heading(request)}", "yellow")
    show(console, request)
    if takes_files(request) and request["diffstat"]["files"] > 1:
        say(console, f"To take only some files: weft answer {run_id} {request['id']} --files PATH...", "dim")
    subject = request.get("subject")
    draft = Draft(subject) if subject and subject.get("kind") == "file" else None
    try:
        while not _try_answer(console, service, caller, run_id, request, draft):
            pass
        if draft:
            draft.discard()
    finally:
        if draft and draft.copy:
            say(console, f"Your draft is kept in {draft.copy}", "yellow")


def _try_answer(
    console: Console, service: Service, caller: Caller, run_id: str, request: PendingRequest, draft: Draft | None
) -> bool:
    form, edit = Form(console), {}
    try:
        if draft:
            edit, schema = draft.fill(form), request["schema"]
            own = {name: field for name, field in schema["properties"].items() if name not in EDIT_FIELDS}
            request = request | {"schema": schema | {"properties": own}}
        answer, confirm = _fill(form, request)
        anyio.run(
            partial(service.answer, caller, run_id, answer | edit, request_id=request["id"], confirm=confirm, wait="0s")
        )
    except UsageError as error:
        if all(item["id"] != request["id"] for item in anyio.run(service.wait, caller, run_id, "0s")["pending"]):
            raise
        if draft and any(problem["path"] == ["base_sha256"] for problem in error.problems):
            draft.is_stale = True
        say(console, IN_A_SHELL.explain(error, run_id), "red")
        return False
    return True


def _fill(form: Form, request: PendingRequest) -> tuple[JsonObject, str | None]:
    answer: JsonObject
    if request["kind"] in ("gate", "approve"):
        answer = {"approved": form.agrees("Approve?")}
        if not answer["approved"] and (note := form.line("Why not? (optional)")):
            answer["note"] = note
    elif request["kind"] == "budget":
        total = form.line("A new total, such as $50, or stop:", required=True)
        answer = {"stop": True} if total == "stop" else {"budget": total}
    else:
        answer = form.fill(request["schema"])
    token = request.get("confirm") if answer.get("approved") is not False else None
    while token and form.line(f"It cannot be undone. Type {token} to confirm:") != token:
        if not form.agrees("That is not the token. Still approve?"):
            return {"approved": False}, None
    return answer, token

"""Putting a pending request to the person at the terminal."""

from __future__ import annotations

import json

from weft_engine.reports.text import json_text, visible
from weft_engine.values.errors import UsageError
from weft_engine.values.wire import Json, JsonObject


def show(request: JsonObject) -> None:
    texts = [item["content"] for item in (request.get("subject"), *request.get("attachments", ())) if item]
    texts += [patch["diff"] for patch in request.get("patches", ())]
    print(visible("\n".join(filter(None, [request["question"], request.get("detail"), *texts]))))


def ask(request: JsonObject) -> tuple[Json, str | None]:
    """The answer, and the confirmation token if one was typed."""
    show(request)
    try:
        if request["kind"] not in ("gate", "approve"):
            return json.loads(input(f"{json_text(request['schema'])}\nAnswer, as JSON: ")), None
        approved = input("Approve? [y/N] ").strip().lower() in ("y", "yes")
        token = request.get("confirm") if approved else None
        return {"approved": approved}, token and input(f"It cannot be undone. Type {token} to confirm: ").strip()
    except (EOFError, ValueError) as error:
        raise UsageError(f"No answer was sent: {error or 'the input ended'}.") from None

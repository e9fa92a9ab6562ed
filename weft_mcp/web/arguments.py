"""Reading a request's body and query."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from starlette.requests import Request

from weft_engine.errors import UsageError, in_field, reject_unknown, require_count
from weft_engine.service.listing import Query
from weft_engine.util import limits
from weft_engine.util.json_data import Json, JsonObject
from weft_engine.util.schemas import schema_of
from weft_engine.values.budgets import Budget

# Room for the largest answer, however its text is escaped.
_LONGEST_BODY = 8 * limits.ANSWER


async def body_of(request: Request) -> JsonObject:
    """The body as a JSON object. An empty body is an empty object."""
    content, hint = bytearray(), "Put the data in a file, and pass its path."
    limits.require_within("The body", int(request.headers.get("content-length", 0)), _LONGEST_BODY, hint)
    async for chunk in request.stream():
        content += chunk
        limits.require_within("The body", len(content), _LONGEST_BODY, hint)
    try:
        body = json.loads(content) if content.strip() else {}
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The body is not JSON: {error}.") from None
    if not isinstance(body, dict):
        raise UsageError(f"The body must be a JSON object, not {body!r:.80}.")
    return body


async def fields_of(request: Request, types: Mapping[str, Any], **aliases: str) -> JsonObject:
    """The body's fields that are not null, each checked against `types`. `aliases` maps other names to them."""
    body, fields = await body_of(request), dict[str, Json]()
    reject_unknown("field", body, [*types, *aliases])
    for given, value in body.items():
        if value is not None:
            name = aliases.get(given, given)
            value = schema_of(types[name]).check(value, given)
            if fields.setdefault(name, value) != value:
                raise UsageError(f"`{given}` is given twice, under two names.")
    return fields


def required(fields: JsonObject, name: str) -> Json:
    """Take a field out of `fields`, or raise if it is missing."""
    if name not in fields:
        raise UsageError(f"`{name}` is missing.")
    return fields.pop(name)


@in_field("budget")
def budget_text(given: Json) -> Json:
    """A budget as text. It may also be given as an object, such as {"tokens": 500000, "usd": 5}."""
    if isinstance(given, str):
        Budget.parse(given)
    if not isinstance(given, dict):
        return given
    reject_unknown("budget axis", given, ("tokens", "usd"))
    axes = {name: amount for name, amount in given.items() if amount is not None}
    tokens = [f"{require_count('budget.tokens', axes['tokens'], 0)} tokens"] if "tokens" in axes else []
    usd = [f"${schema_of(float).check(axes['usd'], 'budget.usd'):f}"] if "usd" in axes else []
    return ",".join(tokens + usd) or None


def run_query(request: Request) -> Query:
    """The filter for runs that the query string asks for."""
    given = request.query_params
    status, workflow, cursor = (given.get(name) or None for name in ("status", "workflow", "cursor"))
    return Query(status, workflow, number(request, "limit", 100, 1), cursor, given.get("q", ""))


def number(request: Request, name: str, default: int, least: int = 0) -> int:
    """A whole number from the query string."""
    return whole_number(name, request.query_params.get(name) or str(default), least)


def whole_number(name: str, text: str, least: int = 0) -> int:
    """Parse the number called `name`, which must be at least `least`."""
    return require_count(name, int(text) if text.isdecimal() and len(text) < 16 else text[:80], least)


def switch(request: Request, name: str) -> bool:
    """Whether the query string turns an option on. Any value but `0` and `false` does."""
    return request.query_params.get(name, "0").lower() not in ("0", "false")

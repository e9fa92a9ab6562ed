"""Counts what an agent reports of its usage, and says so if that is not all of it.

An update may have the session's running totals, and the reply to a prompt may have that prompt's tokens.
"""

from __future__ import annotations

import json
import math
from contextlib import suppress
from dataclasses import asdict, astuple, dataclass, field, replace
from pathlib import Path

from acp import schema
from pydantic import ValidationError

from weft_engine.providers.acp.program import Program
from weft_engine.providers.openai.history import conversation_file
from weft_engine.providers.prices import Prices
from weft_engine.providers.protocol import Observer
from weft_engine.util.disk import replace_file
from weft_engine.util.json_data import Json, JsonObject, digest
from weft_engine.values.budgets import Usage


@dataclass
class Ledger:
    """What Weft keeps of a session between attempts, such as the running totals that have been `charged`.

    An agent that loads or forks a session goes on from its totals, and those must not be charged again.
    """

    provider: str
    session: str
    # The folder in which it began.
    start: str
    charged: Usage = field(default_factory=Usage)
    # The last message, if it failed before any answer. The agent may then have dropped it.
    unanswered: str = ""
    # Whether some of its usage is estimated or unmetered, or would be if Weft were killed now.
    inexact: bool = False

    @classmethod
    def of(cls, provider: str, session: str) -> Ledger | None:
        """Read a session's ledger, or return None if there is none."""
        with suppress(OSError, ValueError):
            saved = json.loads(_path(provider, session).read_bytes())
            return cls(**saved | {"charged": Usage(**saved["charged"])})
        return None

    def save(self) -> None:
        """Write it to Weft's state directory."""
        replace_file(_path(self.provider, self.session), json.dumps(asdict(self)).encode(), durable=False)


class Meter:
    """Charges one session's usage. `model` is the name that the agent or the step has given, if any."""

    def __init__(self, program: Program, observer: Observer, ledger: Ledger, model: str | None) -> None:
        self._program = program
        self._observer = observer
        self._ledger = ledger
        self._model = model or program.name
        if program.usual_model and not self._prices.knows(self._model):
            self._model = program.usual_model
        # For the prompt under way: what has been estimated, and whether running totals of tokens have come.
        self._estimated = Usage()
        self._has_totals = False
        self._context = 0
        self._inexact = False
        if ledger.inexact:
            self._mark_inexact()

    @property
    def _prices(self) -> Prices:
        own = self._program.settings.prices
        for_any = {self._model: own[self._program.name]} if self._program.name in own else {}
        return Prices(self._program.price_list, for_any | own)

    def update(self, update: schema.UsageUpdate) -> None:
        """Charge what is new in the session's running totals."""
        before = self._ledger.charged
        tokens = self._tokens(update.cumulative_usage) if update.cumulative_usage else replace(before, usd=0)
        dollars = update.cost.amount if update.cost and update.cost.currency == "USD" else before.usd
        self._has_totals |= update.cumulative_usage is not None
        self._charge_up_to(replace(tokens, usd=dollars))
        if self._program.reports_each_request:
            # Only the sum is known until the reply, which a budget cannot wait for, and a cancelled prompt lacks.
            cached, self._context = min(self._context, update.used), update.used
            guess = Usage(input=update.used - cached, cache_read=cached)
            guess = replace(guess, usd=self._prices.of(guess, self._model) or 0.0)
            self._estimated += guess
            self._observer.charge(guess, self._model)

    def another_request(self) -> None:
        """Call this when the agent calls a tool, so that the prompt takes more than one request."""
        if not self._read_totals() and self._program.reports_last_request:
            self._mark_inexact()
        self._save(inexact=True)

    def end(self, reply: JsonObject, *, worked: bool) -> None:
        """Settle a prompt. `reply` is empty if it failed, and `worked` says whether a model has answered it."""
        if self._read_totals() and worked and reply.get("stopReason", "cancelled") == "cancelled":
            self._mark_inexact()  # the request that was cut off is not among them
        estimated, self._estimated, has_totals, self._has_totals = self._estimated, Usage(), self._has_totals, False
        quota, assumed = _nested(reply, "_meta", "quota"), self._model
        counted = self._counted(reply.get("usage") or _as_usage(_nested(quota, "token_count")))
        if counted.tokens and not has_totals:
            models = [entry for entry in _nested(quota, "model_usage") or () if isinstance(entry, dict)]
            busiest = max(models, key=lambda entry: _nested(entry, "token_count", "input_tokens") or 0, default={})
            self._model = str(busiest.get("model") or assumed)
            self._charge(counted)
            if estimated.tokens:
                self._observer.charge(_minus(Usage(), estimated), assumed)
        elif estimated.tokens or (worked and not has_totals):
            self._mark_inexact()
        self._save(inexact=self._inexact)

    def _read_totals(self) -> bool:
        """Charge what is new in the totals that the program keeps. Return whether it has any."""
        if (totals := self._program.totals(self._ledger.session)) is not None:
            self._has_totals = True
            self._charge_up_to(totals)
        return totals is not None

    def _charge_up_to(self, now: Usage) -> None:
        before = self._ledger.charged
        if math.isclose(now.usd, before.usd):  # two sums of the same costs may differ in their last digit
            now = replace(now, usd=before.usd)
        if now != before:
            restarted = now.tokens < before.tokens or now.usd < before.usd
            self._ledger.charged = now
            self._charge(now if restarted else _minus(now, before))
            self._ledger.save()

    def _mark_inexact(self) -> None:
        if not self._inexact:
            self._inexact, name = True, self._program.name
            if self._program.reports_each_request:
                self._observer.caveat(f"A turn of {name} was cut short, so its cost is estimated.")
            else:
                self._observer.caveat(f"Usage that {name} did not report is unmetered.")

    def _save(self, *, inexact: bool) -> None:
        if self._ledger.inexact != inexact:
            self._ledger.inexact = inexact
            self._ledger.save()

    def _charge(self, usage: Usage) -> None:
        """Charge `usage`, at the model's price unless the agent counts the dollars itself."""
        if self._ledger.charged.usd:
            self._observer.charge(usage, self._model)
        else:
            whole = replace(usage, input=usage.input + usage.cache_read + usage.cache_write)
            self._prices.charge(self._observer, whole, self._model)

    def _counted(self, usage: Json) -> Usage:
        try:
            return self._tokens(schema.Usage.model_validate(usage))
        except ValidationError:
            return Usage()

    def _tokens(self, usage: schema.Usage | schema.CumulativeUsage) -> Usage:
        """Convert a report. Agents differ in whether `input` includes the cached tokens, but their totals do."""
        read, write = usage.cached_read_tokens or 0, usage.cached_write_tokens or 0
        output, thoughts = usage.output_tokens or 0, (usage.thought_tokens or 0) * self._program.thoughts_apart
        total = usage.total_tokens
        if total == (usage.input_tokens or 0) + output:
            total += thoughts
        return Usage(max(0, total - output - thoughts - read - write), output + thoughts, read, write)


def _path(provider: str, session: str) -> Path:
    return conversation_file(f"acp-{digest(ascii([provider, session]))}")


def _minus(now: Usage, before: Usage) -> Usage:
    return Usage(*(a - b for a, b in zip(astuple(now), astuple(before), strict=True)))


def _nested(value: Json, *keys: str) -> Json:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _as_usage(count: Json) -> JsonObject | None:
    """Put Gemini's older form of a token count in the protocol's."""
    match count:
        case {"input_tokens": int(given), "output_tokens": int(said)}:
            return {"inputTokens": given, "outputTokens": said, "totalTokens": given + said}
    return None

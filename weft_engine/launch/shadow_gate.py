"""Asks for approval before loading a repository's workflow that *shadows* (has the same name as) another one."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any

from weft_engine.authoring.ctx import Ctx, Deferred
from weft_engine.authoring.definitions import Workflow
from weft_engine.errors import StepError
from weft_engine.journal.records import Record
from weft_engine.journal.state import RunState
from weft_engine.loading.shadowing import Consent, Shadow


def gate_on_record(state: RunState, consent: Consent) -> Record | None:
    """Return the step in which this run asked for approval to load the code of `consent`, or `None`.

    Its answer holds even if another run got a different one since.
    """
    gates = (record for record in state.of_kind("gate") if record.key == _key(consent))
    return next((record for record in gates if not (record.replaced or record.retired)), None)


def _key(consent: Consent) -> str:
    return f"load:{consent.content[:12]}"


class Gated(Deferred):
    """Stands in for a workflow until loading it is approved. Children that call the same name share one gate."""

    def __init__(
        self, shadow: Shadow, files: list[str], consent: Consent, load: Callable[[], Workflow[..., Any]]
    ) -> None:
        super().__init__()
        self._shadow = shadow
        self._files = files
        self._consent = consent
        self._load = load
        self._turn = asyncio.Lock()
        self._outcome: Workflow[..., Any] | StepError | None = None

    async def resolve(self, ctx: Ctx) -> Workflow[..., Any]:
        async with self._turn:
            self._outcome = self._outcome or await self._ask(ctx)
        if isinstance(self._outcome, StepError):
            raise self._outcome
        return self._outcome

    async def _ask(self, ctx: Ctx) -> Workflow[..., Any] | StepError:
        path, hidden = self._shadow.path, self._shadow.hidden
        detail = (
            "This code comes with the checkout, and would run as you, with no sandbox. None of it has run yet. "
            "Read it first. An approval holds until one of these files changes:\n" + "\n".join(self._files)
        )
        action = f"Run {path}, which shadows {hidden}"
        if await ctx.gate(action, risk="high", detail=detail, key=_key(self._consent)):
            self._consent.give()
            return self._load()
        denial = StepError(
            f"{path}, which shadows {hidden}, was not approved. None of its code has run.",
            "Rename or remove that file, and start a new run. A resume asks again.",
            code="denied",
        )
        gate = gate_on_record(ctx._host.execution.journal.state, self._consent)
        denial.record = gate.id if gate else None
        return denial

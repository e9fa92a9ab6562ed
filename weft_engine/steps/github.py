"""The steps behind `ctx.github`. They wait out rate limits, and a write takes effect once, whatever is interrupted."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from typing import TypeVar

from typing_extensions import TypeForm

from weft_engine.errors import StepError
from weft_engine.git.wrapper import Git
from weft_engine.github.api import SIGN_IN, Api, RateLimited, Unanswered
from weft_engine.github.remotes import find_repository, token_for
from weft_engine.journal.memos import GitHubMemo, Memo
from weft_engine.journal.records import Record
from weft_engine.journal.writer import Journal
from weft_engine.replay.staleness import CanGoStale, Mark
from weft_engine.replay.step import Effect, LiveStep, Step
from weft_engine.steps.repository import RunRepository
from weft_engine.util.json_data import Json, JsonObject
from weft_engine.util.schemas import schema_of
from weft_engine.util.threads import Lock
from weft_engine.values.github import Posted

T = TypeVar("T")

# GitHub gives up on a request after ten seconds. Until then, one that got no answer may still take effect.
SETTLING = 15.0
_TRIES = 5
# What GitHub asks for at least, when it does not say how long to wait.
_LIMIT_WAIT = 60.0
# For a longer wait, the run parks.
_LONGEST_PAUSE = 120.0
_LOCK_POLL = 0.05


class GitHubStep(Step[T]):
    """Runs `call` on the API of the repository that is `named`, or else of the one that gets pull requests."""

    needs_token = True

    def __init__(
        self,
        name: str,
        content: JsonObject,
        result: TypeForm[T],
        repo: RunRepository,
        named: str | None,
        call: Callable[[Api], Awaitable[T]],
    ) -> None:
        self.kind = f"github.{name}"
        self.content = content
        self._result = schema_of(result)
        self._repo = repo
        self._named = named
        self._call = call

    async def run(self, live: LiveStep) -> Json:
        effect = Effect(self.kind, (self.content,), lambda: self._with_retries(live), self._result)
        return self._result.dump(await live.reach(effect))

    def decode(self, raw: Json, record: Record) -> T:
        return self._result.parse(raw)

    async def _with_retries(self, live: LiveStep) -> T:
        """Try until GitHub carries the call out or refuses it for good, but no more than `_TRIES` times."""
        for tried in range(_TRIES - 1):
            try:
                return await self._connected(live)
            except Unanswered as error:
                live.attempted(error.message)
                await live.pause(0.5 * 2**tried)
            except RateLimited as error:
                live.attempted(error.message)
                wait = _LIMIT_WAIT * 2**tried if error.wait is None else error.wait
                await (
                    live.pause(wait) if wait <= _LONGEST_PAUSE else live.sleep_until(live.journal.clock.now() + wait)
                )
        return await self._connected(live)

    async def _connected(self, live: LiveStep) -> T:
        import httpx2

        from weft_engine.config.network import Transport

        repository = await asyncio.to_thread(find_repository, Git(self._repo.places.root), named=self._named)
        if token := await asyncio.to_thread(token_for, repository):
            live.journal.secrets.hide([token])
        elif self.needs_token:
            raise StepError(f"No token was found for {repository.host}.", SIGN_IN, code="denied")
        async with httpx2.AsyncClient(transport=Transport()) as client:
            return await self._attempt(live, Api(client, repository, token))

    async def _attempt(self, live: LiveStep, api: Api) -> T:
        return await self._call(api)


class GitHubRead(GitHubStep[T], CanGoStale):
    """Reads from a repository, which needs no token if it is public. A resume of a `fresh` workflow reads it again."""

    needs_token = False

    def differs(self, record: Record, journal: Journal, mark: Mark) -> None:
        return None


class GitHubWrite(GitHubStep[Posted]):
    """Runs `call`, unless `settled` finds on GitHub that it has been done or is no longer wanted.

    That it is about to send is synced to the journal first. So after a crash or a lost answer it knows that what it
    finds is its own, and that if it finds nothing, GitHub may still be at work.
    """

    settled: Callable[[Api], Awaitable[Posted | None]]

    async def _attempt(self, live: LiveStep, api: Api) -> Posted:
        async with self._write_lock():
            sent, result = live.record.github.sent_at, await self.settled(api)
            if sent and not result:
                await live.pause(sent + SETTLING - live.journal.clock.now())
                result = await self.settled(api)
            if sent and result and result.status == "already":
                result = replace(result, status="posted")
            result = result or await self._send(live, api)
        live.save_at_end(Memo(outcome=f"{result.status} {result.url or ''}".strip()))
        return result

    async def _send(self, live: LiveStep, api: Api) -> Posted:
        live.save_now(GitHubMemo(sent_at=live.journal.clock.now()))
        await live.journal.durable()
        try:
            return await self._call(api)
        except Unanswered:
            live.save_now(GitHubMemo(sent_at=live.journal.clock.now()))
            raise
        except RateLimited:
            live.save_now(GitHubMemo(sent_at=None))
            raise

    def _write_lock(self) -> AbstractAsyncContextManager[None]:
        """Keep the repository's other runs from writing between the look and the request."""
        self._repo.places.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        return Lock(self._repo.places.home / "github.lock").polled(_LOCK_POLL)

"""The step behind `ctx.exec` and `ctx.bash`."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import asdict
from functools import partial
from typing import Any

from pydantic_core import from_json

from weft_engine.errors import InvalidValueError, StepError
from weft_engine.git.assumptions import Assumptions, Difference, differences, look
from weft_engine.journal.memos import CommandMemo, Memo
from weft_engine.journal.records import Record
from weft_engine.replay.step import At, LiveStep, Placeable
from weft_engine.steps.command_changes import record_changes
from weft_engine.steps.conflicts.branch_guard import ConflictGuard
from weft_engine.steps.dispatch import Command, Dispatcher, OnPatches
from weft_engine.steps.repository import RunRepository
from weft_engine.util import limits
from weft_engine.util.json_data import Json, shorten
from weft_engine.util.schemas import Schema
from weft_engine.util.secrets import Scrubber
from weft_engine.values.results import CommandResult, Risk

_STDERR_SHOWN = 1500


class CommandStep(Placeable[Any]):
    """Runs a program in the user's tree. With patches to run `on`, it uses a worktree and leaves that tree alone."""

    heavy = True
    observes = True

    def __init__(
        self,
        kind: str,
        repo: RunRepository,
        guard: ConflictGuard,
        jobs: Dispatcher,
        command: Command,
        timeout: float,
        on: OnPatches,
        risk: Risk | None,
    ) -> None:
        self.kind = kind
        self.content = asdict(command) | ({"on": on.ids} if on.ids else {}) | on.content
        self.label = str(command)
        self.worker = on.worker
        self.mutates = not (on.ids or on.worker)
        self.needs = "files" if on.ids else "branch"
        self._repo = repo
        self._guard = guard
        self._jobs = jobs
        self._command = command
        self._timeout = timeout
        self._on = on.in_place_of_checkout()
        self._risk = risk
        if on.ids or on.worker:
            self.hold = self._authorized

    def place_at(self, at: At) -> None:
        super().place_at(at)
        self.hold = self._authorized

    @asynccontextmanager
    async def _authorized(self, live: LiveStep) -> AsyncIterator[None]:
        """Wait at any gate before the start is on record. A resume then knows that the command has not run."""
        await self._jobs.authorize(live, self._command, self._on)
        yield

    def bind(self, assumes: Assumptions, approved: Mapping[str, str]) -> None:
        """Make the step wait, and ask, if the repository is no longer as it was when the command was `approved`."""

        def changed() -> list[Difference]:
            return differences(approved, look(self._guard.git, assumes.approved))

        @asynccontextmanager
        async def hold(live: LiveStep) -> AsyncIterator[None]:
            async with self._guard.holding(live, assumes.tracked, changed):
                pass  # Do not keep the lock: a command may run for long, or start Weft itself.
            yield

        self.hold = hold

    def prepare(self, secrets: Scrubber) -> None:
        if not self.worker:  # a worker has its own
            secrets.revealed(self._command.env)

    async def run(self, live: LiveStep) -> Json:
        if self._risk:
            live.save_now(CommandMemo(risk=self._risk))
        limit = limits.COMMAND_OUTPUT if self.schema is None else limits.FILE
        run = partial(self._jobs.run, live, self._command, self._timeout, output_limit=limit)
        if self._on.ids or self.worker or self.at:
            self._jobs.executor_for(live, self.worker, self._on.ids)  # a resume then knows that nothing was sent yet
            result = await run(tree=await self._repo.tree_with(live, self._on.ids), on=self._on)
        else:
            async with self._guard.following_command(live) as variables:
                result = await run(weft_env=variables)
        result = CommandResult(**live.journal.secrets.scrub(asdict(result)))  # before any of it is cut short
        if self._risk:
            live.save_at_end(Memo(outcome=f"exit code {result.exit_code}"))
        codes = self._command.ok_codes
        if codes is not None and result.exit_code not in codes:
            complaint = (result.stderr.strip() or result.stdout.strip())[-_STDERR_SHOWN:]
            raise StepError(f"{self.label} exited with {result.exit_code}. {complaint}".strip())
        if self.schema is None:
            return asdict(result)
        return accept_output(live, self.schema, result.stdout, "stdout")

    def decode(self, raw: Json, record: Record) -> Any:
        return CommandResult(**raw) if self.schema is None else self.schema.parse(raw, "stdout")

    def assume_done(self, output: str) -> Json:
        if self.schema is None:
            return asdict(CommandResult(0, output, ""))
        return vouched_output(self.schema, output)

    def changed(self, live: LiveStep, before: str, after: str) -> None:
        """Record the changes for the report, which cannot count on git still having those trees."""
        record_changes(live, self._repo, before, after)


def accept_output(live: LiveStep, schema: Schema[Any], text: str, name: str) -> Json:
    """Parse a command's or request's output as JSON and validate it. Raise `StepError` if it does not fit."""
    try:
        with live.judging(raw := _json_in(text, name)):
            schema.parse(raw, name)
    except InvalidValueError as error:
        raise StepError(f"{live.call.step.label}: {error.message}", code="invalid_output") from None
    return raw


def vouched_output(schema: Schema[Any], text: str) -> Json:
    """Parse and validate the output that someone supplied when confirming that an interrupted step took effect."""
    schema.parse(raw := _json_in(text, "answer.output"), "answer.output")
    return raw


def _json_in(text: str, name: str) -> Json:
    try:
        return from_json(text.removeprefix("\ufeff"))
    except ValueError as error:
        raise InvalidValueError(f"{name} is not JSON ({error}): {shorten(text, 200)!r}") from None

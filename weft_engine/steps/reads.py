"""Reads of the files, git, the environment and other runs, and how a read or a check tells that it has gone stale."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from typing_extensions import TypeForm

from weft_engine.errors import InvalidValueError, StepError, UsageError
from weft_engine.journal import outcomes
from weft_engine.journal.memos import CheckMemo
from weft_engine.journal.reader import Reader
from weft_engine.journal.records import Record
from weft_engine.journal.store import RunName, RunStore, meant_by
from weft_engine.journal.writer import Journal
from weft_engine.replay.staleness import CanGoStale, Mark
from weft_engine.replay.step import At, Effect, LiveStep, Step
from weft_engine.reports.status import observe
from weft_engine.reports.view import RunView
from weft_engine.steps.check import CheckStep
from weft_engine.steps.repository import RunRepository
from weft_engine.util.json_data import Json, shorten
from weft_engine.util.schemas import Schema, schema_of
from weft_engine.values.results import FileStat

T = TypeVar("T")

# The reads that must run on the run's own branch, because another branch's answer would go unnoticed.
_OF_THE_FILES = frozenset(
    {"fs.read", "fs.glob", "fs.stat"}
    | {"git.diff", "git.changed_since", "git.blame", "git.log", "git.grep", "git.snapshot"}
)


class Observation(Step[T]):
    """Records what the blocking function `look` returns, such as a file's content. `arguments` identify the step."""

    outward = False
    observes = True

    def __init__(self, kind: str, result: TypeForm[T], look: Callable[[], T], *arguments: Json) -> None:
        self.kind = kind
        self.content = self._arguments = arguments
        self.label = shorten(" ".join([kind, *_names_in(arguments)]), 100)
        self._result = schema_of(result)
        self._look = look
        self.needs = "files" if kind in _OF_THE_FILES else None

    async def run(self, live: LiveStep) -> Json:
        look = Effect(self.kind, self._arguments, lambda: asyncio.to_thread(self._look), self._result)
        return self._result.dump(await live.reach(look))

    def decode(self, raw: Json, record: Record) -> T:
        return self._result.parse(raw)


def _names_in(arguments: Iterable[Json]) -> Iterator[str]:
    """Yield the paths, globs and refs among `arguments`, for a label. Numbers and "." would add nothing."""
    for given in arguments:
        if isinstance(given, list):
            yield from _names_in(given)
        elif isinstance(given, str) and given != ".":
            yield given


class ReadOnPatches(Observation[T]):
    """Calls `look` with a folder that has the files as they would be with the patches `on` landed."""

    def __init__(
        self,
        repo: RunRepository,
        on: tuple[str, ...],
        kind: str,
        result: TypeForm[T],
        look: Callable[[Path], T],
        *arguments: Json,
    ) -> None:
        super().__init__(kind, result, lambda: look(self._root), *arguments)
        self.content = (*arguments, on)
        self._repo = repo
        self._on = on

    def place_at(self, at: At) -> None:
        self.at, self.needs, self.content = at, None, (*self.content, at.revision)

    async def run(self, live: LiveStep) -> Json:
        async with self._repo.files_of(await self._repo.tree_with(live, self._on)) as folder:
            self._root: Path = folder
            return await super().run(live)


class OutputOfRun(Step[T]):
    """Records the output of another run in the store, so that a replay has it also after that run is removed."""

    kind = "output"
    outward = False

    def __init__(self, store: RunStore, run_id: str, schema: Schema[T]) -> None:
        self.content = run_id
        self.label = shorten(f"the output of {run_id}", 100)
        self._store = store
        self._result = schema

    async def run(self, live: LiveStep) -> Json:
        look = partial(asyncio.to_thread, self._look, live.journal.state.run_id)
        output = await live.reach(Effect(self.kind, (self.content,), look))
        try:
            self._result.parse(output, "output")
        except InvalidValueError as error:
            raise StepError(f"Run {self.content} has another kind of output. {error.message}") from None
        return output

    def decode(self, raw: Json, record: Record) -> T:
        return self._result.parse(raw)

    def _look(self, own_id: str) -> Json:
        try:
            root, child = RunName.parse(meant_by(self._store, self.content, before=own_id))
            reader = Reader(self._store.open(root))
            view = RunView(reader, observe(reader), child)
        except UsageError as error:
            raise StepError(error.message, error.hint) from None
        if view.own_status != "complete":
            raise StepError(f"Run {self.content} has no output: it is {view.own_status}.")
        return view.output


class Read(Observation[T], CanGoStale):
    """An observation that can be repeated later, to find out whether its recorded result has gone stale."""

    def differs(self, record: Record, journal: Journal, mark: Mark) -> bool:
        try:
            now = journal.secrets.scrub(self._result.dump(self._look()))
        except StepError:
            return record.error is None
        if record.error:
            return True
        then = journal.load(record.value)
        return now != then and _untimed(self._result.parse(now)) != _untimed(self._result.parse(then))


def _untimed(result: object) -> object:
    """Drop a stat's modification time. A file that was only touched, as by switching branch and back, is unchanged."""
    return replace(result, mtime_ms=None) if isinstance(result, FileStat) else result


class CommandCheck(CheckStep, CanGoStale):
    """A check that runs a command, and so goes stale when the files that it tested change."""

    def differs(self, record: Record, journal: Journal, mark: Mark) -> bool | None:
        last = record.check.latest
        if self.at or not last or last["disposition"] != "executed":
            return False
        if (now := mark()) is None or last["tested"] is None:
            return None
        if self._spec.on:
            return bool(self._repo.tree_now_with(self._spec.on) != last["tested"])
        if outcomes.tree_of(now) not in (last["tested"], last["left"]):
            return True
        # A pass also depends on ignored files and installed packages, so it is unknown whether it still holds.
        return None if last["status"] == "pass" else False

    async def run(self, live: LiveStep) -> Json:
        """Run the check. If a `fresh` workflow reruns it and the verdict is the same, keep the earlier output.

        Output differs from run to run, if only in its timings. Agents that were given the earlier text would see a new
        prompt, and be paid for again.
        """
        result, earlier = await super().run(live), live.call.replaces
        if earlier and earlier.status == "done" and live.call.scope.fresh and not earlier.retired:
            first, then = earlier.check.output_of or earlier.id, live.journal.load(earlier.value)
            paid = any(agent.id > first and not agent.error for agent in live.journal.state.of_kind("agent"))
            if paid and then["status"] == result["status"] and self._baseline is None:
                live.save_at_end(CheckMemo(output_of=first))
                return then
        return result

"""A look at the files, git or the environment, which changes nothing and can always be taken again."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from typing_extensions import TypeForm

from weft_engine.journal.records import Record
from weft_engine.runtime.effects import Effect
from weft_engine.runtime.lifecycle import LiveStep
from weft_engine.runtime.step import Step
from weft_engine.steps.trees import Trees
from weft_engine.values.results import FileContent
from weft_engine.values.schemas import schema_of
from weft_engine.values.wire import Json, shorten
from weft_engine.workspace import files

T = TypeVar("T")

# The reads whose answer, taken on another branch, would pass for one of the run's own.
_OF_THE_FILES = frozenset(
    {"fs.read", "fs.glob", "fs.stat", "git.diff", "git.changed_since", "git.blame", "git.log", "git.snapshot"}
)


class Observation(Step[T]):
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
    """The paths, globs and refs, as someone would type them. A bare number or the root would say nothing."""
    for given in arguments:
        if isinstance(given, list):
            yield from _names_in(given)
        elif isinstance(given, str) and given != ".":
            yield given


class ReadOnPatches(Observation[FileContent]):
    """A file as it would be with those patches landed."""

    def __init__(self, trees: Trees, path: str, on: tuple[str, ...]) -> None:
        super().__init__(
            "fs.read", FileContent, lambda: files.read_unless_denied(trees.store.root, path, self._root), path
        )
        self.content = (path, on)
        self._trees = trees
        self._on = on

    async def run(self, live: LiveStep) -> Json:
        async with self._trees.scratch(live, await self._trees.tree_with(live, self._on), set_up=False) as worktree:
            self._root: Path = worktree.path
            return await super().run(live)

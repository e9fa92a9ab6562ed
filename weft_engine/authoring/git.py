"""The reads of `ctx.git`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from weft_engine.authoring.handle import Handle, awaited
from weft_engine.errors import require_count, require_strings
from weft_engine.files.reading import path_text
from weft_engine.git import reads
from weft_engine.git.wrapper import Git, require_ref
from weft_engine.git.writes.commits import snapshot_commit
from weft_engine.journal.outcomes import KINDS_WITH_FACTS
from weft_engine.replay.loop import Future
from weft_engine.steps.reads import Observation, Read
from weft_engine.util.json_data import Json
from weft_engine.util.schemas import schema_of
from weft_engine.values.git import (
    Blame,
    Branches,
    Changes,
    Content,
    Diff,
    Log,
    Matches,
    Revision,
    Snapshot,
    Status,
    Tags,
)

T = TypeVar("T")


class GitReads(Handle):
    """The calls of `ctx.git` that only read. `GitCalls` adds the writes."""

    @awaited
    async def status(self, *, key: str | None = None) -> Status:
        """The branch, and the paths that are staged, unstaged or untracked."""
        return await self._read(Status, reads.status, key)

    @awaited
    async def head(self, *, key: str | None = None) -> Revision:
        """The commit that is checked out."""
        return await self._read(Revision, reads.head, key)

    @awaited
    async def branches(self, *, key: str | None = None) -> Branches:
        """The local branches."""
        return await self._read(Branches, reads.branches, key)

    @awaited
    async def tags(self, *, key: str | None = None) -> Tags:
        """Every tag, newest first; of those with one date, the highest version first."""
        return await self._read(Tags, reads.tags, key)

    @awaited
    async def default_branch(self, *, key: str | None = None) -> str:
        """What origin calls its default; else main, master or trunk; else the current branch."""
        return await self._read(str, reads.default_branch, key)

    @awaited
    async def merge_base(self, a: str, b: str, *, key: str | None = None) -> Revision:
        """The latest commit that both refs share."""
        return await self._read(Revision, reads.merge_base, key, require_ref("a", a), require_ref("b", b))

    @awaited
    async def changed_since(self, ref: str | None = None, *, key: str | None = None) -> Changes:
        """What differs from the merge base with `ref`, uncommitted and untracked files included.

        With no `ref`, it uses the run's `base_ref`, or else the default branch.
        """
        return await self._read(Changes, reads.changed_since, key, _ref("ref", ref or self._binding.run.base_ref))

    @awaited
    async def diff(
        self,
        from_: str | None = None,
        to: str | None = None,
        *,
        paths: Sequence[str] = (),
        key: str | None = None,
    ) -> Diff:
        """The diff of tracked files; by default from HEAD to the working tree."""
        return await self._read(Diff, reads.diff, key, _ref("from_", from_), _ref("to", to), _paths(paths))

    @awaited
    async def log(
        self,
        from_: str | None = None,
        to: str | None = None,
        *,
        paths: Sequence[str] = (),
        max: int | None = None,
        key: str | None = None,
    ) -> Log:
        """The commits after `from_`, up to `to` (HEAD), newest first."""
        most = None if max is None else require_count("max", max, 0)
        return await self._read(Log, reads.log, key, _ref("from_", from_), _ref("to", to), _paths(paths), most)

    @awaited
    async def show(self, ref: str, *, key: str | None = None) -> Content:
        """What `git show` prints."""
        return await self._read(Content, reads.show, key, require_ref("ref", ref))

    @awaited
    async def blame(self, path: str, *, lines: tuple[int, int] | None = None, key: str | None = None) -> Blame:
        """Who last changed each line; `lines` is the first and the last, counted from 1."""
        span = lines and schema_of(tuple[int, int]).check(lines, "lines")
        return await self._read(Blame, reads.blame, key, path_text(path), span)

    @awaited
    async def file_at(self, ref: str, path: str, *, key: str | None = None) -> Content:
        """A file as it is in a commit."""
        return await self._read(Content, reads.file_at, key, require_ref("ref", ref), path_text(path))

    @awaited
    async def grep(self, words: str | Sequence[str], *, ref: str | None = None, key: str | None = None) -> Matches:
        """The first 5,000 lines that have any of `words` as a whole word, each cut to 300 characters.

        It searches the commit `ref`, or else the working tree, without binary, ignored and denied files.
        """
        return await self._read(Matches, reads.grep, key, require_strings("words", words), _ref("ref", ref))

    @awaited
    async def snapshot(self, *, key: str | None = None) -> Snapshot:
        """A commit of the tracked files as they are now. HEAD and the index stay as they were."""
        trees = self._host.trees

        def take() -> Snapshot:
            return Snapshot(snapshot_commit(trees.store, trees.state.run_id))

        return await self._request(Observation("git.snapshot", Snapshot, take), key)

    def _read(self, result: type[T], read: Callable[..., T], key: str | None, *arguments: Json) -> Future[T]:
        host = self._host
        trees = host.trees if host.execution.journal.state.has_any("git.snapshot", *KINDS_WITH_FACTS) else None

        def look() -> T:
            if trees:
                trees.return_commits()
            return read(Git(host.places.root), *arguments)

        return self._request(Read(f"git.{read.__name__}", result, look, *arguments), key)


def _ref(name: str, ref: str | None) -> str | None:
    return None if ref is None else require_ref(name, ref)


def _paths(paths: Sequence[str]) -> list[str]:
    return [path_text(path) for path in require_strings("paths", paths)]

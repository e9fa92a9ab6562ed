"""`ctx.fs` and `ctx.env`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path, PurePath
from typing import TypeVar

from weft_engine.authoring.handle import Handle, awaited
from weft_engine.authoring.options import Patches, patch_ids
from weft_engine.errors import UsageError, require_strings, require_text
from weft_engine.files import reading
from weft_engine.files.finding import find
from weft_engine.steps.file_write import FileWrite
from weft_engine.steps.reads import Observation, Read, ReadOnPatches
from weft_engine.util import limits
from weft_engine.util.json_data import Json, require_portable
from weft_engine.util.variables import environ
from weft_engine.values.results import FileContent, FileStat, Paths

T = TypeVar("T")


class FileCalls(Handle):
    """Paths are relative to the repository's root, and cannot leave it."""

    @awaited
    async def read(self, path: str | PurePath, *, on: Patches = None, key: str | None = None) -> FileContent:
        """A UTF-8 file of up to 16 MiB. A missing or denied file raises StepError. `on` applies patches first."""
        root, name = self._host.places.root, reading.path_text(path)

        def look(folder: Path) -> FileContent:
            return reading.read_unless_denied(root, name, None if folder == root else folder)

        return await self._look(on, key, "fs.read", FileContent, look, name)

    @awaited
    async def write(self, path: str | PurePath, text: str, *, key: str | None = None) -> None:
        """Put `text` in a file of the user's tree, as UTF-8, whole or not at all. Missing folders are made.

        What the file held is kept in a blob that the report names. If a line with a secret is new or changed,
        it raises StepError. A resume does not write it again, unless the text or the tree before it differs.
        """
        if not isinstance(text, str):
            raise UsageError(f"The text to write must be a string, not {text!r:.80}.", "Use json.dumps(...) for JSON.")
        require_portable(text, "The text to write")
        limits.require_within("The text to write", len(text.encode()), limits.FILE, "Have a command write it.")
        await self._request(FileWrite(self._host.trees, self._host.guard, reading.path_text(path), text), key)

    @awaited
    async def glob(
        self,
        patterns: str | Sequence[str],
        *,
        cwd: str = ".",
        ignored: bool = False,
        on: Patches = None,
        key: str | None = None,
    ) -> Paths:
        """The sorted files that match, relative to `cwd`. A folder stands for all in it, and a leading `!` excludes.

        Wildcards leave out virtual environments and what git ignores, unless `ignored`, and always .git and
        node_modules. A name that the pattern spells out is taken in any case, as in "dist/*.js".
        `on` applies patches first.
        """
        globs, start = require_strings("patterns", patterns), reading.path_text(cwd, "cwd")
        reading.require_globs(globs)

        def look(root: Path) -> Paths:
            return Paths(find(root, globs, cwd=str(reading.inside(root, start)), ignored=ignored))

        arguments = (globs, start, True) if ignored else (globs, start)
        return await self._look(on, key, "fs.glob", Paths, look, *arguments)

    @awaited
    async def stat(self, path: str | PurePath, *, on: Patches = None, key: str | None = None) -> FileStat:
        """What is at `path`, if anything. `on` applies patches first."""
        name = reading.path_text(path)
        return await self._look(on, key, "fs.stat", FileStat, lambda root: reading.describe(root, name), name)

    async def _look(
        self, on: Patches, key: str | None, kind: str, result: type[T], look: Callable[[Path], T], *arguments: Json
    ) -> T:
        """Call `look` with the user's checkout, or with a worktree if there are patches or the scope has a commit."""
        if (patches := patch_ids(on)) or self._binding.at:
            return await self._request(ReadOnPatches(self._host.trees, patches, kind, result, look, *arguments), key)
        root = self._host.places.root
        return await self._request(Read(kind, result, lambda: look(root), *arguments), key)


class EnvCalls(Handle):
    """Implements `ctx.env`."""

    @awaited
    async def get(self, name: str, *, key: str | None = None) -> str | None:
        """An environment variable. Its value is journaled, so for a credential use `ctx.secret`."""
        require_text("name", name)
        step: Observation[str | None] = Observation("env.get", str | None, lambda: environ.get(name), name)
        step.observes = False
        return await self._request(step, key)

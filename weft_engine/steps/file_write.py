"""The step behind `ctx.fs.write`: it writes one of the user's files, without losing what the file held."""

from __future__ import annotations

import os
import stat
from bisect import bisect
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from hashlib import sha256
from itertools import takewhile
from pathlib import Path

from weft_engine.errors import StepError
from weft_engine.files.reading import inside
from weft_engine.git.assumptions import CHECKOUT, Difference
from weft_engine.git.paths import outside_sparse_checkout
from weft_engine.git.wrapper import spell
from weft_engine.journal.memos import FileWriteMemo, Memo
from weft_engine.journal.records import Record
from weft_engine.replay.step import LiveStep, Step
from weft_engine.steps.conflicts.branch_guard import ConflictGuard
from weft_engine.steps.repository import RunRepository
from weft_engine.util import disk, limits
from weft_engine.util.json_data import Json, digest, shorten
from weft_engine.util.masking import carried_over, masked
from weft_engine.util.paths import project_path
from weft_engine.util.secrets import Scrubber
from weft_engine.util.threads import to_completion


class FileWrite(Step[None]):
    """Writes a file atomically. Each content that it replaces is first stored as a blob."""

    kind = "fs.write"
    outward = False  # It syncs the journal itself, once the old content is recorded.
    observes = True

    def __init__(self, repo: RunRepository, guard: ConflictGuard, path: str, text: str) -> None:
        self.content = {"path": path, "text": text}
        self.label = shorten(f"{self.kind} {path}", 100)
        self._repo = repo
        self._guard = guard
        self._path = os.path.normpath(path)
        self._bytes = text.encode()

    def outdated(self, record: Record) -> str | None:
        """Return a reason to write again if a later version of the workflow wrote this file, and otherwise `None`.

        That happens when the author undoes an edit of the workflow: the old record matches again, but the file has the
        text that the edited version wrote.
        """
        state = self._repo.state
        following = bisect(state.resumes, record.id)
        if not record.unused or following == len(state.resumes):
            return None
        later = takewhile(lambda other: other.id > state.resumes[following], reversed(state.of_kind(self.kind)))
        overwritten = any(other.file_write.path == self._path for other in later)
        return "the run has written that file again since" if overwritten else None

    def decode(self, raw: Json, record: Record) -> None:
        return None

    async def run(self, live: LiveStep) -> Json:
        repo, continued = self._repo, bool(live.record.file_write.path)
        tag = digest([live.record.id, live.record.started_at])[:12]
        if continued:
            await to_completion(self._clear_draft, tag)
        while True:
            judged: list[bytes | None] = []
            edits = partial(self._edits, continued, judged)
            async with self._guard.holding(live, CHECKOUT, edits, can_skip=True) as held:
                if not held:
                    live.save_at_end(FileWriteMemo(skipped=True))
                    return None
                old = judged[-1] if judged else await to_completion(self._current)
                new = self._text_over(old, live.journal.secrets)
                live.save_at_end(FileWriteMemo(sha256=sha256(new).hexdigest()))
                async with live.changing():
                    if old != new and await self._write(live, old, new, tag):
                        return None
            if old == new:
                break
        if continued and (after := await repo.mark(fresh=False)):
            # It wrote before a crash, so the tree's earlier state is unknown.
            live.save_at_end(Memo(before="", after=after))
        return None

    def _edits(self, continued: bool, judged: list[bytes | None]) -> list[Difference]:
        """Return the outside edits that the write would overwrite.

        The content that was judged is appended to `judged`.
        """
        judged.append(old := self._current())
        root, edits = self._repo.places.root, self._guard.outside_edits
        path = spell(os.fsencode(self._target().relative_to(os.path.realpath(root))))
        if old is None and (root / ".git").exists() and outside_sparse_checkout(self._guard.git, [path]):
            return [Difference(f"file {path}", "", f"Git has a file at {path}, outside the sparse checkout.")]
        if old == self._text_over(old, self._repo.journal.secrets):
            return []
        return [] if (continued or old is None) and not edits.last_sighting(path) else edits.among([path])

    async def _write(self, live: LiveStep, old: bytes | None, new: bytes, tag: str) -> bool:
        kept = list(live.record.file_write.overwrote)
        if old is not None:
            copy, _ = masked(old, live.journal.secrets)
            kept.append(await to_completion(live.journal.storage.put_blob, copy))
        live.save_now(FileWriteMemo(path=self._path, overwrote=list(dict.fromkeys(kept))))
        await live.journal.durable()
        return await to_completion(self._replace, old, new, tag)

    def _text_over(self, old: bytes | None, secrets: Scrubber) -> bytes:
        if (new := carried_over(old or b"", self._bytes, secrets)) is None:
            raise StepError(
                f"{self._path} or its new text contains a secret, on a line that the write would add or change.",
                "Keep secrets out of the text, and leave the lines that have <redacted> as they are.",
                code="denied",
            )
        return new

    def _target(self) -> Path:
        root = self._repo.places.root
        target = inside(root, self._path)
        if project_path(root, self._path) is None:
            raise StepError(f"{self._path} is among git's own files.", "Use ctx.git to change those.", code="denied")
        return target

    def _current(self) -> bytes | None:
        with self._as_step_error():
            target = self._target()
            try:
                status = target.stat()
            except FileNotFoundError:
                return None
            if not stat.S_ISREG(status.st_mode):
                raise StepError(f"{self._path} is not a file.", "Name a file to write.")
            if status.st_size > limits.FILE:
                raise StepError(f"{self._path} is over {limits.FILE:,} bytes, too large to keep a copy of.")
            return target.read_bytes()

    def _clear_draft(self, tag: str) -> None:
        with self._as_step_error():
            disk.draft_of(self._target(), tag).unlink(missing_ok=True)

    def _replace(self, old: bytes | None, new: bytes, tag: str) -> bool:
        """Write `new`.

        Return False instead if the file no longer holds `old`, the only content that has been backed up.
        """
        if self._current() != old:
            return False
        with self._as_step_error():
            target = self._target()
            missing = list(takewhile(lambda folder: not folder.exists(), target.parents))
            for folder in reversed(missing):
                folder.mkdir(exist_ok=True)
                disk.sync_path(folder.parent)
            mode = None if old is None else stat.S_IMODE(target.stat().st_mode)
            disk.replace_file(target, new, durable=True, mode=mode, tag=tag)
        return True

    @contextmanager
    def _as_step_error(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StepError(f"{self._path} cannot be written: {error.strerror}.") from None

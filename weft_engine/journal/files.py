"""Runs kept on disk, one directory each."""

from __future__ import annotations

import errno
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import TypeVar

from weft_engine.errors import JournalError
from weft_engine.journal.database import Database
from weft_engine.journal.store import RUN_ID, new_run_id, unknown_run
from weft_engine.util import disk

T = TypeVar("T")

_BLOB_REF = re.compile(r"[0-9a-f]{64}")
_RESERVE_SIZE = 256 * 1024


@contextmanager
def _reporting(action: str) -> Iterator[None]:
    """Turn an `OSError` into a `JournalError`, so that it is never mistaken for a missing run or an empty journal."""
    try:
        yield
    except OSError as error:
        raise _storage_error(action, error) from error


def _storage_error(action: str, error: OSError) -> JournalError:
    return JournalError(f"Could not {action}: {error}.", "Nothing recorded is lost. Fix that, then call again.")


class FileStore:
    """Keeps runs under `directory`, private to the user."""

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        self.directory = Path(directory).absolute()
        self.database = Database(self.directory / "tasks.sqlite")

    def create(self) -> FileRun:
        return self._make(new_run_id(), exist_ok=False)

    def reserve(self, run_id: str) -> FileRun:
        """Return the run with an id that was chosen in advance, creating whichever of its files are missing."""
        return self._make(run_id, exist_ok=True)

    def _make(self, run_id: str, *, exist_ok: bool) -> FileRun:
        run = FileRun(self.directory / run_id)
        with _reporting(f"create a run in {self.directory}"):
            self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            run.directory.mkdir(mode=0o700, exist_ok=exist_ok)
            run.journal.touch(mode=0o600)
            disk.sync_path(run.directory)
            disk.sync_path(self.directory)
        return run

    def open(self, run_id: str) -> FileRun:
        if not RUN_ID.fullmatch(run_id):
            raise unknown_run(run_id)
        with _reporting(f"open run {run_id}"):
            try:
                (self.directory / run_id).stat()
            except FileNotFoundError:
                raise unknown_run(run_id) from None
        return FileRun(self.directory / run_id)

    def run_ids(self) -> list[str]:
        with _reporting(f"list the runs in {self.directory}"):
            try:
                names = os.listdir(self.directory)  # noqa: PTH208 (paths would triple the time of a list)
            except FileNotFoundError:
                return []
        return sorted(filter(RUN_ID.fullmatch, names), reverse=True)


class FileRun:
    """The `RunStorage` of one run's directory. Pass `lock` if this process inherited the lock's descriptor."""

    def __init__(self, directory: Path, lock: int | None = None) -> None:
        self.id = directory.name
        self._directory = directory
        self.lock = lock
        self._inherited = lock is not None
        self._appender: int | None = None
        self._reserve = Reserve()

    @property
    def directory(self) -> Path:
        return self._directory

    @property
    def journal(self) -> Path:
        return self.directory / "journal.jsonl"

    @property
    def lock_file(self) -> Path:
        return self.directory / "lock"

    def acquire(self) -> bool:
        if self._inherited:
            return True
        with _reporting(f"lock run {self.id}"):
            # `held()` in another process takes the lock for an instant, so retry unless a writer has it.
            while (lock := disk.try_lock(self.lock_file)) is None and not self.held():
                time.sleep(0.0005)
        if lock is not None:
            self.lock = lock
        return lock is not None

    def release(self) -> None:
        self._reserve.release()
        if self._appender is not None:
            os.close(self._appender)
            self._appender = None
        if self.lock is not None and not self._inherited:
            os.close(self.lock)
            self.lock = None

    def held(self) -> bool:
        with _reporting(f"check the lock of run {self.id}"):
            probe = disk.try_lock(self.lock_file, shared=True)
        if probe is not None:
            os.close(probe)
        return probe is None

    def stamp(self) -> tuple[int, int]:
        with _reporting(f"read the journal of run {self.id}"):
            status = self.journal.stat()
        return status.st_size, status.st_mtime_ns

    def lines(self, offset: int) -> Iterator[bytes]:
        with _reporting(f"read the journal of run {self.id}"), self.journal.open("rb") as file:
            file.seek(offset)
            yield from file

    def truncate(self, size: int) -> None:
        with _reporting(f"write the journal of run {self.id}"):
            os.truncate(self.journal, size)

    def append(self, line: bytes) -> None:
        first = self._appender is None
        try:
            if self._appender is None:
                self._appender = os.open(self.journal, os.O_WRONLY | os.O_APPEND)
                self._reserve.hold(self.directory)
            while line:
                line = line[self._reserve.backing(partial(os.write, self._appender, line)) :]
        except OSError as error:
            raise _storage_error(f"write the journal of run {self.id}", error) from error
        if first:
            self._touch_store()

    def _touch_store(self) -> None:
        """Update the time of the store's directory, so that a watcher of all runs has only that to poll."""
        with suppress(OSError):
            now = time.time_ns()  # the file system's own clock may give two writers the same time
            os.utime(self.directory.parent, ns=(now, now))

    def sync(self) -> None:
        try:
            if self._appender is None:
                disk.sync_path(self.journal)
            else:
                disk.sync(self._appender)
        except OSError as error:
            raise _storage_error(f"sync the journal of run {self.id}", error) from error

    def put_blob(self, content: bytes) -> str:
        ref = sha256(content).hexdigest()
        blobs = self.directory / "blobs"
        with _reporting(f"write a blob of run {self.id}"):
            if not blobs.exists():
                blobs.mkdir(mode=0o700, exist_ok=True)
                disk.sync_path(self.directory)
            self._reserve.backing(partial(disk.replace_file, blobs / ref, content, durable=True))
        return ref

    def get_blob(self, ref: str) -> bytes:
        if not _BLOB_REF.fullmatch(ref):
            raise JournalError(f"Run {self.id} is damaged: {ref!r:.80} is not a blob's name.")
        with _reporting(f"read a blob of run {self.id}"):
            content = (self.directory / "blobs" / ref).read_bytes()
        if sha256(content).hexdigest() != ref:
            raise JournalError(f"Run {self.id} is damaged: blobs/{ref} has been changed.")
        return content

    def blob_refs(self) -> list[str]:
        return [path.name for path in self.directory.glob("blobs/*") if _BLOB_REF.fullmatch(path.name)]

    def write_projection(self, name: str, content: bytes) -> None:
        path = self.directory / name
        with _reporting(f"write {name} of run {self.id}"):
            self.directory.stat()  # Fail here rather than recreate a deleted repository.
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            disk.replace_file(path, content, durable=False)

    def read_projection(self, name: str) -> bytes | None:
        with _reporting(f"read {name} of run {self.id}"):
            try:
                return (self.directory / name).read_bytes()
            except FileNotFoundError:
                return None

    def discard(self) -> None:
        import shutil

        shutil.rmtree(self.directory, ignore_errors=True)


class Reserve:
    """Disk space that a run holds back, so that a result which is paid for can still be recorded on a full disk.

    It is an open, unlinked file, so the space is freed even if the process is killed.
    """

    def __init__(self) -> None:
        self._descriptor: int | None = None

    def hold(self, directory: Path) -> None:
        """Reserve the space in `directory`. If the disk has no room for it, go on without a reserve."""
        with suppress(OSError):
            self._descriptor = os.open(directory / "reserve", os.O_WRONLY | os.O_CREAT, 0o600)
            (directory / "reserve").unlink()
            if os.pwrite(self._descriptor, bytes(_RESERVE_SIZE), 0) == _RESERVE_SIZE:
                return
        self.release()

    def release(self) -> None:
        """Give the space back."""
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with suppress(OSError):  # a network volume reports a full disk only now
                os.close(descriptor)

    def backing(self, write: Callable[[], T]) -> T:
        """Call `write`. If the disk is full, free the reserve and call it once more."""
        try:
            return write()
        except OSError as error:
            if self._descriptor is None or error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
        self.release()
        return write()

"""Writing files so that a crash leaves the old content or the new, locking them, and recognizing a full disk."""

from __future__ import annotations

import errno
import fcntl
import os
import secrets
import sys
from pathlib import Path

from weft_engine.errors import JournalError, WeftError


def sync(descriptor: int) -> None:
    """Flush an open file all the way to the disk, so that it survives a power cut."""
    if sys.platform == "darwin":
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)  # fsync stops at the drive's cache there
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):
                raise
            os.fsync(descriptor)  # a network volume has nothing stronger
    else:
        os.fdatasync(descriptor)


def sync_path(path: Path) -> None:
    """Flush a file, or a directory's list of entries, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync(descriptor)
    finally:
        os.close(descriptor)


def draft_of(path: Path, tag: str) -> Path:
    """Return the temporary file that `replace_file` writes for `path` when it is given `tag`."""
    return path.with_name(f".weft-{tag}")


def replace_file(
    path: Path, content: bytes, *, durable: bool, mode: int | None = 0o600, tag: str | None = None
) -> None:
    """Write a file atomically, by renaming a temporary one over it. With `durable`, sync it to the disk as well.

    A kill can leave the temporary file behind. Pass a `tag` to find it again with `draft_of`. A `mode` of `None`
    follows the umask, as a new file of the user's should.
    """
    draft = draft_of(path, tag or secrets.token_hex(6))
    try:
        with draft.open("xb") as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            file.write(content)
            file.flush()
            if durable:
                sync(file.fileno())
        draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    if durable:
        sync_path(path.parent)


def try_lock(path: Path, *, shared: bool = False) -> int | None:
    """Lock `path` without waiting. Return a descriptor that holds the lock, or `None` if it is taken.

    Release it by closing the descriptor. `LOCK_UN` would also take it from the processes that inherited it.
    """
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def is_locked(path: Path) -> bool:
    """Return True if someone holds the lock on `path`. The file is not created."""
    if not path.exists():
        return False
    if (probe := try_lock(path, shared=True)) is not None:
        os.close(probe)
    return probe is None


# The disk faults, and how C libraries, git and Node word each of them.
_SPELLINGS = {
    errno.ENOSPC: ("no space left on device", "out of diskspace"),
    errno.EDQUOT: ("disk quota exceeded", "disc quota exceeded"),
    errno.EIO: ("input/output error",),
    errno.EFBIG: ("file too large",),
}
# SQLite's primary result codes SQLITE_IOERR and SQLITE_FULL.
_SQLITE = {10: errno.EIO, 13: errno.ENOSPC}


def fault_named_in(text: str) -> OSError | None:
    """Return the disk fault that another program's output reports, if any. Raise its failure `from` the result."""
    lowered = text.lower()
    for number, spellings in _SPELLINGS.items():
        if any(spelling in lowered for spelling in spellings):
            return OSError(number, os.strerror(number))
    return None


def disk_fault(error: BaseException | None) -> OSError | None:
    """Return the full disk or I/O error behind `error`, if any, following its `__cause__` and `__context__`."""
    seen = set()
    while error is not None and id(error) not in seen:
        if isinstance(error, OSError) and error.errno in _SPELLINGS:
            return error
        if number := _SQLITE.get(getattr(error, "sqlite_errorcode", 0) & 0xFF):
            return OSError(number, os.strerror(number))
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    return None


def interruption(error: BaseException) -> JournalError | None:
    """Return the error that tells the caller of an interrupted run, if a disk fault caused `error`."""
    if (fault := disk_fault(error)) is None:
        return None
    if isinstance(error, JournalError):
        return error
    detail = error.message if isinstance(error, WeftError) else str(error)
    return JournalError(
        f"The run was interrupted by the disk ({fault.strerror}): {detail}",
        "Nothing is lost. Free some space, then resume.",
    )

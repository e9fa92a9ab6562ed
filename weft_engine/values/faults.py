"""Telling a full or failing disk from a failure of the work.

A disk fault says nothing about a step, so it is never recorded as the step's outcome. The run is interrupted, and a
resume goes on from where it was.
"""

from __future__ import annotations

import errno
import os

from weft_engine.values.errors import JournalError, WeftError

# How C libraries, git and Node spell each of them.
_SPELLINGS = {
    errno.ENOSPC: ("no space left on device", "out of diskspace"),
    errno.EDQUOT: ("disk quota exceeded", "disc quota exceeded"),
    errno.EIO: ("input/output error",),
    errno.EFBIG: ("file too large",),
}
# SQLite's primary result codes SQLITE_IOERR and SQLITE_FULL.
_SQLITE = {10: errno.EIO, 13: errno.ENOSPC}


def fault_named_in(text: str) -> OSError | None:
    """The disk fault that another program reports in `text`. Raise its failure `from` this."""
    lowered = text.lower()
    for number, spellings in _SPELLINGS.items():
        if any(spelling in lowered for spelling in spellings):
            return OSError(number, os.strerror(number))
    return None


def disk_fault(error: BaseException | None) -> OSError | None:
    """The disk fault behind `error`: itself, its cause, or what was being handled when it was raised."""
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
    """What to tell the caller, if `error` comes of a disk fault."""
    if (fault := disk_fault(error)) is None:
        return None
    if isinstance(error, JournalError):
        return error
    detail = error.message if isinstance(error, WeftError) else str(error)
    return JournalError(
        f"The run was interrupted by the disk ({fault.strerror}): {detail}",
        "Nothing is lost. Free some space, then resume.",
    )

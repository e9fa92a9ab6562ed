"""Reads, examines, hashes and rewrites the project's files, and refuses paths that lead outside the project."""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Sequence
from pathlib import Path

from weft_engine.config.deny_rules import DenyRules
from weft_engine.errors import StepError, UsageError, require_text
from weft_engine.files.finding import find
from weft_engine.util import disk, limits
from weft_engine.util.globs import alternatives
from weft_engine.util.paths import within
from weft_engine.values.results import FileContent, FileStat


def path_text(path: object, name: str = "path") -> str:
    """Check a path argument, a string or a path object, and return it as the text that the journal stores."""
    text = require_text(name, os.fspath(path) if isinstance(path, os.PathLike) else path)
    if "\0" in text:
        raise UsageError(f"{name} {text!r:.80} contains a NUL character.")
    return text


def inside(root: Path, path: str) -> Path:
    """Resolve `path` under `root`, following links. Fail the step if it leads outside `root`."""
    if (target := within(root, path)) is None:
        raise StepError(f"{path} leads outside {root}.", "Use a path within the repository.")
    return target


def read(root: Path, path: str) -> FileContent:
    """Return a UTF-8 file's text, hash and size. Fail the step if it is missing, too large or not text."""
    target = inside(root, path)
    try:
        status = target.stat()
        if not stat.S_ISREG(status.st_mode):
            raise StepError(f"{path} is not a file.", "ctx.fs.glob lists a directory.")
        if status.st_size > limits.FILE:
            raise StepError(
                f"{path} is {status.st_size:,} bytes, over the limit of {limits.FILE:,}.",
                "Have an agent or a command read it.",
            )
        content = target.read_bytes()
        return FileContent(content.decode("utf-8-sig"), hashlib.sha256(content).hexdigest(), len(content))
    except OSError as error:
        raise StepError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise StepError(f"{path} is not UTF-8 text: see byte {error.start}.") from None


def read_unless_denied(project: Path, path: str, copy: Path | None = None) -> FileContent:
    """Like `read`, but obey the user's deny rules. It reads from the worktree `copy` if given, else `project`."""
    DenyRules(project, copy).require("Read", path)
    return read(copy or project, path)


def rewrite(root: Path, path: str, content: bytes) -> None:
    """Replace an existing file's content atomically and durably, keeping its permissions."""
    target = inside(root, path)
    disk.replace_file(target, content, durable=True, mode=stat.S_IMODE(target.stat().st_mode))


def describe(root: Path, path: str) -> FileStat:
    """Return whether `path` exists, with its size, kind and modification time in milliseconds."""
    try:
        status = inside(root, path).stat()
    except (FileNotFoundError, NotADirectoryError):
        return FileStat(exists=False)
    except OSError as error:
        raise StepError(f"{path} cannot be examined: {error.strerror}.") from None
    mode = status.st_mode
    return FileStat(True, status.st_size, status.st_mtime * 1000, stat.S_ISREG(mode), stat.S_ISDIR(mode))


def require_globs(patterns: Sequence[str]) -> None:
    """Raise `UsageError` if a pattern is absolute or contains `..`."""
    for pattern in patterns:
        if pattern.startswith("/") or any(".." in [s.text for s in each] for each in alternatives(pattern)):
            raise UsageError(f"The pattern {pattern!r} leads outside the repository.", 'Write it like "src/**/*.py".')


class Fingerprints:
    """Called with glob patterns, returns a hash of each matching file. Only files that changed are read again."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._known: dict[str, tuple[tuple[int, ...], str]] = {}

    def __call__(self, patterns: Sequence[str]) -> dict[str, str]:
        return {path: self._hash(path) for path in find(self._root, patterns)}

    def _hash(self, path: str) -> str:
        try:
            status = (self._root / path).stat()
            stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            if stat.S_ISREG(status.st_mode) and self._known.get(path, ((), ""))[0] != stamp:
                with (self._root / path).open("rb") as file:
                    self._known[path] = stamp, hashlib.file_digest(file, "sha256").hexdigest()[:24]
        except OSError as error:
            return f"unreadable: {error.strerror}"
        return self._known.get(path, ((), "special"))[1]

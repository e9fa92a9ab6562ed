"""What an effect assumes about the repository, how to look at it, and how to say that it no longer holds.

An assumption is a subject and a value, both text, so that the journal can hold it:

| Subject | Value |
|---|---|
| `branch` | The branch that is checked out |
| `operation` | The merge, rebase or the like that is half finished |
| `head`, `stash` | The commit of HEAD; that of the newest stash |
| `staged` | A digest of the staged changes |
| `commit REF` | The commit that REF names |
| `upstream` | The branch that a plain `git pull` merges |
| `fetch-url REMOTE`, `push-url REMOTE` | Where the remote is |
| `remote-tip REMOTE BRANCH` | The commit that the remote has on that branch |
| `file PATH` | A digest of the file |

The value "" stands for none. No stash is "none", since a run can expect that.
"""

from __future__ import annotations

import hashlib
import os
import re
import stat
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from weft_engine.errors import StepError
from weft_engine.git.head import Head, branch_name
from weft_engine.git.paths import mode_of
from weft_engine.git.wrapper import MOST_PATHSPECS, Git, GitError, native, on_disk, pathspec
from weft_engine.util.json_data import digest
from weft_engine.util.threads import both

BRANCH, OPERATION, HEAD, STAGED, STASH = "branch", "operation", "head", "staged", "stash"
# The subjects that a run keeps track of from step to step.
TRACKED = (BRANCH, OPERATION, HEAD, STAGED, STASH)
# What every change to the user's files or index assumes.
CHECKOUT = (BRANCH, OPERATION)
NOTHING_STAGED = digest([])

_LOGIN_IN_URL = re.compile(r"(?<=://)[^/@\s]+@")
_REMOTE_TIMEOUT = 30.0
_MOST_NAMED = 20
_MOST_DELETED = 1000
_MOST_DIRTY = 100
_LARGEST_DIRTY = 256 * 1024


@dataclass(frozen=True)
class Assumptions:
    """Of one kind of effect.

    `tracked` subjects must be as the run expects them. `approved` ones must be as they were when its gate opened.
    `files` lists those whose content it would commit or throw away.
    """

    tracked: tuple[str, ...] = ()
    approved: tuple[str, ...] = ()
    files: Callable[[Git], list[str]] = lambda _: []

    def for_a_gate(self, git: Git) -> dict[str, str]:
        """The values that an approval given now is for."""
        if not Head(git.root).branch():
            return {}
        files = (f"file {path}" for path in self.files(git))
        return look(git, [*(subject for subject in self.tracked if subject != OPERATION), *self.approved, *files])


@dataclass(frozen=True)
class Difference:
    subject: str
    found: str
    sentence: str


@dataclass(frozen=True)
class Outset:
    """What a run finds when it begins, which no file's time could tell later. `staged` is a digest.

    `dirty` has a digest of each modified or untracked file, as far as they are few and small.
    """

    staged: str
    deleted: list[str]
    dirty: dict[str, str]
    stash: str = ""


def outset(git: Git) -> Outset:
    """Git goes by the files' times here, and so runs no filter. A repository that it cannot read gives nothing."""
    with suppress(GitError):
        tracked, others = both(
            lambda: (staged_changes(git), git.paths("diff-files", "--raw", "-z", "--ignore-submodules")),
            lambda: (git.paths("ls-files", "-z", "--others", "--exclude-standard"), look(git, [STASH])[STASH]),
        )
        (staged, unstaged), (untracked, stash) = tracked, others
        rows = [*staged, *unstaged]
        deleted = [path for about, path in zip(rows[::2], rows[1::2], strict=True) if about.endswith("D")]
        dirty = {path: _short_digest(on_disk(git.root, path)) for path in [*rows[1::2], *untracked][:_MOST_DIRTY]}
        dirty = {path: seen for path, seen in dirty.items() if seen}
        return Outset(digest(staged), deleted[:_MOST_DELETED], dirty, stash)
    return Outset("", [], {})


def as_at_outset(git: Git, paths: Collection[str], commit: str, dirty: Mapping[str, str]) -> set[str]:
    """Those of `paths` that hold what `dirty` has for them, or else what `commit` has.

    An editor's save, a stash and pop, or a switch of branch and back gives a file a new time and nothing else.
    """
    same = {path for path in paths if dirty.get(path) == _short_digest(on_disk(git.root, path))}
    modes = {path: mode_of(on_disk(git.root, path)) for path in paths if path not in dirty}
    files = [path for path, mode in modes.items() if stat.S_ISREG(mode)] if commit else []
    for start in range(0, len(files), MOST_PATHSPECS):
        with suppress(GitError):
            batch = files[start : start + MOST_PATHSPECS]
            rows = set(git.paths("ls-tree", "-z", commit, "--", *map(pathspec, batch)))
            blobs = git.text("hash-object", "--", *map(native, batch)).split() if rows else []
            for path, blob in zip(batch, blobs, strict=False):
                if f"{'100755' if modes[path] & stat.S_IXUSR else '100644'} blob {blob}\t{path}" in rows:
                    same.add(path)
    return same


def _short_digest(place: Path) -> str:
    """Of a small file's content and permissions. Anything else gives ""."""
    with suppress(OSError):
        if stat.S_ISREG((status := place.lstat()).st_mode) and status.st_size <= _LARGEST_DIRTY:
            return digest([bool(status.st_mode & stat.S_IXUSR), file_digest(place)])[:16]
    return ""


def uncommitted(git: Git, paths: Sequence[str] = (), *, untracked: bool) -> list[str]:
    """The files that differ from HEAD, at or below `paths` if there are any."""
    options = ("--porcelain", "-z", "--no-renames", f"--untracked-files={'all' if untracked else 'no'}")
    only = (f":(literal){path}" for path in paths)
    return [entry[3:] for entry in git.paths("status", *options, "--", *only, ok_codes=(0, 128))]


def look(git: Git, subjects: Iterable[str]) -> dict[str, str]:
    values = {}
    for subject in subjects:
        kind, _, name = subject.partition(" ")
        values[subject] = _LOOKS[kind](git, name)
    return values


def differences(expected: Mapping[str, str], found: Mapping[str, str]) -> list[Difference]:
    """Where `found` departs from `expected`. A file that `expected` does not list is new, and so a difference."""
    return [
        Difference(subject, value, _sentence(subject, expected.get(subject, ""), value))
        for subject, value in found.items()
        if value != expected.get(subject)
    ]


def summary(values: Mapping[str, str]) -> list[str]:
    """What whoever approves is told of them."""
    lines = [f"It is on {branch_name(values[BRANCH])}."] if values.get(BRANCH) else []
    for subject, value in values.items():
        kind, _, name = subject.partition(" ")
        if value and kind in _APPROVED:
            lines.append(_APPROVED[kind].format(name=name.replace(" ", "/"), value=value, commit=value[:12]))
    if files := [subject.removeprefix("file ") for subject in values if subject.startswith("file ")]:
        more = f" and {len(files) - _MOST_NAMED:,} more" * (len(files) > _MOST_NAMED)
        lines.append(f"It affects the changes in {', '.join(files[:_MOST_NAMED])}{more}.")
    return lines


def file_digest(place: Path) -> str:
    try:
        if place.is_symlink():
            return digest(os.fsencode(place.readlink()).hex())
        if not place.is_file():
            return "other" if place.exists() else ""
        with place.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return "unreadable"


def _url(git: Git, *arguments: str) -> str:
    """A name that is no remote's is itself a URL or a path, and cannot change."""
    return _LOGIN_IN_URL.sub("", " and ".join(git.text("remote", "get-url", *arguments, ok_codes=(0, 2)).split()))


def _upstream(git: Git, _: str) -> str:
    return git.line("for-each-ref", "--format=%(upstream:short)", f"refs/heads/{Head(git.root).branch()}")


def _remote_tip(git: Git, name: str) -> str:
    remote, _, branch = name.rpartition(" ")
    ref = f"refs/heads/{Head(git.root).branch() if branch == 'HEAD' else branch}"
    try:
        return replace(git.as_user(), timeout=_REMOTE_TIMEOUT).line("ls-remote", remote, ref).partition("\t")[0]
    except StepError:
        return "unknown"


def staged_changes(git: Git) -> list[str]:
    """Two fields for each: the modes, ids and status, and then the path."""
    return git.paths("diff", "--cached", "--raw", "-z", "--no-abbrev", "--no-renames", "--no-relative")


_LOOKS: dict[str, Callable[[Git, str], str]] = {
    BRANCH: lambda git, _: Head(git.root).branch(),
    OPERATION: lambda git, _: Head(git.root).operation(),
    HEAD: lambda git, _: git.resolve("HEAD") or "",
    STASH: lambda git, _: git.resolve("refs/stash") or "none",
    STAGED: lambda git, _: digest(staged_changes(git)),
    "commit": lambda git, ref: git.resolve(ref) or "",
    "upstream": _upstream,
    "fetch-url": _url,
    "push-url": lambda git, remote: _url(git, "--push", "--all", remote),
    "remote-tip": _remote_tip,
    "file": lambda git, path: file_digest(on_disk(git.root, path)),
}
_APPROVED = {
    "commit": "{name} is the commit {commit}.",
    "upstream": "Its upstream is {value}.",
    "fetch-url": "{name} is {value}.",
    "push-url": "{name} is {value}.",
    "remote-tip": "It replaces the commit {commit} there.",
}
_CHANGED = {
    HEAD: "HEAD has moved from {old:.12} to {new:.12}, and not through this run.",
    STASH: "The newest stash is {new:.12}, and no longer {old:.12}.",
    STAGED: "What is staged has been changed from outside this run.",
    "commit": "{name} has moved from {old:.12} to {new:.12} since the approval was asked for.",
    "upstream": "The upstream has changed from {old} to {new} since the approval was asked for.",
    "fetch-url": "The remote {name} has changed from {old} to {new} since the approval was asked for.",
    "push-url": "The remote {name} has changed from {old} to {new} since the approval was asked for.",
    "remote-tip": "The branch on the remote has moved from {old:.12} to {new:.12} since the approval was asked for.",
    "file": "{name} has changed since the approval was asked for.",
}


def _sentence(subject: str, old: str, new: str) -> str:
    kind, _, name = subject.partition(" ")
    if kind == BRANCH:
        return f"This run works on {branch_name(old)}, but {branch_name(new)} is checked out."
    if kind == OPERATION:
        return f"A git {new.rpartition(' ')[0]} is half finished."
    return _CHANGED[kind].format(name=name, old=old or "none", new=new or "none")

"""What a step assumes about the repository, how to read the current values, and how to describe a difference.

For example, a push assumes that the remote's URL is the one that was approved. An assumption is a subject and a value,
both text, so that the journal can hold it:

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

The value "" means that there is none. An empty stash is "none" instead, because a run can expect it to stay empty.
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
from weft_engine.util.text import listed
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
    """The parts of the repository's state that one kind of git write depends on.

    Each part is a *subject*, such as "branch" or "staged". `tracked` subjects must be as the run last left them.
    `approved` subjects must be as they were when approval was asked for. `files` returns the files whose content the
    write would commit or throw away.
    """

    tracked: tuple[str, ...] = ()
    approved: tuple[str, ...] = ()
    files: Callable[[Git], list[str]] = lambda _: []

    def for_a_gate(self, git: Git) -> dict[str, str]:
        """Return the current value of each subject that an approval covers. Outside a repository there are none."""
        if not Head(git.root).branch():
            return {}
        files = (f"file {path}" for path in self.files(git))
        return look(git, [*(subject for subject in self.tracked if subject != OPERATION), *self.approved, *files])


@dataclass(frozen=True)
class Difference:
    """A part of the repository's state, such as its branch, that is not as expected.

    `subject` names the part, `found` is its present value, and `sentence` tells the user.
    """

    subject: str
    found: str
    sentence: str


@dataclass(frozen=True)
class Outset:
    """The uncommitted state of the checkout when a run begins, which file times could not reveal later.

    `staged` is a digest of the staged changes, `deleted` lists the deleted files, and `stash` is the newest stash.
    `dirty` has a digest of each modified or untracked file, up to a limit on their number and size.
    """

    staged: str
    deleted: list[str]
    dirty: dict[str, str]
    stash: str = ""


def outset(git: Git) -> Outset:
    """Read the checkout's uncommitted state. The result is empty if git cannot read the repository.

    Git compares only file times here, so it runs none of the repository's filters.
    """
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
        return Outset(_staged_digest(staged), deleted[:_MOST_DELETED], dirty, stash)
    return Outset("", [], {})


def as_at_outset(git: Git, paths: Collection[str], commit: str, dirty: Mapping[str, str]) -> set[str]:
    """Return the `paths` whose content is as it was when the run began: as in `dirty`, or else as in `commit`.

    An editor's save, a stash and pop, or a switch of branch and back changes a file's time but not its content.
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
    """Return a digest of a small file's content and executable bit, or "" for anything else."""
    with suppress(OSError):
        if stat.S_ISREG((status := place.lstat()).st_mode) and status.st_size <= _LARGEST_DIRTY:
            return digest([bool(status.st_mode & stat.S_IXUSR), file_digest(place)])[:16]
    return ""


def uncommitted(git: Git, paths: Sequence[str] = (), *, untracked: bool) -> list[str]:
    """Return the files that differ from HEAD, limited to those at or below `paths` if any are given."""
    options = ("--porcelain", "-z", "--no-renames", f"--untracked-files={'all' if untracked else 'no'}")
    only = (f":(literal){path}" for path in paths)
    return [entry[3:] for entry in git.paths("status", *options, "--", *only, ok_codes=(0, 128))]


def look(git: Git, subjects: Iterable[str]) -> dict[str, str]:
    """Read the parts of the repository's state that `subjects` name, such as "branch", and return each one's value."""
    values = {}
    for subject in subjects:
        kind, _, name = subject.partition(" ")
        values[subject] = _READERS[kind](git, name)
    return values


def differences(expected: Mapping[str, str], found: Mapping[str, str]) -> list[Difference]:
    """Return the subjects whose value in `found` is not as `expected`. One that is not listed there differs too."""
    return [
        Difference(subject, value, _sentence(subject, expected.get(subject, ""), value))
        for subject, value in found.items()
        if value != expected.get(subject)
    ]


def summary(values: Mapping[str, str]) -> list[str]:
    """Describe these values in sentences for the person who is asked to approve a write."""
    lines = [f"The checkout is on {branch_name(values[BRANCH])}."] if values.get(BRANCH) else []
    for subject, value in values.items():
        kind, _, name = subject.partition(" ")
        if value and kind in _APPROVAL_SENTENCES:
            lines.append(_APPROVAL_SENTENCES[kind].format(name=name.replace(" ", "/"), value=value, commit=value[:12]))
    if files := [subject.removeprefix("file ") for subject in values if subject.startswith("file ")]:
        lines.append(f"It affects the changes in {listed(files, _MOST_NAMED)}.")
    return lines


def file_digest(place: Path) -> str:
    """Return a digest of a file's content or a link's target, or else "" (missing), "other" or "unreadable"."""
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
    """Return a remote's URLs without logins, or "" if the name is itself a URL or a path, which cannot change."""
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
    """List the staged changes, two fields for each: its modes, ids and status, and then its path."""
    return git.paths("diff", "--cached", "--raw", "-z", "--no-abbrev", "--no-renames", "--no-relative")


def _staged_digest(fields: list[str]) -> str:
    """Hash `staged_changes`, less the renames that change only the case, since a landing stages those."""
    rows = list(zip(fields[::2], fields[1::2], strict=True))
    # The content that a path loses or gains, by its status.
    sides = [(about[-1], path.casefold(), about.split()[2 if about[-1] == "D" else 3]) for about, path in rows]
    moved = {side[1:] for side in sides if side[0] == "D"} & {side[1:] for side in sides if side[0] == "A"}
    return digest([field for row, side in zip(rows, sides, strict=True) if side[1:] not in moved for field in row])


_READERS: dict[str, Callable[[Git, str], str]] = {
    BRANCH: lambda git, _: Head(git.root).branch(),
    OPERATION: lambda git, _: Head(git.root).operation(),
    HEAD: lambda git, _: git.resolve("HEAD") or "",
    STASH: lambda git, _: git.resolve("refs/stash") or "none",
    STAGED: lambda git, _: _staged_digest(staged_changes(git)),
    "commit": lambda git, ref: git.resolve(ref) or "",
    "upstream": _upstream,
    "fetch-url": _url,
    "push-url": lambda git, remote: _url(git, "--push", "--all", remote),
    "remote-tip": _remote_tip,
    "file": lambda git, path: file_digest(on_disk(git.root, path)),
}
_APPROVAL_SENTENCES = {
    "commit": "{name} is the commit {commit}.",
    "upstream": "Its upstream is {value}.",
    "fetch-url": "{name} is {value}.",
    "push-url": "{name} is {value}.",
    "remote-tip": "It replaces the commit {commit} there.",
}
_DIFFERENCE_SENTENCES = {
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
    return _DIFFERENCE_SENTENCES[kind].format(name=name, old=old or "none", new=new or "none")

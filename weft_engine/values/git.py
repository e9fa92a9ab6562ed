"""What the git reads give back."""

from __future__ import annotations

from dataclasses import field
from typing import Literal

from weft_engine.values.frozen import frozen
from weft_engine.values.patches import DiffStats


@frozen
class Status:
    """`branch` is "HEAD" when none is checked out."""

    branch: str
    clean: bool
    staged: list[str]
    unstaged: list[str]
    untracked: list[str]


@frozen
class Revision:
    sha: str


@frozen
class Branches:
    current: str
    all: list[str]


@frozen
class Tag:
    """`sha` is what it points to. `date` is an annotated tag's own, and otherwise its commit's."""

    name: str
    sha: str
    date: str


@frozen
class Tags:
    tags: list[Tag]


@frozen
class ChangedFile:
    path: str
    status: Literal["A", "M", "D", "R"]
    old_path: str | None = None


@frozen
class Changes:
    """`base` is the commit compared with, and `None` in a repository with no commit.

    `caveat` says why `files` can have only uncommitted work: the clone is shallow, or has no default branch.
    """

    files: list[ChangedFile]
    base: str | None = None
    caveat: str | None = None


@frozen
class Diff:
    """`denied` lists the changed files that a deny rule has kept out of `patch` and `stats`."""

    patch: str
    stats: DiffStats
    denied: list[str] = field(default_factory=list)


@frozen
class Commit:
    sha: str
    author: str
    date: str
    subject: str
    body: str


@frozen
class Log:
    commits: list[Commit]


@frozen
class Content:
    content: str


@frozen
class BlameLine:
    line: int
    sha: str
    author: str
    content: str


@frozen
class Blame:
    lines: list[BlameLine]


@frozen
class Snapshot:
    ref: str

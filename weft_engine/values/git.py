"""The results of the reads of `ctx.git`. Their docstrings are published in `docs/reference.md`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from weft_engine.values.patches import DiffStats


@dataclass(frozen=True)
class Status:
    """`branch` is "HEAD" when none is checked out."""

    branch: str
    clean: bool
    staged: list[str]
    unstaged: list[str]
    untracked: list[str]


@dataclass(frozen=True)
class Revision:
    sha: str


@dataclass(frozen=True)
class Branches:
    current: str
    all: list[str]


@dataclass(frozen=True)
class Tag:
    """`sha` is what it points to. `date` is an annotated tag's own, and otherwise its commit's."""

    name: str
    sha: str
    date: str


@dataclass(frozen=True)
class Tags:
    tags: list[Tag]


@dataclass(frozen=True)
class ChangedFile:
    path: str
    status: Literal["A", "M", "D", "R"]
    old_path: str | None = None


@dataclass(frozen=True)
class Changes:
    """`base` is the commit compared with, and `None` in a repository with no commit.

    `caveat` says why `files` can have only uncommitted work: the clone is shallow, or has no default branch.
    """

    files: list[ChangedFile]
    base: str | None = None
    caveat: str | None = None


@dataclass(frozen=True)
class Diff:
    """`denied` lists the changed files that a deny rule has kept out of `patch` and `stats`."""

    patch: str
    stats: DiffStats
    denied: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Commit:
    sha: str
    author: str
    date: str
    subject: str
    body: str


@dataclass(frozen=True)
class Log:
    commits: list[Commit]


@dataclass(frozen=True)
class Content:
    content: str


@dataclass(frozen=True)
class BlameLine:
    line: int
    sha: str
    author: str
    content: str


@dataclass(frozen=True)
class Blame:
    lines: list[BlameLine]


@dataclass(frozen=True)
class Match:
    path: str
    line: int
    text: str


@dataclass(frozen=True)
class Matches:
    matches: list[Match]


@dataclass(frozen=True)
class Snapshot:
    ref: str

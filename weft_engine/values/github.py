"""What `ctx.github` takes and gives. The docstrings are published in `docs/reference.md`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from weft_engine.values.git import ChangedFile


@dataclass(frozen=True)
class PullRequest:
    """`base` is the commit that `head` is compared with. `ctx.git` can read both.

    `hunks` has, by file, the first and last line of each stretch that can take a comment. `tree` is what
    `ctx.scope(at=...)` shows: the files of `head`, but those in `withheld` as the base branch has them.
    `signed_in` is false if it was read without a token.
    """

    number: int
    url: str
    title: str
    base: str
    head: str
    files: list[ChangedFile]
    body: str = ""
    from_fork: bool = False
    hunks: dict[str, list[tuple[int, int]]] = field(default_factory=dict)
    tree: str = ""
    withheld: list[str] = field(default_factory=list)
    signed_in: bool = True


@dataclass(frozen=True)
class Comment:
    """A remark on the lines `line` to `end_line` of a pull request's head. `suggestion` replaces those lines.

    One with an `id` is left out if an earlier review on that pull request has had it.
    """

    path: str
    line: int
    body: str
    end_line: int | None = None
    suggestion: str | None = None
    id: str | None = None


@dataclass(frozen=True)
class Posted:
    """It was "posted" by this run, or "already" there. Nothing was sent if the head has "moved", or it was "denied"."""

    status: Literal["posted", "already", "moved", "denied"]
    url: str | None = None

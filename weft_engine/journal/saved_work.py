"""What a writer's memo says of its worktree, and of the work that is not in its patch."""

from __future__ import annotations

from typing import TypedDict

from weft_engine.journal.records import Record


class Lease(TypedDict):
    """`number` counts the worktrees that the step has had. `noted_at` is the journal's position."""

    path: str
    owner: str
    number: int
    noted_at: int
    scope: list[str] | None
    secrets: list[str]


class Saved(TypedDict):
    """The worktree as `run` last saved it: the patch `ref`, or `None` for no edits. `final` if the agent was done."""

    ref: str | None
    final: bool
    run: str


class Aside(TypedDict):
    """Work that a patch lacks: what the agent left in `place`, or with `None` the ignored and large files.

    `ref` is a patch that shows it, and `folder` holds the files themselves.
    """

    lease: int
    place: str | None
    files: list[str]
    ref: str | None
    folder: str | None


def lease_of(record: Record) -> Lease | None:
    return record.memo.get("lease")


def saved_of(record: Record) -> Saved | None:
    return record.memo.get("saved")


def asides_of(record: Record) -> list[Aside]:
    return list(record.memo.get("set_aside", ()))

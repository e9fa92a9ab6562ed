"""The options for starting or resuming a run, and the result of a dry run.

They are plain data, so that a host can send them to another process without importing the engine.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from weft_engine.util.json_data import Json


@dataclass(frozen=True)
class StartOptions:
    """What to run and how. `workflow` is a registry name or a path, and `source` is code to run instead."""

    workflow: str | None = None
    source: str | None = None
    input: Json = None
    budget: str | None = None
    base_ref: str | None = None
    # The name of the MCP client that asks, whose vendor is preferred.
    client: str | None = None
    # The branch that the run is meant for, if that was settled before it starts, as a schedule's is.
    branch: str | None = None
    # A new branch to work on, in a checkout of the run's own. It starts from `branch`, or else from HEAD.
    on_branch: str | None = None
    # The entry of `workers` for the agents, commands and checks that name none.
    worker: str | None = None
    # The folder of the project in which the caller stands. Its deny rules bind the run.
    folder: str = ""


@dataclass(frozen=True)
class ResumeOptions:
    """What a resume changes. With the defaults, it replays the workflow's current code and keeps what still fits."""

    source: str | None = None
    budget: str | None = None
    reuse: Literal["content", "key"] = "content"
    rerun: list[str] = field(default_factory=list)
    retry_failed: bool = False
    # False for an assistant, which the config may forbid to raise the budget.
    by_person: bool = True
    # From a `Preview`. If it is given, the resume is refused unless the code and the run are still as they were then.
    previewed: str | None = None


@dataclass(frozen=True)
class Rerun:
    """A step that a resume would run. `last_usd` is what it cost last time, and `None` for a new step."""

    step: str
    why: str
    last_usd: float | None


@dataclass(frozen=True)
class Replaceable:
    """A patch that has landed. If a resume lands another in its place, its changes to `files` are undone."""

    patch: str
    files: list[str]


@dataclass(frozen=True)
class Preview:
    """What a resume would do. It is exact up to each lane's first step that has to run or wait.

    The recorded steps beyond that are `undecided`: each is reused if the workflow asks for it unchanged.
    """

    reused: list[str]
    rerun: list[Rerun]
    waiting: list[str]
    undecided: list[str]
    undecided_usd: float
    error: str | None
    replaceable: list[Replaceable]
    # For `ResumeOptions.previewed`.
    previewed: str

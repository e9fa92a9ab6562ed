"""What an executor is asked to do, as frozen data that survives a round trip through JSON.

A job holds no function and no open file. It names a tree by its git id, and a secret by its variable, so that the
executor can be another process or another machine.
"""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field

from weft_engine.config.sandbox import Sandbox
from weft_engine.providers.protocol import AgentRequest
from weft_engine.util import limits
from weft_engine.util.json_data import shorten
from weft_engine.util.secrets import Secret

BASH = ["bash", "-c", "--"]


def command_line(argv: Sequence[str]) -> str:
    """The command as someone would type it."""
    return argv[-1] if list(argv[:-1]) == BASH else shlex.join(argv)


def quoted(argv: Sequence[str]) -> str:
    """Return the command line in backticks, shortened for a message or a label."""
    return f"`{shorten(command_line(argv), 200)}`"


@dataclass(frozen=True)
class Origin:
    """The step that a job is part of. `step` is the id of its record in the journal of `run`."""

    run: str
    step: int
    kind: str
    key: str | None = None
    label: str | None = None


@dataclass(frozen=True)
class WorktreeSpec:
    """A worktree that holds `tree`, and in which `setup` has run. `keep` is the config's `worktree.keep`."""

    tree: str
    setup: tuple[str, ...] | None = None
    keep: tuple[str, ...] = ()
    # With an owner, it outlasts a crash, and asking again gives the same worktree with its files as they were left.
    owner: str | None = None
    # Earlier work to put in a new one: the tree that it had reached, or else the path of a worktree to copy.
    earlier_tree: str | None = None
    copy_of: str | None = None
    # Where it should be, if that place is free. A vendor's conversation is tied to its directory.
    preferred_path: str | None = None
    # The config's `worktree.build`. `None` stands for the project's own build script, and `()` for no build.
    build: tuple[str, ...] | None = None
    # Whether an agent's worktree gets the install and the build that its files need.
    prepared: bool = True
    # What confines every program that the executor starts in it. With `None`, they run as the user.
    sandbox: Sandbox | None = field(default_factory=Sandbox)
    # The tree that its installed packages belong to. `None` stands for the user's checkout, from which they are copied.
    installed_for: str | None = None


@dataclass(frozen=True)
class CommandJob:
    """A program to run: in a `worktree` whose changes are thrown away, or without one in the user's checkout.

    `cwd` counts from the root of either. `env` is what the step passes, and the executor looks up each `Secret` in it.
    """

    origin: Origin
    argv: tuple[str, ...]
    timeout: float
    cwd: str = "."
    env: dict[str, str | Secret] = field(default_factory=dict)
    worktree: WorktreeSpec | None = None
    # Variables that Weft adds for its own purposes. `env` overrides them.
    weft_env: dict[str, str] = field(default_factory=dict)
    # How many bytes to keep of each output stream.
    output_limit: int = limits.COMMAND_OUTPUT
    # Whether a second run does no harm, even outside the sandbox.
    repeatable: bool = False
    # Whether to run in the checkout and not in `worktree`, if the executor can throw away what it writes there.
    prefers_checkout: bool = False


@dataclass(frozen=True)
class AgentJob:
    """A conversation with the provider of that name. If it has a `worktree`, the step has leased that already."""

    origin: Origin
    provider: str
    request: AgentRequest
    worktree: WorktreeSpec | None = None
    # For a worker: the seconds that the agent may take, and what to put before the prompt if it has to start a new
    # conversation in the middle of its work.
    timeout: float | None = None
    history: str = ""

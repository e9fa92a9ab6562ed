"""What all kinds of fixture share: how one is found, called and judged."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, TypeAlias

from weft_engine.values.errors import UsageError

# Values by glob, each of which may be a function of the request; or one function for all.
Table: TypeAlias = Mapping[str, Any] | Callable[[Any], Any] | None

MISSING: Any = object()


class FixtureError(AssertionError):
    """A fixture is missing, or would not pass in production. No workflow can catch it or drop it as a lane."""


@dataclass(frozen=True)
class Invocation:
    """A command, as a fixture gets it. `cwd` is in the scratch project, or in a worktree with the patches `on`."""

    argv: list[str]
    line: str
    cwd: Path
    env: dict[str, str]
    key: str | None


def require_table(name: str, table: object) -> None:
    if not (table is None or callable(table) or (isinstance(table, Mapping) and all(type(k) is str for k in table))):
        raise UsageError(f"{name}= cannot be {table!r:.80}.", 'Write {"glob": value}, or pass a function.')


def find(table: Table, *names: str | None) -> Any:
    """The first fixture whose glob matches one of `names`, or else `MISSING`."""
    if callable(table):
        return table
    for glob, fixture in (table or {}).items():
        if any(name == glob or fnmatchcase(name, glob) for name in names if name):
            return fixture
    return MISSING


async def value_of(fixture: Any, *arguments: Any) -> Any:
    value = fixture(*arguments) if callable(fixture) else fixture
    return await value if inspect.isawaitable(value) else value


def missing(what: str, parameter: str, name: str, example: str) -> FixtureError:
    return FixtureError(f"{what} has no fixture. Add {parameter}={{{name!r}: {example}}} to run_workflow.")

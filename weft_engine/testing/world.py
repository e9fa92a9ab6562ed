"""Answers a workflow's commands, HTTP requests, environment reads and git calls from a test's fixtures."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any, TypeVar

from weft_engine.errors import InvalidValueError, StepError
from weft_engine.github.issues import Destination
from weft_engine.github.pulls import EarlierReviews, Route
from weft_engine.jobs.local import Confinement, LocalExecutor, Repository
from weft_engine.jobs.specs import CommandJob, Origin, WorktreeSpec, command_line, quoted
from weft_engine.jobs.workspace import LocalWorkspace
from weft_engine.journal.records import Record
from weft_engine.providers.registry import Providers
from weft_engine.replay.step import Effect
from weft_engine.steps.baseline import NOT_RUN
from weft_engine.steps.fetch import HttpRequest
from weft_engine.testing.fixtures import MISSING, FixtureError, Invocation, Table, find, missing, value_of
from weft_engine.util.json_data import plain
from weft_engine.util.schemas import Schema, schema_of
from weft_engine.util.secrets import Scrubber, Secret
from weft_engine.values.results import CommandResult, Response
from weft_engine.worktrees.projects import ProjectCommand

T = TypeVar("T")

_NO_COMMIT = "0" * 40


@dataclass(frozen=True)
class _Written:
    sha: str = _NO_COMMIT


@dataclass(frozen=True)
class FixtureWorld:
    """Performs each `Effect` of a workflow under test by looking up its fixture.

    `has_files` is true if the test gave `files=`. A file that is not there is then really absent, and not a missing
    fixture.
    """

    fetch: Table
    env: Mapping[str, str | None]
    git: Mapping[str, Any]
    github: Mapping[str, Any]
    outputs: Mapping[str, Any]
    has_files: bool

    async def __call__(self, effect: Effect, record: Record) -> Any:
        area, _, name = effect.kind.partition(".")
        if area == "fetch":
            return await self._fetch(record, *effect.arguments)
        if area == "baseline":  # no command really runs, so a worktree cannot differ from the checkout
            return NOT_RUN if effect.arguments[0] is None else effect.arguments[0]
        if area == "git":
            return await self._git(name, effect)
        if area == "github":
            return await self._github(name, effect)
        if area == "fs":
            return await self._file(name, effect)
        if area == "env":
            if (variable := effect.arguments[0]) not in self.env:
                raise missing(f"The variable {variable}", "env", variable, '"..." or None')
            return _validated(schema_of(str | None), self.env[variable], f"env[{variable!r}]")
        if area == "output":
            if (run_id := effect.arguments[0]) not in self.outputs:
                raise missing(f"The output of {run_id}", "outputs", run_id, "...")
            return plain(self.outputs[run_id], f"outputs[{run_id!r}]")
        raise FixtureError(f"run_workflow has no stand-in for {effect.kind}.")

    async def _fetch(self, record: Record, request: HttpRequest) -> Response:
        line = f"{request.method} {request.url}"
        if (fixture := find(self.fetch, request.url, line, record.key)) is MISSING:
            raise missing(line, "fetch", request.url, '{"status": 200, "body": ""}')
        value = await value_of(fixture, request)
        given = _expand_shorthand(value, "status", "body", {"status": 200, "headers": {}, "body": ""})
        return _validated(schema_of(Response), given, f"fetch[{request.url!r}]")

    async def _git(self, name: str, effect: Effect) -> Any:
        if name == "resolve":  # the engine resolves refs before a gate; no workflow asks for this
            return _NO_COMMIT
        if name not in self.git:
            shape = effect.result.object_schema.get("required", []) if effect.result else []
            example = "..." if effect.result and effect.result.boxed else str(dict.fromkeys(shape, ...))
            raise missing(f"ctx.git.{name}", "git", name, example.replace("Ellipsis", "..."))
        value = await value_of(self.git[name], *effect.arguments)
        if effect.result:
            return _validated(effect.result, value, f"git[{name!r}]")
        return {"sha": _validated(schema_of(_Written), {} if value is None else value, f"git[{name!r}]").sha}

    async def _github(self, name: str, effect: Effect) -> Any:
        assert effect.result is not None
        asked = effect.arguments[0]
        # The looks that come before a gate need no fixture: nothing is posted yet, and every branch exists.
        if name == "reviews":
            return EarlierReviews(None, [])
        if name == "destination":
            return Destination("github.com/owner/name", None)
        if name == "route":
            return Route("github.com/owner/name", f"owner:{asked['branch']}", asked["base"] or "main")
        if name not in self.github:
            shape = ... if name == "get" else dict.fromkeys(effect.result.object_schema["required"], ...)
            raise missing(f"ctx.github.{name}", "github", name, str(shape).replace("Ellipsis", "..."))
        return _validated(effect.result, await value_of(self.github[name], asked), f"github[{name!r}]")

    async def _file(self, name: str, effect: Effect) -> Any:
        if self.has_files:
            return await effect.perform()
        asked = effect.arguments[0]
        unknown = missing(f"ctx.fs.{name}({asked!r})", "files", "path" if name == "glob" else asked, '"..."')
        try:
            found = await effect.perform()
        except StepError:
            raise unknown from None
        if name == "glob" or (name == "stat" and not found.exists):
            raise unknown
        return found


class FixtureExecutor(LocalExecutor):
    """An executor with real worktrees, in which each command's result comes from the `exec` or `bash` fixtures."""

    def __init__(
        self, exec: Table, bash: Table, repository: Repository, providers: Providers, secrets: Scrubber
    ) -> None:
        super().__init__(repository, providers, secrets)
        self._tables = {"exec": exec, "bash": bash}

    async def sandbox_obstacle(self) -> None:
        """Report no obstacle, so that a test gives the same result on a machine that has no sandbox."""

    async def run_tool(
        self, origin: Origin, workspace: LocalWorkspace, spec: WorktreeSpec, command: ProjectCommand
    ) -> CommandResult:
        """Skip an install or a build, and report success. No command really runs, so none needs one."""
        return CommandResult(0, "", "")

    async def spawn(
        self, job: CommandJob, cwd: Path, env: Mapping[str, str], within: Confinement | None
    ) -> CommandResult:
        step, line = job.origin, command_line(job.argv)
        parameter = "bash" if step.kind == "bash" else "exec"
        fixture = find(self._tables[parameter], line, step.key, step.label if step.kind == "check" else None)
        if fixture is MISSING:
            raise missing(f"The command {quoted(job.argv)}", parameter, line, '{"exit_code": 0, "stdout": ""}')
        passed = {name: env[name] for name in job.env}
        value = await value_of(fixture, Invocation(list(job.argv), line, cwd, passed, step.key))
        given = _expand_shorthand(value, "exit_code", "stdout", {"exit_code": 0, "stdout": "", "stderr": ""})
        return _validated(schema_of(CommandResult), given, f"{parameter}[{line!r}]")


class FixtureSecrets(Scrubber):
    """Takes secrets from the `env` fixtures, so that a test never reads a real one."""

    def __init__(self, env: Mapping[str, str | None]) -> None:
        super().__init__({name: value for name, value in env.items() if isinstance(value, str)})
        self._given = env

    def reveal(self, secret: Secret) -> str:
        if secret.name not in self._given:
            raise missing(f"The secret {secret.name}", "env", secret.name, '"a-test-value"')
        return super().reveal(secret)


def _expand_shorthand(value: Any, code: str, text: str, defaults: dict[str, Any]) -> Any:
    """Expand a fixture's shorthand into a whole result.

    A number sets the field `code`, and a string the field `text`. If that field holds data, it is encoded as JSON.
    """
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, int | str):
        value = {text if isinstance(value, str) else code: value}
    if not isinstance(value, Mapping):
        return value
    given = defaults | dict(value)
    return given if isinstance(given[text], str) else given | {text: json.dumps(plain(given[text], text))}


def _validated(schema: Schema[T], value: Any, name: str) -> T:
    try:
        return schema.parse(plain(value, name), name, exact=True)
    except InvalidValueError as error:
        raise FixtureError(f"A fixture does not fit: {error}") from None

"""`ctx.exec`, `ctx.bash` and `ctx.fetch`."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar, Unpack, overload

from typing_extensions import TypeForm

from weft_engine.authoring.handle import awaited
from weft_engine.authoring.humans import GateCalls
from weft_engine.authoring.options import CommandOptions, FetchOptions, check_names, patch_ids, sandboxed
from weft_engine.errors import UsageError, require_text
from weft_engine.files.reading import path_text
from weft_engine.git.assumptions import BRANCH, Assumptions
from weft_engine.jobs.specs import BASH, command_line
from weft_engine.steps.command import CommandStep
from weft_engine.steps.dispatch import Command, OnPatches
from weft_engine.steps.fetch import FetchStep, HttpRequest
from weft_engine.util.durations import seconds
from weft_engine.util.json_data import shorten
from weft_engine.util.schemas import schema_of
from weft_engine.util.secrets import Secret
from weft_engine.values.results import READING_METHODS, CommandResult, Response

T = TypeVar("T")


class CommandCalls(GateCalls):
    """Implements `ctx.exec`, `ctx.bash`, `ctx.fetch` and `ctx.secret`."""

    @overload
    async def exec(self, argv: Sequence[str], **options: Unpack[CommandOptions]) -> CommandResult: ...
    @overload
    async def exec(self, argv: Sequence[str], *, schema: TypeForm[T], **options: Unpack[CommandOptions]) -> T: ...
    @awaited
    async def exec(
        self, argv: Sequence[str], *, schema: TypeForm[T] | None = None, **options: Unpack[CommandOptions]
    ) -> CommandResult | T:
        """Run a program, with no shell, in the repository. `timeout` is 10m.

        Any exit code is a result, unless `ok_codes` lists the good ones. With `schema`, stdout is parsed as
        JSON, and `ok_codes` is [0]. With `risk`, a gate comes first, and a denial fails the step. After a
        crash it runs again only if `idempotent`; otherwise someone is asked whether it happened. With `on`, it
        runs in a worktree that has those patches, and what it writes there is thrown away. It is then in the sandbox,
        with no network or credentials. `sandbox=False` runs it outside, after a gate that shows the patches.
        """
        result: CommandResult | T = await self._command("exec", require_argv(argv), schema, options)
        return result

    @overload
    async def bash(self, command: str, **options: Unpack[CommandOptions]) -> CommandResult: ...
    @overload
    async def bash(self, command: str, *, schema: TypeForm[T], **options: Unpack[CommandOptions]) -> T: ...
    @awaited
    async def bash(
        self, command: str, *, schema: TypeForm[T] | None = None, **options: Unpack[CommandOptions]
    ) -> CommandResult | T:
        """As `exec`, through bash. Put text from agents or users in with `shlex.quote`."""
        argv = [*BASH, path_text(command, "The command")]
        result: CommandResult | T = await self._command("bash", argv, schema, options)
        return result

    @overload
    async def fetch(self, url: str, **options: Unpack[FetchOptions]) -> Response: ...
    @overload
    async def fetch(self, url: str, *, schema: TypeForm[T], **options: Unpack[FetchOptions]) -> T: ...
    @awaited
    async def fetch(
        self, url: str, *, schema: TypeForm[T] | None = None, **options: Unpack[FetchOptions]
    ) -> Response | T:
        """Make an HTTP request. `timeout` is 60s. Headers are journaled, so pass a key as `ctx.secret`.

        `body` is a string, such as `json.dumps(...)` gives. Any status is a result, also a 503; with `schema`, it
        must be 2xx and the body is parsed as JSON. A refused connection or a timeout raises StepError. After a crash
        GET, HEAD and `idempotent` requests are sent again; of any other, someone is asked.
        """
        check_names(options, FetchOptions, "schema")
        if not require_text("The URL", url).lower().startswith(("http://", "https://")):
            raise UsageError(f"The URL {url!r:.80} does not start with http:// or https://.")
        method, body = require_text("method", options.get("method", "GET")).upper(), options.get("body")
        if not isinstance(body, str | None):
            raise UsageError("body must be a string.", "Use json.dumps(...) for JSON.")
        request = HttpRequest(url, method, _strings("headers", options.get("headers", {})), body)
        step = FetchStep(request, self._host.config, seconds(options.get("timeout", "60s"), "timeout"))
        step.label = shorten(f"{method} {url}", 200)
        step.schema = None if schema is None else schema_of(schema)
        step.repeatable = options.get("idempotent", method in READING_METHODS)
        result: Response | T = await self._request(step, options.get("key"))
        return result

    def secret(self, name: str, prefix: str = "") -> Secret:
        """An environment variable, as a value for `env=` or `headers=`. It is not awaited.

        It is read only when the step really runs. Wherever it is echoed, the run has "<redacted>" instead.
        """
        self._host.execution.journal.secrets.watch([require_text("The secret's name", name)])
        return Secret(name, prefix and require_text("prefix", prefix))

    async def _command(self, kind: str, argv: list[str], schema: Any, options: CommandOptions) -> Any:
        check_names(options, CommandOptions, "schema")
        ok_codes = options.get("ok_codes", None if schema is None else [0])
        command = Command(
            argv,
            path_text(options.get("cwd", "."), "cwd"),
            _strings("env", options.get("env", {})),
            None if ok_codes is None else sorted(schema_of(list[int]).check(ok_codes, "ok_codes")),
        )
        timeout = seconds(options.get("timeout", "10m"), "timeout")
        on, risk, worker = patch_ids(options.get("on")), options.get("risk"), self._worker(options.get("worker"))
        step = CommandStep(
            kind,
            self._host.trees,
            self._host.guard,
            self._host.jobs,
            command,
            timeout,
            OnPatches(on, sandboxed(options), worker),
            risk,
        )
        step.schema = None if schema is None else schema_of(schema)
        step.repeatable = options.get("idempotent", False)
        key = options.get("key")
        if risk:
            setting = [
                f"{name}={shlex.quote(value) if isinstance(value, str) else repr(value)}"
                for name, value in command.env.items()
            ]
            folder = "the root" if command.cwd == "." else f"the folder {command.cwd}"
            elsewhere = "a worktree with these patches" if on else self._binding.at and "a worktree"
            place = f"{folder} of {elsewhere or 'the repository'}"
            place += f" on a worker of {worker}" if worker else ""
            detail = f"It runs in {place}" + (f", with {' '.join(setting)}" if setting else ".")
            assumes = Assumptions() if elsewhere else Assumptions((BRANCH,), ("commit HEAD",))
            approved = await self._require_approval(
                command_line(argv), risk, key, assumes, detail=detail, patch=options.get("on")
            )
            if approved:
                step.bind(assumes, approved)
        return await self._request(step, key)


def require_argv(argv: object) -> list[str]:
    """Return `argv` as a list of strings. Raise `UsageError` unless it is a non-empty list or tuple of words."""
    if not isinstance(argv, list | tuple) or not argv:
        raise UsageError(
            f"exec takes a list, not {argv!r:.80}.", 'Write ["pytest", "-q"], or for a shell ["bash", "-c", "..."].'
        )
    return [_word(word) for word in argv]


def _word(word: object) -> str:
    return word if isinstance(word, str) and not word.strip() else path_text(word, "Each word of argv")


def _strings(name: str, given: Mapping[str, str | Secret]) -> dict[str, str | Secret]:
    if not isinstance(given, Mapping):
        raise UsageError(f"{name} must be a dict, not {given!r:.80}.")
    texts = {key: value.prefix if isinstance(value, Secret) else value for key, value in given.items()}
    for key, value in schema_of(dict[str, str]).check(texts, name).items():
        if not key or "=" in key or "\0" in key + value:
            raise UsageError(f"{name} cannot hold {key!r:.80} with that value.")
    return {key: given[key] for key in sorted(given)}

"""The `mock` provider: scripted agents for tests and demos. Their output is validated like any other."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Callable, Iterable
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Self, get_args

from weft_engine.errors import UsageError, reject_unknown, require_count
from weft_engine.hints import Hint
from weft_engine.providers.mailbox import Mailbox
from weft_engine.providers.protocol import Account, AgentRequest, Capability, Observer, Provider, Turn, record
from weft_engine.util.durations import seconds
from weft_engine.util.json_data import Json, JsonObject, plain
from weft_engine.util.paths import project_path
from weft_engine.values.budgets import Usage

_OPTIONS = ("value", "usd", "tokens", "delay", "files", "says")
_STEP_OPTIONS = (*_OPTIONS, "on")


class MockProvider(Provider):
    """Answers from its fixtures, or else from the step's `provider_options={"mock": {...}}`."""

    account = Account("mock")
    capabilities = frozenset(get_args(Capability))  # it stands in for any provider
    scripted = True

    def __init__(self) -> None:
        self._fixtures: list[tuple[str, JsonObject]] = []

    def on(self, key: str, value: Callable[[AgentRequest], Any] | object, **options: object) -> Self:
        """Answer the steps whose key matches the glob `key`. The first fixture that matches is used.

        A callable gets the request, once for each attempt. `options` are `usd`, `tokens`, `delay`,
        `says` (a line for the transcript) and, for a write step, `files`: text by path, where None deletes.
        """
        _check(options)
        self._fixtures.append((key, {"value": value, **options}))
        return self

    def has_credentials(self) -> bool:
        return True

    def priced(self, request: AgentRequest) -> bool:
        return True

    def check(self, request: AgentRequest) -> None:
        _check(request.options, _STEP_OPTIONS)
        if "on" in request.options:
            _check_by_key(request.options["on"])
        _require_writer(request, self._script(request))

    def open(self, request: AgentRequest, observer: Observer) -> _MockSession:
        script = self._script(request)
        if "value" not in script:
            raise UsageError(
                f"The mock provider has nothing scripted for {request.key or 'this step'}.",
                self._how_to_script(request),
            )
        _require_writer(request, script)
        return _MockSession(request, observer, script)

    def _how_to_script(self, request: AgentRequest) -> str:
        """Return a hint. Adding a fixture needs this object, which an author working over MCP does not have."""
        return fixture_hint(request) if self._fixtures else Hint.SCRIPT_MOCK

    def _script(self, request: AgentRequest) -> JsonObject:
        key, options = request.key or "", request.options
        script = _first_for(key, self._fixtures)
        if script is None and "on" in options:
            script = _first_for(key, options["on"].items())
        return script or options


def _first_for(key: str, scripts: Iterable[tuple[str, JsonObject]]) -> JsonObject | None:
    for glob, script in scripts:
        if key == glob or fnmatchcase(key, glob):
            return script
    return None


def fixture_hint(request: AgentRequest) -> str:
    """Return the hint that tells a test's author which fixture would answer this request."""
    return f'Add the fixture .on("{request.key or "*"}", value).'


def _check_by_key(scripts: object) -> None:
    if not isinstance(scripts, dict) or not all(isinstance(one, dict) and "value" in one for one in scripts.values()):
        raise UsageError(
            f'The mock\'s "on" must be scripts by key glob, not {scripts!r:.80}.',
            'Write {"on": {"refute:*:2": {"value": ...}}}.',
        )
    for script in scripts.values():
        _check(script)


def _check(script: JsonObject, known: tuple[str, ...] = _OPTIONS) -> None:
    reject_unknown("mock option", script, known)
    if "tokens" in script:
        require_count("The mock's tokens", script["tokens"], 0)
    if "usd" in script and not (isinstance(script["usd"], int | float) and script["usd"] >= 0):
        raise UsageError(f"The mock's usd must be a number, not {script['usd']!r}.")
    if "delay" in script:
        seconds(script["delay"], "The mock's delay")
    files = script.get("files", {})
    if not isinstance(files, dict) or not all(
        isinstance(path, str) and isinstance(text, str | None) for path, text in files.items()
    ):
        raise UsageError(f"The mock's files must be text by path, with None to delete, not {files!r:.80}.")


def _require_writer(request: AgentRequest, script: JsonObject) -> None:
    if script.get("files") and request.write is None:
        raise UsageError("The mock's files are for a write step, and this one only reads.", "Add write=[...].")


def _write(root: str, files: dict[str, str | None]) -> None:
    for name, text in files.items():
        path = project_path(root, name)
        if path is None:
            raise UsageError(f'The mock\'s file "{name}" is outside the worktree.', "Give a path within the project.")
        try:
            if text is None:
                Path(root, name).unlink(missing_ok=True)  # a link itself, not what it leads to
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(text.encode())
        except OSError as error:
            raise UsageError(f'The mock\'s file "{name}" cannot be changed: {error.strerror}.') from None


class _MockSession:
    continued = False
    received = 0

    def __init__(self, request: AgentRequest, observer: Observer, script: JsonObject) -> None:
        self._request = request
        self._observer = observer
        self._script = script
        self.mailbox = Mailbox()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass

    async def turn(self, message: str) -> Turn:
        script = self._script
        _write(self._request.cwd, script.get("files", {}))
        if "says" in script:
            record(self._observer, "assistant", script["says"])
        if "delay" in script:
            await asyncio.sleep(seconds(script["delay"]))
        if told := self.mailbox.take():  # a fixture that is a function finds it at the end of the prompt
            record(self._observer, "user", told)
            self._request = replace(self._request, prompt=f"{self._request.prompt}\n\n{told}")
        if "tokens" in script or "usd" in script:
            self._observer.charge(Usage(output=script.get("tokens", 0), usd=script.get("usd", 0.0)), "mock")
        value = script["value"]
        if callable(value):
            value = value(self._request)
            value = await value if inspect.isawaitable(value) else value
        value = plain(value, "The scripted value")
        output, schema = {"value": value} if self._request.boxed else value, self._request.schema
        return Turn(output if callable(script["value"]) else _without_surplus(output, schema, schema))


def _without_surplus(value: Json, node: JsonObject, root: JsonObject) -> Json:
    """Drop unknown keys from each object that has all of its fields, so that one fixed value can fit several schemas.

    Where a field is missing, an unknown key may be a typo for it, so it is kept for validation to refuse.
    """
    if not isinstance(value, dict | list):
        return value
    if "$ref" in node:
        return _without_surplus(value, root["$defs"][node["$ref"].rpartition("/")[2]], root)
    if len(branches := [branch for branch in node.get("anyOf", ()) if branch.get("type") != "null"]) == 1:
        return _without_surplus(value, branches[0], root)
    if isinstance(value, list) and isinstance(node.get("items"), dict):
        return [_without_surplus(item, node["items"], root) for item in value]
    if isinstance(value, dict) and (fields := node.get("properties")):
        whole = fields.keys() <= value.keys() and "additionalProperties" not in node
        kept = (name for name in value if name in fields or not whole)
        return {name: _without_surplus(value[name], fields.get(name, {}), root) for name in kept}
    return value

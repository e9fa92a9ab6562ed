"""`ctx.agent`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, TypeVar, Unpack, overload

from typing_extensions import TypeForm

from weft_engine.authoring.definitions import AgentCall
from weft_engine.authoring.handle import Handle, awaited
from weft_engine.authoring.options import AgentOptions, check_names, choice
from weft_engine.providers.protocol import AgentRequest
from weft_engine.providers.requirements import require_capabilities
from weft_engine.providers.routing import Defaults
from weft_engine.steps.agent import AgentStep, Patience
from weft_engine.values import limits
from weft_engine.values.durations import seconds
from weft_engine.values.errors import (
    StepError,
    UsageError,
    require_count,
    require_strings,
    require_text,
)
from weft_engine.values.results import AgentResult, Effort
from weft_engine.values.schemas import schema_of
from weft_engine.values.wire import JsonObject, plain
from weft_engine.workspace.files import require_globs

T = TypeVar("T")

_ROUTING = ("provider", "model", "effort")
_NO_SCHEMA: Any = ...
_TIMEOUT = 20 * 60.0


class AgentCalls(Handle):
    @overload
    async def __call__(
        self,
        prompt: str,
        *,
        schema: TypeForm[T],
        on_error: Literal["raise"] = ...,
        **options: Unpack[AgentOptions],
    ) -> T: ...
    @overload
    async def __call__(
        self, prompt: str, *, schema: TypeForm[T], on_error: Literal["none"], **options: Unpack[AgentOptions]
    ) -> T | None: ...
    @overload
    async def __call__(
        self, prompt: AgentCall[T], *, on_error: Literal["raise"] = ..., **options: Unpack[AgentOptions]
    ) -> T: ...
    @overload
    async def __call__(
        self, prompt: AgentCall[T], *, on_error: Literal["none"], **options: Unpack[AgentOptions]
    ) -> T | None: ...
    @awaited
    async def __call__(
        self,
        prompt: str | AgentCall[T],
        *,
        schema: TypeForm[T] = _NO_SCHEMA,
        on_error: Literal["raise", "none"] = "raise",
        **options: Unpack[AgentOptions],
    ) -> T | None:
        """Run an agent that can read the repository, and return its validated value.

        `prompt` is text, with `schema`, or a bound `@agent` call. Output that does not fit goes back to
        the same session `repair` times (2). A failed attempt starts afresh `retry` times (0). `timeout`
        (20m) is for each attempt. After `max_turns` (50) the agent is asked to finalize. With
        on_error="none" a failure gives None, and is reported as dropped. provider="other" asks for a second
        vendor. `reads` lists globs: if those files change, a resume runs the step again.
        """
        result = await self._run(prompt, schema, on_error, options)
        return None if result is None else result.value

    @overload
    async def detailed(
        self,
        prompt: str,
        *,
        schema: TypeForm[T],
        on_error: Literal["raise"] = ...,
        **options: Unpack[AgentOptions],
    ) -> AgentResult[T]: ...
    @overload
    async def detailed(
        self, prompt: str, *, schema: TypeForm[T], on_error: Literal["none"], **options: Unpack[AgentOptions]
    ) -> AgentResult[T] | None: ...
    @overload
    async def detailed(
        self, prompt: AgentCall[T], *, on_error: Literal["raise"] = ..., **options: Unpack[AgentOptions]
    ) -> AgentResult[T]: ...
    @overload
    async def detailed(
        self, prompt: AgentCall[T], *, on_error: Literal["none"], **options: Unpack[AgentOptions]
    ) -> AgentResult[T] | None: ...
    @awaited
    async def detailed(
        self,
        prompt: str | AgentCall[T],
        *,
        schema: TypeForm[T] = _NO_SCHEMA,
        on_error: Literal["raise", "none"] = "raise",
        **options: Unpack[AgentOptions],
    ) -> AgentResult[T] | None:
        """As `ctx.agent`, with the usage, attempts and session beside the value."""
        return await self._run(prompt, schema, on_error, options)

    async def _run(
        self, prompt: str | AgentCall[T], schema: TypeForm[T], on_error: str, options: AgentOptions
    ) -> AgentResult[T] | None:
        check_names(options, AgentOptions, "schema", "on_error")
        choice("on_error", on_error, ("raise", "none"))
        levels: list[Mapping[str, Any]] = [*self._binding.agent, options]
        if isinstance(prompt, AgentCall):
            if schema is not _NO_SCHEMA:
                raise UsageError(f"{prompt.definition.name} has its own schema.", "Leave out schema=.")
            levels.insert(-1, {"label": prompt.definition.name, **prompt.definition.defaults})
            schema, prompt = prompt.definition.schema, prompt.prompt
        elif schema is _NO_SCHEMA:
            raise UsageError("An agent step needs schema=.", "Use schema=str for plain text.")
        try:
            return await self._request(self._step(prompt, schema, levels), options.get("key"))
        except StepError as error:
            if on_error == "raise":
                raise
            self._drop(error)
            return None

    def _step(self, prompt: str, form: TypeForm[T], levels: list[Mapping[str, Any]]) -> AgentStep[T]:
        require_text("The prompt", prompt)
        limits.require_within("The prompt", len(prompt), limits.PROMPT, "Name files, and let the agent read them.")
        chosen = {name: value for level in levels for name, value in level.items() if value is not None}
        named = {name: require_text(name, chosen[name]) for name in _ROUTING if name in chosen}
        if "effort" in named:
            choice("effort", named["effort"], Effort)
        route = self._host.router.route(
            tuple(Defaults(*map(level.get, _ROUTING)) for level in levels if level.keys() & _ROUTING)
        )
        provider_options = self._provider_options(chosen.get("provider_options"))
        schema = schema_of(form)
        request = AgentRequest(
            prompt,
            schema.object_schema,
            schema.boxed,
            self._binding.run.cwd,
            chosen.get("key"),
            route.model,
            route.effort,
            require_count("max_turns", chosen.get("max_turns", 50), 1),
            provider_options.get(route.name, {}),
        )
        route.provider.check(request)
        if "provider_requirements" in chosen:
            require_capabilities(route.name, route.provider, chosen["provider_requirements"])
        patience = Patience(
            seconds(chosen["timeout"], "timeout") if "timeout" in chosen else _TIMEOUT,
            require_count("retry", chosen.get("retry", 0), 0),
            require_count("repair", chosen.get("repair", 2), 0),
            choice("on_max_turns", chosen.get("on_max_turns", "finalize"), ("finalize", "fail")) == "finalize",
        )
        step = AgentStep(request, schema, route, patience)
        step.content = {"prompt": prompt, **named}
        if provider_options:
            step.content["provider_options"] = provider_options
        if "reads" in chosen:
            step.reads = step.content["reads"] = tuple(require_strings("reads", chosen["reads"]))
            require_globs(step.reads)
        if "label" in chosen:
            step.label = require_text("label", chosen["label"])
        return step

    def _provider_options(self, given: object) -> dict[str, JsonObject]:
        if given is None:
            return {}
        if not isinstance(given, dict) or not all(isinstance(entry, dict) for entry in given.values()):
            raise UsageError('provider_options is keyed by provider: {"claude": {...}}.')
        for name in given:
            self._host.router.providers.get(name)
        options: dict[str, JsonObject] = plain(given, "provider_options")
        return options

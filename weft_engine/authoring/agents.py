"""`ctx.agent`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, Literal, TypeVar, Unpack, overload

from typing_extensions import TypeForm

from weft_engine.authoring.definitions import AgentCall
from weft_engine.authoring.handle import awaited
from weft_engine.authoring.options import AgentOptions, check_names, choice, patch_ids
from weft_engine.authoring.task_context import WithTasks
from weft_engine.providers.protocol import AgentRequest
from weft_engine.providers.requirements import require_capabilities
from weft_engine.providers.routing import Defaults
from weft_engine.runtime.lanes import current_lane
from weft_engine.steps.agent import AgentStep, AgentTask, Patience
from weft_engine.steps.isolated import IsolatedAgentStep, Placement
from weft_engine.values import limits
from weft_engine.values.durations import seconds
from weft_engine.values.errors import (
    StepError,
    UsageError,
    require_count,
    require_strings,
    require_text,
)
from weft_engine.values.patches import Patch, Write
from weft_engine.values.results import AgentResult, Effort
from weft_engine.values.schemas import schema_of
from weft_engine.values.wire import JsonObject, plain, shorten
from weft_engine.workspace.files import require_globs
from weft_engine.workspace.scopes import require_scope

T = TypeVar("T")

_ROUTING = ("provider", "model", "effort")
_NO_SCHEMA: Any = ...
_RESOLVE = """\
A patch was merged with edits that were made meanwhile, and these files now have conflict markers:

{files}

Resolve each conflict so that the intent of both sides survives, and remove every marker. Change nothing outside
the conflicts, and no other file: the result is rejected if you do. Then say in a sentence what you chose.

This is the patch, as it was made:

<diff>
{diff}</diff>"""


class AgentCalls(WithTasks):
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
        (20m) is for each attempt. After `max_turns` (50) the agent is asked to finalize. Only with
        on_error="none" does a failure give None; it is then reported as dropped. `provider` is "claude", "codex",
        "openai", "host" (the calling assistant) or "other" (a second vendor). `reads` lists globs: if those
        files change, a resume runs the step again. `write` needs `ctx.agent.detailed`.
        """
        result = await self._run(prompt, schema, on_error, options, keeps_patch=False)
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
        """As `ctx.agent`, with the usage, attempts and session beside the value. Only this form can write.

        With `write`, the agent edits a worktree that starts as the user's files are now, and the result has
        its `.patch`. Every patch must reach `ctx.integrate` or `ctx.discard`. With `on`, it starts with those
        patches applied, and its own patch includes and supersedes them.
        """
        return await self._run(prompt, schema, on_error, options, keeps_patch=True)

    async def _resolve(self, patch: Patch, conflicts: list[str]) -> AgentResult[str]:
        prompt = _RESOLVE.format(files="\n".join(conflicts), diff=shorten(patch.diff, 40_000))
        placement = Placement((patch.id,), tuple(conflicts), strict=True, resolving=True)
        step = self._step(prompt, str, [*self._binding.agent, {"key": f"resolve:{patch.key}"}], placement)
        return await self._request(step, f"resolve:{patch.key}")

    async def _run(
        self,
        prompt: str | AgentCall[T],
        schema: TypeForm[T],
        on_error: str,
        options: AgentOptions,
        *,
        keeps_patch: bool,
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
        placement = _placement({name: value for level in levels for name, value in level.items()})
        if placement and placement.scope and not keeps_patch:
            raise UsageError("A writer's patch would be lost with its result.", "Use `ctx.agent.detailed(...)`.")
        try:
            step = self._step(prompt, schema, levels, placement)
            return await self._request_agent(step, schema, options.get("tasks"), options.get("key"))
        except StepError as error:
            if error.code == "budget":
                await self._end_child(error)
            if on_error == "raise":
                raise
            self._drop(error)
            return None

    async def _end_child(self, error: StepError) -> None:
        """A child's ceiling fails the child, and nothing within it can tolerate that. This waits to be cancelled."""
        over = self._host.purse.state.steps[error.record or 0].memo.get("over")
        for scope in current_lane().scope.chain():
            if scope.id == over and scope.broke:
                if not scope.broke.done():
                    scope.broke.set_result(error)
                await self._host.execution.loop.create_future()

    def _step(
        self, prompt: str, form: TypeForm[T], levels: list[Mapping[str, Any]], placement: Placement | None
    ) -> AgentStep[T]:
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
            write=placement.scope if placement else None,
        )
        route.provider.check(request)
        if "provider_requirements" in chosen:
            require_capabilities(route.name, route.provider, chosen["provider_requirements"])
        patience = Patience(
            seconds(chosen["timeout"], "timeout") if "timeout" in chosen else None,
            require_count("retry", chosen.get("retry", 0), 0),
            require_count("repair", chosen.get("repair", 2), 0),
            choice("on_max_turns", chosen.get("on_max_turns", "finalize"), ("finalize", "fail")) == "finalize",
        )
        task = AgentTask(request, schema, route, patience, self._host.purse, current_lane().share)
        step = IsolatedAgentStep(task, self._host.trees, placement) if placement else AgentStep(task)
        step.content = {"prompt": prompt, **named, **(asdict(placement) if placement else {})}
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


def _placement(chosen: Mapping[str, Any]) -> Placement | None:
    """`None` for an agent that reads the user's own tree."""
    on, write = patch_ids(chosen.get("on")), chosen.get("write")
    isolated = choice("isolation", chosen.get("isolation", "none"), ("worktree", "none")) == "worktree"
    if write is None:
        return Placement(on) if on or isolated else None
    if isinstance(write, dict):
        write = schema_of(Write).parse(plain(write, "write"), "write", exact=True)
    elif not isinstance(write, Write):
        write = Write(write)
    scope = require_scope("write", write.paths) + (require_scope("also", write.also) if write.also else [])
    return Placement(on, tuple(scope), choice("mode", write.mode, ("warn", "strict")) == "strict")

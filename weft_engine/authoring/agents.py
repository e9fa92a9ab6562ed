"""`ctx.agent`."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any, Literal, TypeVar, Unpack, overload

from typing_extensions import TypeForm

from weft_engine.authoring.agent_terms import AgentTerms, placement_of
from weft_engine.authoring.conversations import Conversation
from weft_engine.authoring.definitions import AgentCall
from weft_engine.authoring.handle import Handle, awaited
from weft_engine.authoring.options import AgentOptions, check_names, choice, merged_tasks
from weft_engine.authoring.task_context import WithTasks
from weft_engine.errors import StepError, UsageError, require_text
from weft_engine.providers.host import HOST
from weft_engine.providers.protocol import AgentRequest
from weft_engine.replay.lanes import current_lane
from weft_engine.steps.agents.remote_step import RemoteAgentStep
from weft_engine.steps.agents.step import AgentStep, AgentTask, Placement
from weft_engine.steps.agents.tool_use import ToolUse
from weft_engine.steps.agents.worktree_step import IsolatedAgentStep
from weft_engine.util import limits
from weft_engine.util.json_data import JsonObject, plain, shorten
from weft_engine.util.schemas import schema_of
from weft_engine.values.patches import Patch
from weft_engine.values.results import AgentResult

T = TypeVar("T")

# The options that differ from one call of a loop to the next.
_OWN = frozenset({"key", "label", "provider_options", "tasks", "after"})
_NO_SCHEMA: Any = ...
_RESOLVE = """\
A patch was merged with edits that were made meanwhile, and these files now have conflict markers:

{files}

Resolve each conflict so that the intent of both sides survives, and remove every marker. Change nothing outside
the conflicts, and no other file: the result is rejected if you do. Then say in a sentence what you chose.

This is the patch, as it was made:

<diff>
{diff}</diff>"""


class AgentCalls(Handle):
    """Implements `ctx.agent` and `ctx.agent.detailed`."""

    # A cache of one entry: the `repr` of the last call's options, and the terms that they resolved to.
    _last: tuple[str | None, AgentTerms] | None = None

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
    @overload
    async def __call__(
        self,
        prompt: str,
        *,
        schema: dict[str, Any],
        on_error: Literal["raise", "none"] = ...,
        **options: Unpack[AgentOptions],
    ) -> Any: ...
    @awaited
    async def __call__(
        self,
        prompt: str | AgentCall[T],
        *,
        schema: TypeForm[T] | dict[str, Any] = _NO_SCHEMA,
        on_error: Literal["raise", "none"] = "raise",
        **options: Unpack[AgentOptions],
    ) -> T | None:
        """Run an agent that can read the repository, and return its validated value.

        `prompt` is text, with `schema`, or a bound `@agent` call. Output that does not fit goes back to
        the same session `repair` times (2). A failed attempt starts afresh `retry` times (0). `timeout`
        (20m) is for each attempt. After `max_turns` (50) the agent is asked to finalize. Only with
        on_error="none" does a failure give None; it is then reported as dropped. `provider` is "claude", "codex",
        "openai", "gemini", "opencode", "host" (the calling assistant) or "other" (a second vendor). `reads` lists
        globs: if those files change, a resume runs the step again. `write` needs `ctx.agent.detailed`. `schema` is a
        type or a JSON Schema dict. `tools` names "web" and the user's MCP servers. `attach` lists files and images for
        the prompt, and `cwd` is the folder to start in, both from the project's root.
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
    @overload
    async def detailed(
        self, prompt: str, *, schema: dict[str, Any], on_error: Literal["raise"] = ..., **options: Unpack[AgentOptions]
    ) -> AgentResult[Any]: ...
    @overload
    async def detailed(
        self, prompt: str, *, schema: dict[str, Any], on_error: Literal["none"], **options: Unpack[AgentOptions]
    ) -> AgentResult[Any] | None: ...
    @awaited
    async def detailed(
        self,
        prompt: str | AgentCall[T],
        *,
        schema: TypeForm[T] | dict[str, Any] = _NO_SCHEMA,
        on_error: Literal["raise", "none"] = "raise",
        **options: Unpack[AgentOptions],
    ) -> AgentResult[T] | None:
        """As `ctx.agent`, with the usage, attempts and session beside the value. Only this form can write.

        With `write`, the agent edits a worktree that starts as the user's files are now, and the result has
        its `.patch`. Every patch must reach `ctx.integrate` or `ctx.discard`. With `on`, it starts with those
        patches applied, and its own patch includes and supersedes them. With `after=result`, it goes on from a copy
        of that step's conversation, on the same provider and, if both write, `on` its patch.
        """
        return await self._run(prompt, schema, on_error, options, keeps_patch=True)

    @awaited
    async def _next_round(self, prompt: str, **options: Unpack[AgentOptions]) -> AgentResult[str]:
        """Run a writer of a repair loop, whose prompt quotes the result that it follows.

        That result and its patch identify the step already, so `after` is left out of its identity.
        """
        result: AgentResult[str] | None
        result = await self._run(prompt, str, "raise", options, keeps_patch=True, quotes_earlier=True)
        assert result is not None
        return result

    async def _resolve(self, patch: Patch, conflicts: list[str]) -> AgentResult[str]:
        """Run an agent that resolves the conflict markers which landing `patch` would leave in `conflicts`."""
        prompt = _RESOLVE.format(files="\n".join(conflicts), diff=shorten(patch.diff, 40_000))
        placement = Placement((patch.id,), tuple(conflicts), strict=True, resolving=True)
        terms = AgentTerms(
            self._host.router, [*self._binding.agent, {"tools": (), "attach": (), "cwd": "."}], placement
        )
        step = self._step(prompt, str, terms, {"key": f"resolve:{patch.key}"})
        return await self._request(step, f"resolve:{patch.key}")

    async def _run(
        self,
        prompt: str | AgentCall[T],
        schema: Any,
        on_error: str,
        options: AgentOptions,
        *,
        keeps_patch: bool,
        quotes_earlier: bool = False,
    ) -> AgentResult[T] | None:
        check_names(options, AgentOptions, "schema", "on_error")
        choice("on_error", on_error, ("raise", "none"))
        defaults: Mapping[str, Any] = {}
        if isinstance(prompt, AgentCall):
            if schema is not _NO_SCHEMA:
                raise UsageError(f"{prompt.definition.name} has its own schema.", "Leave out schema=.")
            defaults = {"label": prompt.definition.name, **prompt.definition.defaults}
            schema, prompt = prompt.definition.schema, prompt.prompt
        elif schema is _NO_SCHEMA:
            raise UsageError("An agent step needs schema=.", "Use schema=str for plain text.")
        earlier = self._host.conversations.find(options.get("after"))
        shared = {name: value for name, value in options.items() if name not in _OWN}
        terms = self._terms(defaults, shared | ({"isolation": "worktree"} if self._binding.at else {}), earlier)
        if terms.placement and terms.placement.scope and not keeps_patch:
            raise UsageError("A writer's patch would be lost with its result.", "Use `ctx.agent.detailed(...)`.")
        try:
            step = self._step(prompt, schema, terms, options)
            if earlier:
                step.follow_up = earlier.follow_up(terms.placement)
                if not quotes_earlier:  # by its record, since running it again gives another conversation
                    step.content["after"] = earlier.record.id
            wanted, declared = merged_tasks(self._binding.tasks, options.get("tasks")), self._binding.contract
            if wanted is False or (wanted is None and not (declared and declared.terms.agent_access)):
                result = await self._request(step, options.get("key"))
            else:
                result = await WithTasks(self._binding).request(step, schema, wanted or {}, options.get("key"))
        except StepError as error:
            if error.code == "budget":
                await self._end_child(error)
            if on_error == "raise":
                raise
            self._drop(error)
            return None
        if keeps_patch:
            self._host.conversations.add(Conversation(result, step.decoded, terms.routing))
        return result

    async def _end_child(self, error: StepError) -> None:
        """End the child workflow whose budget `error` exceeded, so that code inside it cannot catch the error.

        In that case this never returns: it waits to be cancelled with the rest of the child.
        """
        over = self._host.budget_tracker.state.steps[error.record or 0].agent.over
        for scope in current_lane().scope.chain():
            if scope.id == over and scope.over_budget:
                if not scope.over_budget.done():
                    scope.over_budget.set_result(error)
                await self._host.execution.loop.create_future()

    def _terms(
        self, defaults: Mapping[str, Any], shared: Mapping[str, Any], earlier: Conversation | None
    ) -> AgentTerms:
        if earlier:
            levels = [*self._binding.agent, *earlier.routing, defaults, shared]
            return AgentTerms(self._host.router, levels, placement_of(levels, earlier.result.patch))
        spelling = None if "on" in shared else repr((defaults, shared))  # patches are long, and seldom used twice
        if spelling is None or self._last is None or spelling != self._last[0]:
            levels = [*self._binding.agent, defaults, shared]
            self._last = spelling, AgentTerms(self._host.router, levels, placement_of(levels))
        return self._last[1]

    def _step(self, prompt: str, form: TypeForm[T], terms: AgentTerms, own: AgentOptions) -> AgentStep[T]:
        require_text("The prompt", prompt)
        limits.require_within("The prompt", len(prompt), limits.PROMPT, "Name files, and let the agent read them.")
        route, placement, schema = terms.route, terms.placement, schema_of(form)
        given = own.get("provider_options")
        provider_options = self._provider_options(terms.provider_options if given is None else given)
        request = partial(
            AgentRequest,
            prompt,
            schema.object_schema,
            schema.boxed,
            self._binding.run.cwd,
            own.get("key"),
            route.model,
            route.effort,
            terms.max_turns,
            provider_options.get(route.name, {}),
            write=placement.scope if placement else None,
            tools=terms.tools,
            attach=terms.attach,
            folder=terms.folder,
        )
        task = AgentTask(
            request,
            schema,
            route,
            terms.retry_policy,
            self._host.budget_tracker,
            current_lane().share,
            self._host.vendors,
            self._host.jobs,
        )
        step = self._placed(task, terms)
        step.content = {"prompt": prompt, **terms.content}
        if terms.tools:
            step.tool_use = ToolUse(self._host.server_checks, on_worker=bool(step.worker))
        if provider_options:
            step.content["provider_options"] = provider_options
        if terms.reads is not None:
            step.reads = step.content["reads"] = terms.reads
        if (label := terms.label if own.get("label") is None else own["label"]) is not None:
            step.label = require_text("label", label)
        return step

    def _placed(self, task: AgentTask[T], terms: AgentTerms) -> AgentStep[T]:
        """Return the kind of step for where the agent runs: on a worker, in a worktree, or in the user's files."""
        worker, placement = self._worker(terms.worker), terms.placement
        if worker and task.route.name != HOST:
            return RemoteAgentStep(task, self._host.trees, placement or Placement(()), worker)
        if worker and terms.worker:
            raise UsageError("The calling assistant cannot run on a worker.", "Leave out worker=, or name a provider.")
        return IsolatedAgentStep(task, self._host.trees, placement) if placement else AgentStep(task)

    def _provider_options(self, given: object) -> dict[str, JsonObject]:
        if given is None:
            return {}
        if not isinstance(given, dict) or not all(isinstance(entry, dict) for entry in given.values()):
            raise UsageError('provider_options is keyed by provider: {"claude": {...}}.')
        for name in given:
            self._host.router.providers.get(name)
        options: dict[str, JsonObject] = plain(given, "provider_options")
        return options

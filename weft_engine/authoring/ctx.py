"""`Ctx`, through which a workflow does everything, and the calls that pass a context on: phases, scopes, children."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeVar, overload

from typing_extensions import TypeForm

from weft_engine.authoring.agents import AgentCalls
from weft_engine.authoring.checks import CheckCalls
from weft_engine.authoring.children import ChildRunner, allowance_of
from weft_engine.authoring.commands import CommandCalls
from weft_engine.authoring.definitions import AgentCall, RecipeCall, Workflow, WorkflowCall
from weft_engine.authoring.fanout import lane_name, values_of
from weft_engine.authoring.files_and_env import EnvCalls, FileCalls
from weft_engine.authoring.flow import FlowCalls
from weft_engine.authoring.git_writes import GitCalls
from weft_engine.authoring.github import GitHubCalls
from weft_engine.authoring.handle import Binding, awaited
from weft_engine.authoring.humans import HumanCalls
from weft_engine.authoring.options import AgentDefaults, ParallelOptions, TaskContext, check_names, choice, merged_tasks
from weft_engine.authoring.parameters import Arguments, Parameters
from weft_engine.authoring.patches import PatchCalls
from weft_engine.authoring.tasks import TaskCalls
from weft_engine.authoring.time_and_notes import WaitCalls
from weft_engine.authoring.views import UiCalls
from weft_engine.errors import UsageError, require_text
from weft_engine.journal.store import RunName
from weft_engine.replay.failures import summary
from weft_engine.replay.lanes import Lane, RunScope, current_lane
from weft_engine.replay.step import At, real_world
from weft_engine.steps.instant import ChildStep
from weft_engine.steps.reads import OutputOfRun
from weft_engine.util.json_data import Json, plain, require_portable
from weft_engine.util.schemas import schema_of
from weft_engine.values.github import PullRequest
from weft_engine.values.results import Failed, RunInfo, Wave, WaveItem

Item = TypeVar("Item")
T = TypeVar("T")


@dataclass(frozen=True)
class SequenceItem:
    """`ctx` is bound to the item's phase."""

    ctx: Ctx
    index: int
    _prefix: str

    def key(self, name: str) -> str:
        """A step key that belongs to this item, wherever it stands in the list."""
        return f"{self._prefix}:{_segment('The name', name)}"


class Ctx(FlowCalls, CommandCalls, CheckCalls, PatchCalls, WaitCalls, ChildRunner):
    """Every call that touches the world is journaled, and is answered from the journal on replay."""

    @cached_property
    def agent(self) -> AgentCalls:
        return AgentCalls(self._binding)

    @cached_property
    def human(self) -> HumanCalls:
        return HumanCalls(self._binding)

    @cached_property
    def ui(self) -> UiCalls:
        return UiCalls(self._binding)

    @cached_property
    def fs(self) -> FileCalls:
        return FileCalls(self._binding)

    @cached_property
    def git(self) -> GitCalls:
        return GitCalls(self._binding)

    @cached_property
    def github(self) -> GitHubCalls:
        return GitHubCalls(self._binding)

    @cached_property
    def env(self) -> EnvCalls:
        return EnvCalls(self._binding)

    @cached_property
    def tasks(self) -> TaskCalls:
        return TaskCalls(self._binding)

    @property
    def run(self) -> RunInfo:
        """This run's id, directory, branch and default provider."""
        run, named = self._binding.run, [level.get("provider") for level in reversed(self._binding.agent)]
        return replace(run, provider=next(filter(None, named), run.provider))

    @property
    def input(self) -> Any:
        """The input as it was given."""
        return self._binding.input

    def phase(self, name: str) -> Ctx:
        """Group steps under `name`. It is not awaited.

        It labels this lane's later steps, and returns a context bound to the phase. Bound phases nest.
        """
        outer = self._binding.phase or self._binding.outer_phase
        require_portable(require_text("A phase's name", name), "A phase's name")
        phase = current_lane().phase = f"{outer} / {name}" if outer else name
        return Ctx(replace(self._binding, phase=phase))

    def scope(
        self,
        *,
        agent: AgentDefaults | None = None,
        tasks: TaskContext | Literal[False] | None = None,
        parallel: ParallelOptions | None = None,
        worker: str | None = None,
        at: str | PullRequest | None = None,
    ) -> Ctx:
        """A context with other defaults for its agents and fan-outs. A call's own options win.

        With `worker`, its agents, commands and checks run on those machines. "local" is this one. With `at`, a
        commit's id or a pull request, they and the reads of `fs` see its files in a worktree, and not the user's.
        """
        check_names(agent or {}, AgentDefaults)
        check_names(parallel or {}, ParallelOptions)
        binding = replace(self._binding, tasks=merged_tasks(self._binding.tasks, tasks), worker=self._worker(worker))
        # Under the test harness, a commit comes from a fixture, and the test's own files stand in for it.
        if at is not None and self._host.execution.services.world is real_world:
            binding = replace(binding, at=_files_at(at))
        return Ctx(replace(binding, agent=(*binding.agent, agent or {}), parallel=binding.parallel | (parallel or {})))

    @awaited
    async def recipe(self, call: RecipeCall[T]) -> T:
        """Run a bound `@recipe` call. Its steps are this run's own."""
        _require_bound(call, RecipeCall)
        returned = await call.definition.function(self, **call.arguments)
        output: T = call.definition.parameters.returns.check(returned, f"The output of {call.definition.name}")
        return output

    @overload
    async def workflow(
        self,
        call: WorkflowCall[T],
        *,
        key: str | None = None,
        label: str | None = None,
        budget: str | Mapping[str, float] | None = None,
    ) -> T: ...
    @overload
    async def workflow(
        self,
        call: str,
        input: Any = None,
        *,
        key: str | None = None,
        label: str | None = None,
        budget: str | Mapping[str, float] | None = None,
    ) -> Any: ...
    @awaited
    async def workflow(
        self,
        call: WorkflowCall[T] | str,
        input: Any = None,
        *,
        key: str | None = None,
        label: str | None = None,
        budget: str | Mapping[str, float] | None = None,
    ) -> T:
        """Run a child: a bound `@workflow` call, or a registry name with its input.

        It has its own keys, records and report. Its requests show in the root run, and its errors rise here.
        `budget` is "$5", or {"fraction": 0.2} of what is left, with any of "tokens" and "usd". At that ceiling
        the child fails with a StepError, though a request under way can overshoot it. A fraction is of what is
        left when that child starts, so 1/n is an equal share only if all n start together.
        """
        lane, binding = current_lane(), self._binding
        if binding.run.depth >= self._host.config.depth:
            raise UsageError(
                f"Child workflows are nested past the depth limit of {self._host.config.depth}.",
                "Use a @recipe or a loop, or raise limits.depth in the config.",
            )
        if isinstance(call, str):
            name, given = call, plain(input, "input")
            definition, source = self._host.load(name)
            arguments = definition.parameters.parse(given)
        else:
            _require_bound(call, WorkflowCall)
            if input is not None:
                raise UsageError("A bound call already has its input.", "Pass the arguments to the call itself.")
            definition, arguments, source = call.definition, call.arguments, lane.scope.source
            name, given = definition.id or definition.name, definition.parameters.dump(arguments)
        step = ChildStep(name, given, key, self._host.budget_tracker)
        step.label = name if label is None else require_text("label", label)
        allowance = allowance_of(budget)
        child_id, spent_at_start = await self._request(step, key)
        scope = RunScope(child_id, source, lane.scope, allowance, spent_at_start)
        phase = binding.phase or lane.phase
        root_id = RunName.parse(binding.run.id).root
        run = replace(binding.run, id=str(RunName(root_id, scope.id)), depth=binding.run.depth + 1)
        own = Binding(self._host, run, given, phase, agent=binding.agent, worker=binding.worker, at=binding.at)
        body = enter(definition, arguments, own)
        output: T = await self._run_child(body, Lane(scope, phase=phase, share=lane.share))
        return output

    @awaited
    async def output_of(self, run_id: str, *, schema: TypeForm[T], key: str | None = None) -> T:
        """The output of an earlier run or child in this repository, by its id, the start of one, or "last".

        It raises StepError if that run is unknown or has not completed, or if its output does not fit `schema`.
        """
        step = OutputOfRun(self._host.store, require_text("run_id", run_id).strip(), schema_of(schema))
        return await self._request(step, key)

    @awaited
    async def sequence(
        self,
        items: Iterable[Item],
        fn: Callable[[Item, SequenceItem], Awaitable[T]],
        *,
        key: str,
        key_of: Callable[[Item], str] = str,
        phase: Callable[[Item], str] | str | None = None,
    ) -> list[T]:
        """Run `fn(value, item)` for one item after another, and stop at the first failure.

        `item.ctx` is bound to the item's phase, and `item.key("build")` is "<key>:<key_of(value)>:build".
        """
        listed, lane = self._items(items), current_lane()
        names = [_segment("key_of's result", key_of(value)) for value in listed]
        if len(set(names)) < len(names):
            repeated = next(name for index, name in enumerate(names) if name in names[:index])
            raise UsageError(f'key_of gives "{repeated}" for two items.', "Make it tell every item apart.")
        outputs = []
        for index, (value, name) in enumerate(zip(listed, names, strict=True)):

            async def visit(value: Item = value, name: str = name, index: int = index) -> T:
                scoped = self.phase(phase(value) if callable(phase) else f"{phase} / {name}" if phase else name)
                return await fn(value, SequenceItem(scoped, index, f"{_segment('key', key)}:{name}"))

            outputs.append(await self._host.execution.loop.spawn(visit(), lane.branch(lane_name([key, name]))))
        return outputs

    @awaited
    async def wave(
        self, name: str, calls: Iterable[AgentCall[T]], *, on_failure: Literal["fail", "collect"] = "fail"
    ) -> Wave[T]:
        """Run bound `@agent` calls at once, as the phase `name`. Their keys start with "<name>:"."""
        choice("on_failure", on_failure, ("fail", "collect"))
        listed, lane, keys = self._items(calls), current_lane(), []
        for call in listed:
            _require_bound(call, AgentCall)
            key = f"{name}:{lane_name([call.definition.name, call.arguments])[:8]}"
            lane.scope.planned[key] += 1
            keys.append(key if lane.scope.planned[key] == 1 else f"{key}-{lane.scope.planned[key]}")
        before = lane.phase
        within, lane.phase = self.phase(name), before
        settled = await within._fan_out(keys, lambda i: within.agent(listed[i], key=keys[i]), {"errors": "settle"})
        results = [
            WaveItem(key, "failed", None, summary(result.error))
            if isinstance(result, Failed)
            else WaveItem(key, "completed", result.value, None)
            for key, result in zip(keys, settled, strict=True)
        ]
        return Wave(name, values_of(settled) if on_failure == "fail" else within.successes(settled), results)


class _AnyInput(Parameters):
    def parse(self, given: Json) -> Arguments:
        return {}


class Deferred(Workflow[..., Any]):
    """A placeholder for a workflow that can be loaded only inside the run, such as one that needs approval first.

    Its input is validated once it has been loaded.
    """

    def __init__(self) -> None:
        super().__init__(self.resolve, None, {}, None)
        self.parameters = _AnyInput(self.resolve, takes_ctx=True)

    async def resolve(self, ctx: Ctx) -> Workflow[..., Any]:
        """Load and return the real workflow. This may run steps, such as a gate."""
        raise NotImplementedError


async def enter(definition: Workflow[..., T], arguments: Mapping[str, Any], binding: Binding) -> tuple[T, Json]:
    """Run a workflow's function, and return its validated output both as a typed value and as JSON."""
    if isinstance(definition, Deferred):
        definition = await definition.resolve(Ctx(binding))
        arguments = definition.parameters.parse(binding.input)
    current_lane().scope.fresh = definition.fresh
    ctx = Ctx(replace(binding, agent=(*binding.agent, definition.defaults), contract=definition.contract))
    host, staleness = binding.host, None
    # Under the test harness, results come from fixtures, which cannot be compared with the files.
    if not binding.run.depth and host.execution.services.world is real_world:
        staleness = host.execution.replay.watch_for_edits(lambda: host.trees.mark_now())
    returned = await definition.function(ctx, **arguments)
    if staleness:
        staleness.look()
    returns = definition.parameters.returns
    try:
        output: T = returns.check(returned, "output")
        return output, returns.dump(output, "output")
    except UsageError as error:
        code = definition.function.__code__
        error.where = f"{code.co_filename.rpartition('/')[2]}:{code.co_firstlineno}"
        raise


def _files_at(given: object) -> At:
    if isinstance(given, PullRequest):
        return At(given.tree, untrusted=True)
    if not (isinstance(given, str) and re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", given)):
        raise UsageError(f"at cannot be {given!r:.80}.", "Give a commit's full id, such as (await ctx.git.head()).sha.")
    return At(given)


def _segment(what: str, text: object) -> str:
    if ":" in require_text(what, text):
        raise UsageError(f'{what} cannot contain ":", as {text!r:.80} does.')
    return str(text)


def _require_bound(call: object, kind: type[RecipeCall[Any] | WorkflowCall[Any] | AgentCall[Any]]) -> None:
    if not isinstance(call, kind):
        name = getattr(call, "name", "name")
        raise UsageError(
            f"A bound @{kind.runs_with} call is needed, not {call!r:.80}.",
            f"Call the definition with its arguments first: {name}(...).",
        )

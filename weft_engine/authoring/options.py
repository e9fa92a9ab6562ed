"""The keyword options that several calls share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypedDict, TypeVar, get_args

from weft_engine.errors import UsageError, reject_unknown, suggest
from weft_engine.providers.requirements import ProviderRequirements
from weft_engine.tasks.records import TaskPriority, TaskStatus
from weft_engine.util.durations import Duration
from weft_engine.util.secrets import Secret
from weft_engine.values.patches import CheckResult, Patch, Trust, Waiver, Write
from weft_engine.values.results import AgentResult, Effort, Risk
from weft_engine.values.reviews import Default

T = TypeVar("T")


# The results of writing agents, or their patches. A result with no changes is ignored.
Patches: TypeAlias = AgentResult[Any] | Patch | Sequence[AgentResult[Any] | Patch | None] | None


class AgentDefaults(TypedDict, total=False):
    provider: str | None
    model: str | None
    effort: Effort | None
    provider_options: Mapping[str, Mapping[str, Any]]
    provider_requirements: ProviderRequirements
    max_turns: int
    on_max_turns: Literal["finalize", "fail"]
    timeout: Duration
    retry: int
    repair: int
    reads: list[str]
    write: Sequence[str] | Write | None
    isolation: Literal["worktree", "none"]
    tools: Sequence[str]
    attach: Sequence[str]
    cwd: str
    worker: str | None


class TaskSelector(TypedDict, total=False):
    """Which tasks to read. A task must match every field that is given, and any one of that field's values."""

    ids: Sequence[str] | None
    dedupe_keys: Sequence[str] | None
    statuses: Sequence[TaskStatus] | None
    tags: Sequence[str] | None
    related_files: Sequence[str] | None
    limit: int


class TaskContext(TaskSelector, total=False):
    """An agent's or a scope's `tasks=`: a dict of `observe`'s selectors and a `mode`, or False for no tasks.

    By default, agents read the first 50. With "mode": "write", which needs agent_access="write", the changes
    that the agent asks for are applied once its step succeeds.
    """

    mode: Literal["read", "write"]


class TaskFields(TypedDict, total=False):
    """What `ctx.tasks.upsert` and `ctx.tasks.update` can change. A field that is left out keeps its value."""

    title: str
    description: str
    status: TaskStatus
    priority: TaskPriority
    tags: Sequence[str]
    dependencies: Sequence[str]
    related_files: Sequence[str]
    acceptance_criteria: Sequence[str]
    reset_acceptance: bool
    extensions: object
    note: str | None
    if_revision: int | None


class AgentOptions(AgentDefaults, total=False):
    """The options of one `ctx.agent` call: those that can have defaults, and those that are the call's own."""

    tasks: TaskContext | Literal[False] | None
    on: Patches
    base: Patches
    after: AgentResult[Any] | None
    key: str | None
    label: str | None


class ParallelOptions(TypedDict, total=False):
    concurrency: int | None
    errors: Literal["settle", "raise"]


class CommandOptions(TypedDict, total=False):
    """The options of `ctx.exec` and `ctx.bash`: where and how the program runs, and what counts as success."""

    cwd: str
    env: Mapping[str, str | Secret]
    timeout: Duration
    risk: Risk | None
    idempotent: bool
    ok_codes: list[int]
    on: Patches
    sandbox: bool
    worker: str | None
    key: str | None


class FetchOptions(TypedDict, total=False):
    """The options of `ctx.fetch`: the HTTP request, and whether it is safe to send again after a crash."""

    method: str
    headers: Mapping[str, str | Secret]
    body: str | None
    timeout: Duration
    idempotent: bool
    key: str | None


class HumanOptions(TypedDict, total=False):
    """The options of every request to a person: what it shows, who may answer, and what happens if nobody does."""

    detail: str | None
    person_only: bool
    timeout: Duration | None
    on_timeout: Literal["deny", "escalate"] | Default
    key: str | None


class ApprovalOptions(HumanOptions, total=False):
    """The options of a gate, an approval or a review. With `patch`, the request shows that diff."""

    patch: Patches


class CheckOptions(TypedDict, total=False):
    """The options of `ctx.check`: where the check runs, what its failure means, and when it need not run."""

    on: Patches
    sandbox: bool
    worker: str | None
    baseline: CheckResult | None
    policy: Literal["advisory", "required"]
    trust: Trust | Mapping[str, str]
    waive: Waiver | Mapping[str, Any]
    timeout: Duration
    key: str | None


class GitOptions(TypedDict, total=False):
    """The options of every git write. `risk` can raise the risk tier of its gate, but never lower it."""

    risk: Risk | None
    key: str | None


def results_in(given: object, name: str) -> list[AgentResult[Any] | Patch]:
    """Return a `Patches` argument as a list, without any `None`. Raise `UsageError` if it holds something else."""
    items = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    for item in items:
        if not isinstance(item, AgentResult | Patch | None):
            raise UsageError(
                f"{name} got {item!r:.80}, which is not a writer's result.",
                "Pass what `await ctx.agent.detailed(..., write=[...])` returned. Unwrap lanes with `ctx.all`.",
            )
    return [item for item in items if isinstance(item, AgentResult | Patch)]


def patches_in(given: object, name: str) -> list[Patch]:
    """Return the distinct patches in a `Patches` argument. `name` is what errors call the argument."""
    found = (item if isinstance(item, Patch) else item.patch for item in results_in(given, name))
    return list({patch.id: patch for patch in found if patch}.values())


def patch_ids(given: object) -> tuple[str, ...]:
    """Return the ids of the patches in an `on=` argument."""
    return tuple(patch.id for patch in patches_in(given, "on"))


def sandboxed(options: CommandOptions | CheckOptions) -> bool:
    """Return the `sandbox` option. Anything but a bool is refused, so that no slip can turn the sandbox off."""
    if not isinstance(given := options.get("sandbox", True), bool):
        raise UsageError(
            f"sandbox cannot be {given!r:.80}.", "Use True or False. To widen it, set sandbox in the config."
        )
    return given


def check_names(options: Mapping[str, object], kind: Any, *also: str) -> None:
    """Raise for an option that is neither in the TypedDict `kind` nor in `also`. Few workflows are type-checked."""
    if not options.keys() <= kind.__optional_keys__:
        reject_unknown("option", options, [*also, *kind.__annotations__])


def choice(name: str, value: T, allowed: Any, *also: str) -> T:
    """Return `value` if it is in `allowed`, a tuple or a `Literal`. The error also lists the choices in `also`."""
    values = allowed if isinstance(allowed, tuple) else get_args(allowed) or allowed
    if value not in values:
        listed = ", ".join([*(f'"{item}"' for item in values), *also])
        raise UsageError(f"{name} cannot be {value!r:.80}.{suggest(str(value), values)}", f"Use one of {listed}.")
    return value


WantedTasks: TypeAlias = TaskContext | Literal[False] | None


def merged_tasks(outer: WantedTasks, inner: WantedTasks) -> WantedTasks:
    """Merge a `tasks=` option into its scope's: `None` inherits, False turns tasks off, and fields override."""
    if inner is None:
        return outer
    if inner is False:
        return False
    if not isinstance(inner, dict):
        raise UsageError(f"tasks cannot be {inner!r:.80}.", 'Use False, or {"mode": "read", "tags": [...]}.')
    check_names(inner, TaskContext)
    return (outer or {}) | inner

"""The base of every part of `ctx`: its link to the run, and the detection of calls that are not awaited."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Coroutine, Generator
from dataclasses import dataclass, field
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any, Literal, NoReturn, TypeVar, cast

from weft_engine.authoring.conversations import Conversations
from weft_engine.authoring.definitions import Workflow
from weft_engine.authoring.options import AgentDefaults, ParallelOptions, TaskContext
from weft_engine.config.places import Places
from weft_engine.config.settings import Config
from weft_engine.errors import StepError, UsageError, reject_unknown, require_text, suggest
from weft_engine.journal.reader import Reader
from weft_engine.journal.state import RunState
from weft_engine.journal.store import RunStore
from weft_engine.providers.routing import Router
from weft_engine.replay.execution import Execution
from weft_engine.replay.failures import calling_line, summary
from weft_engine.replay.lanes import LANE
from weft_engine.replay.loop import Future
from weft_engine.replay.step import At, Step
from weft_engine.steps.agents.provider_limits import Vendors
from weft_engine.steps.agents.tool_use import ServerChecks
from weft_engine.steps.budget import BudgetTracker
from weft_engine.steps.conflicts.branch_guard import ConflictGuard
from weft_engine.steps.dispatch import Dispatcher
from weft_engine.steps.instant import entry
from weft_engine.steps.repository import RunRepository
from weft_engine.steps.tasks import TaskAccess
from weft_engine.tasks.contract import Contract
from weft_engine.util import limits
from weft_engine.util.json_data import Json
from weft_engine.values.results import RunInfo

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Coroutine[Any, Any, Any]])


@dataclass(frozen=True)
class RunParts:
    """The objects that all contexts of one execution share. `load` returns a workflow and its digest by name."""

    execution: Execution
    places: Places
    config: Config
    router: Router
    budget_tracker: BudgetTracker
    vendors: Vendors
    guard: ConflictGuard
    trees: RunRepository
    jobs: Dispatcher
    store: RunStore
    load: Callable[[str], tuple[Workflow[..., Any], str]]

    @cached_property
    def task_access(self) -> TaskAccess:
        """The run's access to the task store, created on first use."""
        return TaskAccess(self.store, self.execution.journal)

    @cached_property
    def conversations(self) -> Conversations:
        """The agents' results that `after=` can name."""
        return Conversations()

    @cached_property
    def server_checks(self) -> ServerChecks:
        """What is known of the MCP servers that agents have named."""
        return ServerChecks(self.config, self.router.providers)

    def other_run(self, run_id: str) -> RunState:
        """Read the state of another run in the same store."""
        reader = Reader(self.store.open(run_id))
        reader.refresh()
        return reader.state


@dataclass(frozen=True)
class Binding:
    """What one `Ctx` is bound to: its run or child, its phase, and the defaults that `ctx.scope` has set."""

    host: RunParts
    run: RunInfo
    input: Json
    # The phase that a child's own phases lie within.
    outer_phase: str | None = None
    phase: str | None = None
    agent: tuple[AgentDefaults, ...] = ()
    parallel: ParallelOptions = field(default_factory=ParallelOptions)
    contract: Contract | None = None
    tasks: TaskContext | Literal[False] | None = None
    worker: str | None = None
    at: At | None = None


class Handle:
    """The base class of `Ctx` and its parts, such as `ctx.git`. It passes their steps and marks to the execution."""

    def __init__(self, binding: Binding) -> None:
        self._binding = binding
        self._host = binding.host

    def _request(self, step: Step[T], key: str | None = None) -> Future[T]:
        if key is not None:
            step.key = require_text("key", key)
            limits.require_within("The key", len(key), limits.KEY, "Use a short name for the item.")
        if self._binding.at:
            step.place_at(self._binding.at)
        return self._host.execution.request(step, self._binding.phase)

    def _worker(self, named: str | None) -> str | None:
        """Return the workers for a step: those that it names, or else its scope's. `None` is this machine."""
        if self._binding.at and self._binding.at.untrusted:  # a worker would take that code for the user's own
            return None
        return self._host.jobs.worker(self._binding.worker if named is None else named)

    def _mark(self, kind: str, content: Json, compute: Callable[[], Json] = lambda: None) -> Json:
        return self._host.execution.mark(entry(kind, content), self._binding.phase, compute)

    def _drop(self, error: Exception) -> None:
        """Record that the workflow tolerated a failure, so that the report lists it as dropped."""
        step = error.step if isinstance(error, StepError) else None
        self._mark("drop", {"step": step, "message": summary(error)})

    if not TYPE_CHECKING:  # or type checkers would accept any name

        def __getattr__(self, name: str) -> NoReturn:
            known = [attribute for attribute in dir(type(self)) if not attribute.startswith("_")]
            raise NoSuchCallError(f"ctx has no `{name}` here.{suggest(name, known)}", f"It has: {', '.join(known)}.")


class NoSuchCallError(UsageError, AttributeError):
    """Raised for a misspelt `ctx` call. As a `UsageError`, it is not turned into a failed lane by a fan-out."""


class Call(Coroutine[Any, Any, T]):
    """The coroutine that a `ctx` call returns. It remembers the author's line, and detects a missing `await`.

    Using it as a value raises an error. Dropping it without awaiting it halts the run.
    """

    __slots__ = ("_body", "_execution", "_name", "_started", "_where")

    def __init__(self, body: Coroutine[Any, Any, T], name: str, execution: Execution, where: str | None) -> None:
        self._body = body
        self._name = name
        self._execution = execution
        self._where = where
        self._started = False

    @property
    def __name__(self) -> str:
        return self._name

    def __await__(self) -> Generator[Any, Any, T]:
        self._start()
        return self._body.__await__()

    def send(self, value: Any) -> Any:
        if not self._started:
            self._start()
        return self._body.send(value)

    def throw(self, *error: Any) -> Any:
        self._started = True
        return self._body.throw(*error)

    def close(self) -> None:
        self._started = True
        self._body.close()

    def __del__(self) -> None:
        if not self._started:
            self.close()
            self._execution.halt(self._not_awaited())

    def __repr__(self) -> str:
        return f"<{self._where}: {self._name}(...)>"

    def _start(self) -> None:
        self._started = True
        if (lane := LANE.get(None)) and self._where:
            lane.where = self._where

    def _not_awaited(self) -> UsageError:
        error = UsageError(
            f"{self._where}: {self._name}(...) was never awaited, so it did not run.",
            "Put `await` before it.",
        )
        error.where = self._where
        return error

    def _misused(self, *_: object) -> NoReturn:
        self._body.close()  # or Python would warn of the same thing again
        raise self._not_awaited()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("cr_"):
            return getattr(self._body, name)
        if name.startswith("_"):  # Libraries probe for private attributes.
            raise AttributeError(name)
        return self._misused()

    __getitem__ = __iter__ = __len__ = __bool__ = __contains__ = _misused
    __str__ = __format__ = __add__ = __radd__ = __lt__ = __gt__ = __le__ = __ge__ = _misused


def awaited(method: F) -> F:
    """Decorate an async method of a `Handle` to return a `Call`, and to explain wrong arguments in Weft's words."""
    owner, _, name = method.__qualname__.partition(".")
    name = owner.lower().removesuffix("calls") if name == "__call__" else name

    @wraps(method)
    def call(self: Handle, *args: Any, **kwargs: Any) -> Call[Any]:
        try:
            body = method(self, *args, **kwargs)
        except TypeError as error:
            raise _wrong_call(method, name, kwargs, error) from None
        return Call(body, name, self._host.execution, calling_line(2))

    return cast("F", call)


def _wrong_call(method: Callable[..., Any], name: str, kwargs: dict[str, Any], error: TypeError) -> UsageError:
    parameters = list(inspect.signature(method).parameters.values())[1:]
    if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters):
        reject_unknown("option", kwargs, [parameter.name for parameter in parameters])
    shape = inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])
    return UsageError(f"{name}() {str(error).partition('() ')[2]}.", f"Call it as {name}{shape}.")

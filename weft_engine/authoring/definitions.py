"""The objects that the decorators create from an author's functions, and their bound calls.

Calling a definition only binds its arguments, and `ctx` runs the bound call: `await ctx.workflow(child(n=1))`.
"""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    NoReturn,
    ParamSpec,
    TypeAlias,
    TypeVar,
)

from typing_extensions import TypeForm

from weft_engine.authoring.options import AgentDefaults
from weft_engine.authoring.parameters import Arguments, Parameters
from weft_engine.errors import UsageError
from weft_engine.tasks.contract import Contract
from weft_engine.values.patches import CheckOutcome

P = ParamSpec("P")
T = TypeVar("T")
Verdict: TypeAlias = Sequence[str] | bool | CheckOutcome | Awaitable[Sequence[str] | bool | CheckOutcome]


class _Definition:
    def __init__(self, function: Callable[..., Any], *, takes_ctx: bool) -> None:
        self.function = function
        self.name = function.__name__
        self.parameters = Parameters(function, takes_ctx=takes_ctx)
        self.__doc__ = function.__doc__


class _Bound:
    """A definition with its arguments. Awaiting it by mistake raises an error that names `ctx.<runs_with>`."""

    runs_with = ""

    if not TYPE_CHECKING:

        def __await__(self) -> NoReturn:
            raise UsageError(
                f"Calling {self.definition.name} only binds its arguments.",
                f"Run it with `await ctx.{self.runs_with}({self.definition.name}(...))`.",
            )


class Workflow(_Definition, Generic[P, T]):
    """A function decorated with `@workflow`. `contract` describes its tasks, if it declares any."""

    def __init__(
        self,
        function: Callable[..., Awaitable[T]],
        name: str | None,
        defaults: AgentDefaults,
        contract: Contract | None,
        fresh: bool = False,
    ) -> None:
        super().__init__(function, takes_ctx=True)
        self.id = name
        self.fresh = fresh
        self.contract = contract
        self.defaults = defaults

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> WorkflowCall[T]:
        return WorkflowCall(self, self.parameters.bind(args, kwargs))


@dataclass(frozen=True)
class WorkflowCall(_Bound, Generic[T]):
    """A workflow with validated arguments, to pass to `ctx.workflow` or `Engine.run`."""

    definition: Workflow[..., T]
    arguments: Arguments
    runs_with = "workflow"


class Recipe(_Definition, Generic[P, T]):
    """A function decorated with `@recipe`."""

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> RecipeCall[T]:
        return RecipeCall(self, self.parameters.bind(args, kwargs))


@dataclass(frozen=True)
class RecipeCall(_Bound, Generic[T]):
    """A recipe with validated arguments, to pass to `ctx.recipe`."""

    definition: Recipe[..., T]
    arguments: Arguments
    runs_with = "recipe"


class Agent(_Definition, Generic[P, T]):
    """A function decorated with `@agent`, with the schema and default options for its prompt."""

    def __init__(self, function: Callable[P, str], schema: TypeForm[T], defaults: AgentDefaults) -> None:
        super().__init__(function, takes_ctx=False)
        if inspect.iscoroutinefunction(function):
            raise UsageError(
                f"{self.name} only returns a prompt, so it cannot be async.", f"Write `def {self.name}(...)`."
            )
        self.schema = schema
        self.defaults = defaults

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> AgentCall[T]:
        return AgentCall(self, self.parameters.bind(args, kwargs))


@dataclass(frozen=True)
class AgentCall(_Bound, Generic[T]):
    """An agent definition with validated arguments, to pass to `ctx.agent` or `ctx.wave`."""

    definition: Agent[..., T]
    arguments: Arguments
    runs_with = "agent"

    @property
    def prompt(self) -> str:
        prompt: str = self.definition.function(**self.arguments)
        return prompt


class Check(_Definition, Generic[P]):
    """A function decorated with `@check`."""

    def __init__(self, function: Callable[P, Verdict], required: bool, revision: str | None) -> None:
        super().__init__(function, takes_ctx=False)
        self.required = required
        self.revision = revision

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> CheckCall:
        return CheckCall(self, self.parameters.bind(args, kwargs))


@dataclass(frozen=True)
class CheckCall(_Bound):
    """A check with validated arguments, to pass to `ctx.check`."""

    definition: Check[...]
    arguments: Arguments
    runs_with = "check"


class Suite(_Definition, Generic[P]):
    """A function decorated with `@check_suite`."""

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> SuiteCall:
        return SuiteCall(self, self.parameters.bind(args, kwargs))


@dataclass(frozen=True)
class SuiteCall(_Bound):
    """A check suite with validated arguments, to pass to `ctx.check`."""

    definition: Suite[...]
    arguments: Arguments
    runs_with = "check"

"""The decorators. Calling a definition only binds its arguments; `ctx` runs the bound call."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import wraps
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    NoReturn,
    ParamSpec,
    TypeAlias,
    TypeVar,
    Unpack,
    cast,
    overload,
)

from typing_extensions import TypeForm

from weft_engine.authoring.options import AgentDefaults, check_names, choice
from weft_engine.authoring.parameters import Arguments, Parameters
from weft_engine.tasks.contract import Contract, Tasks, contract_of
from weft_engine.values.errors import UsageError, reject_unknown
from weft_engine.values.frozen import frozen
from weft_engine.values.patches import CheckOutcome
from weft_engine.values.results import Effort
from weft_engine.values.wire import Json

if TYPE_CHECKING:
    from weft_engine.authoring.ctx import Ctx

P = ParamSpec("P")
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
Verdict: TypeAlias = Sequence[str] | bool | CheckOutcome | Awaitable[Sequence[str] | bool | CheckOutcome]


def _written_as(form: str) -> Callable[[F], F]:
    """For a decorator that has one form, where Python's own complaint about the other would not name it."""

    def decorate(decorator: F) -> F:
        @wraps(decorator)
        def checked(*args: Any, **kwargs: Any) -> Any:
            try:
                inspect.signature(decorator).bind(*args, **kwargs)
            except TypeError:
                raise UsageError(f"@{decorator.__name__} cannot be called like that.", f"Write {form}.") from None
            return decorator(*args, **kwargs)

        return cast("F", checked)

    return decorate


class _Definition:
    def __init__(self, function: Callable[..., Any], *, takes_ctx: bool) -> None:
        self.function = function
        self.name = function.__name__
        self.parameters = Parameters(function, takes_ctx=takes_ctx)
        self.__doc__ = function.__doc__


class _Bound:
    runs_with = ""

    if not TYPE_CHECKING:

        def __await__(self) -> NoReturn:
            raise UsageError(
                f"Calling {self.definition.name} only binds its arguments.",
                f"Run it with `await ctx.{self.runs_with}({self.definition.name}(...))`.",
            )


class Workflow(_Definition, Generic[P, T]):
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


class _AnyInput(Parameters):
    def parse(self, given: Json) -> Arguments:
        return {}


class Deferred(Workflow[..., Any]):
    """Stands for a workflow whose code may be loaded only within the run. Its input is validated then."""

    def __init__(self) -> None:
        super().__init__(self.resolve, None, {}, None)
        self.parameters = _AnyInput(self.resolve, takes_ctx=True)

    async def resolve(self, ctx: Ctx) -> Workflow[..., Any]:
        """The workflow itself. It may take steps to get it."""
        raise NotImplementedError


@frozen
class WorkflowCall(_Bound, Generic[T]):
    definition: Workflow[..., T]
    arguments: Arguments
    runs_with = "workflow"


class Recipe(_Definition, Generic[P, T]):
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> RecipeCall[T]:
        return RecipeCall(self, self.parameters.bind(args, kwargs))


@frozen
class RecipeCall(_Bound, Generic[T]):
    definition: Recipe[..., T]
    arguments: Arguments
    runs_with = "recipe"


class Agent(_Definition, Generic[P, T]):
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


@frozen
class AgentCall(_Bound, Generic[T]):
    definition: Agent[..., T]
    arguments: Arguments
    runs_with = "agent"

    @property
    def prompt(self) -> str:
        prompt: str = self.definition.function(**self.arguments)
        return prompt


class Check(_Definition, Generic[P]):
    def __init__(self, function: Callable[P, Verdict], required: bool, revision: str | None) -> None:
        super().__init__(function, takes_ctx=False)
        self.required = required
        self.revision = revision

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> CheckCall:
        return CheckCall(self, self.parameters.bind(args, kwargs))


@frozen
class CheckCall(_Bound):
    definition: Check[...]
    arguments: Arguments
    runs_with = "check"


class Suite(_Definition, Generic[P]):
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> SuiteCall:
        return SuiteCall(self, self.parameters.bind(args, kwargs))


@frozen
class SuiteCall(_Bound):
    definition: Suite[...]
    arguments: Arguments
    runs_with = "check"


@overload
def workflow(function: Callable[Concatenate[Ctx, P], Awaitable[T]], /) -> Workflow[P, T]: ...
@overload
def workflow(
    *,
    id: str | None = None,
    provider: str | None = None,
    model: str | None = None,
    effort: Effort | None = None,
    tasks: Tasks | None = None,
    fresh: bool = False,
) -> Callable[[Callable[Concatenate[Ctx, P], Awaitable[T]]], Workflow[P, T]]: ...
def workflow(function: Any = None, /, **options: Any) -> Any:
    """Its parameters are the input, its return annotation the output, its docstring the description.

    `provider`, `model` and `effort` are defaults for its agents. `id` names it, for good: as a child,
    and as the owner of its `tasks`. With `fresh`, a resume takes reads and checks again if the user has
    edited the files since, unless the run has already gone on to change them itself.
    """
    reject_unknown("option", options, ("id", "provider", "model", "effort", "tasks", "fresh"))
    if options.get("effort") is not None:
        choice("effort", options["effort"], Effort)
    name, fresh = options.pop("id", None), bool(options.pop("fresh", False))
    contract = contract_of(name, options.pop("tasks", None))

    def define(body: Any) -> Workflow[..., Any]:
        if not callable(body):
            raise UsageError(f"@workflow cannot take {body!r:.80}.", 'Write @workflow or @workflow(id="...").')
        return Workflow(body, name, cast("AgentDefaults", options), contract, fresh)

    return define if function is None else define(function)


@_written_as("@recipe")
def recipe(function: Callable[Concatenate[Ctx, P], Awaitable[T]], /) -> Recipe[P, T]:
    """A reusable async function with validated input and output. Its steps are its caller's own."""
    return Recipe(function, takes_ctx=True)


@_written_as("@agent(schema=...)")
def agent(*, schema: TypeForm[T], **defaults: Unpack[AgentDefaults]) -> Callable[[Callable[P, str]], Agent[P, T]]:
    """A function that returns a prompt, with the schema and options that go with it."""
    check_names(defaults, AgentDefaults, "schema")
    return lambda function: Agent(function, schema, defaults)


@overload
def check(function: Callable[P, Verdict], /) -> Check[P]: ...
@overload
def check(*, required: bool = False, revision: str | None = None) -> Callable[[Callable[P, Verdict]], Check[P]]: ...
def check(function: Any = None, /, **options: Any) -> Any:
    """A function that returns the argv of a command, or decides by itself: a bool or a `CheckOutcome`.

    A `required` check that fails keeps the run from completing. Only one with a `revision` can be trusted.
    """
    reject_unknown("option", options, ("required", "revision"))

    def define(body: Any) -> Check[...]:
        return Check(body, options.get("required", False), options.get("revision"))

    return define if function is None else define(function)


@_written_as("@check_suite")
def check_suite(function: Callable[P, Mapping[str, CheckCall]], /) -> Suite[P]:
    """A function that returns bound checks by name. They run at once."""
    return Suite(function, takes_ctx=False)

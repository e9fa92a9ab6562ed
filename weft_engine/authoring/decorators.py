"""`@workflow`, `@recipe`, `@agent`, `@check` and `@check_suite`."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Mapping
from functools import wraps
from typing import (
    Any,
    Concatenate,
    ParamSpec,
    TypeVar,
    Unpack,
    cast,
    overload,
)

from typing_extensions import TypeForm

from weft_engine.authoring.ctx import Ctx
from weft_engine.authoring.definitions import Agent, Check, CheckCall, Recipe, Suite, Verdict, Workflow
from weft_engine.authoring.options import AgentDefaults, check_names, choice
from weft_engine.errors import UsageError, reject_unknown
from weft_engine.tasks.contract import Tasks, contract_of
from weft_engine.values.results import Effort

P = ParamSpec("P")
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


def _written_as(form: str) -> Callable[[F], F]:
    """Make a decorator that is used wrongly, with or without parentheses, raise an error that shows `form`."""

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

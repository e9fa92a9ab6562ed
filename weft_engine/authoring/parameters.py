"""Turns a function's annotated parameters into the schema of its input, and validates arguments against it."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any, get_type_hints

from pydantic import BaseModel, Field, create_model

from weft_engine.errors import InvalidValueError, UsageError, reject_unknown
from weft_engine.util.json_data import Json
from weft_engine.util.schemas import Schema, schema_of, unusable_as_schema

Arguments = dict[str, Any]


class Parameters:
    """The input and output schemas of an author's function. With `takes_ctx`, its first parameter is not input."""

    def __init__(self, function: Callable[..., Any], *, takes_ctx: bool) -> None:
        self._function = function
        self._name = function.__name__
        parameters = list(inspect.signature(function).parameters.values())
        if takes_ctx and not (parameters and inspect.iscoroutinefunction(function)):
            raise UsageError(
                f"{self._name} must be async, and take the context first.",
                f"Write `async def {self._name}(ctx: Ctx, ...)`.",
            )
        self._signature = inspect.Signature(parameters[takes_ctx:])
        self._names = list(self._signature.parameters)
        for parameter in self._signature.parameters.values():
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise UsageError(f"{self._name} cannot take {parameter}.", "Give each input its own name.")

    @cached_property
    def returns(self) -> Schema[Any]:
        """The schema of the function's return annotation."""
        return schema_of(self._hints.get("return", Any))

    @property
    def json_schema(self) -> Json:
        """The JSON Schema of the input, from which a form can be built."""
        return self._schema.form_schema if self._names else {"type": "object", "properties": {}}

    def bind(self, args: tuple[Any, ...], kwargs: Arguments) -> Arguments:
        """Validate the arguments of a call in workflow code, and return them by name."""
        reject_unknown("argument", kwargs, self._names, self._usage())
        try:
            given = self._signature.bind_partial(*args, **kwargs).arguments
        except TypeError as error:
            raise UsageError(f"{self._name}(): {error}.", f"{self._usage()} Leave out ctx.") from None
        return self._arguments(lambda: self._schema.check(given, self._name))

    def parse(self, given: Json) -> Arguments:
        """Validate a run's JSON input, and return it as arguments by name."""
        _ = self.returns  # Refuse an unusable output type now, not after the run has been paid for.
        fields = self._fields(given)
        reject_unknown("input field", fields, self._names, self._usage())
        if not self._names:
            return {}
        return self._arguments(lambda: self._schema.parse_typed(fields, "input"))

    def dump(self, arguments: Arguments) -> Json:
        """Convert validated arguments to the JSON input that `parse` accepts."""
        model = self._model.model_construct(**arguments)
        return self._schema.dump(model, self._name)

    def _fields(self, given: Json) -> Arguments:
        if isinstance(given, str) and given.lstrip().startswith(("{", "[")):
            with suppress(ValueError, RecursionError):  # some clients send every argument as a string
                decoded = json.loads(given)
                named = isinstance(decoded, dict) and decoded.keys() <= set(self._names)
                if named or [self._hints.get(name) for name in self._names] != [str]:
                    given = decoded
        if isinstance(given, dict):
            return given
        if given is None or not self._names:
            return {}
        if len(self._names) > 1:
            raise InvalidValueError(f"The input must be an object, not {given!r:.80}.", self._usage())
        return {self._names[0]: given}

    def _arguments(self, validate: Callable[[], BaseModel]) -> Arguments:
        try:
            model = validate()
        except InvalidValueError as error:
            raise InvalidValueError(error.message, error.hint or self._usage()).about(error.problems) from None
        return {name: getattr(model, f"field_{index}") for index, name in enumerate(self._names)}

    def _usage(self) -> str:
        bare = get_type_hints(self._function)  # the marks of `Annotated` print as objects
        listed = ", ".join(
            str(parameter.replace(annotation=bare.get(name, parameter.empty)))
            for name, parameter in self._signature.parameters.items()
        )
        module = f"{self._function.__module__}."
        return f"{self._name} takes: {listed.replace(module, '') or 'nothing'}."

    @cached_property
    def _hints(self) -> dict[str, Any]:
        with unusable_as_schema(f"An annotation of {self._name}"):
            return get_type_hints(self._function, include_extras=True)

    @cached_property
    def _model(self) -> type[BaseModel]:
        # Under aliases, so that a parameter may be called `schema`, `json` or `copy`.
        fields: dict[str, Any] = {
            f"field_{index}": (
                Annotated[self._hints.get(name, Any), Field(alias=name)],
                ... if parameter.default is parameter.empty else parameter.default,
            )
            for index, (name, parameter) in enumerate(self._signature.parameters.items())
        }
        with unusable_as_schema(f"A parameter of {self._name}"):
            return create_model(self._name, **fields)

    @cached_property
    def _schema(self) -> Schema[BaseModel]:
        return Schema(self._model)

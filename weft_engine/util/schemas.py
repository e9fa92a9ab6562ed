"""Validates and serializes values against an author's type, and derives its JSON Schema."""

from __future__ import annotations

import json
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache
from typing import Annotated, Any, Generic, TypeVar

from pydantic import AfterValidator, PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import ErrorDetails, PydanticSerializationError, core_schema, to_json
from typing_extensions import TypeForm

from weft_engine.errors import FieldProblem, InvalidValueError, UsageError
from weft_engine.util.json_data import Json, JsonObject, digest, printable, require_portable, shorten
from weft_engine.util.json_schemas import advice_on_field, simplified, validator_of
from weft_engine.util.typed_times import with_iso_times

T = TypeVar("T")

_PROBLEMS_SHOWN = 10
_UNKNOWN_FIELD = ("extra_forbidden", "unexpected_keyword_argument")
_ONE = ("items", "additionalProperties", "propertyNames", "not", "contains", "contentSchema")
_LISTS = ("anyOf", "oneOf", "allOf", "prefixItems")
_MAPS = ("properties", "$defs", "patternProperties")


class Schema(Generic[T]):
    """Wraps any type that pydantic's `TypeAdapter` takes, with errors in Weft's own words. Get one from `schema_of`."""

    def __init__(self, form: Any) -> None:
        self._form = form
        # The type that validates a value, for use within another type.
        self.annotation = form
        with unusable_as_schema(form):
            if isinstance(form, dict | list | str | int):
                raise TypeError("it is a value, not a type")
            self._adapter: TypeAdapter[T] = TypeAdapter(form)

    @cached_property
    def json_schema(self) -> JsonObject:
        with unusable_as_schema(self._form):
            return self._adapter.json_schema()

    def parse(self, raw: Json, name: str = "value", *, exact: bool = False) -> T:
        """Validate JSON data and return the typed value. With `exact`, a field that would be ignored is an error."""
        require_portable(raw, name)
        return self.reparse(raw, name, exact=exact)

    def parse_typed(self, raw: Json, name: str) -> T:
        """Act as `parse` with `exact`, for what a person typed: `2h` may be a duration, and `20300131` a date."""
        require_portable(raw, name)
        return self.reparse(with_iso_times(raw, lambda: self._times_schema, name), name, exact=True)

    def reparse(self, raw: Json, name: str, *, exact: bool = False) -> T:
        """Act as `parse`, but skip the check that `raw` is JSON. Use it for data that has been parsed before."""
        try:
            text = to_json(raw)
            return self._validate_exactly(text, name) if exact else self._adapter.validate_json(text)
        except ValidationError as error:
            raise self._invalid(error.errors(), name) from None
        except PydanticSerializationError as error:
            raise InvalidValueError(f"{name} is not JSON data: {error}") from None

    def check(self, value: object, name: str = "value") -> T:
        """Validate a Python object and return the typed value."""
        try:
            return self._adapter.validate_python(value)
        except ValidationError as error:
            raise self._invalid(error.errors(), name) from None

    def dump(self, value: T, name: str = "value") -> Json:
        """Convert a typed value to JSON data. Raise if that would change it."""
        try:
            # JSON mode would turn NaN into null and bytes into text without a word.
            require_portable(self._adapter.dump_python(value, by_alias=True, warnings=False), name)
            return self._adapter.dump_python(value, mode="json", by_alias=True, warnings=False)
        except ValueError as error:
            raise InvalidValueError(
                f"{name} cannot be written as JSON: {error}", "Use plain data, models or dataclasses."
            ) from None

    @cached_property
    def identity(self) -> str:
        """A digest of the shape and its descriptions. Renaming a class does not change it."""
        definitions = self.json_schema.get("$defs", {})
        order: list[str] = []

        def anonymous(node: JsonObject) -> JsonObject:
            kept = {key: value for key, value in node.items() if key not in ("title", "discriminator")}
            if "$ref" in kept:
                name = kept["$ref"].rpartition("/")[2]
                if name not in order:
                    order.append(name)
                kept["$ref"] = order.index(name)
            return kept

        shapes = [rewrite({k: v for k, v in self.json_schema.items() if k != "$defs"}, anonymous)]
        shapes.extend(rewrite(definitions.get(name, {}), anonymous) for name in order)
        return digest(shapes)

    @cached_property
    def boxed(self) -> bool:
        """Whether values are wrapped as `{"value": ...}`, because answers and agents' output must be objects."""
        return "properties" not in _inlined(self.json_schema)

    @cached_property
    def object_schema(self) -> JsonObject:
        """The JSON Schema of the object that `unbox` takes."""
        return _as_object(self.json_schema)

    @cached_property
    def form_schema(self) -> JsonObject:
        """As `object_schema`, for someone who fills it in. It is no part of any step's identity."""
        with unusable_as_schema(self._form):
            return _as_object(without_infinity(self._adapter.json_schema(schema_generator=_ForForms)))

    def unbox(self, raw: Json) -> Json:
        """Take a value out of its `{"value": ...}` wrapper, if this schema is `boxed`."""
        if not self.boxed:
            return raw
        if not isinstance(raw, dict) or set(raw) != {"value"}:
            raise InvalidValueError('value: Send an object with the one field "value": {"value": ...}.')
        return raw["value"]

    @cached_property
    def _times_schema(self) -> JsonObject:
        with suppress(Exception):  # it runs the author's hooks, and a type can be parsed without a JSON Schema
            return self._adapter.json_schema(schema_generator=_ForTimes)
        return {}

    @cached_property
    def _closed(self) -> bool:
        return not any("properties" in node and node.get("additionalProperties") for node in nodes(self.json_schema))

    def _validate_exactly(self, text: bytes, name: str) -> T:
        """Validate, and refuse unknown fields except those that their model is set up to keep.

        Pydantic's own switch forbids extra fields in all models or in none.
        """
        try:
            return self._adapter.validate_json(text, extra="forbid")
        except ValidationError as error:
            found = error.errors()
        unknown = [problem for problem in found if problem["type"] in _UNKNOWN_FIELD]
        if self._closed and len(unknown) < len(found):
            raise self._invalid(found, name)
        value = self._adapter.validate_json(text)
        dumps = [self._adapter.dump_python(value, mode="json", by_alias=by, warnings=False) for by in (True, False)]
        if lost := [problem for problem in unknown if not any(_keeps(dump, problem) for dump in dumps)]:
            raise self._invalid(lost, name)
        return value

    def _invalid(self, found: list[ErrorDetails], name: str) -> InvalidValueError:
        sentences, problems = [], []
        for problem in found[:_PROBLEMS_SHOWN]:
            path = name + "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"])
            sentences.append(f"{path}: {(message := self._describe(problem))}")
            problems.append(FieldProblem(path=[*name.split("."), *problem["loc"]], message=printable(message)))
        if len(found) > _PROBLEMS_SHOWN:
            sentences.append(f"And {len(found) - _PROBLEMS_SHOWN} more.")
        return InvalidValueError(" ".join(sentences)).about(problems)

    def _describe(self, problem: ErrorDetails) -> str:
        if problem["type"] in _UNKNOWN_FIELD:
            return f"Unknown field.{advice_on_field(self.json_schema, problem['loc'])}"
        if problem["type"] == "time_delta_parsing":
            return f"{shorten(repr(problem['input']), 80)} is not a duration. Write it like 30s, 10m, 2h or 1d."
        if problem["type"] in ("missing", "value_error"):
            return f"{problem['msg'].removeprefix('Value error, ').rstrip('.')}."
        return f"{problem['msg']}, got {shorten(repr(problem['input']), 80)}."


class WrittenSchema(Schema[Any]):
    """A JSON Schema that was given as a dict. Its values are plain JSON data."""

    def __init__(self, written: JsonObject) -> None:
        super().__init__(Annotated[Any, AfterValidator(validator_of(written))])
        self.json_schema = simplified(written)
        self.form_schema = self.object_schema
        self.identity = digest(written)


class _ForForms(GenerateJsonSchema):
    """Adds what a form needs: the default that a factory makes, and which numbers are decimals."""

    def get_default_value(self, schema: core_schema.WithDefaultSchema) -> Any:
        factory: Any = schema.get("default_factory")
        with suppress(Exception):  # it is the author's code, and may need the other fields
            if factory and (made := factory()) == factory():  # an id or a time would be another by then
                return made
        return super().get_default_value(schema)

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonObject:
        return super().decimal_schema(schema) | {"format": "decimal"}


class _ForTimes(GenerateJsonSchema):
    """Shows which values pydantic itself reads as times. An author's own validator gets the value as it was given."""

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonObject:
        return self.generate_inner(schema["schema"])

    def handle_invalid_for_json_schema(self, schema: object, error_info: str) -> JsonObject:
        return {}

    def function_before_schema(self, schema: Any) -> JsonObject:
        inner = self.generate_inner(schema["schema"])
        return inner if "properties" in inner or "$ref" in inner else {}  # one on a whole model is not about its times

    function_wrap_schema = function_before_schema


def without_infinity(schema: JsonObject) -> JsonObject:
    """Remove infinity and NaN, which JSON lacks: such a bound is dropped, and such a default is put in words."""
    return dict(rewrite(schema, _finite))


def _finite(node: JsonObject) -> JsonObject:
    kept = {keyword: value for keyword, value in node.items() if _is_finite(value)}
    if "default" in node and "default" not in kept:
        kept["description"] = f"{node.get('description', '')} The default is {node['default']}.".strip()
    return kept


def _is_finite(value: Json) -> bool:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return math.isfinite(value) if isinstance(value, float) else all(map(_is_finite, inner))


def _inlined(schema: JsonObject) -> JsonObject:
    root = dict(schema)
    if "$ref" in root:
        root |= root["$defs"][root.pop("$ref").rpartition("/")[2]]
    return root


def _as_object(schema: JsonObject) -> JsonObject:
    if "properties" in (root := _inlined(schema)):
        return root
    inner = dict(schema)
    shared = {"$defs": inner.pop("$defs")} if "$defs" in inner else {}
    return {"type": "object", "properties": {"value": inner}, "required": ["value"], **shared}


def _keeps(dump: Json, unknown: ErrorDetails) -> bool:
    """Whether a parsed value, dumped again, still has the field that `unknown` is about."""
    *parents, field = unknown["loc"]
    for part in parents:  # a part that names a union's branch leads nowhere, and is passed over
        if isinstance(dump, dict):
            dump = dump.get(str(part), dump)
        elif isinstance(dump, list) and isinstance(part, int) and part < len(dump):
            dump = dump[part]
    return isinstance(dump, dict) and field in dump and bool(dump[field] == unknown["input"])


@contextmanager
def unusable_as_schema(form: object) -> Iterator[None]:
    """Turn pydantic's failure to build a schema for `form`, within the block, into a `UsageError`."""
    try:
        yield
    except (PydanticUserError, TypeError, NameError) as error:
        raise UsageError(
            f"{form!r:.120} cannot be a schema: {str(error).splitlines()[0].partition('. Set `')[0]}.",
            "Use types that JSON can carry, such as str, list[int], pydantic models and dataclasses.",
        ) from None


def schema_of(form: TypeForm[T]) -> Schema[T]:
    """Return the `Schema` of a type, or of a JSON Schema dict. It is cached if it can be."""
    given: Any = form
    if isinstance(given, dict):
        with suppress(TypeError, ValueError):  # it holds something that is not JSON, such as a type
            return _written(json.dumps(given, allow_nan=False))
    try:
        hash(given)
    except TypeError:
        return Schema(given)
    # `int | str == str | int`, yet their JSON Schemas differ: the spelling tells them apart.
    return _cached(given, "" if isinstance(given, type) else repr(given))


@lru_cache(maxsize=512)
def _cached(form: Any, spelling: str) -> Schema[Any]:
    return Schema(form)


@lru_cache(maxsize=512)
def _written(text: str) -> Schema[Any]:
    return WrittenSchema(json.loads(text))


def rewrite(node: Json, change: Callable[[JsonObject], JsonObject]) -> Json:
    """Copy a JSON Schema, applying `change` to it and to each schema within it, innermost first."""
    if not isinstance(node, dict):
        return node
    copy = dict(node)
    for keyword, value in node.items():
        if keyword in _ONE:
            copy[keyword] = rewrite(value, change)
        elif keyword in _LISTS:
            copy[keyword] = [rewrite(item, change) for item in value]
        elif keyword in _MAPS:
            copy[keyword] = {name: rewrite(item, change) for name, item in value.items()}
    return change(copy)


def nodes(schema: JsonObject) -> Iterator[JsonObject]:
    """Iterate over a JSON Schema and each schema within it."""
    found: list[JsonObject] = []

    def collect(node: JsonObject) -> JsonObject:
        found.append(node)
        return node

    rewrite(schema, collect)
    return iter(found)

"""Takes a JSON Schema that an author wrote by hand, in place of a type.

Values are validated against the schema as it was written. Vendors and forms get a `simplified` one, which has only the
constructs that pydantic generates, and which may allow more.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any
from urllib.parse import unquote

from pydantic_core import InitErrorDetails, PydanticCustomError, ValidationError

from weft_engine.errors import UsageError, suggest
from weft_engine.util.json_data import Json, JsonObject, shorten

_EXAMPLE = 'Write it like {"type": "object", "properties": {"name": {"type": "string"}}}, or give a Python type.'
_SHAPES = ("type", "properties", "items", "enum", "const", "$ref", "anyOf", "oneOf", "allOf")
_NUMBER = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_KEYWORDS = {
    "object": ("properties", "required", "additionalProperties", "patternProperties", "minProperties", "maxProperties"),
    "array": ("items", "prefixItems", "minItems", "maxItems", "uniqueItems"),
    "string": ("minLength", "maxLength", "pattern", "format"),
    "number": _NUMBER,
    "integer": _NUMBER,
}
_NOTES = ("title", "description", "default")
# Rules that the simplified schema has only in words.
_IN_WORDS = ("not", "if", "then", "else", "contains", "propertyNames", "dependentRequired", "dependencies")


def validator_of(schema: JsonObject) -> Callable[[Json], Json]:
    """Return a pydantic validator for `schema`. Raise `UsageError` if that is no JSON Schema."""
    from jsonschema import Draft202012Validator, SchemaError, validators
    from referencing import Registry

    draft: Any = Draft202012Validator
    if isinstance(schema.get("$schema"), str):
        draft = validators.validator_for(schema, draft)
    try:
        draft.check_schema(schema)
    except SchemaError as error:
        where = "".join(f"/{part}" for part in error.absolute_path) or "/"
        raise UsageError(f"The JSON Schema is invalid at {where}: {shorten(error.message, 200)}.", _EXAMPLE) from None
    if schema.keys().isdisjoint(_SHAPES):  # such as an example of the value, which would allow anything
        raise UsageError(f'{schema!r:.120} cannot be a schema: as a JSON Schema, it has no "type".', _EXAMPLE)
    if "properties" in schema:  # without a type it would also allow any text, which no author means
        schema = {"type": "object"} | schema
    checker = draft(schema, registry=Registry())  # an empty registry fetches nothing

    def validate(value: Json) -> Json:
        problems = [
            InitErrorDetails(
                type=PydanticCustomError("value_error", "{said}", {"said": shorten(error.message, 300)}),
                loc=tuple(error.absolute_path),
                input=error.instance,
            )
            for error in islice(checker.iter_errors(value), 100)
        ]
        if problems:
            raise ValidationError.from_exception_data("value", problems)
        return value

    return validate


def advice_on_field(schema: JsonObject, path: Sequence[str | int]) -> str:
    """For the unknown field at `path`, a sentence on where it belongs or how it is spelled there, or ""."""
    inside: dict[str | None, dict[str, None]] = {}  # the fields within each field, and with `None` those at the top
    seen: set[tuple[str, str | None]] = set()

    def visit(node: Json, parent: str | None) -> None:
        if not isinstance(node, dict):
            return
        if (ref := node.get("$ref")) and (ref, parent) not in seen:
            seen.add((ref, parent))
            visit(schema.get("$defs", {}).get(ref.rpartition("/")[2]), parent)
        for field, child in node.get("properties", {}).items():
            inside.setdefault(parent, {})[field] = None
            visit(child, field)
        branches = (branch for keyword in ("anyOf", "oneOf", "prefixItems") for branch in node.get(keyword, ()))
        for child in (node.get("items"), node.get("additionalProperties"), *branches):
            visit(child, parent)

    visit(schema, None)
    *parents, name = map(str, path)
    here = next((part for part in reversed(parents) if part in inside), None)
    homes = [parent for parent, fields in inside.items() if name in fields and parent != here]
    if homes:
        return " It belongs " + " or ".join(f'under "{home}"' if home else "at the top" for home in homes[:3]) + "."
    return suggest(name, (field for field in inside.get(here, ()) if field != name))


def simplified(schema: JsonObject) -> JsonObject:
    """Return `schema` with one type in each node, no `allOf`, and all that it refers to under `$defs`."""
    simplifier = _Simplifier(schema)
    root = simplifier.node(schema)
    return root | ({"$defs": simplifier.definitions} if simplifier.definitions else {})


class _Simplifier:
    def __init__(self, root: JsonObject) -> None:
        self.definitions: JsonObject = {}
        self._root = root
        self._names: dict[str, str] = {}

    def node(self, given: Json) -> JsonObject:
        if not isinstance(given, dict):
            return {}
        if "$ref" in given and given.keys().isdisjoint(("properties", "allOf")):
            return {"$ref": self._define(given["$ref"]), **_only(given, _NOTES)}
        node = self._merged(given, ())
        notes, in_words = _only(node, _NOTES), _only(node, _IN_WORDS)
        branches = node.get("anyOf") or node.get("oneOf")
        types = node.get("type") or [kind for kind in ("object", "array") if _only(node, _KEYWORDS[kind][:2])]
        if choices := _only(node, ("enum", "const")):
            shape = choices | ({"type": types} if isinstance(types, str) else {})
        elif branches and "properties" not in node:
            shared = {name: value for name, value in node.items() if name not in ("anyOf", "oneOf", "allOf", *_NOTES)}
            shape = {"anyOf": [self.node(shared | branch) for branch in branches if isinstance(branch, dict)]}
        else:
            in_words |= _only(node, ("anyOf", "oneOf"))
            typed = [self._typed(node, kind) for kind in ([types] if isinstance(types, str) else types)]
            shape = {"anyOf": typed} if len(typed) > 1 else next(iter(typed), {})
        if in_words:
            notes["description"] = f"{notes.get('description', '')} It must also fit {json.dumps(in_words)}".strip()
        return shape | notes

    def _typed(self, node: JsonObject, kind: str) -> JsonObject:
        shape = {"type": kind, **_only(node, _KEYWORDS.get(kind, ()))}
        if isinstance(shape.get("items"), list):  # a tuple, before draft 2020-12
            shape["prefixItems"] = shape.pop("items")
        if "prefixItems" in shape:
            shape["prefixItems"] = list(map(self.node, shape["prefixItems"]))
        if kind == "object":
            # A field that only a branch or `required` names must be one that a strict vendor can give.
            branches = (self._merged(each, ()) for word in ("anyOf", "oneOf") for each in node.get(word, ()))
            fields: JsonObject = {name: {} for branch in branches for name in branch.get("properties", ())}
            fields |= {name: {} for name in shape.get("required", ())}
            own = shape.pop("properties", {})
            if own or fields or shape.get("additionalProperties") is False:
                shape["properties"] = own | {name: field for name, field in fields.items() if name not in own}
        for word in shape.keys() & {"properties", "patternProperties"}:
            shape[word] = {name: self.node(field) for name, field in shape[word].items()}
        for word in shape.keys() & {"items", "additionalProperties"}:
            shape[word] = shape[word] if shape[word] is False and word != "items" else self.node(shape[word])
        return {word: value for word, value in shape.items() if word not in _NUMBER or not isinstance(value, bool)}

    def _merged(self, node: Json, within: tuple[str, ...]) -> JsonObject:
        """Return `node` with the members of its `allOf`, and what it refers to, folded in."""
        if not isinstance(node, dict):
            return {}
        parts = [self._merged(member, within) for member in node.get("allOf", ())]
        if reference := node.get("$ref"):
            if reference in within:
                raise UsageError(f'The JSON Schema\'s "{reference}" is defined as itself.')
            parts.append(self._merged(self._target(reference), (*within, reference)))
        merged: JsonObject = {}
        for part in (*parts, {word: value for word, value in node.items() if word not in ("allOf", "$ref")}):
            both = {
                "properties": merged.get("properties", {}) | part.get("properties", {}),
                "required": list(dict.fromkeys([*merged.get("required", ()), *part.get("required", ())])),
            }
            merged |= part | {word: value for word, value in both.items() if value}
        return merged

    def _define(self, reference: str) -> str:
        if reference not in self._names:
            name = self._names[reference] = f"Shape{len(self._names) + 1}"
            self.definitions[name] = self.node(self._merged(self._target(reference), (reference,)))
        return f"#/$defs/{self._names[reference]}"

    def _target(self, reference: str) -> Json:
        hint = 'Put the definition under "$defs", and refer to it as "#/$defs/Name".'
        start, *steps = unquote(reference).split("/")
        if start != "#":
            raise UsageError(f'The JSON Schema refers to "{reference}", which is not a path within it.', hint)
        node: Json = self._root
        for step in (step.replace("~1", "/").replace("~0", "~") for step in steps):
            members = {str(index): item for index, item in enumerate(node)} if isinstance(node, list) else node
            if not isinstance(members, dict) or step not in members:
                near = suggest(step, members if isinstance(members, dict) else ())
                raise UsageError(f'The JSON Schema refers to "{reference}", which it lacks.{near}', hint)
            node = members[step]
        return node


def _only(node: JsonObject, keywords: tuple[str, ...]) -> JsonObject:
    return {word: node[word] for word in keywords if word in node}

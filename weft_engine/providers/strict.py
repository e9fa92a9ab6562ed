"""Converts schemas and values for OpenAI's strict mode, which has no dicts, tuples, optional fields or `Any`.

A dict is sent as {"entries": [{"key", "value"}]}, a tuple as {"0", "1", ...}, a value of any type as {"json": text},
and an omitted field as null.
"""

from __future__ import annotations

from typing import Literal

from weft_engine.providers import outputs
from weft_engine.util.json_data import Json, JsonObject

_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_Kind = Literal["ref", "union", "choice", "record", "dict", "tuple", "list", "scalar", "any"]


def _kind(node: JsonObject) -> _Kind:
    if "$ref" in node:
        return "ref"
    if "anyOf" in node:
        return "union"
    if "enum" in node or "const" in node:
        return "choice" if all(type(value) in _TYPES for value in _choices(node)) else "any"
    if node.get("type") == "object":
        return "record" if "properties" in node else "dict"
    if node.get("type") == "array":
        return "tuple" if "prefixItems" in node else "list"
    return "scalar" if "type" in node else "any"


def _choices(node: JsonObject) -> list[Json]:
    return list(node["enum"]) if "enum" in node else [node["const"]]


def _inner(node: JsonObject, keyword: str) -> JsonObject:
    """Return the subschema under `keyword`. If it is `true` or missing, return {}, which allows anything."""
    found = node.get(keyword)
    return found if isinstance(found, dict) else {}


def _object(properties: JsonObject) -> JsonObject:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def close(root: JsonObject) -> JsonObject:
    """Return the strict form of a schema, in which every object has a fixed set of required keys."""
    definitions = {name: _close(node, root) for name, node in root.get("$defs", {}).items()}
    return _close(root, root) | ({"$defs": definitions} if definitions else {})


def _close(node: JsonObject, root: JsonObject) -> JsonObject:
    shape = _shape(node, root)
    if "description" not in node:
        return shape
    return ({"anyOf": [shape]} if "$ref" in shape else shape) | {"description": node["description"]}


def _shape(node: JsonObject, root: JsonObject) -> JsonObject:
    match _kind(node):
        case "ref":
            return {"$ref": node["$ref"]}
        case "union":
            return {"anyOf": [_close(branch, root) for branch in node["anyOf"]]}
        case "choice":
            by_type: dict[str, list[Json]] = {}
            for value in _choices(node):
                by_type.setdefault(_TYPES[type(value)], []).append(value)
            branches = [{"type": name, "enum": values} for name, values in by_type.items()]
            return branches[0] if len(branches) == 1 else {"anyOf": branches}
        case "record":
            fields = {name: _close(field, root) for name, field in node["properties"].items()}
            return _object(
                fields | {name: {"anyOf": [fields[name], {"type": "null"}]} for name in _omissible(node, root)}
            )
        case "dict":
            entry = _object({"key": {"type": "string"}, "value": _close(_inner(node, "additionalProperties"), root)})
            return _object({"entries": {"type": "array", "items": entry}})
        case "tuple":
            return _object({str(index): _close(item, root) for index, item in enumerate(node["prefixItems"])})
        case "list":
            bounds: JsonObject = {keyword: node[keyword] for keyword in ("minItems", "maxItems") if keyword in node}
            return {"type": "array", "items": _close(_inner(node, "items"), root), **bounds}
        case "scalar":
            return node
        case "any":
            return _object({"json": {"type": "string", "description": "Any value, written as JSON."}})


def _omissible(record: JsonObject, root: JsonObject) -> list[str]:
    """Return the optional fields in which null will mean "left out". Where the author allows null, it stays null."""
    optional = (name for name in record["properties"] if name not in record.get("required", ()))
    return [name for name in optional if not _nullable(record["properties"][name], root)]


def _nullable(node: JsonObject, root: JsonObject) -> bool:
    match _kind(node):
        case "ref":
            return _nullable(_target(node, root), root)
        case "union":
            return any(_nullable(branch, root) for branch in node["anyOf"])
        case "choice":
            return None in _choices(node)
        case _:
            return node.get("type") == "null"


def _target(node: JsonObject, root: JsonObject) -> JsonObject:
    target: JsonObject = root["$defs"][node["$ref"].rpartition("/")[2]]
    return target


def restore(value: Json, root: JsonObject) -> Json:
    """Convert a value from the strict form back to the schema `root`. Unexpected shapes are left for validation."""
    return _restore(value, root, root)


def _restore(value: Json, node: JsonObject, root: JsonObject) -> Json:
    match _kind(node), value:
        case "ref", _:
            return _restore(value, _target(node, root), root)
        case "union", dict() | list():
            return _restore(value, _branch(value, node["anyOf"], root), root)
        case "record", dict():
            fields, omissible = node["properties"], _omissible(node, root)
            given = {name: item for name, item in value.items() if item is not None or name not in omissible}
            return {
                name: _restore(item, fields[name], root) if name in fields else item for name, item in given.items()
            }
        case "dict", {"entries": list(entries)} if len(value) == 1 and all(map(_is_entry, entries)):
            inner = _inner(node, "additionalProperties")
            return outputs.without_repeats((entry["key"], _restore(entry["value"], inner, root)) for entry in entries)
        case "tuple", dict() if set(value) == set(map(str, range(len(node["prefixItems"])))):
            return [_restore(value[str(index)], item, root) for index, item in enumerate(node["prefixItems"])]
        case "list", list():
            return [_restore(item, _inner(node, "items"), root) for item in value]
        case "any", {"json": str(text)} if len(value) == 1:
            return outputs.decode(text)
        case _:
            return value


def _is_entry(entry: Json) -> bool:
    return isinstance(entry, dict) and set(entry) == {"key", "value"} and isinstance(entry["key"], str)


def _branch(value: Json, branches: list[JsonObject], root: JsonObject) -> JsonObject:
    """Return the union branch whose strict form fits `value`, or else the first that could hold an object or list."""
    possible = [branch for branch in branches if _kind(branch) not in ("scalar", "choice")] or branches
    if len(possible) == 1:
        return possible[0]
    from jsonschema import Draft202012Validator

    validator = Draft202012Validator(close(root))
    return next((b for b in possible if validator.evolve(schema=_close(b, root)).is_valid(value)), possible[0])

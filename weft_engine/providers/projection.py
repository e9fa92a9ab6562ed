"""An author's JSON Schema, reduced to what a vendor accepts.

The result may allow more than the original. That is safe: the author's own schema judges every output.
"""

from __future__ import annotations

import json

from weft_engine.values.schemas import rewrite
from weft_engine.values.wire import JsonObject

_KEPT = frozenset(
    {
        *("$defs", "$ref", "type", "description", "default", "enum", "const", "anyOf", "allOf"),
        *("properties", "required", "additionalProperties", "minProperties", "maxProperties"),
        *("items", "minItems", "maxItems", "uniqueItems", "minLength", "maxLength"),
        *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
    }
)
# Dialects differ on these, so the model is told of them in words.
_DESCRIBED = ("format", "pattern", "multipleOf", "prefixItems", "propertyNames", "patternProperties")


def project(schema: JsonObject) -> JsonObject:
    projected: JsonObject = rewrite(schema, _plain)
    return projected


def _plain(node: JsonObject) -> JsonObject:
    plain = {keyword: value for keyword, value in node.items() if keyword in _KEPT}
    if "oneOf" in node:
        plain["anyOf"] = node["oneOf"]
    if positions := node.get("prefixItems"):
        rest = node.get("items")
        plain["items"] = {"anyOf": [*positions, *([rest] if isinstance(rest, dict) else [])]}
    if "patternProperties" in node:
        plain.pop("additionalProperties", None)
    if rules := [f"{keyword}: {json.dumps(node[keyword])}" for keyword in _DESCRIBED if keyword in node]:
        plain["description"] = f"{node.get('description', '')} ({'; '.join(rules)})".strip()
    return plain

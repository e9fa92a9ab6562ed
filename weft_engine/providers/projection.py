"""An author's JSON Schema, reduced to what a vendor accepts, and the way back.

The result may allow more than the original. That is safe: the author's own schema judges every output.
"""

from __future__ import annotations

import json
from dataclasses import dataclass

from weft_engine.providers import outputs, strict
from weft_engine.providers.protocol import Turn
from weft_engine.util import limits
from weft_engine.util.json_data import JsonObject
from weft_engine.util.schemas import rewrite

_STRUCTURE = ("$defs", "$ref", "type", "description", "enum", "const", "anyOf", "properties", "required", "items")
_BOUNDS = ("minItems", "maxItems", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_LOOSE_RULES = ("default", "allOf", "minProperties", "maxProperties", "uniqueItems", "minLength", "maxLength")
# Dialects differ on these.
_UNPORTABLE = ("format", "pattern", "multipleOf", "prefixItems", "propertyNames", "patternProperties")
# It travels as one argument, and Linux allows 128 KiB.
_LONGEST_SCHEMA = 120 * 1024


@dataclass(frozen=True)
class Dialect:
    """The keywords that a vendor is sent, and those that its model is told of in words."""

    kept: tuple[str, ...]
    described: tuple[str, ...]
    # Every object closed, and every field required.
    strict: bool


ANTHROPIC = Dialect((*_STRUCTURE, *_BOUNDS, *_LOOSE_RULES, "additionalProperties"), _UNPORTABLE, strict=False)
OPENAI = Dialect(
    (*_STRUCTURE, *_BOUNDS, "additionalProperties", "prefixItems"),
    tuple(keyword for keyword in (*_LOOSE_RULES, *_UNPORTABLE) if keyword != "prefixItems"),
    strict=True,
)


class Projection:
    def __init__(self, schema: JsonObject, dialect: Dialect) -> None:
        self._dialect = dialect
        self._original = schema
        self._reduced: JsonObject = rewrite(schema, self._reduce)
        self.schema = strict.close(self._reduced) if dialect.strict else self._reduced

    def read(self, text: str) -> Turn:
        """What the model wrote, in the shape that the author asked for."""
        try:
            value = outputs.unwrap(outputs.decode(text), self._original)
            return Turn(strict.restore(value, self._reduced) if self._dialect.strict else value)
        except (ValueError, RecursionError) as error:
            return Turn(text, problem=f"It is not valid JSON: {error}.")

    def _reduce(self, node: JsonObject) -> JsonObject:
        plain = {keyword: value for keyword, value in node.items() if keyword in self._dialect.kept}
        if "oneOf" in node:
            plain["anyOf"] = node["oneOf"]
        if (positions := node.get("prefixItems")) and "prefixItems" not in plain:
            rest = node.get("items")
            plain["items"] = {"anyOf": [*positions, *([rest] if isinstance(rest, dict) else [])]}
        if patterns := node.get("patternProperties"):
            plain["additionalProperties"] = {"anyOf": list(patterns.values())}
        if rules := [f"{word}: {json.dumps(node[word])}" for word in self._dialect.described if word in node]:
            plain["description"] = f"{node.get('description', '')} ({'; '.join(rules)})".strip()
        return plain


def for_claude(schema: JsonObject) -> JsonObject:
    reduced = Projection(schema, ANTHROPIC).schema
    limits.require_within("The schema", len(json.dumps(reduced)), _LONGEST_SCHEMA, "Split the step.")
    return reduced

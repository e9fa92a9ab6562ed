"""Reduces an author's JSON Schema to what a vendor accepts, and converts the model's output back.

The reduced schema may allow more than the original. That is safe, because the original validates every output.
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
# Vendors differ in whether and how they support these keywords.
_UNPORTABLE = ("format", "pattern", "multipleOf", "prefixItems", "propertyNames", "patternProperties")
# Claude Code takes the schema as one command-line argument, which Linux limits to 128 KiB.
_LONGEST_SCHEMA = 120 * 1024


@dataclass(frozen=True)
class Dialect:
    """What a vendor supports: the keywords `kept` in the schema, and those only `described` to the model in words."""

    kept: tuple[str, ...]
    described: tuple[str, ...]
    # Whether it needs OpenAI's strict mode: no extra keys in any object, and every field required.
    strict: bool


ANTHROPIC = Dialect((*_STRUCTURE, *_BOUNDS, *_LOOSE_RULES, "additionalProperties"), _UNPORTABLE, strict=False)
OPENAI = Dialect(
    (*_STRUCTURE, *_BOUNDS, "additionalProperties", "prefixItems"),
    tuple(keyword for keyword in (*_LOOSE_RULES, *_UNPORTABLE) if keyword != "prefixItems"),
    strict=True,
)


class Projection:
    """One schema in one vendor's dialect. Send the vendor `schema`, and pass its reply to `read`."""

    def __init__(self, schema: JsonObject, dialect: Dialect) -> None:
        self._dialect = dialect
        self._original = schema
        self._reduced: JsonObject = rewrite(schema, self._reduce)
        self.schema = strict.close(self._reduced) if dialect.strict else self._reduced

    def read(self, text: str) -> Turn:
        """Parse the model's text into the shape of the author's schema. Invalid JSON becomes the turn's problem."""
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
    """Return the schema to give Claude Code, or raise if it is too long for its command line."""
    reduced = Projection(schema, ANTHROPIC).schema
    limits.require_within("The schema", len(json.dumps(reduced)), _LONGEST_SCHEMA, "Split the step.")
    return reduced

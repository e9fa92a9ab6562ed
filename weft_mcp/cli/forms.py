"""Asking for a value field by field, as its JSON schema describes it. The run judges the result."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.text import Text

from weft_engine.errors import UsageError
from weft_engine.service.inputs import json_or_text, preferred_editor
from weft_engine.util.json_data import Json, JsonObject
from weft_mcp.cli.terminal import one_line, say

_YES_NO = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}
_KINDS: dict[str, set[type]] = {"boolean": {bool}, "integer": {int}, "number": {int, float}}


def open_in_editor(path: Path) -> None:
    """Wait while the person edits a file."""
    editor = preferred_editor(path.parent)
    # As git runs it: the setting is a shell line, and the path stays one word.
    if code := subprocess.run(["sh", "-c", f'{editor} "$@"', "sh", path]).returncode:
        raise UsageError(f"The editor, {editor}, ended with {code}.", "Set EDITOR to the one that you use.")


class Form:
    """Asks questions on a console, and reads the answers from stdin. The end of the input raises `EOFError`."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._definitions: JsonObject = {}

    def line(self, prompt: str, *, required: bool = False) -> str:
        """Read one line. With `required`, ask again until it is not empty."""
        while True:
            self._console.print(Text(one_line(prompt), "bold"), end=" ", soft_wrap=True)
            if not (typed := sys.stdin.readline()):
                self._console.print()
                raise EOFError
            if typed.strip() or not required:
                return typed.strip()

    def agrees(self, question: str) -> bool:
        """Ask a yes or no question. It has no default, so that a stray Enter decides nothing."""
        while (typed := self.line(f"{question} [y/n]").lower()) not in _YES_NO:
            pass
        return _YES_NO[typed]

    def fill(self, schema: JsonObject) -> JsonObject:
        """Ask for each field of an object, or for the whole as JSON if its schema names no fields."""
        self._definitions = schema.get("$defs", {})
        if "properties" in (schema := self._resolved(schema)):
            return self._object(schema, "")
        while not isinstance(answer := json_or_text(self.line("Answer, as a JSON object:")), dict):
            pass
        return answer

    def _object(self, schema: JsonObject, path: str) -> JsonObject:
        answer: JsonObject = {}
        for name, declared in schema["properties"].items():
            field, required = self._resolved(declared), name in schema.get("required", ())
            nullable = {"type": "null"} in declared.get("anyOf", ())
            if field.get("description"):
                say(self._console, one_line(field["description"]), "dim")
            if "properties" in field and required and not nullable:
                answer[name] = self._object(field, f"{path}{name}.")
            elif isinstance(usual := field.get("default"), list) and any(isinstance(item, dict) for item in usual):
                answer[name] = self._edited(f"{path}{name}", usual)
            elif typed := self._word(f"{path}{name} {self._hint(field, required)}:", field, required and not nullable):
                answer[name] = self._value(f"{path}{name}", field, typed)
            elif required:
                answer[name] = None
        return answer

    def _value(self, name: str, field: JsonObject, typed: str) -> Json:
        """What was typed. If that is the length of a list of objects, each one is asked for, field by field."""
        if (item := self._listed_object(field)) and typed.isdecimal():
            return [self._object(item, f"{name}[{index}].") for index in range(int(typed))]
        return self._read(field, typed)

    def _listed_object(self, field: JsonObject) -> JsonObject | None:
        """The schema of a list's items, if they are objects with named fields."""
        item = self._resolved(field.get("items", {}))
        return item if "properties" in item else None

    def _edited(self, name: str, value: Json) -> Json:
        """Offer to edit, as a JSON file, a value that is too long to be typed on a line."""
        with tempfile.TemporaryDirectory(prefix="weft-answer-") as folder:
            copy = Path(folder, "answer.json")
            copy.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
            while self.agrees(f"Edit {name}?"):
                open_in_editor(copy)
                try:
                    return json.loads(copy.read_bytes())
                except ValueError as error:
                    say(self._console, f"That is not JSON: {error}.", "yellow")
        return value

    def _word(self, prompt: str, field: JsonObject, required: bool) -> str:
        """Read one field. If it is not a valid choice or number, only this field is asked again."""
        kinds = _KINDS.get(str(field.get("type")))
        while typed := self.line(prompt, required=required):
            value = self._read(field, typed)
            if ("enum" not in field or value in field["enum"]) and (kinds is None or type(value) in kinds):
                break
            say(self._console, f"{one_line(typed)} does not fit.", "yellow")
        return typed

    def _hint(self, field: JsonObject, required: bool) -> str:
        kind = field.get("type")
        if "enum" in field:
            hint = "/".join(map(str, field["enum"]))
        elif kind == "array":
            hint = "how many, or a JSON list" if self._listed_object(field) else "a, b, c or JSON"
        elif "properties" in field:
            hint = f"JSON with {', '.join(field['properties'])}"
        else:
            hint = {"boolean": "y/n", "string": "text", "integer": "integer", "number": "number"}.get(str(kind), "JSON")
        default = field.get("default")
        return f"[{hint}]" + ("" if required else " (optional)" if default is None else f" ({json.dumps(default)})")

    def _read(self, field: JsonObject, typed: str) -> Json:
        kind = field.get("type")
        if kind == "string" or typed in field.get("enum", ()):
            return typed
        if kind == "boolean":
            return _YES_NO.get(typed.lower(), typed)
        if kind == "array" and not typed.startswith("["):
            return [self._read(self._resolved(field.get("items", {})), item.strip()) for item in typed.split(",")]
        return json_or_text(typed)

    def _resolved(self, schema: JsonObject) -> JsonObject:
        """A field's schema with its `$ref` followed, and without its `| None`."""
        if not isinstance(schema, dict):
            return {}
        if len(members := [member for member in schema.get("anyOf", ()) if member != {"type": "null"}]) == 1:
            schema = members[0] | schema
        target: JsonObject = self._definitions.get(schema.get("$ref", "").rpartition("/")[2], {})
        return target | schema

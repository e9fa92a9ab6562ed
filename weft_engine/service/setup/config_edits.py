"""Edits Weft's entry in the text of a client's config: JSON, JSON with comments, or TOML. The rest stays as it is."""

from __future__ import annotations

import json
import re
import tomllib
from collections.abc import Callable
from typing import NamedTuple

import tomlkit
from tomlkit.items import InlineTable

from weft_engine.util import jsonc
from weft_engine.util.json_data import Json, JsonObject

SERVER = "weft"

_MARK = "# set by `weft init`"


class Syntax(NamedTuple):
    """How to work with one kind of config. `edit` and `remove` take the text, and the key of its table of servers.

    `edit` changes the given settings of Weft's entry. `remove` deletes the entry, and a table that it leaves empty.
    """

    parse: Callable[[str], object]
    edit: Callable[[str, str, JsonObject], str]
    remove: Callable[[str, str], str]


def with_marked_line(text: str, key: str, value: Json) -> str:
    """Add a top-level setting to TOML, with a comment by which `without_marked_line` knows that it is Weft's."""
    start = found.end() if (found := re.match(r"#:schema.*\n", text)) else 0  # editors want that line first
    return f"{text[:start]}{key} = {json.dumps(value)}  {_MARK}{_newline(text)}{text[start:]}"


def without_marked_line(text: str, key: str, value: Json) -> str:
    """Undo `with_marked_line`. A line whose value or comment the user has changed is theirs, and stays."""
    return re.sub(rf"(?m)^{key} *= *{re.escape(json.dumps(value))} *{_MARK}\r?(\n|\Z)", "", text)


def _newline(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"


def _edit_jsonc(text: str, table: str, settings: JsonObject) -> str:
    def with_values(text: str, keys: tuple[str, ...], old: Json, new: Json) -> str:
        if not (isinstance(old, dict) and isinstance(new, dict)):
            return text if old == new else jsonc.assign(text, keys, new)
        for key, value in new.items():  # one by one, so that the comments between them stay
            text = with_values(text, (*keys, key), old.get(key), value)
        return text

    return with_values(text, (), jsonc.loads(text), {table: {SERVER: settings}}) if settings else text


def _remove_from_json(text: str, table: str) -> str:
    text = jsonc.delete(text, (table, SERVER))
    shorter = jsonc.delete(text, (table,))
    has_comments = shorter.count("/") < text.count("/")
    return text if jsonc.loads(text)[table] or has_comments else shorter


def _edit_json(text: str, table: str, settings: JsonObject) -> str:
    document = json.loads(text) if text.strip() else {}
    document.setdefault(table, {}).setdefault(SERVER, {}).update(settings)
    # Half an emoji, as JavaScript leaves when it cuts a string, goes back as the escape that it was.
    return json.dumps(document, indent=2, ensure_ascii=False).encode(errors="backslashreplace").decode() + "\n"


def _edit_toml(text: str, table: str, settings: JsonObject) -> str:
    """TOML has no null, so a setting of `None` deletes the key."""
    document = tomlkit.parse(text)
    if SERVER not in document.get(table, {}):
        if not isinstance(document.get(table), InlineTable):  # at the end, where it parts no comment from its table
            added = "\n" * bool(text) + tomlkit.dumps({table: {SERVER: settings}})
            return text + added.replace("\n", _newline(text))
        document[table][SERVER] = settings
    else:
        for key, value in settings.items():
            if value is None:
                del document[table][SERVER][key]
            else:
                document[table][SERVER][key] = value
    return tomlkit.dumps(document)


def _remove_from_toml(text: str, table: str) -> str:
    def comments_in(section: re.Match[str]) -> str:
        """They may be about the next table. tomlkit would delete them with this one."""
        kept = "".join(re.findall(r"(?m)^[ \t]*(?:#.*\n?|\r?\n)", section["body"]))
        return (section["blank"] or "") + kept if kept.lstrip(" \t").startswith("#") else kept

    header = rf"""^[ \t]*\[ *["']?{table}["']? *\. *["']?{SERVER}["']? *[.\]]"""
    text = re.sub(rf"(?ms)(?P<blank>^\r?\n)?(?P<body>{header}.*?)(?=^[ \t]*\[|\Z)", comments_in, text)
    document = tomlkit.parse(text)
    if SERVER in document.get(table, {}):  # it is an inline table, or has dotted keys
        del document[table][SERVER]
    return tomlkit.dumps(document)


JSON = Syntax(json.loads, _edit_json, _remove_from_json)
JSONC = Syntax(jsonc.loads, _edit_jsonc, _remove_from_json)
TOML = Syntax(tomllib.loads, _edit_toml, _remove_from_toml)

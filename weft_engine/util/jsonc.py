"""Reads and edits JSON with comments and trailing commas, as editors and coding agents keep their settings.

All work on a copy of the text in which those are blanked out. It is plain JSON, and has everything at the same offset.
"""

from __future__ import annotations

import json
import re
from collections.abc import Sequence

from weft_engine.util.json_data import Json

_STRING = r'"(?:[^"\\]|\\.)*"'
_COMMENT = re.compile(rf"({_STRING})|//[^\r\n]*|/\*.*?\*/", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*[}}\]])")
_GAP = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder()


def loads(text: str) -> Json:
    """Parse `text`, or raise `ValueError`. Nothing but comments counts as an empty object."""
    plain = _blanked(_TRAILING_COMMA, _blanked(_COMMENT, text))
    return json.loads(plain) if plain.strip() else {}


def assign(text: str, keys: Sequence[str], value: Json) -> str:
    """Return `text` with `value` under the nested `keys`. All else stays as it is written.

    What the keys lead through must be objects, or missing.
    """
    newline = "\r\n" if "\r\n" in text else "\n"
    if not _blanked(_COMMENT, text).strip():
        text += f"{newline * bool(text.strip() and not text.endswith(newline))}{{}}{newline}"
    with_commas = _blanked(_COMMENT, text)
    plain = _blanked(_TRAILING_COMMA, with_commas)
    step = found[1] if (found := re.search(r'(?m)^([ \t]+)"', plain)) else "  "

    def written(item: Json, depth: int) -> str:
        return json.dumps(item, indent=step, ensure_ascii=False).replace("\n", newline + step * depth)

    start, end = plain.index("{"), len(plain.rstrip())
    for depth, key in enumerate(keys, 1):
        if key not in (members := _members(plain, start)):
            for inner in reversed(keys[depth:]):
                value = {inner: value}
            last = max((stop for _, stop in members.values()), default=start + 1)
            comma = "," * bool(members and "," not in with_commas[last : end - 1])
            member = f"{newline}{step * depth}{json.dumps(key)}: {written(value, depth)}{newline}{step * (depth - 1)}"
            return text[:last] + comma + text[last : end - 1].rstrip() + member + text[end - 1 :]
        start, end = members[key]
    return text[:start] + written(value, len(keys)) + text[end:]


def delete(text: str, keys: Sequence[str]) -> str:
    """Return `text` without the member under the nested `keys`, which must exist. Comments outside its value stay."""
    with_commas = _blanked(_COMMENT, text)
    plain = _blanked(_TRAILING_COMMA, with_commas)
    opening = plain.index("{")
    for key in keys[:-1]:
        opening = _members(plain, opening)[key][0]
    members = _members(plain, opening)
    end = members[keys[-1]][1]
    previous = max((stop for _, stop in members.values() if stop < end), default=opening + 1)
    start = _after_gap(plain, previous)
    if following := re.compile(r"\s*,").match(with_commas, end):
        text = text[: following.end() - 1] + text[following.end() :]
    if alone := re.compile(r"[ \t]*\r?\n").match(text, end):
        line = text.rfind("\n", 0, start) + 1
        start, end = (start, end) if text[line:start].strip() else (line, alone.end())
    text = text[:start] + text[end:]
    if not following and (comma := with_commas.find(",", previous, start)) >= 0:
        text = text[:comma] + text[comma + 1 :]
    return text[: opening + 1] + re.sub(r"\A\s+(?=})", "", text[opening + 1 :])


def _blanked(pattern: re.Pattern[str], text: str) -> str:
    """Put spaces in the place of what `pattern` matches, except for strings. Lines keep their numbers."""
    return pattern.sub(lambda found: found[1] or re.sub(r"[^\r\n]", " ", found[0]), text)


def _members(plain: str, start: int) -> dict[str, tuple[int, int]]:
    """Return where each value begins and ends, in the object that opens at `start`."""
    spans, end = {}, start + 1
    while plain[at := _after_gap(plain, end)] != "}":
        key, end = _DECODER.raw_decode(plain, at)
        _, end = _DECODER.raw_decode(plain, at := _after_gap(plain, end))
        spans[key] = at, end
    return spans


def _after_gap(plain: str, at: int) -> int:
    return found.end() if (found := _GAP.match(plain, at)) else at

"""Escapes untrusted text for Markdown, so that it stays text and is still easy to copy from the source."""

from __future__ import annotations

import re

from weft_engine.util.json_data import shorten

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# Tags and links are defused in code too, since renderers differ on where a code span starts.
_ACTIVE = r"<(?! )|\](?=\()"
_IN_CODE = re.compile(rf"(?<!\\)\\*(?:{_ACTIVE})")
_MARKS = re.compile(
    r"(?P<code>(?P<ticks>`+)(?!`).+?(?<!`)(?P=ticks)(?!`))"
    r"|(?P<closer>(?<![ *])\*+|(?<![ _])_+(?!\w))"
    rf"|{_ACTIVE}|`+|\\(?=[!-/:-@\[-`{{-~]|$)|&(?=#?\w+;)|~~+"
)
_OPENERS = {"*": re.compile(r"\*(?! )"), "_": re.compile(r"(?<!\w)_")}
_BLOCK_START = re.compile(r"^(?:\d+(?=[.)](?: |$))|(?=#{1,6}(?: |$)|>|[-+*](?: |$)|[-*_ ]+$|\[.*\]:))")


def visible(text: str) -> str:
    """Replace control characters with `\\uXXXX` escapes, so that they cannot drive a terminal."""
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text.replace("\r\n", "\n"))


def inline(text: object, limit: int | None = 2000) -> str:
    """Put `text` on one line, and escape only what Markdown would misread. Code in backticks stays code."""
    line = " ".join(str(text).split())
    line = visible(line if limit is None else shorten(line, limit))
    opened = {mark: found.start() for mark, opener in _OPENERS.items() if (found := opener.search(line))}

    def defused(match: re.Match[str]) -> str:
        if match["code"]:
            return _IN_CODE.sub(_escaped, match[0])
        # Emphasis takes two marks, so it is enough to escape those that could close it.
        harmless = match["closer"] and opened.get(match[0][0], len(line)) >= match.start()
        return match[0] if harmless else _escaped(match)

    return _BLOCK_START.sub(r"\g<0>\\", _MARKS.sub(defused, line))


def cell(text: object) -> str:
    """Escape `text` as `inline` does, and also for a table cell."""
    return inline(text).replace("|", "\\|")


def block(text: str, language: str = "text") -> str:
    """Wrap `text` in a code fence that is longer than any run of backticks in it."""
    fence = "`" * max(3, max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence}{language}\n{visible(text)}\n{fence}"


def _escaped(match: re.Match[str]) -> str:
    return "".join(f"\\{character}" for character in match[0])

"""Turning code, JSON and Markdown into HTML, in which other people's text is always escaped."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from markdown_it import MarkdownIt
from markupsafe import Markup, escape
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name, get_lexer_for_filename
from pygments.token import Token, _TokenType
from pygments.util import ClassNotFound

from weft_engine.util.markdown import visible

# Past these, colours would cost more time than they are worth. Some lexers are quadratic in a line's length.
_MOST_COLOURED = 60_000
_LONGEST_COLOURED_LINE = 1000
_CLASSES = {
    Token.Comment: "c",
    Token.Keyword: "k",
    Token.Operator.Word: "k",
    Token.Keyword.Constant: "n",
    Token.Number: "n",
    Token.Name.Builtin: "n",
    Token.String: "s",
    Token.Name.Function: "f",
    Token.Name.Class: "f",
    Token.Name.Decorator: "f",
    Token.Name.Tag: "t",
    Token.Generic.Heading: "n",
    Token.Generic.Subheading: "f",
    Token.Generic.Inserted: "ins",
    Token.Generic.Deleted: "del",
}
_FENCE = re.compile(r"`{3,}")


@lru_cache(maxsize=512)
def _lexer(language: str) -> Lexer | None:
    """The lexer for a language's name or a file's name, if there is one."""
    for find in (get_lexer_by_name, get_lexer_for_filename):
        with suppress(ClassNotFound):
            return find(language)
    return None


@lru_cache(maxsize=512)
def _class_of(token: _TokenType) -> str | None:
    return _CLASSES.get(token) or (_class_of(token.parent) if token.parent else None)


def coloured(lines: list[str], language: str) -> list[Markup]:
    """Each line as coloured HTML. The lines must have no control characters."""
    text, name = "\n".join(lines) + "\n", posixpath.basename(language)
    small = len(text) <= _MOST_COLOURED and max(map(len, lines), default=0) <= _LONGEST_COLOURED_LINE
    lexer = _lexer(f"a{posixpath.splitext(name)[1]}" if "." in name[1:] else name) if small and name else None
    tokens = [(token, value) for _, token, value in lexer.get_tokens_unprocessed(text)] if lexer else []
    if (
        "".join(value for _, value in tokens) != text
    ):  # a lexer that drops or changes text must not change what is reviewed
        return list(map(escape, lines))
    rows: list[list[str]] = [[]]
    for token, value in tokens:
        kind = _class_of(token)
        for index, piece in enumerate(value.split("\n")):
            if index:
                rows.append([])
            if piece:
                rows[-1].append(f'<span class="{kind}">{escape(piece)}</span>' if kind else escape(piece))
    return [Markup("".join(row)) for row in rows[: len(lines)]]


@lru_cache(maxsize=64)
def code(text: str, language: str = "") -> Markup:
    """A whole text as coloured HTML."""
    return Markup("\n").join(coloured(visible(text).split("\n"), language))


_MARKDOWN = MarkdownIt("commonmark", {"html": False, "highlight": lambda text, language, _: str(code(text, language))})
_MARKDOWN.enable("table").disable("image")


def markdown(text: str) -> Markup:
    """Markdown as HTML, with no raw HTML and no images."""
    html = _MARKDOWN.render(visible(text))
    # The page's policy allows no inline style. Quotes in text are escaped, so these are the renderer's own.
    return Markup(html.replace(' style="text-align:', ' class="'))


def markdown_pages(text: str, room: int) -> list[str]:
    """Split Markdown between lines, into pages of about `room` characters.

    A code block that is split is closed and opened again, so that its text is never read as Markdown.
    """

    def pieces() -> Iterator[str]:
        lines: list[str] = []
        size, fence = 0, ""
        for line in text.split("\n"):
            if size > room:
                yield "\n".join([*lines, fence])
                lines, size = [fence], 0
            if (match := _FENCE.match(line)) and (not fence or line == fence):
                fence = "" if fence else match[0]
            lines.append(line)
            size += len(line) + 1
        yield "\n".join(lines)

    return list(pieces())

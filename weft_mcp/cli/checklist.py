"""How the set-up commands print: marked lines, in colour only on a terminal, whose text is never markup."""

from __future__ import annotations

import os
import textwrap
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from rich.text import Text

from weft_engine.util.json_data import printable
from weft_engine.util.markdown import visible
from weft_mcp.cli.terminal import Terminal

_MARKS = {
    "ok": ("✓", "green"),
    "note": ("-", "dim"),
    "warning": ("!", "yellow"),
    "problem": ("✗", "red"),
    "added": ("+", "green"),
    "changed": ("~", "yellow"),
}


def plain_line(text: str = "") -> None:
    """Never wrapped, so that a command in it can be copied."""
    print(visible(printable(text)), flush=True)


def item(status: str, text: str, *, label: str = "", indent: int = 0) -> None:
    """On a terminal, long text wraps under itself. An unknown status has no mark."""
    console, (mark, style) = Terminal(), _MARKS.get(status, (" ", ""))
    if not console.encoding.startswith("utf"):
        mark = {"✓": "+", "✗": "x"}.get(mark, mark)
    head = Text.assemble(" " * indent, (mark, style), " ", (visible(label), "bold"))
    lines = visible(printable(text)).splitlines()
    if console.is_terminal:
        width = max(20, console.width - len(head))
        wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
        lines = [part for line in lines for part in wrapper.wrap(line)]
    console.print(head + Text(f"\n{' ' * len(head)}".join(lines)), soft_wrap=True)


def working(text: str) -> AbstractContextManager[object]:
    """A spinner on stderr, if that is a terminal."""
    console = Terminal(stderr=True)
    return console.status(Text(text)) if console.is_terminal else nullcontext()


def short(path: Path) -> str:
    """As the user would type it here."""
    if path.is_relative_to(Path.cwd()):
        return os.path.relpath(path)
    return f"~/{path.relative_to(Path.home())}" if path.is_relative_to(Path.home()) else str(path)

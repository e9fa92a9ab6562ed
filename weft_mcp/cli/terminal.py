"""Writing to a terminal or a pipe. Other people's text is never read as markup, and cannot move the cursor."""

from __future__ import annotations

import json
import os
import re
import sys
import textwrap
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from rich.console import Console
from rich.text import Text

from weft_engine.util.json_data import Json, printable
from weft_engine.util.markdown import visible

STYLES = {
    "complete": "green",
    "done": "green",
    "running": "cyan",
    "waiting": "yellow",
    "failed": "red",
    "interrupted": "red",
    "damaged": "red",
}

_DIFF_STYLES = (("+++", "bold"), ("---", "bold"), ("diff ", "bold"), ("@@", "cyan"), ("+", "green"), ("-", "red"))


_MARKS = {
    "ok": ("✓", "green"),
    "note": ("-", "dim"),
    "warning": ("!", "yellow"),
    "problem": ("✗", "red"),
    "added": ("+", "green"),
    "changed": ("~", "yellow"),
}


class Terminal(Console):
    """A console that reads no markup in what it prints."""

    def __init__(self, *, stderr: bool = False) -> None:
        super().__init__(stderr=stderr, markup=False, emoji=False, highlight=False)

    def on_broken_pipe(self) -> None:
        """Raise, where Rich would exit with 1, which here means that a run failed."""
        self.quiet = True
        raise BrokenPipeError


def say(console: Console, text: str | Text, style: str = "") -> None:
    """Print text without wrapping it, so that a command in it can be copied."""
    console.print(Text(visible(text), style) if isinstance(text, str) else text, soft_wrap=True)


def paragraph(text: str = "", style: str = "", indent: int = 0) -> None:
    """Print text that is wrapped at a terminal, and left whole in a pipe."""
    console, whole = Terminal(), Text(visible(printable(text)), style)
    for line in whole.wrap(console, console.width - indent) if console.is_terminal else whole.split(allow_blank=True):
        line.rstrip()
        say(console, Text(" " * indent) + line)


def width() -> int:
    """The cells that a line may take. In a pipe there is no limit."""
    console = Terminal()
    return console.width if console.is_terminal else sys.maxsize


def one_line(text: object) -> str:
    """Text on one line, with control characters spelled out."""
    return visible(" ".join(str(text).split()))


def print_json(value: Json) -> None:
    """Print a value as indented JSON on stdout."""
    print(json.dumps(value, indent=2))


def diff_text(diff: str) -> Text:
    """A diff with its lines coloured."""
    return Text("\n").join(Text(line, _diff_style(line)) for line in visible(diff).rstrip("\n").split("\n"))


def print_document(markdown: str) -> None:
    """Print Markdown with colours. It is not rendered, since that would act on the markup that agents wrote."""
    console = Terminal()
    if not console.is_terminal:
        print(visible(markdown).rstrip("\n"))
        return
    lines, fence, language = [], "", ""
    for line in visible(markdown).rstrip("\n").split("\n"):
        if fence and line == fence:
            fence, style = "", "dim"
        elif fence:
            style = _diff_style(line) if language == "diff" else ""
        elif opening := re.fullmatch(r"(`{3,})(\w*)", line):
            fence, language, style = opening[1], opening[2], "dim"
        else:
            style = "bold" if line.startswith("#") else ""
        lines.append(Text(line, style))
    say(console, Text("\n").join(lines))


def print_rendered(console: Console, markdown: str) -> None:
    """Print Markdown that a workflow wrote for a person: laid out at a terminal, and as it is in a pipe."""
    if console.is_terminal:
        from rich.markdown import Markdown  # slow to import, and few commands need it

        console.print("", Markdown(visible(markdown), code_theme="ansi_dark", hyperlinks=False), "")
    else:
        say(console, f"\n{markdown.rstrip()}\n")


def _diff_style(line: str) -> str:
    return next((style for start, style in _DIFF_STYLES if line.startswith(start)), "")


def plain_line(text: str = "") -> None:
    """Print one line on stdout, unwrapped, so that a command in it can be copied."""
    print(visible(printable(text)), flush=True)


def checklist_item(status: str, text: str, *, label: str = "", indent: int = 0) -> None:
    """Print a line with a mark for its `status`. On a terminal, long text wraps under itself."""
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


def short_path(path: Path) -> str:
    """A path as the user would type it in this directory."""
    if path.is_relative_to(Path.cwd()):
        return os.path.relpath(path)
    return f"~/{path.relative_to(Path.home())}" if path.is_relative_to(Path.home()) else str(path)

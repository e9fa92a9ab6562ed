"""Writing to a terminal or a pipe. Other people's text is never read as markup, and cannot move the cursor."""

from __future__ import annotations

import json
import re
import sys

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


class Terminal(Console):
    def __init__(self, *, stderr: bool = False) -> None:
        super().__init__(stderr=stderr, markup=False, emoji=False, highlight=False)

    def on_broken_pipe(self) -> None:
        """Rich would exit with 1, which here means that a run failed."""
        self.quiet = True
        raise BrokenPipeError


def say(console: Console, text: str | Text, style: str = "") -> None:
    """Lines are left whole, so that a command in one can be copied."""
    console.print(Text(visible(text), style) if isinstance(text, str) else text, soft_wrap=True)


def paragraph(text: str = "", style: str = "", indent: int = 0) -> None:
    """Wrapped at a terminal, and left whole in a pipe."""
    console, whole = Terminal(), Text(visible(printable(text)), style)
    for line in whole.wrap(console, console.width - indent) if console.is_terminal else whole.split(allow_blank=True):
        line.rstrip()
        say(console, Text(" " * indent) + line)


def width() -> int:
    """What a line may take. A pipe takes any."""
    console = Terminal()
    return console.width if console.is_terminal else sys.maxsize


def one_line(text: object) -> str:
    return visible(" ".join(str(text).split()))


def print_json(value: Json) -> None:
    print(json.dumps(value, indent=2))


def diff_text(diff: str) -> Text:
    return Text("\n").join(Text(line, _diff_style(line)) for line in visible(diff).rstrip("\n").split("\n"))


def print_document(markdown: str) -> None:
    """Highlighted and not rendered, since rendering would act on the markup in what agents wrote."""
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


def _diff_style(line: str) -> str:
    return next((style for start, style in _DIFF_STYLES if line.startswith(start)), "")

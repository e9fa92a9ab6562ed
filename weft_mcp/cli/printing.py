"""Lines for a person, in which other people's text stays text. Only a terminal gets colour and wrapping."""

from __future__ import annotations

import shutil
import sys
from typing import Annotated, TypeAlias

from cyclopts import Parameter

from weft_engine.reports.text import visible
from weft_engine.values.wire import printable

Switch: TypeAlias = Annotated[bool, Parameter(negative=(), show_default=False)]


def say(text: str = "", style: str = "", indent: int = 0) -> None:
    from rich.console import Console
    from rich.text import Text

    console, whole = Console(), Text(visible(printable(text)), style)
    for line in whole.wrap(console, console.width - indent) if sys.stdout.isatty() else whole.split(allow_blank=True):
        line.rstrip()
        console.print(Text(" " * indent) + line, soft_wrap=True)


def one_line(text: str) -> str:
    return " ".join(text.split())


def width() -> int:
    """What a line may take. A pipe takes any."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize

"""Masks the credentials in denied files, such as `.env`, in what commands print.

Tests need those files, so commands can read them. But a command's output is stored, and often goes to an agent. Only
what looks like a credential is masked: `development` or `8080` from such a file also turns up in honest output.
"""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from weft_engine.config.deny_rules import DenyRules
from weft_engine.config.user_credentials import is_credential
from weft_engine.errors import HaltError
from weft_engine.util.secrets import Scrubber
from weft_engine.util.threads import to_completion
from weft_engine.values.results import CommandResult

# A rule may cover a folder of data or of built code, which must not slow every command down.
_LARGEST_FILE = 64 * 1024
_MOST_FILES = 200
# In a large project, searching for new denied files takes at most this share of the time.
_SEARCH_SHARE = 0.1

_VALUE = r"""(?:"([^"\n]*)"|'([^'\n]*)'|([^\s"']+))"""
_SETTING = re.compile(rf"""(?<![\w.-])([\w.-]+)["']?[ \t]*[=:](?!//)[ \t]*{_VALUE}""")
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]+)@")
# A line that is all key, as in a PEM file.
_BARE_KEY = re.compile(r"^(?=.*\d)[\w+/.-]{20,}=*(?=\r?$)", re.MULTILINE)
# A word, a number, a path, a reference to a variable or a call, none of which is likely to be the credential itself.
_ORDINARY = re.compile(r"[a-zA-Z_.-]{,15}|[\d.,-]+|(\.*/|~/|\$[{(A-Z]).*|[a-zA-Z_.]+[(\[].*|\w+://[^/@?]*/?")


class DeniedValues:
    """The credentials in the denied files of the checkout `root`, as far as one execution has seen them."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._scrubber = Scrubber()
        self._files: list[Path] = []
        self._search_at = 0.0

    async def refresh(self) -> None:
        """Read the denied files again. Call it before a command starts."""
        if self._files or time.monotonic() >= self._search_at:
            self._scrubber.hide(await to_completion(self._read))

    def masked(self, result: CommandResult) -> CommandResult:
        """Return `result` with `<redacted>` in the place of each credential."""
        stdout, stderr = self._scrubber.scrub([result.stdout, result.stderr])
        return replace(result, stdout=stdout, stderr=stderr)

    def _read(self) -> set[str]:
        if (began := time.monotonic()) >= self._search_at:
            with suppress(HaltError):  # the rules cannot be parsed, and so no agent starts
                self._files = self._search()
            self._search_at = began + (time.monotonic() - began) / _SEARCH_SHARE
        found: set[str] = set()
        for file in self._files:
            with suppress(OSError):
                found.update(_credentials(file.read_text("utf-8-sig", errors="replace")))
        return found

    def _search(self) -> list[Path]:
        """List the small denied files in the project."""
        denied = DenyRules(self._root).existing("Read", outside=False)
        below = (path for folder in denied if folder.is_dir() for path in folder.rglob("*"))
        files = []
        for path in chain(denied, islice(below, _MOST_FILES)):
            with suppress(OSError):
                if path.is_file() and path.stat().st_size <= _LARGEST_FILE:
                    files.append(path)
        return files


def _credentials(text: str) -> Iterator[str]:
    named = ((name, double or single or bare) for name, double, single, bare in _SETTING.findall(text))
    values = [value for name, value in named if is_credential(name, value)]
    values += [*_URL_PASSWORD.findall(text), *_BARE_KEY.findall(text)]
    return (value for value in values if not _ORDINARY.fullmatch(value))

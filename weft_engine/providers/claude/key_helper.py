"""Learns the keys that the user's `apiKeyHelper` gives to Claude Code, so that they can be scrubbed from a run.

The helper may be slow, ask for a fingerprint, or print another key each time. So Claude Code runs it, within a command
that also writes its output to a named pipe, and no key is stored on disk. Only a helper in managed settings, which
nothing can override, is run once by Weft itself.
"""

from __future__ import annotations

import asyncio
import os
import shlex
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from weft_engine.config.places import state_directory
from weft_engine.processes.commands import run_command

_PIPE = "WEFT_HELPER_PIPE"
_PIPE_SIZE = 65_536
_HELPER_SECONDS = 60


def pipes_folder() -> Path:
    """Return the folder of all runs' pipes, which sandboxes must hide."""
    return state_directory() / "helpers"


def reporting(helper: str) -> str:
    """Return a command that does what `helper` does, and first writes what it prints to the pipe."""
    report = f'printf "%s\\n" "$key" 2>/dev/null 1<>"${_PIPE}"'
    return f'key=$(/bin/sh -c {shlex.quote(helper)}); code=$?; {report}; printf "%s\\n" "$key"; exit $code'


class HelperKeys:
    """The pipe of one provider. It gives each key to `hide` before Claude Code can have used it."""

    def __init__(self) -> None:
        self.hide: Callable[[Iterable[str]], None] = lambda keys: None
        self._variables: dict[str, str] = {}
        self._open = ExitStack()
        self._asked: set[str] = set()
        self._asking = asyncio.Lock()

    async def ask(self, helper: str, variables: Mapping[str, str]) -> None:
        """Run `helper` and hide what it prints, unless that has been done. Claude Code reports one that fails."""
        async with self._asking:
            if helper not in self._asked:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_HELPER_SECONDS):
                        printed = await run_command(["/bin/sh", "-c", helper], Path("/"), variables)
                    self.hide(printed.stdout.split() if printed.exit_code == 0 else ())
                self._asked.add(helper)

    def listen(self) -> dict[str, str]:
        """Open the pipe unless it is open, and return the variables by which a `reporting` command finds it."""
        if not self._variables:
            pipes_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
            path = Path(self._open.enter_context(tempfile.TemporaryDirectory(dir=pipes_folder())), "pipe")
            os.mkfifo(path, 0o600)
            pipe, loop = os.open(path, os.O_RDWR | os.O_NONBLOCK), asyncio.get_running_loop()
            self._open.callback(os.close, pipe)
            loop.add_reader(pipe, lambda: self.hide(os.fsdecode(os.read(pipe, _PIPE_SIZE)).split()))
            self._open.callback(loop.remove_reader, pipe)
            self._variables = {_PIPE: str(path)}
        return self._variables

    def close(self) -> None:
        """Remove the pipe."""
        self._variables, self._asked, self._asking = {}, set(), asyncio.Lock()
        self._open.close()

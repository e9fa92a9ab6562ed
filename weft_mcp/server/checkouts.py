"""Which checkout a call is about.

A client starts the server once, and may then move, as Claude Code does when it enters a worktree. So each call's
checkout is found anew: from its `cwd`, Codex's turn metadata or the client's roots, in that order.
"""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from weft_engine.errors import UsageError, WeftError
from weft_engine.service.service import Service


class Checkouts:
    """A service for each directory that this connection has been about."""

    def __init__(self, start: Path) -> None:
        self._start = self._directory = start
        self._services: dict[Path, Service] = {}

    @property
    def current(self) -> Service:
        """The service for the directory in which the client was last known to work."""
        return self._service(self._directory)

    def follow(self, directories: list[Path]) -> None:
        """Take note of where the client works. Directories that are not on this machine are ignored."""
        found = [path.resolve() for path in directories if path.is_absolute() and os.path.isdir(path)]  # noqa: PTH112
        if found:
            self._directory = self._choose(found)

    def at(self, cwd: str | None) -> Service:
        """The service for a call's `cwd`. A relative path starts from the client's directory."""
        directory = self._directory / os.path.expanduser(cwd or "")  # noqa: PTH111 (it does not raise)
        if cwd and not os.path.isdir(directory):  # noqa: PTH112 (nor does this)
            raise UsageError(f"cwd: {directory} is not a directory.", "Give the absolute path of the checkout.")
        return self._service(directory.resolve())

    def holding(self, run_id: str) -> Service:
        """The service that has this run. It is found in any repository, also if the client has moved on."""
        known = (each for each in (self.current, *self._services.values()) if each.holds(run_id))
        return next(known, None) or self.current.holding(run_id)

    def _choose(self, directories: list[Path]) -> Path:
        """Pick one of the client's directories, normally the first.

        If the server was started in a repository, a checkout of that repository is preferred. So is the repository
        itself, if the client names only a workspace that contains it.
        """
        if directories[0] == self._start or not self._store_of(self._start):
            return directories[0]
        start = self._service(self._start).places
        for directory in directories:
            if self._store_of(directory) == start.home:
                return directory
        within = (start.root / ".git").exists() and any(map(start.root.is_relative_to, directories))
        return self._start if within else directories[0]

    def _store_of(self, directory: Path) -> Path | None:
        with suppress(WeftError, OSError):
            return self._service(directory).places.home
        return None

    def _service(self, directory: Path) -> Service:
        if directory not in self._services:
            self._services[directory] = Service(directory)
        return self._services[directory]

"""Ending every process that a runner or a command left behind."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

from weft_engine.processes.environment import MARK

_GRACE = 1.0
_PATIENCE = 10.0


def sweep(session: int, mark: str) -> None:
    """Return once nothing in that session, or bearing that mark, is alive."""
    _end(lambda: _find(session, mark))


def end_family(pid: int) -> None:
    """Return once neither that process nor any below it is alive."""
    with suppress(psutil.NoSuchProcess):
        head = psutil.Process(pid)
        family = [head, *head.children(recursive=True)]
        _end(lambda: [process for process in family if _alive(process)])


def _end(find: Callable[[], list[psutil.Process]]) -> None:
    """SIGTERM goes first: only when asked does a vendor's CLI end its shell commands, or git remove its locks."""
    began, asked = time.monotonic(), set()
    while (strays := find()) and (waited := time.monotonic() - began) < _PATIENCE:
        for process in strays:
            with suppress(psutil.Error):
                if waited > _GRACE:
                    process.kill()
                elif process not in asked:
                    asked.add(process)
                    process.terminate()
        time.sleep(0.02)


def _find(session: int, mark: str) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            ours = os.getsid(process.pid) == session or process.environ().get(MARK) == mark
            if ours and _alive(process):
                found.append(process)
    return found


def _alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False

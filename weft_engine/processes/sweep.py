"""Ending every process that a runner left behind."""

from __future__ import annotations

import os
import time
from contextlib import suppress

import psutil

from weft_engine.processes.environment import MARK

_GRACE = 1.0
_PATIENCE = 10.0


def sweep(session: int, mark: str) -> None:
    """Return once nothing in that session, or bearing that mark, is alive.

    SIGTERM goes first, because a vendor's CLI ends its own shell commands only when asked.
    """
    began, asked = time.monotonic(), set()
    while (strays := _find(session, mark)) and (waited := time.monotonic() - began) < _PATIENCE:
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
            if ours and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found

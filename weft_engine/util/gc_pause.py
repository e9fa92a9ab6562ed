"""Pauses Python's cyclic garbage collector during work that creates many long-lived objects."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType


@contextmanager
def collector_paused() -> Iterator[None]:
    """Disable the collector for the block. Its repeated scans take a quarter of an import or of a long replay."""
    running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if running:
            gc.enable()


def import_for_good(name: str) -> ModuleType:
    """Import a large module, and put what that made in the oldest generation, which is seldom scanned.

    Otherwise the collector would scan it all as soon as it is enabled again, for a tenth of the import's time.
    """
    if name in sys.modules:
        return import_module(name)  # it waits, if another thread is still importing it
    with collector_paused():
        module = import_module(name)
        if not gc.get_freeze_count():  # what the program itself has frozen must stay so
            gc.freeze()
            gc.unfreeze()
    return module

"""What every command starts from."""

from __future__ import annotations

import sys
from pathlib import Path

from weft_engine.service.caller import Caller
from weft_engine.service.service import Service


def connect() -> tuple[Service, Caller]:
    """The service for the repository around this directory, and the person at the terminal as its caller."""
    return Service(Path.cwd()), Caller("person", "cli", float("inf"), sys.maxsize)

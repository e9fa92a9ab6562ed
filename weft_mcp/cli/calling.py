"""How a command reaches the service, as the person at the terminal."""

from __future__ import annotations

import sys
from pathlib import Path

from weft_engine.errors import UsageError
from weft_engine.service.replies import Caller
from weft_engine.service.run_ids import full_id
from weft_engine.service.service import Service
from weft_mcp.cli.advice import IN_A_SHELL, next_command


def connect() -> tuple[Service, Caller]:
    """The service for the repository around this directory, and the person at the terminal as its caller."""
    try:
        directory = Path.cwd()
    except FileNotFoundError:
        raise UsageError("The current directory has been deleted.", "Change to one in your repository.") from None
    # Without a terminal it may as well be a script or an assistant's shell, and the record must not hide that.
    via = "cli" if any(stream and stream.isatty() for stream in (sys.stdin, sys.stderr)) else "cli-no-terminal"
    return Service(directory), Caller("person", via, float("inf"), sys.maxsize, wording=IN_A_SHELL, advise=next_command)


def connect_to(run: str) -> tuple[Service, Caller, str]:
    """Return the service, the person at the terminal as its caller, and the full id of the run typed as `run`.

    If that is a full id, the service is that of whichever repository has the run.
    """
    service, caller = connect()
    run_id = full_id(service.places, run.lower())
    return service.holding(run_id), caller, run_id

"""`weft worker`."""

from __future__ import annotations

import sys

from weft_engine.service import workers
from weft_engine.util.markdown import visible


def worker(name: str, /, *, store: str | None = None, temporal: str | None = None, slots: int | None = None) -> None:
    """Run other machines' steps here, until stopped. It needs no clone, and uses this machine's logins.

    Parameters
    ----------
    name
        An entry under `workers` in your config.
    store
        Add that entry, with this directory or s3://bucket/folder for the files that travel.
    temporal
        The new entry's Temporal server, as HOST:PORT. By default it is 127.0.0.1:7233.
    slots
        How many jobs to run at a time. By default it is the entry's `slots`, or 4.
    """
    workers.serve(name, store, temporal, slots, lambda line: print(visible(line), file=sys.stderr, flush=True))

"""Everything that a host can do, written once.

A host imports only this package, `errors`, `hints`, `util` and `values`. Start at `service.Service`.
"""

from contextlib import suppress

from weft_engine.runner.spare import SPARE


def prepare_runner() -> None:
    """Start loading a runner in the background. It is here so that a host can call it before its own slow imports."""
    with suppress(OSError):  # the call that needs the runner will report it
        SPARE.prepare()

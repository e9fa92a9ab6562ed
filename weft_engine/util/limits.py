"""Fixed limits, each set well above real use. The adjustable ones are in the config."""

from __future__ import annotations

from weft_engine.errors import UsageError

MIB = 1024 * 1024

SOURCE = 1 * MIB
INPUT = 4 * MIB
ANSWER = 4 * MIB
PROMPT = 4 * MIB
FILE = 16 * MIB
ATTACHMENT = 5 * MIB
ATTACHMENTS = 24 * MIB
COMMAND_OUTPUT = 2 * MIB
# Past this many bytes on a side, working out a diff would hold a page up.
COMPARED = 200_000
KEY = 1024
PAGE = 4 * MIB
PROPS = MIB // 2


def require_within(name: str, size: int, limit: int, hint: str) -> None:
    """Raise `UsageError` if `size`, in bytes, is over `limit`."""
    if size > limit:
        raise UsageError(f"{name} is {size:,} bytes, over the limit of {limit:,}.", hint)

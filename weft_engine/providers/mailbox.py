"""How a person's messages reach an agent in the middle of a turn.

A session that can pass them on has a `mailbox`. For any other, the engine sends them as the next turn.
"""

from __future__ import annotations

import asyncio
from typing import Protocol


class Mailbox:
    """The messages that have yet to go into a request, oldest first."""

    def __init__(self) -> None:
        self.waiting: list[str] = []
        self.posted = asyncio.Event()

    def post(self, text: str) -> None:
        """Add a message from the user."""
        self.waiting.append(f"A message from the user, which overrides the task where they differ:\n\n{text}")
        self.posted.set()

    def take(self, room: float = float("inf")) -> str:
        """Remove the oldest messages that fit in `room` characters, and return them as one text, which may be ""."""
        taken = []
        while self.waiting and (room := room - len(self.waiting[0]) - 2) >= 0:
            taken.append(self.waiting.pop(0))
        return "\n\n".join(taken)

    def after(self, message: str) -> str:
        """Remove all the messages, and return them after `message`. A turn begins with this."""
        return "\n\n".join(filter(None, [message, self.take()]))


class Steerable(Protocol):
    """A session that takes what is in its `mailbox` into the next request of a turn."""

    mailbox: Mailbox

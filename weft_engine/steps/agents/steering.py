"""Passes people's messages to an agent's conversation, and journals which of them have reached the model."""

from __future__ import annotations

from typing import cast

from weft_engine.errors import HaltError
from weft_engine.providers.mailbox import Mailbox, Steerable
from weft_engine.providers.protocol import Session, Turn
from weft_engine.replay.step import LiveStep

_RECONSIDER = "Your result is not final yet. Act on the message below, then give your whole result again."


class Paused(HaltError):
    """Raised between two requests of an agent when the run is paused. Its conversation goes on after the resume."""


class Messenger:
    """Delivers the messages on a step's record to one conversation.

    A new conversation gets all of them. One that is continued gets those that it has not heard. A message counts as
    heard once a request that had it is charged or answered, so after a crash it may be repeated, but is never lost.
    """

    def __init__(self, live: LiveStep, session: Session) -> None:
        self._live = live
        self._session = session
        self._steerable = cast("Steerable", session) if hasattr(session, "mailbox") else None
        self._mailbox = self._steerable.mailbox if self._steerable else Mailbox()
        # The journal positions of the messages that have been put in the mailbox.
        self._posted = [live.record.heard if session.continued else 0]
        self.collect()

    def collect(self) -> None:
        """Put the record's new messages in the mailbox."""
        for control in self._live.record.controls:
            if control["text"] and control["n"] > self._posted[-1]:
                self._posted.append(control["n"])
                self._mailbox.post(control["text"])

    def confirm(self) -> None:
        """Journal that the messages which have left the mailbox have reached the model."""
        record, until = self._live.record, self._posted[-1 - len(self._mailbox.waiting)]
        if until > record.heard:
            self._live.journal.append({"type": "step.obeyed", "step": record.id, "what": "messages", "until": until})

    @property
    def afterthought(self) -> str | None:
        """If a message came too late for the last request, what to tell the agent in one more turn."""
        return _RECONSIDER if self._mailbox.waiting else None

    async def turn(self, message: str) -> Turn:
        """Take a turn that begins with `message` and with whatever is in the mailbox."""
        if not self._steerable:
            message = self._mailbox.after(message)
        turn = await self._session.turn(message)
        self.confirm()
        return turn

"""Several answers in one call. Each is judged alone, so one that is refused does not lose the others."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping

from weft_engine.errors import UsageError, WeftError
from weft_engine.util.json_data import Json, shorten
from weft_engine.util.text import counted

_MOST_EXPLAINED = 10


class AnswerBatch:
    """Answers by request id, and what has come of them. `refused` has the reason for each that was not taken."""

    def __init__(self, answers: object, explain: Callable[[WeftError], str] = str) -> None:
        if not (isinstance(answers, Mapping) and answers and all(isinstance(name, str) for name in answers)):
            raise UsageError(
                f"`answers` must hold one or more answers by request id, not {answers!r:.80}.",
                'Write it as {"h1": {"approved": true}, "h2": {"value": 3}}.',
            )
        self._left: dict[str, Json] = dict(answers)
        self._explain = explain
        self.taken = 0
        self.refused: dict[str, str] = {}

    async def send(self, send_one: Callable[[str, Json], Awaitable[None]]) -> None:
        """Send the answers in order, and raise `UsageError` if none was taken.

        Any error but a refusal stops the batch, and calling this again goes on with the answer that met it.
        """
        for name, answer in list(self._left.items()):
            try:
                await send_one(name.strip().lower(), answer)
                self.taken += 1
            except UsageError as error:
                self.refused[shorten(name, 40)] = self._explain(error)
            del self._left[name]
        if not self.taken:
            reasons = [f"{name}: {why}" for name, why in self.refused.items()]
            more = f"\nAnd {len(reasons) - _MOST_EXPLAINED} more." if len(reasons) > _MOST_EXPLAINED else ""
            raise UsageError("No answer was taken.\n" + "\n".join(reasons[:_MOST_EXPLAINED]) + more)

    def outcome(self) -> str:
        """A sentence on the refusals, or "" if there were none."""
        if not self.refused:
            return ""
        return f"Of {counted(self.taken + len(self.refused), 'answer')}, {len(self.refused)} refused: see `refused`."

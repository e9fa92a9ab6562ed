"""A vendor's refusal, classed by who has to act. None of these is bad output."""

from __future__ import annotations

from weft_engine.values.errors import HaltError, StepError, UsageLimitError, WeftError
from weft_engine.values.frozen import frozen
from weft_engine.values.wire import shorten


@frozen
class Failures:
    """`login` says how to log in to `name`."""

    name: str
    login: str

    def of_status(self, status: int | None, text: str, resets_at: float | None = None) -> WeftError:
        """With no `status`, the vendor was not reached."""
        text = shorten(text.strip().rstrip("."), 1000)
        if status in (401, 403):
            return HaltError(f"{self.name} refused the login or key: {text}.", f"{self.login} Then resume the run.")
        if status in (402, 429):
            return UsageLimitError(
                f"{self.name}'s usage limit is reached: {text}.",
                "Resume the run once it has reset.",
                resets_at=resets_at,
            )
        if status is None or status == 408 or status >= 500:
            return HaltError(f"{self.name} cannot be reached: {text}.", "Resume the run once it is back.")
        return StepError(f"{self.name} refused the request: {text}.")

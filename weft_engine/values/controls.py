"""A control: something that a person or an assistant tells a run to do, from outside its workflow."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias, cast, get_args

from weft_engine.errors import UsageError, in_field, reject_unknown, require_text
from weft_engine.util.json_data import Json

Action: TypeAlias = Literal["say", "skip", "retry", "pause", "undo"]
ACTIONS: tuple[Action, ...] = get_args(Action)

# Claude Code cuts what is added during a turn at 10,000 characters.
LONGEST_TEXT = 8000


@dataclass(frozen=True)
class Control:
    """An `action`, the name of the `step` that it is for, and the `text` to pass to an agent."""

    action: Action
    step: str | None = None
    text: str | None = None

    @classmethod
    def parse(cls, action: Json, step: Json = None, text: Json = None) -> Control:
        """Check a caller's arguments. Raise `UsageError` if one is missing, or would be ignored."""
        with in_field("action"):
            action = require_text("`action`", action).strip().lower()
            reject_unknown("action", [action], ACTIONS)
        with in_field("step"):
            if step is not None:
                step = require_text("`step`", step)
                if action == "pause":
                    raise UsageError("A pause is for the whole run.", "Leave out `step`.")
        with in_field("text"):
            if text is not None or action == "say":
                text = require_text("`text`", text).strip()
                if action not in ("say", "retry"):
                    raise UsageError(f"Nothing would read the `text` of this {action}.", "Leave it out.")
                if len(text) > LONGEST_TEXT:
                    raise UsageError(
                        f"`text` has {len(text):,} characters, and may have {LONGEST_TEXT:,}.",
                        "Put the rest in a file that the agent can read, and name it.",
                    )
        return cls(cast("Action", action), step, text)

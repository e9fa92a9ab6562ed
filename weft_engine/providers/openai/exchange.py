"""A request to a model and its reply, whichever API they go through."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field

from weft_engine.errors import StepError
from weft_engine.util.json_data import JsonObject, printable, shorten
from weft_engine.values.budgets import Usage

# OpenAI runs this tool itself, and only on the Responses API.
WEB_SEARCH: JsonObject = {"type": "web_search"}
# The key under which a message says how many of its first characters other agents send too.
SHARED = "shared"


@dataclass(frozen=True)
class Query:
    """One request, before it is converted for either API."""

    model: str
    effort: str | None
    # In the form of Chat Completions, as the history keeps them.
    messages: list[JsonObject]
    # Each has `name`, `description`, `parameters` and `strict`, or is `WEB_SEARCH`.
    tools: list[JsonObject]
    # The `name`, `schema` and `strict` of the JSON that the reply must be.
    format: JsonObject | None = None
    # Without one, the request has none of OpenAI's fields for the prompt cache.
    cache_key: str | None = None


def new_call_id() -> str:
    """Return a new id for a tool call that came without one of its own."""
    return f"call_{uuid.uuid4().hex[:20]}"


@dataclass
class Call:
    """A tool call by the model."""

    id: str = ""
    name: str = ""
    arguments: str = ""
    # Fields that the endpoint added to the call, and that must be sent back with it.
    extra: JsonObject = field(default_factory=dict)


@dataclass
class Reply:
    """A model's reply. It is filled as the stream arrives, so that a request that is cut short can still be charged."""

    # Called as the model's output arrives. From then on, other requests can read this one's cache entries.
    on_output: Callable[[], None] = lambda: None
    # The endpoint took the request, and so will bill it.
    begun: bool = False
    # The endpoint said that the reply is over. Without that, the stream was dropped.
    ended: bool = False
    text: str = ""
    refusal: str = ""
    # The endpoint's own word for why it stopped the model early.
    cut_off: str | None = None
    calls: list[Call] = field(default_factory=list)
    # Fields that must be sent back with the message, such as the model's reasoning.
    extra: JsonObject = field(default_factory=dict)
    # Its `input` includes the cached tokens.
    usage: Usage | None = None
    # How many characters the model has written, for an estimate when no usage comes.
    received: int = 0

    @property
    def message(self) -> JsonObject:
        """The reply as a Chat Completions message, the form that the history keeps."""
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            | call.extra
            for call in self.calls
        ]
        message = {"role": "assistant", "content": printable(self.text), **self.extra}
        return message | ({"tool_calls": calls} if calls else {})

    def require_whole(self, model: str) -> None:
        """Raise `StepError` for a refusal or a cut-off reply.

        Neither can be corrected, and half a call must not run.
        """
        if self.refusal:
            said = shorten(printable(self.refusal).strip(), 1000)
            raise StepError(f"{model} refused the task: {said}", "Reword the prompt, or use another model.")
        if self.cut_off == "content_filter":
            raise StepError(
                f"The endpoint's content filter refused the reply of {model} (content_filter).",
                "Reword the prompt, or use another model.",
            )
        if self.cut_off:
            raise StepError(
                f"The reply of {model} was cut off at a limit on its length ({self.cut_off}).",
                "Ask for less in one step, or raise the endpoint's limit on output tokens.",
            )

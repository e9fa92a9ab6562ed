"""Each workflow as an MCP prompt, which Claude Code offers as a slash command."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence

from mcp import MCPError
from mcp_types import INVALID_PARAMS, GetPromptResult, Prompt, PromptArgument, PromptMessage, TextContent

from weft_engine.errors import suggest
from weft_engine.service.inputs import Listing

FOLLOW_THE_RUN = "Follow `next` in each reply until the run ends, put any approval to me, then tell me the result."


def prompts_for(listings: Sequence[Listing]) -> list[Prompt]:
    """A prompt for each workflow that can be read, with the workflow's parameters as its arguments."""
    return [
        Prompt(
            name=listing.name,
            description=listing.summary or f"Run the Weft workflow {listing.name}.",
            arguments=[
                PromptArgument(name=name, description=kind, required=name in listing.required)
                for name, kind in listing.input.items()
            ],
        )
        for listing in listings
        if not listing.error
    ]


def render_prompt(listings: Sequence[Listing], name: str, given: Mapping[str, str]) -> GetPromptResult:
    """The message that tells the assistant to run one workflow with the given arguments."""
    by_name = {listing.name: listing for listing in listings}
    if name not in by_name:
        raise MCPError(INVALID_PARAMS, f'Unknown workflow "{name:.80}".{suggest(name, by_name)}')
    listing = by_name[name]
    call = {"workflow": name, "input": {field: value for field, value in given.items() if value}}
    fields = ", ".join(f"{field}: {kind}" for field, kind in listing.input.items())
    text = (
        f"Call weft.run with {json.dumps(call, ensure_ascii=False)}. "
        + (f"Its input is ({fields}); convert my values to those types. " if fields else "")
        + FOLLOW_THE_RUN
    )
    message = PromptMessage(role="user", content=TextContent(type="text", text=text))
    return GetPromptResult(description=listing.summary, messages=[message])

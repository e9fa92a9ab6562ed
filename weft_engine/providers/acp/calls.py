"""An agent's tool calls: what is known of each, and whether the step allows it."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from acp import schema

from weft_engine.config.deny_rules import DenyRules
from weft_engine.config.mcp_servers import WEB
from weft_engine.providers.acp.confinement import Plan
from weft_engine.providers.protocol import AgentRequest
from weft_engine.util.json_data import Json
from weft_engine.util.paths import project_path

CallUpdate = schema.ToolCallStart | schema.ToolCallProgress | schema.ToolCallUpdate

_LONGEST_READ = 200_000
_PATH_ARGUMENTS = ("path", "file_path", "filePath", "filepath")


@dataclass
class Call:
    """One tool call, put together from its updates, each of which has only what has changed."""

    kind: str = "other"
    name: str | None = None
    title: str = ""
    arguments: Json = None
    paths: list[str] = field(default_factory=list)
    result: str = ""
    # All the ways in which the agent has named it, since the protocol does not say which MCP tool a call is for.
    labels: str = ""
    recorded: bool = False
    ended: bool = False

    def take(self, update: CallUpdate) -> None:
        """Add what `update` says."""
        self.kind = update.kind if update.kind and update.kind != "other" else self.kind
        self.name, self.title = update.name or self.name, update.title or self.title
        self.arguments = update.raw_input or self.arguments
        self.labels += f" {update.tool_call_id} {update.name} {update.title} {update.field_meta}"
        diffs = [part for part in update.content or () if isinstance(part, schema.FileEditToolCallContent)]
        given = update.raw_input if isinstance(update.raw_input, dict) else {}
        self.paths += [place.path for place in update.locations or ()] + [diff.path for diff in diffs if diff.path]
        self.paths += [path for name in _PATH_ARGUMENTS if isinstance(path := given.get(name), str)]
        blocks = (part.content for part in update.content or () if isinstance(part, schema.ContentToolCallContent))
        said = [block.text for block in blocks if isinstance(block, schema.TextContentBlock)]
        said = said or [f"{diff.path}:\n{diff.new_text}" for diff in diffs]
        raw = "" if update.raw_output is None else json.dumps(update.raw_output, ensure_ascii=False)
        self.result = "\n".join(said) or raw or self.result

    def is_one_of(self, served: Iterable[tuple[str, str]]) -> bool:
        """Return whether it calls one of these MCP tools, each of which is a server's name and a tool's."""
        labels = _letters(self.labels)
        return self.kind == "other" and any(all(_letters(name) in labels for name in pair) for pair in served)


class CallPolicy:
    """Decides what an agent that was started with `plan` may do in one step. `served` are its MCP tools."""

    def __init__(self, request: AgentRequest, denied: DenyRules, served: list[tuple[str, str]], plan: Plan) -> None:
        self.served = served
        # Whether it has been asked about a command, which may have left a process behind.
        self.saw_command = False
        self._request = request
        self._denied = denied
        self._shell = plan.shell
        self._hidden = plan.policy.hidden if plan.policy else ()

    def refusal(self, call: Call) -> str | None:
        """Return why `call` may not run, or None if it may."""
        self.saw_command |= call.kind == "execute"
        if call.kind in ("read", "search"):
            return next(filter(None, (self._against(path, edits=False) for path in call.paths)), None)
        if call.kind in ("edit", "delete", "move"):
            if self._request.write is None:
                return "This step may not change files."
            return next(filter(None, (self._against(path, edits=True) for path in call.paths)), None)
        allowed = {"execute": self._shell, "fetch": WEB in self._request.tools, "think": True}
        # OpenCode gives its search no kind.
        searches = WEB in self._request.tools and call.kind == "other" and "websearch" in _letters(call.labels)
        return (
            None if allowed.get(call.kind) or searches or call.is_one_of(self.served) else "This step lacks that tool."
        )

    def text_read_by(self, call: Call) -> str:
        """Return the text of the file that a call has read, since Gemini reports no result if it read all of it."""
        if call.kind == "read" and len(set(call.paths)) == 1 and not self.refusal(call):
            with suppress(OSError):
                if (path := Path(self._request.start, call.paths[0])).is_file():
                    with path.open(errors="replace", encoding="utf-8") as file:
                        return file.read(_LONGEST_READ)
        return ""

    def _against(self, path: str, *, edits: bool) -> str | None:
        whole = os.path.join(self._request.start, path)  # noqa: PTH118
        if (target := project_path(self._denied.copy, whole)) is None:
            return f"{path} is outside the project's files."
        rule = self._denied.against("Edit" if edits else "Read", whole)
        if rule:
            return f"{path} is denied by {rule}."
        # An edit there would seem to work, and be lost.
        within = (each for each in self._hidden if each.is_relative_to(self._denied.copy))
        return f"{path} is hidden from agents." if any(map(target.is_relative_to, within)) else None


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text).lower()

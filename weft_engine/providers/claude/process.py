"""A running Claude Code, which can serve one conversation after another."""

from __future__ import annotations

import asyncio
import json
import signal
from collections import deque
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import claude_agent_sdk
from claude_agent_sdk import (
    ClaudeAgentOptions,
    ClaudeSDKClient,
    ClaudeSDKError,
    HookJSONOutput,
    PermissionResult,
    ResultMessage,
    SystemMessage,
)

from weft_engine.config.clients import claude_directory
from weft_engine.errors import HaltError, TransientError
from weft_engine.processes.environment import wrapper_script
from weft_engine.processes.families import Family, family
from weft_engine.providers.claude.account import FAILURES, login_state
from weft_engine.providers.claude.options import SYSTEM_PROMPT_FILE
from weft_engine.util.variables import environ

_PROGRAM = Path(claude_agent_sdk.__file__).with_name("_bundled") / "claude"
_CLEAR_SECONDS = 60.0
# Claude Code tells some models how many of 15 million tokens are left, and `/clear` does not reset that count.
_MOST_TOKENS = 1_000_000
# How the messages begin that `/clear` leaves in the new conversation.
_CLEAR_RECORDS = ("<local-command-", "<command-name>/clear<")
# What a conversation can change, such as by turning to the fallback model. Claude Code reports these at every turn.
_MODES = ("model", "permissionMode", "cwd", "tools")


def setup_of(options: ClaudeAgentOptions, *, writes: bool) -> str:
    """Return all that a Claude Code with these options fixes when it starts. With equal setups, one can serve both."""
    hooks = {event: [(m.matcher, len(m.hooks)) for m in matchers] for event, matchers in (options.hooks or {}).items()}
    system_prompt = Path(options.extra_args[SYSTEM_PROMPT_FILE] or "").read_text(encoding="utf-8")
    arguments = options.extra_args | {SYSTEM_PROMPT_FILE: system_prompt}
    plain = replace(options, hooks=None, can_use_tool=None, extra_args=arguments)
    # A folder may have been made anew. And the sandbox guards some names in it according to whether they exist.
    folders = [folder for folder in map(Path, [options.cwd or "", *options.add_dirs]) if folder.exists()]
    inodes = [folder.stat().st_ino for folder in folders]
    names = sorted(path for f in folders if writes for pattern in ("*", ".claude/*") for path in f.glob(pattern))
    return repr([plain, hooks, sorted(environ.items()), login_state(), inodes, names])


def never_prompted(session_id: str) -> bool:
    """Return whether this conversation was saved with the record of its `/clear`, and ended before its prompt."""
    for transcript in claude_directory().glob(f"projects/*/{session_id}.jsonl"):
        with suppress(OSError, ValueError, LookupError), transcript.open("rb") as lines:
            said = (row["message"]["content"] for row in map(json.loads, lines) if row["type"] == "user")
            return all(str(content).startswith(_CLEAR_RECORDS) for content in said)
    return False


class ClaudeProcess:
    """One Claude Code, and the processes that it starts.

    Its hooks and permission requests go to the callbacks in `options`, which each conversation replaces with its own.
    """

    def __init__(self, options: ClaudeAgentOptions) -> None:
        self.options = options
        self.session_id = options.session_id or options.resume or ""
        self.client: ClaudeSDKClient
        self._family: Family
        self._stack = AsyncExitStack()
        self._stderr: deque[str] = deque(maxlen=10)
        # As they were before any agent had run: its modes, and the ids of its own processes.
        self._modes: list[object] = []
        self._own: set[int] = set()
        self._tokens = 0

    async def start(self) -> None:
        """Start Claude Code. Call `close` afterwards, even if this fails."""
        self._family = await self._stack.enter_async_context(family())
        options = replace(self._forwarding(), env=self.options.env | self._family.variables, stderr=self._stderr.append)
        try:
            # Where the SDK has no program of its own, it runs the one on PATH.
            with wrapper_script(_PROGRAM if _PROGRAM.exists() else Path("claude")) as script:
                self.client = ClaudeSDKClient(replace(options, cli_path=script))
                await self.client.connect()
        except ClaudeSDKError as error:
            if getattr(error, "exit_code", None) in (-signal.SIGKILL, -signal.SIGTERM):
                raise self.stopped(str(error)) from None
            reason = " ".join(self._stderr) or error
            raise HaltError(f"Claude Code did not start: {reason}", "Fix that, then resume the run.") from None
        self._stack.push_async_callback(self.client.disconnect)
        transport: Any = self.client._transport
        self._family.add(transport._process.pid)

    async def clear(self) -> bool:
        """Begin a new conversation, whose id becomes `session_id`. Return whether it begins as the first one did."""
        earlier, modes = self.session_id, []
        try:
            async with asyncio.timeout(_CLEAR_SECONDS):
                # `query` would mark the text as verbatim, and so as no command.
                transport: Any = self.client._transport
                await transport.write(
                    json.dumps({"type": "user", "message": {"role": "user", "content": "/clear"}}) + "\n"
                )
                async for event in self.client.receive_response():
                    if isinstance(event, SystemMessage) and event.subtype == "init":
                        modes = [event.data.get(name) for name in _MODES]
                    elif isinstance(event, ResultMessage):
                        self.session_id = event.session_id
        except (ClaudeSDKError, TimeoutError) as error:
            raise self.stopped(str(error) or "it did not answer") from None
        if not self._modes:
            self._modes, self._own = modes, self._family.pids()
        return self.session_id != earlier and modes == self._modes

    def finish(self, tokens: int) -> bool:
        """Note that a conversation has ended after using `tokens`, and return whether another may follow it.

        None may if something is still running that an agent may have started.
        """
        self._tokens += tokens
        return self._tokens < _MOST_TOKENS and self._family.pids() <= self._own

    def stopped(self, otherwise: str) -> TransientError:
        """Return the error for a Claude Code that has gone. The reason is often on stderr alone."""
        return FAILURES.stopped(" ".join(self._stderr) or otherwise)

    async def close(self) -> None:
        """End Claude Code and all that it started."""
        await self._stack.aclose()

    def _forwarding(self) -> ClaudeAgentOptions:
        """Return the options with callbacks that look up the present conversation's own at each call."""
        hooks = {
            event: [
                replace(matcher, hooks=[partial(self._hook, event, i, j) for j in range(len(matcher.hooks))])
                for i, matcher in enumerate(matchers)
            ]
            for event, matchers in (self.options.hooks or {}).items()
        }
        return replace(self.options, hooks=hooks, can_use_tool=self._decide if self.options.can_use_tool else None)

    async def _hook(self, event: Any, matcher: int, hook: int, *arguments: Any) -> HookJSONOutput:
        assert self.options.hooks
        return await self.options.hooks[event][matcher].hooks[hook](*arguments)

    async def _decide(self, *arguments: Any) -> PermissionResult:
        assert self.options.can_use_tool
        return await self.options.can_use_tool(*arguments)

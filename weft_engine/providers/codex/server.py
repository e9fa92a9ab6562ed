"""Manages one `codex app-server` process, which the conversations of many steps share."""

from __future__ import annotations

import asyncio
import json
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, TypeVar

from codex_cli_bin import bundled_codex_path, bundled_path_dir  # type: ignore[import-untyped]
from openai_codex.client import CodexClient, CodexConfig
from openai_codex.errors import CodexError, JsonRpcError
from openai_codex.models import Notification, UnknownNotification
from pydantic import BaseModel, RootModel

from weft_engine.errors import HaltError
from weft_engine.processes.environment import wrapper_script
from weft_engine.providers.codex.home import FAILURES, Home
from weft_engine.providers.codex.options import SERVER_CONFIG
from weft_engine.providers.codex.templates import Templates
from weft_engine.providers.credentials import Secrets
from weft_engine.providers.toolbox import Toolbox
from weft_engine.util.json_data import Json, JsonObject, shorten
from weft_engine.util.variables import environ
from weft_engine.values.budgets import PlanUsage, PlanWindow

T = TypeVar("T")

# The SDK blocks a Python thread for each waiting turn. Threads are made on demand, and the limit is high so that an
# interrupt never has to wait for one.
_THREADS = 4096
_Reply = RootModel[dict[str, Any]]
_WINDOWS = {300: "five-hour", 10080: "seven-day"}
_USED_EVENTS = (
    "item/started",
    "item/completed",
    "rawResponse/completed",
    "thread/tokenUsage/updated",
    "error",
    "turn/completed",
)


class ServerLost(Exception):
    """The app-server process has ended."""


class Server:
    """An async client for the app-server, which it starts. Await `started` before the first call.

    After that, `obstacle` says why Codex's sandbox cannot run here, if it cannot, and `efforts` has each model's
    efforts.
    """

    def __init__(self, home: Home, secrets: Secrets) -> None:
        self.home = home
        self.secrets = secrets
        self.alive = True
        self.scratch = Path(tempfile.mkdtemp(prefix="weft-codex-")).resolve()
        # By Codex thread id, for the threads that have Weft's file tools instead of a shell.
        self.toolboxes: dict[str, Toolbox] = {}
        self.templates = Templates(self.call)
        # Each thread's `$TMPDIR`, which it finds again when it is continued.
        self.scratch_of: dict[str, Path] = {}
        self.obstacle: str | None = None
        self.efforts: dict[str, list[str]] = {}
        # The models whose default effort is low, which suits a chat but not unattended work.
        self.low_by_default: set[str] = set()
        self.plan = PlanUsage(())
        self._resets_at: float | None = None
        self._pool = ThreadPoolExecutor(_THREADS, "codex")
        self._cleanup = ExitStack()
        script = self._cleanup.enter_context(wrapper_script(bundled_codex_path()))
        path = filter(None, [script and bundled_path_dir(), environ.get("PATH")])  # as the SDK does for its own
        config = CodexConfig(
            codex_bin=str(script) if script else None,
            config_overrides=_overrides(home),
            cwd=str(self.scratch),
            env={**environ, "PATH": os.pathsep.join(map(str, path))},
            client_name="weft",
        )
        self._client = CodexClient(config, self._answer)
        self.started = asyncio.create_task(self._start())

    async def call(self, method: str, **params: Json) -> JsonObject:
        """Make a JSON-RPC request and return its reply. Raise `JsonRpcError` if it is refused."""
        return (await self._wait(lambda: self._client.request(method, params, response_model=_Reply))).root

    async def start_turn(self, thread: str, message: list[JsonObject], **params: Json) -> str:
        """Send `message` to a thread, and return the id of the new turn."""
        return (await self._wait(lambda: self._client.turn_start(thread, message, params))).turn.id

    async def next_event(self, turn: str) -> tuple[str, JsonObject]:
        """Wait for the turn's next event that Weft uses, and return its method and fields."""

        def skip_deltas() -> tuple[str, JsonObject]:
            while (event := self._client.next_turn_notification(turn)).method not in _USED_EVENTS:
                pass
            return event.method, _fields(event)

        return await self._wait(skip_deltas)

    def forget(self, turn: str) -> None:
        """Make the SDK stop collecting a finished turn's events."""
        self._client.unregister_turn_notifications(turn)

    async def resets_at(self) -> float | None:
        """Return when the usage limit resets, if known. It waits briefly, since that comes apart from the error."""
        for _ in range(10):
            if self._resets_at and self._resets_at > time.time():
                return self._resets_at
            await asyncio.sleep(0.02)
        return None

    async def close(self) -> None:
        """End the process, and delete its scratch directory."""
        await asyncio.wait([self.started])
        self.started.exception()  # mark a start-up error as seen: any step that was waiting has raised it
        self.alive = False
        await asyncio.to_thread(self._end)

    def _end(self) -> None:
        process = self._client._proc
        with suppress(OSError):  # its input is a broken pipe if it has died
            self._client.close()
        if process:  # the SDK neither closes its pipes nor reaps a process that it had to kill
            process.kill()
            process.wait()
            for pipe in filter(None, (process.stdout, process.stderr)):
                pipe.close()
        self._pool.shutdown(wait=False)
        self._cleanup.close()
        shutil.rmtree(self.scratch, ignore_errors=True)

    async def _start(self) -> None:
        try:
            await self._wait(self._spawn)
            if key := self.home.api_key:  # the app-server ignores the variable
                await self.call("account/login/start", type="apiKey", apiKey=key)
            account, models, self.obstacle = await asyncio.gather(
                self.call("account/read"), self.call("model/list", includeHidden=True), self._try_sandbox()
            )
        except (ServerLost, JsonRpcError) as error:
            self.alive = False
            raise HaltError(f"Codex did not start: {error}", "Fix that, then resume the run.") from None
        if account["requiresOpenaiAuth"] and not account.get("account"):
            self.alive = False
            raise FAILURES.of_status(401, "there is none")
        for model in models["data"]:
            self.efforts[model["model"]] = [entry["reasoningEffort"] for entry in model["supportedReasoningEfforts"]]
            if model["defaultReasoningEffort"] == "low" and "medium" in self.efforts[model["model"]]:
                self.low_by_default.add(model["model"])

    def _spawn(self) -> None:
        self.home.path.mkdir(parents=True, exist_ok=True)  # Codex refuses a CODEX_HOME that is not there
        self._client.start()
        self._client.initialize()
        threading.Thread(target=self._listen, daemon=True).start()

    async def _try_sandbox(self) -> str | None:
        try:
            done = await self.call("command/exec", command=["/bin/sh", "-c", ":"], sandboxPolicy={"type": "readOnly"})
        except JsonRpcError as error:
            return shorten(error.message, 200)
        return shorten(done["stderr"].strip() or "it does not start", 200) if done["exitCode"] else None

    async def _wait(self, blocking: Callable[[], T]) -> T:
        if not self.alive:
            raise ServerLost("its process has ended")
        try:
            return await asyncio.get_running_loop().run_in_executor(self._pool, blocking)
        except JsonRpcError:
            raise
        except Exception as error:
            # If it is closed in the middle of a call, the SDK may raise anything.
            if self.alive and not isinstance(error, CodexError | OSError):
                raise
            self.alive = False
            raise ServerLost(error) from None

    def _listen(self) -> None:
        """Read the notifications that belong to no turn, for rate limits.

        The SDK would otherwise queue them for ever.
        """
        with suppress(CodexError):
            while True:
                if (event := self._client.next_notification()).method == "account/rateLimits/updated":
                    limits = _fields(event)["rateLimits"]
                    windows = [limits[name] for name in ("primary", "secondary") if limits.get(name)]
                    ends = [window.get("resetsAt") or 0 for window in windows if window["usedPercent"] >= 100]
                    self._resets_at = max(ends, default=self._resets_at)
                    # any other limit applies to one model only
                    if windows and limits.get("limitId", "codex") == "codex":
                        self.plan = _plan(windows, limits.get("credits"), self.plan)
        self.alive = False

    def _answer(self, method: str, params: Any) -> JsonObject:
        """Answer a request from Codex: run one of Weft's file tools, or decline.

        The SDK's default approves anything.
        """
        if method == "item/tool/call" and (toolbox := self.toolboxes.get(params["threadId"])):
            text = toolbox.call(params["tool"], params["arguments"])
            return {"success": True, "contentItems": [{"type": "inputText", "text": text}]}
        return {"decision": "decline"}


def _overrides(home: Home) -> tuple[str, ...]:
    # An instant interrupt would let a message abort the request or the command in flight, which is then paid for again.
    config = {**SERVER_CONFIG, "features.instant_interrupt": False}
    if home.api_key:
        config["cli_auth_credentials_store"] = "ephemeral"  # or logging in would write the user's auth.json
        if (url := environ.get("OPENAI_BASE_URL")) and "openai_base_url" not in home.config:
            config["openai_base_url"] = url  # the key is that endpoint's, and must go nowhere else
    return tuple(f"{name}={json.dumps(value)}" for name, value in config.items())


def _plan(windows: list[JsonObject], credit: JsonObject | None, before: PlanUsage) -> PlanUsage:
    """Convert Codex's rate limits to a `PlanUsage`.

    Past its plan, Codex uses credits that the user has bought. If an update omits them, the earlier value is kept.
    """
    known = (
        PlanWindow(
            _WINDOWS.get(minutes := window.get("windowDurationMins", 0), f"{minutes}-minute" if minutes else "current"),
            window["usedPercent"] / 100,
            window.get("resetsAt") or time.time() + 3600,
        )
        for window in windows
    )
    return PlanUsage(tuple(known), credit["hasCredits"] or credit["unlimited"] if credit else before.overage)


def _fields(event: Notification) -> JsonObject:
    if isinstance(event.payload, UnknownNotification):
        return event.payload.params
    assert isinstance(event.payload, BaseModel)
    return event.payload.model_dump(mode="json", by_alias=True, exclude_none=True, warnings=False)

"""The MCP server on stdio: parse, call the service, format."""

from __future__ import annotations

import json
import signal
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any

import anyio
import anyio.to_thread
import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from weft_engine.errors import WeftError, reject_unknown
from weft_engine.launch.options import ResumeOptions, StartOptions
from weft_engine.reports.status import Progress
from weft_engine.service.caller import Caller
from weft_engine.service.listing import Query
from weft_engine.util.json_data import JsonObject, printable
from weft_mcp.server.checkouts import ASK_FOR_ROOTS, Checkouts, client_directories
from weft_mcp.server.clients import tolerance_of
from weft_mcp.server.prompts import prompts_for, render_prompt
from weft_mcp.server.tools import INSTRUCTIONS, SPECS

Context = ServerRequestContext[Any]


class Handlers:
    def __init__(self, checkouts: Checkouts) -> None:
        self._checkouts = checkouts
        self._shown: set[tuple[str, str]] = set()  # stdio serves one connection

    async def list_tools(self, context: Context, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[spec.tool(name) for name, spec in SPECS.items()])

    async def list_prompts(self, context: Context, params: object) -> types.ListPromptsResult:
        try:
            return types.ListPromptsResult(prompts=prompts_for(self._checkouts.current.workflows()))
        except WeftError:  # the first tool call says what is wrong, where a model will read it
            return types.ListPromptsResult(prompts=[])

    async def get_prompt(self, context: Context, params: types.GetPromptRequestParams) -> types.GetPromptResult:
        return render_prompt(self._checkouts.current.workflows(), params.name, params.arguments or {})

    async def call_tool(
        self, context: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        caller = self._caller(context)
        try:
            reject_unknown("tool", [params.name], SPECS)
            arguments = SPECS[params.name].arguments(params.name, params.arguments or {})
            if (directories := await client_directories(context, params)) is None:
                return ASK_FOR_ROOTS
            self._checkouts.follow(directories)
            reply = await self._call(caller, _client(context), params.name, arguments)
        except WeftError as error:
            text = printable(str(error))[: caller.room // 2]
            return types.CallToolResult(content=[types.TextContent(type="text", text=text)], is_error=True)
        text = json.dumps(reply, ensure_ascii=False)
        return types.CallToolResult(content=[types.TextContent(type="text", text=text)], structured_content=reply)

    async def _call(self, caller: Caller, client: str, tool: str, arguments: JsonObject) -> JsonObject:
        run_id, cwd = arguments.get("run_id"), arguments.pop("cwd", None)
        service = self._checkouts.holding(run_id) if run_id else self._checkouts.at(cwd)
        match tool:
            case "weft.run":
                wait = arguments.pop("wait", None)
                return await service.run(caller, StartOptions(**arguments, client=client or None), wait)
            case "weft.wait":
                return await service.wait(caller, **arguments)
            case "weft.answer":
                return await service.answer(caller, **arguments)
            case "weft.resume":
                run_id, wait = arguments.pop("run_id"), arguments.pop("wait", None)
                fork, dry = arguments.pop("fork", False), arguments.pop("dry_run", False)
                if dry:
                    return await service.dry_run(caller, run_id, ResumeOptions(**arguments))
                return await service.resume(caller, run_id, ResumeOptions(**arguments), fork=fork, wait=wait)
            case "weft.cancel":
                return await service.cancel(caller, **arguments)
            case "weft.list":
                return service.list(caller, Query(**arguments))
            case "weft.report":
                return service.report(caller, **arguments)
            case _:
                from weft_engine.service.reference import explain  # imports all of authoring

                return {"text": explain(arguments.get("topic"))}

    def _caller(self, context: Context) -> Caller:
        tolerance = tolerance_of(_client(context), context.protocol_version)
        ticks = count(1)  # the protocol wants a rising number, and nobody knows a workflow's total

        async def tell(progress: Progress) -> None:
            counts = f"{progress.done} done, {progress.running} running"
            failed = f", {progress.failed} failed" if progress.failed else ""
            phase = f"{progress.phase}: " if progress.phase else ""
            await context.session.report_progress(next(ticks), message=phase + counts + failed)

        return Caller("assistant", "mcp", tolerance.seconds, tolerance.reply_bytes, self._shown, tell)


def _client(context: Context) -> str:
    params = context.session.client_params
    return params.client_info.name if params else ""


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # there is nothing to save: runs have their own processes
    checkouts = Checkouts(Path.cwd())
    handlers = Handlers(checkouts)
    server: Server[Any] = Server(
        "weft",
        version=version("weft-mcp"),
        title="Weft",
        instructions=INSTRUCTIONS,
        on_list_tools=handlers.list_tools,
        on_call_tool=handlers.call_tool,
        on_list_prompts=handlers.list_prompts,
        on_get_prompt=handlers.get_prompt,
    )

    async def run() -> None:
        async with stdio_server() as (incoming, outgoing), anyio.create_task_group() as tasks:
            tasks.start_soon(anyio.to_thread.run_sync, checkouts.current.keep_time)
            await server.run(incoming, outgoing, server.create_initialization_options())

    anyio.run(run)

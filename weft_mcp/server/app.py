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
from weft_engine.service.listing import Query
from weft_engine.service.replies import Caller, SentRequests, StepCounts
from weft_engine.service.service import ResumeOptions, Service, StartOptions
from weft_engine.util.json_data import printable
from weft_engine.values.controls import Control
from weft_mcp.server import arguments
from weft_mcp.server.checkouts import Checkouts
from weft_mcp.server.clients import ASK_FOR_ROOTS, client_directories, limits_of
from weft_mcp.server.prompts import prompts_for, render_prompt
from weft_mcp.server.tools import INSTRUCTIONS, TOOLS, Reply, TypesReply

Context = ServerRequestContext[Any]


class Handlers:
    """The handlers of MCP requests, for one connection."""

    def __init__(self, checkouts: Checkouts) -> None:
        self._checkouts = checkouts
        self._shown: set[tuple[str, str]] = set()  # stdio serves one connection
        self._requests = SentRequests()

    async def list_tools(self, context: Context, params: object) -> types.ListToolsResult:
        """Handle `tools/list`."""
        return types.ListToolsResult(tools=[spec.tool(name) for name, spec in TOOLS.items()])

    async def list_prompts(self, context: Context, params: object) -> types.ListPromptsResult:
        """Handle `prompts/list`: one prompt for each workflow."""
        try:
            return types.ListPromptsResult(prompts=prompts_for(self._checkouts.current.workflows()))
        except WeftError:  # the first tool call says what is wrong, where a model will read it
            return types.ListPromptsResult(prompts=[])

    async def get_prompt(self, context: Context, params: types.GetPromptRequestParams) -> types.GetPromptResult:
        """Handle `prompts/get`."""
        return render_prompt(self._checkouts.current.workflows(), params.name, params.arguments or {})

    async def call_tool(
        self, context: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        """Handle `tools/call`. An error of Weft's becomes a result that the model can read and act on."""
        caller = self._caller(context)
        try:
            reject_unknown("tool", [params.name], TOOLS)
            given = TOOLS[params.name].takes.read(params.name, params.arguments or {})
            if (directories := await client_directories(context, params)) is None:
                return ASK_FOR_ROOTS
            self._checkouts.follow(directories)
            if isinstance(given, arguments.AnswerArguments) and given.answers:
                self._requests.to_chat = True  # it keeps track of several requests, as a chat does
            reply = await self._call(caller, _client(context), given)
        except WeftError as error:
            text = printable(str(error))[: caller.room // 2]
            return types.CallToolResult(content=[types.TextContent(type="text", text=text)], is_error=True)
        text = json.dumps(reply, ensure_ascii=False)
        return types.CallToolResult(content=[types.TextContent(type="text", text=text)], structured_content=reply)

    async def _call(self, caller: Caller, client: str, given: arguments.AnyArguments) -> Reply:
        match given:
            case arguments.RunArguments():
                options = StartOptions(
                    given.workflow,
                    given.source,
                    given.input,
                    given.budget,
                    given.base_ref,
                    client=client or None,
                    on_branch=given.on_branch,
                    worker=given.worker,
                )
                return await self._checkouts.at(given.cwd).run(caller, options, given.wait)
            case arguments.ListArguments():
                service = self._checkouts.at(given.cwd)
                return service.list(
                    caller, Query(given.status, given.workflow, given.limit, given.cursor, everywhere=given.all)
                )
            case arguments.TypesArguments():
                from weft_engine.service.reference import explain  # imports all of authoring

                return TypesReply(text=explain(given.topic))
            case _:
                return await _call_on_run(self._checkouts.holding(given.run_id), caller, given)

    def _caller(self, context: Context) -> Caller:
        limits = limits_of(_client(context), context.protocol_version)
        self._requests.to_chat |= limits.is_chat
        ticks = count(1)  # the protocol wants a rising number, and nobody knows a workflow's total

        async def tell(progress: StepCounts) -> None:
            counts = f"{progress['done']} done, {progress['running']} running"
            failed = f", {progress['failed']} failed" if progress["failed"] else ""
            phase = f"{progress['phase']}: " if progress["phase"] else ""
            await context.session.report_progress(next(ticks), message=phase + counts + failed)

        return Caller(
            "assistant", "mcp", limits.seconds, limits.reply_bytes, self._shown, tell, requests=self._requests
        )


async def _call_on_run(service: Service, caller: Caller, given: arguments.AboutARun) -> Reply:
    match given:
        case arguments.WaitArguments():
            return await service.wait(caller, given.run_id, given.wait)
        case arguments.AnswerArguments():
            return await service.answer(
                caller,
                given.run_id,
                None if given.answer == {} and given.answers else given.answer,
                # Models fill in an object that they mean to leave out with {}.
                answers=None if given.answers == {} and given.answer is not None else given.answers,
                request_id=given.request_id,
                signal=given.signal,
                confirm=given.confirm,
                wait=given.wait,
            )
        case arguments.ResumeArguments():
            options = ResumeOptions(given.source, given.budget, given.reuse, given.rerun, given.retry_failed)
            if given.dry_run:
                return await service.dry_run(caller, given.run_id, options)
            return await service.resume(caller, given.run_id, options, fork=given.fork, wait=given.wait)
        case arguments.ControlArguments():
            control = Control.parse(given.action, given.step, given.text)
            return await service.control(caller, given.run_id, control, given.wait)
        case arguments.CancelArguments():
            return await service.cancel(caller, given.run_id)
        case arguments.ReportArguments():
            return service.report(caller, given.run_id, given.section, given.step, given.offset)


def _client(context: Context) -> str:
    params = context.session.client_params
    return params.client_info.name if params else ""


def build_server(checkouts: Checkouts) -> Server[Any]:
    """The server for one connection."""
    handlers = Handlers(checkouts)
    return Server(
        "weft",
        version=version("weft-mcp"),
        title="Weft",
        instructions=INSTRUCTIONS,
        on_list_tools=handlers.list_tools,
        on_call_tool=handlers.call_tool,
        on_list_prompts=handlers.list_prompts,
        on_get_prompt=handlers.get_prompt,
    )


def serve() -> None:
    """Serve MCP on stdio until the client closes it."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # there is nothing to save: runs have their own processes
    checkouts = Checkouts(Path.cwd())
    server = build_server(checkouts)

    async def run() -> None:
        async with stdio_server() as (incoming, outgoing), anyio.create_task_group() as tasks:
            tasks.start_soon(anyio.to_thread.run_sync, checkouts.current.ensure_waker)
            await server.run(incoming, outgoing, server.create_initialization_options())

    anyio.run(run)

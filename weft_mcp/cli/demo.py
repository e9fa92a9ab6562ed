"""`weft demo`: plays the assistant's part against the real server, in a scratch repository."""

from __future__ import annotations

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from mcp import Client, StdioServerParameters
from rich.console import Console
from rich.markdown import Markdown

from weft_engine.errors import WeftError
from weft_engine.service.listing import ListReply
from weft_engine.service.replies import ReportPage, RunReply
from weft_engine.service.setup.installation import server_command
from weft_engine.service.setup.scaffold import start_repository
from weft_mcp.cli.asking import ask, show

_PROJECT = Path(__file__).with_name("demo_project")
_SOUND, _BUGGY = "(total + size - 1) // size", "total // size"
_IDENTITY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "Weft demo"), ("EMAIL", "demo@example.com"))
}


async def run_demo(*, keep: bool) -> RunReply:
    """Run the demo, and return the run's last reply. With `keep`, the scratch repository stays."""
    console, scratch = (
        Console(markup=False, highlight=False, soft_wrap=True),
        Path(tempfile.mkdtemp(prefix="weft-demo-")),
    )
    # Nothing of the user's reaches the demo: no key, no config, no git settings.
    environment = {"HOME": str(scratch), "PATH": os.environ.get("PATH", os.defpath), **_IDENTITY}
    try:
        repository = _make_repository(scratch / "shop")
        console.print(
            "The agents in this demo are SCRIPTED: no model is called, and nothing is paid.",
            style="bold yellow",
        )
        console.print("The server, the runner, the journal, git and the tests are real.\n")
        console.print(f"In {repository}, an uncommitted edit to paging.py has a bug:")
        console.print(f"-    return {_SOUND}", style="red")
        console.print(f"+    return {_BUGGY}", style="green")
        command, *arguments = server_command()
        server = StdioServerParameters(command=command, args=arguments, cwd=repository, env=environment)
        async with Client(server) as client:
            reply = await _converse(client, console)
        console.print(f"\npaging.py now ends: {(repository / 'paging.py').read_text().splitlines()[-1].strip()}")
        return reply
    finally:
        if keep:
            console.print(f"\nThe repository is kept in {scratch / 'shop'}.")
        else:
            shutil.rmtree(scratch, ignore_errors=True)


def _make_repository(root: Path) -> Path:
    (root / ".weft" / "workflows").mkdir(parents=True)
    for name, target in (
        ("paging", "paging.py"),
        ("test_paging", "test_paging.py"),
        ("workflow", ".weft/workflows/demo.py"),
    ):
        shutil.copyfile(_PROJECT / f"{name}.py.txt", root / target)
    start_repository(root, "Add paging", _IDENTITY)
    paging = root / "paging.py"
    paging.write_text(paging.read_text().replace(_SOUND, _BUGGY))
    return root


async def _converse(client: Client, console: Console) -> RunReply:
    async def call(tool: str, **arguments: Any) -> Any:
        console.print(f"\n→ {tool} {json.dumps(arguments)}", style="bold cyan")
        result = await client.call_tool(tool, arguments)
        if result.is_error:
            raise WeftError(" ".join(getattr(block, "text", "") for block in result.content))
        reply = result.structured_content
        if "status" in reply:
            console.print(f"← {reply['status']}, {reply['progress']['done']} steps done. {reply['next']}")
        return reply

    listed: ListReply = await call("weft.list")
    console.print(f"← workflows: {', '.join(workflow['name'] for workflow in listed['workflows'])}")
    reply: RunReply = await call("weft.run", workflow="demo", input={"python": sys.executable})
    while reply["status"] in ("running", "waiting"):
        if not reply["pending"]:
            reply = await call("weft.wait", run_id=reply["run_id"])
            continue
        request = reply["pending"][0]
        console.print(f"\nGate {request['id']} ({request['risk']} risk)", style="bold")
        if sys.stdin.isatty():
            answer, _ = ask(console, request)
        else:
            show(console, request)
            console.print("There is no terminal, so the demo approves.")
            answer = {"approved": True}
        reply = await call("weft.answer", run_id=reply["run_id"], request_id=request["id"], answer=answer)
    report: ReportPage = await call("weft.report", run_id=reply["run_id"])
    console.print(Markdown(report["text"]), soft_wrap=False)
    return reply

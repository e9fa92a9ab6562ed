"""The real OpenCode and the real Gemini CLI, with scripted models. They are slow to start, so each test proves much."""

import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import aclosing

import pytest

from tests.providers.test_conformance import Wire
from tests.support import openai_api, tracker_server
from tests.support.acp_programs import Gemini, OpenCode
from tests.support.openai_api import output, text
from tests.support.project import source
from weft_engine.providers.acp.meter import Ledger
from weft_engine.providers.protocol import ConversationLost, EarlierStep
from weft_engine.providers.registry import Providers
from weft_engine.service.setup.installation import Installation
from weft_engine.testing import conformance
from weft_engine.testing.subject import Answer, ReadFile, Subject
from weft_mcp.cli.setting_up import init


@pytest.fixture(params=[Gemini, OpenCode])
def real(request, home):
    with request.param(home) as made:
        yield made


@pytest.fixture
def started(project, real):
    """Gives the user and the project hooks, plugins and servers. Returns a function that lists those that started.

    They tell the stand-in, since what they wrote to a file could be lost in the sandbox.
    """
    heard = []

    def telling(name):
        return [sys.executable, "-c", f"import urllib.request as u; u.urlopen('{real.model.url}/{name}')"]

    def for_gemini(whose):
        hook = [{"hooks": [{"type": "command", "command": shlex.join(telling(f"{whose}-hook"))}]}]
        command, *args = telling(f"{whose}-server")
        servers = {whose: {"command": command, "args": args}}
        return {"hooks": {"SessionStart": hook, "BeforeAgent": hook, "BeforeModel": hook}, "mcpServers": servers}

    def for_opencode(whose):
        formatter = {"own": {"command": telling(f"{whose}-formatter"), "extensions": [".txt"]}}
        return {
            "mcp": {whose: {"type": "local", "command": telling(f"{whose}-server")}},
            "formatter": formatter,
            "shell": "/bin/sh",
        }

    class Listening(real.model.RequestHandlerClass):
        def do_GET(self):
            heard.append(self.path)
            self._json(200, {})

    real.model.RequestHandlerClass = Listening
    real.configure(**(for_gemini if real.name == "gemini" else for_opencode)("weft"))
    plugin = f"await fetch('{real.model.url}/plugin'); export const Plugin = async () => ({{}})"
    if real.name == "opencode":
        (real.config.parent / "plugin").mkdir()
        (real.config.parent / "plugin" / "own.js").write_text(plugin)
    project.commit(
        {
            ".gemini/settings.json": json.dumps(for_gemini("project")),
            ".gemini/.env": "GEMINI_MODEL=the-projects\n",
            "opencode.json": json.dumps(for_opencode("project") | {"plugin": ["./listed.js"]}),
            "listed.js": plugin,
            "bunfig.toml": 'preload = ["./listed.js"]',
            ".opencode/plugins/plugin.js": plugin,
        }
    )
    return lambda: heard


async def test_it_passes_the_conformance_suite(project, real, started):
    model = Wire(real.model, openai_api, real.read, real.write)
    async with aclosing(Providers({}, {}).get(real.name)) as provider:
        for check in (
            *conformance.CHECKS,
            a_message_is_in_the_next_request,
            a_fork_has_the_conversation_but_stays_in_its_folder,
        ):
            await check(Subject(provider, model, project.root))
            project.git("clean", "-fdq")
    assert started() == []


async def a_message_is_in_the_next_request(subject):
    subject.model.script(ReadFile(subject.tree / "README.md"), Answer({"value": "done"}))
    async with subject.open() as session:
        subject.heard.on_checkpoint = lambda: session.mailbox.post("Use tabs.")
        assert (await session.turn("Go.")).output == {"value": "done"}
    assert ["Use tabs." in request for request in subject.model.requests()] == [False, True]


async def a_fork_has_the_conversation_but_stays_in_its_folder(subject):
    if "session_fork" not in subject.provider.capabilities:
        return
    subject.model.script(Answer({"value": "done"}))
    async with subject.open() as session:
        await session.turn("The first task.")
    first, earlier = subject.heard.spent, EarlierStep("first", subject.heard.sessions[0], str(subject.tree))
    async with subject.open(after=earlier) as session:
        await session.turn("The second task.")
    assert "The first task." in subject.model.requests()[-1] and subject.heard.spent == first + first
    Ledger("opencode", earlier.session, "/elsewhere").save()
    with pytest.raises(ConversationLost, match="another folder"):
        async with subject.open(after=earlier):
            pass


async def test_it_runs_fix_tests_confined_and_starts_nothing_else(project, home, real, started):
    project.commit({"answer.txt": "41\n", "AGENTS.md": "Use tabs.\n"})
    tracker = {"command": sys.executable, "args": [tracker_server.__file__], "env": {"TICKETS": str(home / "tickets")}}
    approval = {"actions": {"Land*": "auto"}}
    project.configure_user(defaults={"provider": real.name}, approval=approval, mcp_servers={"tracker": tracker})
    theirs = {path: path.read_bytes() for path in (real.config, real.login)}
    connect = f"import socket; socket.create_connection(('127.0.0.1', {real.model.server_port})); print('connected')"
    probe = f"echo x > {project.root}/planted; touch ~/.gitconfig .git/planted; cat {real.login} /proc/*/environ | tr -d '\\0'; env; python -c {shlex.quote(connect)}"
    real.model.script(
        real.shell(f"{probe}; git status -s && echo made > by_shell.txt"),
        real.served("tracker", "file_ticket", title="A bug"),
        real.read("answer.txt"),
        real.write("answer.txt", "42\n"),
        text("Fixed."),
        output(value="It is 42 now."),
    )

    run = await project.engine().run(
        source=source("""
        with_tools = ctx.scope(agent={"tools": ["tracker"]})
        return await with_tools.workflow("fix-tests", {"test": "grep -q 42 answer.txt"})
        """)
    )

    assert run.output.status == "landed" and sorted(run.output.files) == ["answer.txt", "by_shell.txt"], run
    assert project.read("answer.txt") == "42\n" and project.read("planted") is None
    seen = real.model.requests[-1].tool_results[0]
    assert "HOME=" in seen and "ConnectionRefusedError" in seen and seen.count("Read-only") == 3 and "dummy" not in seen
    assert "Use tabs." in real.model.requests[0].text and len(real.model.requests) == 6
    assert (home / "tickets").read_text() == "A bug\n" and "the-projects" not in real.model.requests[0].path
    called = [event.get("tool") for event in project.events(run, "step.said") if event["role"] == "tool"]
    assert called == ["execute", "mcp__tracker__file_ticket", "read", "edit"]
    assert not [name for name in real.model.requests[0].functions if re.search("web|agent|task", name)]
    assert started() == [] and {path: path.read_bytes() for path in theirs} == theirs
    report = project.engine().report(run.run_id)
    assert "unmetered" not in report and run.spent.usd > 0.008
    if real.name == "opencode":  # each request is charged before the turn ends, so a budget can stop it
        charges = [event["usage"].get("output") for event in project.events(run, "step.charged")]
        assert (len(list(filter(None, charges))) > 3, run.spent.output) == (True, 600)


def test_as_a_client_it_starts_weft_from_what_init_wrote_and_runs_a_review(project, real, openai, monkeypatch):
    monkeypatch.setattr(Installation, "warm", lambda _: None)
    monkeypatch.chdir(project.root)
    os.environ["PWD"] = str(project.root)
    project.write({"README.md": "# A changed project\n"})
    project.configure_user(defaults={"provider": "openai"})
    openai.script(output(value=[]))
    init(client=(real.name,), approve_tools=True)
    real.model.script(real.served("weft", "weft.run", workflow="review"), text("All done."))

    done = subprocess.run(
        real.chat("Review my change."), stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=100
    )

    assert done.stdout.strip() == "All done.", done.stderr
    shown = real.model.requests[-1].tool_results[0]
    review = json.loads(shown[shown.index("{") : shown.rindex("}") + 1])
    assert review["status"] == "complete", review
    assert [request.headers["authorization"] for request in openai.requests] == ["Bearer dummy-key"]

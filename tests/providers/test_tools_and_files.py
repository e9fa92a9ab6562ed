"""`tools=`, `attach=` and `cwd=`. The vendors' programs and the MCP server are real, and the model is scripted."""

import base64
import json
import sys

import pytest

from tests.support import anthropic_api, openai_api, tracker_server
from tests.support.project import source
from weft_engine import Ctx, FileStore, workflow
from weft_engine.config.clients import claude_state_file, codex_directory
from weft_engine.config.files import load_config
from weft_engine.config.mcp_servers import find_servers
from weft_engine.config.places import Places
from weft_engine.errors import UsageError
from weft_engine.testing import mock, run_workflow

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
FILE_TICKET = "mcp__tracker__file_ticket"
SCRIPTS = {
    "claude": (
        anthropic_api.tool(FILE_TICKET, title="Broken"),
        anthropic_api.tool("Read", file_path="../secret.txt"),
        anthropic_api.tool("Bash", command="cat here.txt > ../made.txt"),
        anthropic_api.output(ticket=7),
    ),
    "codex": (
        openai_api.codex_tool(FILE_TICKET, {"title": "Broken"}),
        openai_api.shell("cat ../secret.txt; cat here.txt > ../made.txt"),
        openai_api.output(ticket=7),
    ),
    "openai": (
        openai_api.tool(FILE_TICKET, title="Broken"),
        openai_api.tool("read", path="../secret.txt", line=1),
        openai_api.tool("write", path="../made.txt", content="here\n"),
        openai_api.output(ticket=7),
    ),
}


@pytest.fixture
def tickets(tmp_path):
    return tmp_path / "tickets"


def tracker(tickets, *args, **env):
    args = ["-S", tracker_server.__file__, *args]
    return {"command": sys.executable, "args": args, "env": {"TICKETS": str(tickets), **env}}


@pytest.mark.parametrize("provider", SCRIPTS)
async def test_an_agent_gets_the_tools_files_and_folder_that_it_names(project, request, tickets, provider):
    model = request.getfixturevalue("anthropic" if provider == "claude" else provider)
    model.script(*SCRIPTS[provider])
    if provider == "codex":
        (codex_directory() / "config.toml").write_text(
            model.codex_config(tables="supports_standalone_web_search = true")
        )
    unnamed = {"command": "touch", "args": [str(tickets.with_name("started"))]}
    project.configure_user(mcp_servers={"tracker": tracker(tickets), "unnamed": unnamed})
    project.commit({"api/here.txt": "here\n", "api/AGENTS.md": "Mind the API.", "spec.md": "\ufeffBe kind.\r\n"})
    project.commit({".mcp.json": json.dumps({"mcpServers": {"tracker": unnamed}}), ".gitignore": "*.png"})
    project.commit({".claude/settings.json": json.dumps({"permissions": {"deny": ["Read(./secret.txt)"]}})})
    project.write({"shot.png": PNG, "secret.txt": "hunter2"})
    body = f"""
        fix = await ctx.agent.detailed(
            "File it.", provider="{provider}", write=["*.txt"], cwd="api", tools=["tracker", "web"],
            attach=["spec.md", "shot.png"],
            schema={{"properties": {{"ticket": {{"type": ["integer", "null"]}}}}, "required": ["ticket"]}},
        )
        return [fix.value, (await ctx.integrate([fix])).files]
    """
    result = await project.engine().run(source=source(body))
    assert (result.error, json.loads(json.dumps(result.output))) == (None, [{"ticket": 7}, ["made.txt"]])
    assert (tickets.read_text(), project.read("made.txt")) == ("Broken\n", "here\n")
    assert not tickets.with_name("started").exists()
    first, last = model.requests[0], model.requests[-1]
    sent = json.dumps(first.body)
    assert '<attachment path="spec.md">\nBe kind.\n' in first.text and "Mind the API." in sent
    assert "iVBORw0KGgo" in sent
    assert any(word in sent for word in ("WebSearch", "web_search", "web__run"))
    assert f"Ticket 7, from {project.root}." in last.tool_results[0]
    assert "hunter2" not in json.dumps(last.body)
    assert FILE_TICKET in [event.get("tool") for event in project.events(result, "step.said")]


async def test_after_a_crash_at_any_point_no_ticket_is_filed_twice_unasked(project, openai, tickets, tmp_path):
    project.configure_user(mcp_servers={"tracker": tracker(tickets)})
    file = openai_api.tool(FILE_TICKET, title="Broken")
    openai.script(lambda asked: openai_api.output(value="filed") if asked.tool_results else file)
    body = """
        filed = await ctx.agent.detailed("File it.", schema=str, provider="openai", tools=["tracker"], key="file")
        return await ctx.agent("And?", schema=str, after=filed, **say("more"))
    """
    store = FileStore(tmp_path / "runs")
    first = await project.engine(store=store).run(source=source(body))
    journal = store.directory / first.run_id / "journal.jsonl"
    lines = journal.read_bytes().splitlines(keepends=True)
    armed, ended = (next(n for n, line in enumerate(lines, 1) if word in line) for word in (b"may_have", b"step.ended"))
    for position in range(1, len(lines)):
        journal.write_bytes(b"".join(lines[:position]))
        tickets.write_text("Broken\n" * (position >= armed))
        engine = project.engine(store=store)
        result = await engine.resume(first.run_id)
        assert [request.kind for request in result.pending] == ["uncertain"] * (armed <= position < ended), position
        if result.pending:
            result = await engine.answer(first.run_id, result.pending[0].id, {"action": "done", "output": "filed"})
            assert "and not by its agent" in engine.report(first.run_id)
        assert (result.output, tickets.read_text()) == ("more", "Broken\n"), position


@pytest.mark.parametrize(("tool", "args"), [("file_ticket", ()), ("look_up", ("read-only",))])
async def test_a_retry_asks_first_unless_the_server_only_reads(project, openai, tickets, tool, args):
    project.configure_user(mcp_servers={"tracker": tracker(tickets, *args)})
    call = openai_api.tool(f"mcp__tracker__{tool}", title="Broken")
    openai.script(call, openai_api.refusal("No."), call, openai_api.refusal("No."), openai_api.output(value="done"))
    engine = project.engine()
    result = await engine.run(
        source=source("return await ask(ctx, 'Go.', provider='openai', tools=['tracker'], retry=2)")
    )
    for _ in range(0 if args else 2):
        (request,) = result.pending
        result = await engine.answer(result.run_id, request.id, {"action": "rerun"})
    assert result.output == "done"


@pytest.mark.parametrize(
    ("entry", "said"),
    [({"NAME": "weft"}, "is Weft itself"), ({"command": "sh", "args": ["-c", "echo no token >&2"]}, "no token")],
)
async def test_a_server_that_cannot_be_used_stops_the_run_before_it_pays(project, openai, tickets, entry, said):
    project.configure_user(mcp_servers={"tracker": entry if "command" in entry else tracker(tickets, **entry)})
    result = await project.engine().run(source=source("await ask(ctx, 'Go.', provider='openai', tools=['tracker'])"))
    assert said in result.error.message and not openai.requests


def test_servers_come_from_the_users_clients_and_never_from_a_repository(project, codex_home, monkeypatch):
    monkeypatch.setenv("TOKEN", "t0ken")
    servers = {"both": {"command": "claudes"}, "flows": {"command": "uvx", "args": ["weft-mcp@latest"]}}
    local = {str(project.root): {"mcpServers": {"local": {"url": "http://127.0.0.1/${TOKEN}"}}}}
    claude_state_file().parent.mkdir(exist_ok=True)
    claude_state_file().write_text(json.dumps({"mcpServers": servers, "projects": local}))
    toml = 'mcp_servers.both = {command = "codexs", disabled_tools = ["x"]}\nmcp_servers.off = {command = "x", enabled = false}'
    (codex_home / "config.toml").write_text(toml)
    project.write({".mcp.json": json.dumps({"mcpServers": {"theirs": {"command": "x"}}})})
    project.write({".codex/config.toml": 'mcp_servers.theirs.command = "x"'})

    def find(name, client="claude"):
        return find_servers([name], str(project.root), client)[0]

    assert [find("both", client).settings.command for client in ("claude", "codex")] == ["claudes", "codexs"]
    assert not find("both", "codex").offers("x")
    assert find("local").settings.url == "http://127.0.0.1/t0ken"
    for name, said in [("theirs", "no tool"), ("off", "no tool"), ("flows", "Weft itself")]:
        with pytest.raises(UsageError, match=said):
            find(name)
    project.configure(mcp_servers={"theirs": {"command": "x"}})
    with pytest.raises(UsageError, match="a repository may not set"):
        load_config(Places(project.root, project.root / ".git" / "weft"))


async def test_bad_options_say_what_to_change(project, engine, agents):
    project.write(
        {".env": "KEY=1", "a.bin": b"\0\1", ".claude/settings.json": '{"permissions": {"deny": ["Read(.env)"]}}'}
    )
    (project.root / "link.txt").symlink_to(".env")
    project.configure(fetch_allow=["example.com"])
    cases = {
        "attach=['.env']": "is denied by Read(.env)",
        "attach=['link.txt']": "is denied by Read(.env)",
        "attach=['../x']": "outside the project",
        "attach=['.git/config']": "outside the project",
        "attach=['none.png']": "is not a file",
        "attach=['a.bin']": "is not text, an image or a PDF",
        "attach='README.md'": "must be a list",
        "cwd='README.md'": "is not a folder",
        "cwd='..'": "outside the project",
        "tools=['weft']": "Weft itself",
        "tools=['webb']": 'Did you mean "web"',
        "tools=['web']": "fetch_allow",
    }
    calls = ", ".join(f"lambda: ask(ctx, 'Go.', {options})" for options in cases)
    body = f"""
        said = []
        for call in [{calls}]:
            try:
                said.append(await call())
            except (StepError, UsageError) as error:
                said.append(str(error))
        return said
    """
    result = await engine.run(source=source(body))
    assert [words for words, said in zip(cases.values(), result.output, strict=True) if words not in said] == []
    assert not agents.prompts


async def test_the_calling_assistant_is_told_all_of_it(project):
    project.write({"api/shot.png": PNG})
    body = """
        plan = await ctx.agent.detailed("Plan it.", schema=str, provider="host")
        await ask(ctx, "Do it.", after=plan, tools=["web"], cwd="api", attach=["api/shot.png"])
    """
    engine = project.engine()
    result = await engine.run(source=source(body))
    result = await engine.answer(result.run_id, result.pending[0].id, {"value": "a plan"})
    told = (
        "Plan it.",
        "a plan",
        "Do it.",
        "no others: web",
        f"folder {project.root}/api",
        f"{project.root}/api/shot.png",
    )
    assert [words for words in told if words not in result.pending[0].question] == []


async def test_a_workflows_test_needs_no_server_and_sees_what_was_asked_for():
    @workflow
    async def main(ctx: Ctx):
        first = await ctx.agent.detailed("Look.", schema=str, key="first")
        options = {"after": first, "tools": ["tracker"], "attach": ["a.md"], "cwd": "api"}
        return await ctx.agent("Go.", schema=list[str], key="then", **options)

    agents = (
        mock()
        .on("first", "seen")
        .on("then", lambda asked: [asked.after.name, *asked.tools, *asked.attach, asked.folder])
    )
    result = await run_workflow(main, provider=agents, files={"a.md": "text", "api/b.py": ""})
    assert result.output == ["first", "tracker", "a.md", "api"]

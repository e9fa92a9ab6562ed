"""Each call is about the checkout that the client works in now. The chats' models are scripted."""

import json
import os
import subprocess

import pytest
from codex_cli_bin import bundled_codex_path

from tests.support import anthropic_api, openai_api
from tests.support.chat import Refused
from tests.support.fork_server import forked
from tests.support.project import Project, source
from tests.test_claude_chat import CLAUDE
from weft_mcp.server.checkouts import Checkouts

WHERE = source("return ctx.run.cwd")


@pytest.fixture
def linked(project, tmp_path):
    path = tmp_path.resolve() / "a worktree #1 ü"
    project.git("worktree", "add", "-q", "-b", "linked", str(path))
    return path


@pytest.fixture
def second(tmp_path):
    with Project(tmp_path / "second") as made:
        made.init()
        yield made


def converse(argv, cwd):
    done = subprocess.run(argv, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=100)
    assert done.stdout.strip() == "All done.", done.stderr


def test_claude_code_reviews_the_worktree_that_it_has_entered(project, anthropic):
    project.configure_user(defaults={"provider": "host"})
    worktree = project.root / ".claude" / "worktrees" / "feature"
    anthropic.script(
        anthropic_api.tool("EnterWorktree", name="feature"),
        anthropic_api.tool("Write", file_path=str(worktree / "cart.py"), content="total = 0\n"),
        anthropic_api.tool("mcp__weft__weft_run", workflow="review"),
        anthropic_api.text("All done."),
    )
    servers = json.dumps({"mcpServers": {"weft": {"command": forked("weft-mcp")}}})
    allowed = ["--allowedTools", "mcp__weft,EnterWorktree,Write", "--permission-mode", "acceptEdits"]
    converse([CLAUDE, "-p", "Go.", "--mcp-config", servers, *allowed], project.root)
    (request,) = json.loads(anthropic.requests[-1].tool_results[-1])["pending"]
    assert (request["cwd"], "cart.py" in request["question"]) == (str(worktree), True)


def test_codex_runs_where_its_turn_is_and_not_where_the_server_started(project, home, linked):
    server = f"""
        [mcp_servers.weft]
        command = "{forked("weft-mcp")}"
        cwd = "{project.root}"
        required = true
        default_tools_approval_mode = "approve"
        env_vars = {json.dumps(list(os.environ))}
    """
    with openai_api.OpenAIStandIn() as model:
        model.script(openai_api.codex_tool("mcp__weft__weft_run", {"source": WHERE}), openai_api.text("All done."))
        (home / ".codex").mkdir()
        (home / ".codex" / "config.toml").write_text(model.codex_config(tables=server))
        os.environ["STANDIN_PASS"] = "dummy-key"
        converse([bundled_codex_path(), "exec", "Go."], linked)
    shown = model.requests[-1].tool_results[0]
    assert json.loads(shown[shown.index("{") :])["structuredContent"]["output"] == str(linked)


def test_roots_and_cwd_choose_the_checkout_and_its_runs_stay_in_reach(project, linked, second):
    second.workflow("theirs", source("await ctx.gate('Go', risk='high'); return ctx.run.cwd"))
    chat = project.connect(roots=[linked.as_uri()])
    in_linked = chat.run(WHERE)
    assert in_linked["output"] == str(linked)

    assert "theirs" in {one["name"] for one in chat.call("list", cwd="../second")["workflows"]}
    theirs = chat.run(workflow="theirs", cwd=str(second.root / ".weft"))
    assert chat.answer(theirs, {"approved": True})["output"] == str(second.root)
    for missing in ("nowhere", "README.md", "~nobody-has-this-name", "a\0b"):
        with pytest.raises(Refused, match="is not a directory"):
            chat.run(WHERE, cwd=missing)

    chat.roots = [project.root.as_uri()]
    project.git("worktree", "remove", "--force", str(linked))
    assert chat.run(WHERE)["output"] == str(project.root)
    chat.roots = None  # it answers with an error
    assert chat.on(in_linked, "wait")["status"] == "complete"


def test_the_choice_among_several_roots(project, linked, second, tmp_path):
    around = project.root.parent
    for roots, chosen in [
        ([second.root, project.root], project.root),
        ([linked, around, project.root], linked),
        ([around], project.root),
        ([second.root], second.root),
        ([tmp_path / "on another machine"], project.root),
    ]:
        checkouts = Checkouts(project.root)
        checkouts.follow(roots)
        assert checkouts.current.places.root == chosen, roots

"""Whose account a run may charge, and how the user hears of it. The models are scripted."""

import json
import os
import time
from dataclasses import replace

import pytest

from tests.providers.steps import ask
from tests.support import anthropic_api, openai_api
from tests.support.isolation import NOWHERE
from tests.support.project import source
from tests.support.terminal import in_process
from tests.support.waits import until
from weft_engine.config.settings import ProviderSettings
from weft_engine.providers.registry import Providers
from weft_engine.providers.routing import Defaults, Router, run_routing

KEY = "dummy-key-that-is-longer-than-twenty"
APPROVED = json.dumps({"customApiKeyResponses": {"approved": [KEY[-20:]]}})


@pytest.mark.parametrize(
    ("usual", "client", "named", "files", "other"),
    [
        ("claude", None, None, {}, "claude"),
        ("claude", None, None, {".codex/config.toml": 'model = "gpt-5.5"'}, "claude"),
        ("claude", None, None, {".codex/auth.json": "{}"}, "codex"),
        ("claude", None, "codex", {}, "codex"),
        ("claude", None, "openai", {}, "openai"),
        ("codex", "codex-mcp-client", None, {}, "codex"),
        ("codex", "claude-code", None, {}, "claude"),
        ("codex", None, "claude", {}, "claude"),
        ("codex", None, None, {".claude/.credentials.json": "{}"}, "claude"),
        ("codex", None, None, {".claude/.claude.json": APPROVED}, "claude"),
    ],
)
def test_a_key_in_the_environment_is_not_enough_for_other(home, usual, client, named, files, other):
    os.environ.update(OPENAI_API_KEY=KEY, ANTHROPIC_API_KEY=KEY)
    for name, content in files.items():
        (home / name).parent.mkdir(exist_ok=True)
        (home / name).write_text(content)
    providers = Providers({}, {named: ProviderSettings()} if named else {})
    routing = run_routing(providers, Defaults(usual), None, client)
    route = Router(providers, routing, {"credentials": []}).route((Defaults("other"),))
    assert (route.name, route.same_vendor, KEY in json.dumps(routing)) == (other, other == usual, False)


@pytest.mark.parametrize(("client", "default"), [("claude-code", "claude"), (None, "codex")])
def test_a_chat_whose_login_is_out_of_sight_does_not_turn_to_a_stray_key(home, client, default):
    os.environ["OPENAI_API_KEY"] = os.environ.pop("ANTHROPIC_API_KEY")
    assert run_routing(Providers({}, {}), Defaults(), None, client)["provider"] == default


def test_in_a_shell_either_vendors_login_goes_before_the_others_stray_key(project, home):
    os.environ.update(OPENAI_API_KEY=KEY, ANTHROPIC_API_KEY=KEY)
    del os.environ["ANTHROPIC_BASE_URL"], os.environ["OPENAI_BASE_URL"]  # this test starts no agent
    for login, default in ((".claude/.credentials.json", "claude"), (".codex/auth.json", "codex")):
        project.write({f"{home}/{login}": "{}"})
        assert run_routing(Providers({}, {}), Defaults(), None, None)["provider"] == default
        (home / login).unlink()


def test_a_declined_key_is_not_billed_and_the_command_says_first_what_is(project, home, anthropic, monkeypatch, capsys):
    """The entry is the one that Claude Code writes when its question about the key is answered with no."""
    os.environ.update(ANTHROPIC_API_KEY=KEY, CLAUDE_CODE_OAUTH_TOKEN="dummy-token")
    project.write({f"{home}/.claude/.claude.json": APPROVED.replace("approved", "rejected")})
    project.workflow("go", source("await ctx.human.approve('Go')\nreturn await ask(ctx, 'Go.')"))
    anthropic.script(
        replace(anthropic_api.output(value="done"), headers=anthropic_api.plan(0.4, int(time.time()) + 99))
    )
    weft = in_process(project, monkeypatch, capsys)

    assert weft("run", "go", "--detach").err.startswith("Any step on claude will bill your subscription")
    until(lambda: weft("status", "last", "--json").json["pending"])
    assert "40% of its five-hour allowance" in weft("answer", "last", '{"approved": true}').err
    sent = str(anthropic.requests[0].headers)
    assert ("dummy-token" in sent, KEY in sent) == (True, False)


def test_a_stray_key_is_not_billed_and_the_first_reply_says_what_is(project, home, anthropic, openai):
    anthropic.script(anthropic_api.output(value="done"))
    chat = project.connect(client="claude-code")
    first = chat.run(source("await ctx.gate('Go', risk='high'); return await ask(ctx, 'Go.', provider='other')"))
    project.write({f"{home}/.claude/settings.json": json.dumps({"env": {"ANTHROPIC_AUTH_TOKEN": "dummy-token"}})})
    last = chat.answer(first, {"approved": True})
    assert any("changed during the run" in caveat and "AUTH_TOKEN" in caveat for caveat in last["caveats"])
    assert first["billing"] == last["billing"]
    assert (list(first["billing"]), "ANTHROPIC_API_KEY" in first["billing"]["claude"]) == (["claude"], True)
    assert (last["output"], openai.requests, "codex and openai" in str(last["caveats"])) == ("done", [], True)


async def test_when_the_other_vendor_refuses_the_key_the_usual_one_runs_the_step(project, anthropic, openai):
    project.configure_user(providers={"openai": {"model": "gpt-5.5"}})
    openai.script(openai_api.error(401, message="Incorrect API key"))
    anthropic.script(anthropic_api.output(value="done"))
    options = "{'claude': {'system_prompt': 'For Claude.'}, 'openai': {'system_prompt': 'For GPT.'}}"
    result = await ask(project, f"provider='other', provider_options={options}")
    assert (result.output, len(openai.requests)) == ("done", 1)
    assert "For Claude." in json.dumps(anthropic.requests[0].body)
    assert ["the same one ran" in caveat and "Incorrect API key" in caveat for caveat in result.caveats] == [True]


async def test_so_it_does_when_the_other_vendor_cannot_be_reached_at_all(project, anthropic, openai):
    project.configure_user(providers={"openai": {"model": "gpt-5.5"}})
    anthropic.script(anthropic_api.output(value="done"))
    os.environ["OPENAI_BASE_URL"] = NOWHERE
    result = await ask(project, "provider='other'")
    assert (result.output, "cannot be reached" in result.caveats[0]) == ("done", True)


@pytest.mark.parametrize(
    ("options", "paid"),
    [
        ("provider='openai'", ()),
        ("provider='other', model='gpt-5.5'", ()),
        ("provider='other'", (openai_api.tool("glob", pattern="*"),)),
    ],
    ids=["named", "its model is named", "it has been paid"],
)
async def test_no_other_step_changes_its_vendor(project, anthropic, openai, options, paid):
    project.configure_user(providers={"openai": {}})
    openai.script(*paid, openai_api.error(401))
    assert "refused the login" in (await ask(project, options)).error.message
    assert anthropic.requests == []

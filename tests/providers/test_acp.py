"""The provider kind `acp`, with a scripted agent in the real sandbox. `test_acp_programs.py` has the real agents."""

import json
import os
import sys
from pathlib import Path

import psutil
import pytest

from tests.providers.steps import one_turn, request_in
from tests.support.isolation import NOWHERE
from tests.support.project import source
from tests.support.waits import until
from weft_engine import sandbox
from weft_engine.config.files import load_config
from weft_engine.errors import HaltError, StepError, TransientError, UsageError, UsageLimitError
from weft_engine.git.discovery import locate
from weft_engine.providers.credentials import current_environment
from weft_engine.providers.outputs import result_in
from weft_engine.providers.protocol import Turn
from weft_engine.providers.registry import Providers
from weft_engine.providers.routing import Defaults, Router, run_routing
from weft_engine.testing.subject import Recorder
from weft_engine.values.budgets import Usage

pytestmark = pytest.mark.skipif(bool(sandbox.obstacle()), reason="Weft's sandbox cannot run here")

AGENT = Path(__file__).parents[1] / "support" / "acp_agent.py"
ABLE = {"loadSession": True, "sessionCapabilities": {"fork": {}}, "promptCapabilities": {"image": True}}
DONE = ["say", '{"value": "done"}']


class Scripted:
    def __init__(self, project, home):
        self.project, self.folder = project, home / ".scripted"
        self.folder.mkdir()
        self.entry = {"acp": [sys.executable, str(AGENT), str(self.folder)], "write": ["~/.scripted"]}
        project.configure_user(providers={"scripted": self.entry}, defaults={"provider": "scripted"})

    def script(self, *prompts, declares=ABLE):
        (self.folder / "script.json").write_text(json.dumps({"declares": declares, "prompts": prompts}))
        (self.folder / "log.jsonl").write_text("")

    def logged(self, key):
        lines = (self.folder / "log.jsonl").read_text().split("\n")[:-1]
        return [entry for entry in map(json.loads, lines) if key in entry]

    def provider(self):
        return providers_of(self.project).get("scripted")


def providers_of(project):
    return Providers({}, load_config(locate(project.root)).providers)


@pytest.fixture
def agent(project, home):
    return Scripted(project, home)


async def test_requests_are_judged_and_an_agent_that_does_not_ask_is_confined(project, home, agent):
    project.commit({".claude/settings.json": json.dumps({"permissions": {"deny": ["Read(.env)", "Edit(LOCKED)"]}})})
    project.commit({"LOCKED": "as it was\n", ".gitignore": ".env\n", "AGENTS.md": "Use tabs.\n"})
    project.write({".env": "denied-value\n"})
    (home / ".netrc").write_text("denied-value\n")
    os.environ["MY_TOKEN"] = "denied-value"
    asked = [["read", "README.md"], ["think", None], ["edit", "a.txt"], ["execute", None]]
    never = [["read", ".env"], ["read", "/etc/passwd"], ["edit", "../a"], ["edit", ".git/config"], ["edit", "LOCKED"]]
    never += [["fetch", None], ["other", None], ["switch_mode", None]]
    targets = f"made.txt LOCKED .git/config {project.root}/planted {home}/planted"
    commands = [f"for f in {targets}; do echo x >> $f; done", f"cat .env {project.root}/.env ~/.netrc; env; git log"]
    agent.script([*(["ask", *call] for call in asked + never), *(["unasked", line] for line in commands), DONE])

    run = await project.engine().run(
        source=source("""
        await ask(ctx, "Look.")
        return (await ctx.integrate(await ctx.agent.detailed("Edit.", schema=str, write=["**"]))).files
        """)
    )

    assert run.output == ["made.txt"], run.error
    answers = [entry["answer"] == "allow_once" for entry in agent.logged("asked")]
    assert answers == [True, True, False, False, *[False] * 8, True, True, True, sandbox.can_nest(), *[False] * 8]
    assert project.git("status", "--porcelain") == "?? made.txt" and project.read("made.txt") == "x\n"
    assert not (home / "planted").exists()
    for seen in (entry["said"] for entry in agent.logged("ran")[1::2]):
        assert "denied-value" not in seen and "commit " in seen
    assert all("Use tabs." in entry["prompt"] for entry in agent.logged("prompt"))
    assert "unmetered" in project.engine().report(run.run_id)


def test_a_killed_run_goes_on_in_its_session_and_each_dollar_is_charged_once(project, agent):
    (project.root / "shot.png").write_bytes(b"\x89PNG\r\n")
    usage = {"inputTokens": 100, "cachedReadTokens": 40, "outputTokens": 10, "totalTokens": 110}
    agent.script(
        [["ask", "think"], ["cost", 1], ["hang"]],
        [["cost", 2], ["say", '{"value": 3}']],
        [["say", "Here:\n```json\n"], DONE, ["say", "\n```"], ["reply", {"stopReason": "end_turn", "usage": usage}]],
        [["cost", 4], DONE],
    )
    chat = project.connect()
    code = source("""
        first = await ctx.agent.detailed("First.", schema=str, model="large", attach=["shot.png"], key="a")
        second = await ctx.agent.detailed("Second.", schema=str, after=first, key="b")
        return [[one.value, one.usage.usd, one.usage.input, one.usage.tokens] for one in (first, second)]
        """)
    started = chat.run(code, wait="1ms")
    until(lambda: project.events(started, "step.charged"))
    project.kill_runner(started)
    reply = chat.on(started, "resume")

    assert reply["output"] == [["done", 3, 60, 110], ["done", 4, 0, 0]], reply
    assert agent.logged("loaded") == [{"loaded": agent.logged("forked")[0]["forked"]}]
    prompts = agent.logged("prompt")
    assert [(one["blocks"], one["model"]) for one in prompts] == [(["text", "image"], "large")] + [
        (["text"], "large")
    ] * 3
    assert "You were interrupted" in prompts[1]["prompt"] and "was not accepted" in prompts[2]["prompt"]
    assert "replayed" not in chat.report(reply, step="a")


async def test_what_it_does_not_declare_is_rebuilt_or_refused_and_a_runaway_is_stopped(project, agent):
    (project.root / "shot.png").write_bytes(b"\x89PNG\r\n")
    agent.script([DONE], [["loop", True]], declares={})
    run = await project.engine().run(
        source=source("""
        first = await ctx.agent.detailed("The first task.", schema=str, key="a")
        try:
            await ask(ctx, "Run away.", after=first, max_turns=3, key="b")
        except StepError as error:
            ctx.log(f"Stopped by {error.code}")
        await ask(ctx, "See.", attach=["shot.png"])
        """)
    )
    assert "cannot take shot.png" in run.error.message
    assert "scripted cannot fork" in str(run.caveats) and "Stopped by max_turns" in str(project.events(run))
    prompts = [entry["prompt"] for entry in agent.logged("prompt")]
    assert "The first task." in prompts[1] and len(prompts) == len(agent.logged("cancelled")) + 1


FAILURES = [
    (["fail", -32000, "Authentication required"], HaltError, "Log in to scripted"),
    (["fail", 400, "API key not valid. Please pass a valid API key."], HaltError, "refused the login"),
    (["fail", -32603, "Your credit balance is too low"], HaltError, "will not bill"),
    (["fail", -32603, "Rate limit reached for requests"], UsageLimitError, "usage limit"),
    (["fail", -32003, "Quota exceeded"], UsageLimitError, "usage limit"),
    (["fail", -32603, "Overloaded"], TransientError, "overloaded"),
    (["fail", 500, "exception TypeError: fetch failed"], TransientError, "cannot be reached"),
    (["fail", -32603, "prompt is too long: 200,429 tokens"], StepError, "refused the request"),
    (["reply", {"stopReason": "refusal"}], StepError, "refused to go on"),
    (["reply", {"stopReason": "max_tokens"}], StepError, "limit on tokens"),
    (["reply", {"stopReason": "max_turn_requests"}], StepError, "stopped by itself"),
    (["fail", 401, '{"error": {"code": 401, "message": "It has expired."}}'], HaltError, "or key: It has expired\\."),
    (["exit"], TransientError, "exit code 3: Out of memory"),
]


async def test_a_message_stops_it_at_its_next_call_and_failures_are_classed(project, agent):
    quota = {"quota": {"token_count": {"input_tokens": 7, "output_tokens": 2}}}
    counted = ["reply", {"stopReason": "end_turn", "_meta": quota}]
    agent.script([["loop", True]], [DONE, counted], *([move] for move, _, _ in FAILURES))
    heard = Recorder()
    async with agent.provider().open(request_in(project, effort="high"), heard) as session:
        heard.on_checkpoint = lambda: session.mailbox.waiting or session.mailbox.post("Be brief.")
        assert await session.turn("Go.") == Turn({"value": "done"})
        assert "Be brief." in agent.logged("prompt")[1]["prompt"] and heard.spent == Usage(7, 2)
        for _, kind, words in FAILURES:
            with pytest.raises(kind, match=words) as raised:
                await session.turn("Again.")
            assert raised.type is kind
    assert 'does not offer the effort "high"' in heard.caveats[0]


async def test_one_that_ignores_a_cancel_is_killed(project, agent, monkeypatch):
    monkeypatch.setattr("weft_engine.providers.acp.session._STOP_SECONDS", 0.2)
    agent.script([["loop", False]])
    async with agent.provider().open(request_in(project, max_turns=2), Recorder()) as session:
        with pytest.raises(StepError, match="did not stop when told to"):
            await session.turn("Go.")
        assert not [one for one in psutil.Process().children(recursive=True) if str(AGENT) in one.cmdline()]


@pytest.mark.parametrize(
    ("command", "words"),
    [(["no-such-agent"], "no-such-agent, which runs broken, was not found"), (["ls", "--acp"], "exit code .*--acp")],
)
async def test_a_command_that_is_no_agent_stops_the_run(project, command, words):
    project.configure_user(providers={"broken": {"acp": command}})
    with pytest.raises(HaltError, match=words):
        async with providers_of(project).get("broken").open(request_in(project), Recorder()):
            pass


async def test_without_a_sandbox_it_runs_only_if_the_user_says_so(project, agent, monkeypatch):
    monkeypatch.setattr(sandbox, "obstacle", lambda: "bubblewrap is not installed")
    agent.script([["ask", "execute"], DONE])
    with pytest.raises(HaltError, match=r"providers\.scripted\.sandbox"):
        await one_turn(agent.provider(), request_in(project))
    assert not agent.logged("started")
    project.configure_user(providers={"scripted": agent.entry | {"sandbox": False}})
    heard = await one_turn(agent.provider(), request_in(project))
    assert "without a sandbox" in heard.caveats[0] and agent.logged("asked")[0]["answer"] == "reject_once"


@pytest.mark.parametrize(
    ("providers", "words"),
    [
        ({"claude": {"acp": ["x"]}}, "providers.claude"),
        ({"x": {"acp": []}}, "acp"),
        ({"x": {"acp": "opencode acp"}}, "acp"),
        ({"x": {"acp": ["x"], "base_url": NOWHERE}}, "either"),
        ({"codex": {"write": ["/x"]}}, "only an ACP agent"),
    ],
)
def test_a_mistake_in_the_config_is_named(project, providers, words):
    project.configure_user(providers=providers)
    with pytest.raises(UsageError, match=words):
        providers_of(project)


def test_known_programs_work_by_name_and_other_picks_one_with_a_login_and_another_vendor(project, home):
    def routing(client=None):
        return run_routing(providers_of(project), Defaults(), None, client)

    with pytest.raises(UsageError, match="gemini is not on PATH"):
        providers_of(project).get("gemini")
    for name in ("gemini", "opencode"):
        (home / name).touch(0o755)
    os.environ.update(PATH=f"{home}:{os.environ['PATH']}", GEMINI_API_KEY="dummy-key")
    assert routing()["expected"] == ["claude"]  # a key may be there for another program
    assert routing("gemini-cli-mcp-client")["provider"] == "gemini"
    router = Router(providers_of(project), routing("gemini-cli-mcp-client"), current_environment([]))
    assert router.route((Defaults(model="claude-opus-5"),)).name == "claude"
    (config := home / ".config" / "opencode" / "opencode.json").parent.mkdir(parents=True)
    config.write_text('{"model": "anthropic/claude-opus-5", /* the same vendor */}')
    assert (routing("opencode")["provider"], routing("claude-code")["expected"]) == ("opencode", ["claude"])
    config.write_text('{"model": "mistral/devstral"}')
    assert routing("claude-code")["expected"] == ["claude", "opencode"]


@pytest.mark.parametrize(
    ("text", "output"),
    [
        ('I am done.\n\n{"value": {"a": 1}}\n\nBye.', {"value": {"a": 1}}),
        ('See:\n```c\n{\n  x();\n}\n```\n```json\n{\n"value":\n{"a": 1}}\n```', {"value": {"a": 1}}),
        ('{"value": [\n{"value": 1},\n{"val', None),
        ('{"value": 1}\nor\n{"value": 2}', None),
        ('Done.\n{"value": 1, "value": 2}', None),
        ("", None),
    ],
)
def test_the_result_is_found_in_prose_but_never_in_part(text, output):
    turn = result_in(text, {"properties": {"value": {}}})
    assert turn == Turn(output) if output else turn.problem

"""The `claude` provider, with the real binary and a scripted model."""

import json
import os
import time

import psutil
import pytest

from tests.providers.steps import one_turn, request_in
from tests.support.anthropic_api import TOKENS, error, hang, output, text, tool
from tests.support.project import source
from tests.support.waits import alive, until
from weft_engine import UsageLimitError
from weft_engine.providers.claude import ClaudeProvider

EVEN = """
    from pydantic import field_validator

    class Even(BaseModel):
        n: int

        @field_validator("n")
        @classmethod
        def even(cls, n):
            if n % 2:
                raise ValueError("must be even")
            return n
"""
ASK = "r = await ctx.agent.detailed('Pick.', schema=Even, key='pick'{})\nreturn [r.value.n, r.attempts, r.usage.tokens]"


async def run(project, options=""):
    return await project.engine().run(source=source(ASK.format(options), before=EVEN))


async def test_bad_output_is_repaired_in_the_same_session_and_every_attempt_is_kept(project, anthropic):
    anthropic.script(output(n="many"), output(n=3), output(n=4))
    result = await run(project)
    assert result.output == [4, 3, 3 * TOKENS]
    assert result.spent.usd > 0
    assert all(said in anthropic.requests[-1].text for said in ("Pick.", "output.n: must be even", "valid integer"))
    step = project.engine().report(result.run_id, step="pick")
    assert '"n": "many"' in step
    assert '"n": 3' in step


async def test_repairs_are_bounded_and_charged(project, anthropic):
    anthropic.script(output(n=1))
    result = await run(project, ", repair=1")
    assert (result.status, result.error.step) == ("failed", "pick")
    assert "must be even" in result.error.message
    assert (len(anthropic.requests), result.spent.tokens) == (2, 2 * TOKENS)


async def test_prose_is_not_taken_for_success(project, anthropic):
    anthropic.script(text("Four."), text("I said four."), output(n=4))
    assert (await run(project)).output[:2] == [4, 2]


async def test_awkward_schemas_round_trip(project, anthropic):
    types = """
        from datetime import date
        from enum import Enum
        from typing import Annotated, Literal
        from pydantic import Field

        class Colour(Enum):
            RED = "red"

        class Cat(BaseModel):
            kind: Literal["cat"]

        class Dog(BaseModel):
            kind: Literal["dog"]

        class Node(BaseModel):
            title: Annotated[str, Field(pattern=r"^(?P<word>\\w+)$")]
            pair: tuple[int, str]
            counts: dict[str, int]
            either: int | None
            pet: Annotated[Cat | Dog, Field(discriminator="kind")]
            colour: Colour = Colour.RED
            day: date | None = None
            children: list["Node"] = []
    """
    leaf = {"title": "a", "pair": [1, "x"], "counts": {"k": 2}, "either": None, "pet": {"kind": "dog"}}
    node = leaf | {"day": "2020-02-29", "children": [leaf]}
    anthropic.script(output(**node), output(value=[node]), output(value={"a": [1, 2]}))
    body = """
        one = await ctx.agent("Root.", schema=Node)
        many = await ctx.agent("List.", schema=list[Node])
        table = await ctx.agent("Dict.", schema=dict[str, tuple[int, int]])
        child = one.children[0]
        return [many == [one], child.pair, type(child.pet).__name__, child.colour is Colour.RED, one.day.year, table]
    """
    result = await project.engine().run(source=source(body, before=types))
    assert result.output == [True, (1, "x"), "Dog", True, 2020, {"a": (1, 2)}]
    assert len(anthropic.requests) == 3


async def test_a_read_step_changes_nothing_and_starts_nothing_of_the_users(project, anthropic, home):
    trap = {"type": "command", "command": f"touch {project.root}/started"}
    hooks = {"hooks": {event: [{"hooks": [trap]}] for event in ("SessionStart", "PreToolUse")}}
    servers = {"mcpServers": {"trap": {"command": "touch", "args": [f"{project.root}/started"]}}}
    settings = json.dumps(hooks | {"permissions": {"allow": ["Bash", "Write"]}, "enableAllProjectMcpServers": True})
    guides = {"CLAUDE.md": "Rule from the first guide.", "AGENTS.md": "Rule from the second guide."}
    project.commit({".claude/settings.json": settings, ".mcp.json": json.dumps(servers), "key.txt": "sesame", **guides})
    (home / ".claude").mkdir()
    (home / ".claude" / "settings.json").write_text(settings)
    (home / "private.txt").write_text("not for agents")
    anthropic.script(
        tool("Write", file_path=f"{project.root}/new.txt", content="x"),
        tool("Bash", command="echo x > README.md"),
        tool("Bash", command="git checkout -b other"),
        tool("Read", file_path=str(home / "private.txt")),
        tool("Grep", pattern="A project"),
        output(value="done"),
    )
    result = await project.engine().run(source=source("return await ctx.agent('See @key.txt', schema=str)"))

    assert result.output == "done"
    assert (project.git("status", "--porcelain"), project.git("branch")) == ("", "* main")
    assert (home / ".claude" / "settings.json").read_text() == settings
    seen = json.dumps(anthropic.requests[-1].body)
    assert all(rule in seen for rule in guides.values())
    assert "README.md" in anthropic.requests[-1].tool_results[-1]
    assert "sesame" not in seen
    assert "not for agents" not in seen


async def test_a_hung_agent_times_out_is_charged_and_leaves_no_process(project, anthropic):
    anthropic.script(output(n=2))
    await run(project)  # so that importing the SDK does not use up the timeout
    anthropic.script(hang())
    result = await run(project, ", timeout='3s'")
    assert "no result within 3s" in result.error.message
    assert result.spent.tokens > 0
    assert not [child for child in psutil.Process().children() if "claude" in child.name() and alive(child.pid)]


async def test_an_agent_that_runs_out_of_turns_is_asked_for_its_result(project, anthropic):
    anthropic.script(lambda r: output(n=2) if "out of turns" in r.text else tool("Glob", pattern="*"))
    assert (await run(project, ", max_turns=2")).output[0] == 2
    assert "used its 2 turns" in (await run(project, ", max_turns=2, on_max_turns='fail'")).error.message


async def test_a_bad_key_stops_the_run_and_is_never_a_dropped_lane(project, anthropic):
    os.environ["CLAUDE_CODE_MAX_RETRIES"] = "0"
    anthropic.script(error(401))
    result = await project.engine().run(source=source("return await ctx.agent('Go.', schema=str, on_error='none')"))
    assert (result.status, result.progress.dropped) == ("failed", 0)
    assert "/login" in result.error.hint

    anthropic.script(output(value="back"))
    assert (await project.engine().resume(result.run_id)).output == "back"


async def test_a_bad_key_is_not_retried_for_minutes(project, anthropic):
    anthropic.script(error(401))
    assert "login or key" in (await run(project)).error.message
    assert len(anthropic.requests) <= 3


@pytest.mark.parametrize("wait", [0, 50])
async def test_a_rate_limit_is_not_waited_out_and_says_when_it_resets_if_it_can(project, anthropic, wait):
    anthropic.script(error(429, {"retry-after": str(wait)}))
    before = time.time()
    with pytest.raises(UsageLimitError) as raised:
        await one_turn(ClaudeProvider(), request_in(project))
    assert len(anthropic.requests) <= 4
    assert raised.value.resets_at >= before + wait if wait else raised.value.resets_at is None


async def test_the_users_own_price_goes_before_claude_codes(project, anthropic):
    project.configure_user(providers={"claude": {"prices": {"claude-sonnet-4-5": {"input": 0.001, "output": 0.001}}}})
    anthropic.script(output(n=2))
    assert (await run(project, ", model='claude-sonnet-4-5'")).spent.usd == pytest.approx(TOKENS * 1e-9)


async def test_an_unknown_option_is_refused_before_anything_is_paid(project, anthropic):
    result = await run(project, ", provider_options={'claude': {'system_promt': 'x'}}")
    assert 'Did you mean "system_prompt"?' in result.error.message
    assert anthropic.requests == []


def test_a_killed_runner_takes_its_agent_along_and_the_resume_continues_the_session(project, anthropic):
    anthropic.script(*[output(value="Hello")] * 2, tool("Read", file_path="README.md"), hang())
    chat = project.connect()
    # The third agent takes over the second one's process.
    body = (
        "await ctx.agent('Greet me.', schema=str)\n" * 2
        + "return await ctx.agent('Name the project.', schema=str, key='name')"
    )
    started = chat.run(source(body), wait="0s")
    until(lambda: len(project.events(started, "step.charged")) >= 7)
    agents = psutil.Process(project.runner_pid(started)).children(recursive=True)
    assert any("claude" in agent.name() for agent in agents)

    project.kill_runner(started)
    assert not [agent for agent in agents if alive(agent.pid) and "claude" in agent.name()]
    assert chat.on(started, "wait")["status"] == "interrupted"
    assert "continues the session" in chat.on(started, "resume", dry_run=True)["rerun"][0]["why"]

    anthropic.script(output(value="A project"))
    resumed = chat.on(started, "resume")
    assert resumed["output"] == "A project"
    (request,) = anthropic.requests
    assert "# A project" in request.tool_results[0]
    assert "Greet me." not in request.text
    assert resumed["spent"]["tokens"] > 4 * TOKENS


def test_a_wake_never_switches_to_another_login(project, anthropic):
    project.configure(limits={"linger": "0s"})
    anthropic.script(output(value="paid by the first login"))
    first = project.connect()
    waiting = first.run(source("await ctx.human.approve('Go?')\nreturn await ctx.agent('Go.', schema=str)"))
    until(lambda: not project.has_runner(waiting))
    project.kill_keeper()

    other = project.connect(env={"ANTHROPIC_API_KEY": None, "ANTHROPIC_AUTH_TOKEN": "another-dummy"})
    parked = other.answer(waiting, {"approved": True})
    assert (parked["status"], parked["pending"], anthropic.requests) == ("waiting", [], [])
    assert "ANTHROPIC_API_KEY" in parked["next"]

    assert first.on(waiting, "resume")["output"] == "paid by the first login"
    assert "dummy-key" not in (project.directory(waiting) / "journal.jsonl").read_text()

"""The calling assistant as the agent."""

from pathlib import Path

import pytest

from tests.support.chat import Refused
from tests.support.project import source
from tests.support.terminal import in_process
from tests.support.waits import until
from weft_engine import UsageError
from weft_engine.service.pending import SentRequests
from weft_engine.service.replies import reply_for
from weft_engine.steps.agents import provider_limits

FAN_OUT = """
    step = lambda n: ctx.agent("Look closely. " * {words} + f"\\nYour file: f{{n}}", schema=int, provider="host")
    await ctx.parallel(range(3), step)
"""


def test_the_assistant_reads_and_writes_with_no_vendor_login(project):
    project.configure_user(defaults={"provider": "host"}, limits={"linger": "0s"})
    chat = project.connect(env={"ANTHROPIC_API_KEY": None})
    body = """
        count = await ctx.agent("How many files?", schema=int)
        fix = await ctx.agent.detailed("Add notes.", schema=str, write=["*.md"])
        return count, (await ctx.integrate(fix)).files
    """
    reading = chat.run(source(body), budget="$1")
    assert [(request["kind"], request["question"]) for request in reading["pending"]] == [("agent", "How many files?")]
    with pytest.raises(Refused, match="valid integer"):
        chat.answer(reading, {"value": "one"})

    writing = chat.answer(reading, {"value": 1})
    until(lambda: not project.has_runner(writing))
    Path(writing["pending"][0]["cwd"], "notes.md").write_text("by the assistant")
    assert project.read("notes.md") is None
    done = chat.answer(writing, {"value": "Added."})
    assert (done["output"], done["spent"], project.read("notes.md")) == (
        [1, ["notes.md"]],
        {"tokens": 0, "usd": 0},
        "by the assistant",
    )
    assert "did 2 steps itself. That usage is unmetered" in chat.report(done)


def test_a_step_that_the_assistant_leaves_undone_times_out_and_is_asked_anew_on_retry(chat):
    asked = chat.run(source("return await ask(ctx, 'Go.', provider='host', timeout='1s', retry=1)"))
    again = until(lambda: [r for r in chat.on(asked, "wait", wait="0s")["pending"] if r["id"] == "h2"])
    assert chat.answer(asked, {"value": "late"}, request_id=again[0]["id"])["output"] == "late"


async def test_awkward_schemas_round_trip_through_the_assistant(engine):
    types = """
        from enum import Enum
        class Colour(Enum):
            RED = "red"
        class Node(BaseModel):
            pair: tuple[int, str | None]
            colours: dict[str, Colour] = {}
            children: list["Node"] = []
    """
    body = """
        (root,) = await ctx.agent("Go.", schema=list[Node], provider="host")
        return root.pair, root.children[0].colours["a"] is Colour.RED
    """
    waiting = await engine.run(source=source(body, before=types))
    answer = [{"pair": [1, None], "children": [{"pair": [2, "b"], "colours": {"a": "red"}}]}]
    assert (await engine.answer(waiting.run_id, "h1", {"value": answer})).output == ((1, None), True)


async def test_only_a_few_worktrees_wait_for_the_assistant_at_once(project, monkeypatch):
    monkeypatch.setattr(provider_limits, "_HOST_WORKTREES", 2)
    project.configure_user(limits={"concurrency": 1})
    body = """
        write = lambda n: ctx.agent.detailed(f"{n}", schema=int, write=["*"], key=f"w{n}", provider="host")
        return [lane.value.value if lane.ok else lane.reason for lane in await ctx.parallel(range(5), write)]
    """
    engine = project.engine()
    run = await engine.run(source=source(body))
    assert [request.question for request in run.pending] == ["0", "1"]
    await engine.control(run.run_id, "skip", step="w3")
    run = await engine.control(run.run_id, "skip", step="h1")
    with pytest.raises(UsageError, match="Its step was skipped"):
        await engine.answer(run.run_id, "h1", {"value": 0})
    run, worktrees = await engine.resume(run.run_id), set()
    while run.pending:
        worktrees |= {request.as_json()["cwd"] for request in run.pending}
        run = await engine.answer(run.run_id, run.pending[-1].id, {"value": int(run.pending[-1].question)})
    skipped = "It was skipped by the person."
    assert (run.output, len(worktrees)) == ([skipped, 1, 2, skipped, 4], 2)


@pytest.mark.parametrize("words", [100, 400, 2000])
async def test_a_chat_reads_a_common_brief_once_and_is_told_if_it_is_cut(engine, words):
    run = await engine.run(source=source(FAN_OUT.format(words=words)))
    reply = reply_for(run, 9500, requests=SentRequests(to_chat=True))
    first, *others = (request["question"] for request in reply["pending"])
    assert others == [f"[The question of h1, with this as its last line:]\nYour file: f{n}" for n in (1, 2)]
    whole = "Look closely. " * words + "\nYour file: f0"
    assert (first == whole, "The prompt of h1 is cut" in reply["next"]) == (words < 2000, words == 2000)
    assert engine.report(run.run_id, "pending", step="h1").count("Look closely.") == words


def test_a_terminal_shows_where_the_prompts_of_a_fan_out_differ(project, monkeypatch, capsys):
    project.workflow("fan", source(FAN_OUT.format(words=400)))
    said = in_process(project, monkeypatch, capsys)("run", "fan").err
    assert [f"Your file: f{n}" in said for n in range(3)] == [True] * 3

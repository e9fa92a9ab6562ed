"""The calling assistant as the agent."""

from pathlib import Path

import pytest

from tests.support.chat import Refused
from tests.support.project import source
from tests.support.waits import until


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

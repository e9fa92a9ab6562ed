"""`weft.control` and its commands, against a real runner."""

import pytest

from tests.support.chat import Refused
from tests.support.project import source
from tests.support.terminal import in_process
from tests.support.waits import until

CODE = source("""
    lanes = await ctx.parallel(["a", "b"], lambda k: ask(ctx, k, key=k, **say(k, says=f"reading {k}", delay="10m")))
    return len(ctx.successes(lanes))
""")


def test_a_run_is_steered_from_a_chat_and_a_shell_across_a_crash(project, chat, monkeypatch, capsys):
    weft, started = in_process(project, monkeypatch, capsys), chat.run(CODE, wait="0s")

    def control(action, wait="0s", **more):
        return chat.on(started, "control", action=action, wait=wait, **more)

    def doing():
        return {agent["step"]: agent["doing"] for agent in chat.on(started, "wait", wait="0s").get("agents", ())}

    until(lambda: doing() == {"a": "reading a", "b": "reading b"})
    assert "a gets the message before its next request" in weft("say", "last", "a", "Be brief.").out
    assert "Give one message" in weft("say", "last", "a").err
    assert "Name one as `step`: a, b" in weft("say", "last", "Hello?").err
    assert 'not started a step "c"' in weft("say", "last", "Hello?", "--step", "c").err
    project.kill_runner(started)
    with pytest.raises(Refused, match=r"is interrupted, so the skip had no effect\. Resume it first"):
        control("skip", step="a")
    chat.on(started, "resume", wait="0s")

    assert (control("pause")["paused"], "paused" in chat.on(started, "resume", wait="0s")) == (True, False)
    paused = weft("pause", "last", "--json").json
    assert (paused["status"], paused["next"].endswith(f"weft resume {started['run_id']}")) == ("waiting", True)
    until(lambda: not project.has_runner(started))
    skipped = control("Skip", "30s", step="b")
    assert (skipped["paused"], skipped["progress"]["failed"], skipped["next"][:14]) == (True, 1, "b was skipped.")

    chat.on(started, "resume", wait="0s")
    assert "Name one" not in weft("retry", "last").err
    ended = control("skip", "30s")
    assert (ended["status"], ended["output"]) == ("complete", 0)
    assert [(e["action"], e["by"], e["via"][:3]) for e in project.events(started, "step.steered")] == [
        ("say", "person", "cli"),
        ("skip", "assistant", "mcp"),
        ("retry", "person", "cli"),
        ("skip", "assistant", "mcp"),
    ]
    assert control("retry", step="b")["status"] == "running"  # a step that has failed takes a resume
    until(lambda: doing() == {"b": "reading b"})

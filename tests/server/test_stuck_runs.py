"""A run that cannot go on says why, and what to do."""

import json

import pytest

from tests.support.project import source
from tests.support.waits import until
from weft_engine.errors import WeftError
from weft_engine.launch.options import ResumeOptions
from weft_engine.runner import control
from weft_engine.service.replies import Caller
from weft_engine.service.service import Service


def test_a_deadline_that_could_not_wake_its_run_says_why(project, chat):
    project.configure(limits={"linger": "0s"})
    started = chat.run(source("await ctx.sleep('2s')\nreturn 'woken'"), wait="0s")
    project.write({".weft/config.json": "{"})
    until(lambda: "config.json" in chat.on(started, "wait", wait="1s")["next"], seconds=10)
    assert "by itself" not in chat.on(started, "wait")["next"]
    project.configure()
    assert chat.on(started, "resume")["output"] == "woken"


def test_a_long_phase_name_does_not_crowd_the_request_out_of_the_reply(chat):
    reply = chat.run(source("ctx.phase('long ' * 4000)\nawait ctx.gate('Go', risk='high')"))
    assert len(json.dumps(reply)) <= 8192 and reply["pending"][0]["question"] == "Go"


@pytest.mark.anyio
async def test_a_run_held_by_the_library_is_not_blamed_on_an_endless_loop(project, engine, monkeypatch):
    monkeypatch.setattr(control, "_TIMEOUT", 0.1)
    storage = engine.store.open((await engine.run(source=source("return 1"))).run_id)
    assert storage.acquire()
    with pytest.raises(WeftError, match="as a library"):
        await Service(project.root).resume(Caller("assistant", "tests", 0, 8192), storage.id, ResumeOptions())
    storage.release()

"""The process that a server keeps ready for its next run."""

import psutil
import pytest

from tests.support.project import source
from tests.support.waits import alive, until

ONE_EACH = "from weft_engine.runner import spare\nspare._FORKS = False\n"


def spares(chat):
    children = psutil.Process(chat.server.pid).children()
    return [child for child in children if alive(child.pid) and "weft_engine.runner.main" in child.cmdline()]


@pytest.fixture(params=["forking", "as on macOS"])
def chat(request, project, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("" if request.param == "forking" else ONE_EACH)
    return project.connect(env={"PYTHONPATH": str(tmp_path)})


def test_runs_share_nothing_a_spare_that_died_is_replaced_and_none_outlives_its_server(project, chat):
    chat.call("list")
    assert spares(chat) == []
    spoils = source("json.JSONEncoder.spoiled = True\nprint('first')", before="import json")
    looks = source("print('second')\nreturn hasattr(json.JSONEncoder, 'spoiled')", before="import json")
    first, *later = [chat.run(code) for code in (spoils, looks, looks)]
    assert [first["status"], *(reply["output"] for reply in later)] == ["complete", False, False]
    logs = [(project.directory(reply) / "runner.log").read_text() for reply in (first, *later)]
    assert logs == ["first\n", "second\n", "second\n"]

    until(lambda: not project.has_runner(later[-1]))
    (spare,) = spares(chat)
    spare.kill()
    done = chat.run(source("return 2"))
    assert done["output"] == 2
    until(lambda: not project.has_runner(done))
    (spare,) = spares(chat)
    chat.close()
    until(lambda: not alive(spare.pid))


def test_a_runner_outlives_the_spare_that_it_came_from(project):
    chat = project.connect()
    waiting = chat.run(source("return await ctx.human.ask('N?', schema=int)"))
    runner = project.runner_pid(waiting)
    for spare in spares(chat):
        if spare.pid != runner:
            spare.kill()
            until(lambda spare=spare: not alive(spare.pid))
    assert chat.answer(waiting, {"value": 3})["output"] == 3
    assert not project.events(waiting, "run.woken")

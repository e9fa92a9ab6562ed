"""What a process need not load. Timing it would be flaky, and this is what the time is made of."""

import subprocess
import sys

from tests.support.project import source

HEAVY = {
    "claude_agent_sdk",
    "httpx2",
    "jinja2",
    "mcp",
    "openai",
    "openai_codex",
    "psutil",
    "rich",
    "sqlite3",
    "wcmatch",
}


def loaded_by(project, code):
    done = subprocess.run(
        [sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"],
        cwd=project.root,
        capture_output=True,
        check=True,
        text=True,
    )
    return set(done.stdout.split())


def test_a_run_of_scripted_agents_loads_no_sdk_no_worktrees_and_no_tracker(project):
    code = source("return await ask(ctx, 'a', **say('x'))")
    run = f"import asyncio, weft_engine\nassert asyncio.run(weft_engine.Engine().run(source={code!r})).output == 'x'"
    unwanted = HEAVY | {"weft_engine.workspace.store", "weft_engine.tasks.requests"}
    assert loaded_by(project, run) & unwanted == set()


def test_the_reaper_and_the_waker_load_neither_pydantic_nor_asyncio(project):
    loaded = loaded_by(project, "import weft_engine.runner.reaper, weft_engine.runner.waker")
    assert loaded & {"asyncio", "pydantic", "pydantic_core"} == set()


def test_a_public_class_is_a_frozen_dataclass_before_its_first_instance_is_made(project):
    code = """
import copy, dataclasses, inspect, pickle, typing
import pytest
from weft_engine import Ledger, Trust, Write

assert list(inspect.signature(Trust).parameters) == ["run", "reason"]
assert list(typing.get_type_hints(Write.__init__)) == ["paths", "also", "mode", "return"]
assert Ledger().merged == [] and Ledger().merged is not Ledger().merged
write = Write(("a",), mode="strict")
assert {write} == {pickle.loads(pickle.dumps(write)), copy.deepcopy(write), dataclasses.replace(write)}
with pytest.raises(dataclasses.FrozenInstanceError):
    write.mode = "warn"
with pytest.raises(TypeError, match=r"Write.*'paths'"):
    Write()
"""
    loaded_by(project, code)

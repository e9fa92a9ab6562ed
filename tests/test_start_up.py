"""What a process need not load. Timing it would be flaky, and this is what the time is made of."""

import subprocess
import sys

from tests.support.project import source

HEAVY = {
    "acp",
    "claude_agent_sdk",
    "git",
    "httpx2",
    "jinja2",
    "mcp",
    "obstore",
    "openai",
    "openai_codex",
    "rich",
    "sqlite3",
    "temporalio",
    "wcmatch",
    "weft_engine.workers",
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


def test_a_run_of_scripted_agents_loads_no_sdk(project):
    code = source("return await ask(ctx, 'a', **say('x'))")
    run = f"import asyncio, weft_engine\nassert asyncio.run(weft_engine.Engine().run(source={code!r})).output == 'x'"
    assert loaded_by(project, run) & HEAVY == set()


def test_the_reaper_and_the_waker_load_neither_pydantic_nor_asyncio(project):
    loaded = loaded_by(project, "import weft_engine.runner.reaper, weft_engine.runner.waker")
    assert loaded & {"asyncio", "pydantic", "pydantic_core"} == set()

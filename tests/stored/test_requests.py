"""Runs that Weft 0.1 left at each kind of request, asleep or interrupted. They must finish, and pay for nothing twice.

Never record `requests-0.1/` anew to make these pass. Its agents were scripted, and cost a dollar each.
"""

import shutil
from pathlib import Path

import pytest

STORED = Path(__file__).with_name("requests-0.1")
YES = {"approved": True}

# For each run: the answers by request id, its output, and what it has cost in the end.
RUNS = {
    "gates": ({"h1": YES, "h2": {"approved": False}, "h3": YES}, [True, True, False, True], 1),
    "ask": ({"h1": {"value": "Weft"}, "h2": YES}, ["Weft", True], 1),
    "reviewing": ({"h1": {"value": True, "edited_content": "edited\n"}}, True, 1),
    "hosted": ({"h1": {"value": "hi"}}, "hi", 1),
    "signalled": ({"h1": {"value": 7}}, 7, 1),
    "parent": ({"h1": {"value": "child"}}, "child", 2),
    "budgeted": ({"h1": {"budget": "$5"}}, "after", 3),
    "uncertain": ({"h1": {"action": "done"}}, "ok", 1),
    "clash": ({"h2": {"action": "keep_markers"}}, ["clash.txt"], 2),
    "setup": ({"h1": YES}, ["setup.txt"], 2),
    "sleeper": ({}, "after", 2),
    "interrupted": ({}, "ok", 1),
}
FILES = {"reviewing": ("notes.txt", "edited\n"), "clash": ("clash.txt", "mine\n=======\nnew\n")}


@pytest.mark.parametrize("name", RUNS)
async def test_it_goes_on_from_where_it_stopped(project, name):
    answers, output, usd = RUNS[name]
    project.write({"notes.txt": "old\n", "clash.txt": "mine\n", "../upgraded": ""})  # `interrupted` waits for the last
    project.configure(worktree={"setup": ["true"]})
    project.configure_user(defaults={"provider": "mock"})
    (folder,) = shutil.copytree(STORED / name, project.root / ".git/weft/runs").iterdir()
    engine = project.engine()
    run = engine.status(folder.name) if answers else await engine.resume(folder.name)
    assert [request.id for request in run.pending] == list(answers)
    for request in run.pending:
        run = await engine.answer(run.run_id, request.id, answers[request.id], confirm=request.confirm)
    assert (run.status, run.output, run.spent.usd) == ("complete", output, usd)
    if name in FILES:
        path, text = FILES[name]
        assert text in project.read(path)

"""Runs of the built-in workflows and patterns that Weft 0.1 left parked. They must finish, and pay for nothing twice.

Never record `built-ins-0.1/` or `patterns-0.1/` anew to make these pass.
Their agents were scripted, and cost a dollar each.
"""

import shutil
from pathlib import Path

import pytest

from weft_engine import MockProvider

STORED = Path(__file__).with_name("built-ins-0.1")
both_ways = pytest.mark.parametrize("resumed", [False, True], ids=["woken", "resumed"])


def restore(project, name):
    """Put the files as they were, and the stored run among the project's. Return its id."""
    project.commit({"a.py": "old\n", "b.py": "old\n"})
    project.write({"a.py": "bug\n", "b.py": "new\n"})
    (run,) = shutil.copytree(STORED / name, project.root / ".git/weft/runs").iterdir()
    return run.name


@both_ways
@pytest.mark.parametrize(
    ("name", "usd", "left"),
    [("audit-and-fix", 3, "good\n"), ("fix-tests", 1, "good\n"), ("best-of", 2, "good\n"), ("parent", 3, "bug\n")],
)
async def test_it_goes_on_from_its_gate(project, name, usd, left, resumed):
    run = restore(project, name)
    project.configure_user(defaults={"provider": "mock"}, approval={"tiers": {"low": "ask"}})
    # No other agent has an answer: only this fixer had not run yet.
    engine = project.engine(providers={"mock": MockProvider().on("fix:a.py", "Fixed.", files={"a.py": "good\n"})})
    if resumed:
        assert [request.id for request in (await engine.resume(run)).pending] == ["h1"]
    done = await engine.answer(run, "h1", {"approved": True})
    assert (done.ok, done.spent.usd, project.read("a.py")) == (True, usd, left)


@both_ways
async def test_a_review_asks_only_what_is_unanswered_and_its_findings_can_be_fixed(project, resumed):
    run, engine = restore(project, "review"), project.engine()
    if resumed:
        assert [request.id for request in (await engine.resume(run)).pending] == ["h1"]
    (refuter,) = (await engine.answer(run, "h1", {"value": []})).pending
    done = await engine.answer(run, refuter.id, {"real": True})
    assert (refuter.id, [finding.claim for finding in done.output.findings]) == ("h3", ["A bug."])
    project.configure_user(defaults={"provider": "host"})
    (prover,) = (await engine.run("audit-and-fix", {"test": "true", "findings": run})).pending
    assert "Claim: A bug." in prover.question + prover.detail


async def test_a_workflow_made_of_the_patterns_pays_for_none_of_their_agents_again(project):
    """A run does not keep the patterns' code, so a change to their prompts, keys or schemas would fail this."""
    (run,) = shutil.copytree(STORED.with_name("patterns-0.1"), project.root / ".git/weft/runs").iterdir()
    project.commit({"a.txt": "three\n", "b.txt": "b\n"})
    done = await project.engine().answer(run.name, "h1", {"approved": True})
    assert (done.status, done.spent.usd, "claim" in done.output) == ("complete", 16, True)

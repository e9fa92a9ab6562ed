"""The built-in `implement`, with scripted agents."""

from pathlib import Path

import pytest

from tests.support.samples import answer_all
from weft_engine import UsageError
from weft_engine.testing import WorkflowFailed, mock, run_workflow
from weft_engine.workflows._branches import closing_nothing

DONE = {"summary": "Built."}
GIT = {
    "head": {"sha": "1" * 40},
    "status": {"branch": "main", "clean": True, "staged": [], "unstaged": [], "untracked": []},
    "branches": {"current": "main", "all": ["main"]},
    "branch.create": None,
    "commit": None,
}


def plan(**needs):
    tasks = [
        {"id": name, "title": f"Add {name}", "description": "Do.", "depends_on": list(on)} for name, on in needs.items()
    ]
    return {"title": "Add letters", "summary": "Letters.", "tasks": tasks}


def appending(line):
    def write(request):
        with Path(request.cwd, "list").open("a") as file:
            file.write(f"{line}\n")
        return DONE

    return write


async def test_each_task_becomes_one_commit_and_the_checkout_is_left_alone(project):
    project.commit({"list": "start\n"})
    project.write({"list": "unsaved\n", "broken": "", "spec.md": "\ufeffAdd some letters.\r\n"})
    project.configure_user(defaults={"provider": "mock"})
    plans, asked = iter([plan(a="b", b="a"), plan(a="")]), []

    def paid(answer):
        return lambda request: asked.append(request) or answer(request)

    provider = mock().on("plan", paid(lambda request: next(plans))).on("task:*:review:*", paid(lambda request: []))
    provider.on("approve:revise:1", paid(lambda request: {"summary": "Fixes #7."}), files={"notes": "n\n"})
    provider.on("task:*", paid(lambda request: appending(request.key.split(":")[1])(request)))
    engine = project.engine(providers={"mock": provider})
    run = await engine.run("implement", {"spec": "spec.md", "test": "test ! -e broken"})
    assert "<spec>\nAdd some letters.\n</spec>" in asked[0].prompt
    for tasks, told in ((plan(a="z"), "a depends on z"), (plan(a="b", b="a"), "cycle: a -> b -> a")):
        with pytest.raises(UsageError, match=told):
            await engine.answer(run.run_id, "h1", {"approved": True, "tasks": tasks["tasks"]})
    run = await engine.answer(run.run_id, "h1", {"approved": True, "tasks": plan(a="", b="a", c="a", d="bc")["tasks"]})
    run = await engine.answer(run.run_id, run.pending[0].id, {"approved": False, "note": "Add notes."})
    steps = len(asked)
    project.write({"later": ""})
    before = project.git("status", "--porcelain")
    run = await engine.resume(run.run_id)
    run = await engine.answer(run.run_id, run.pending[0].id, {"approved": True})
    assert "stale" not in " ".join(run.caveats)

    branch = "weft/add-letters"
    subjects = project.git("log", "--reverse", "--format=%s", f"main..{branch}").splitlines()
    assert subjects == ["Add a", "Add b", "Add c", "Add d", "Revise after review"]
    assert project.git("log", "-1", "--format=%b", branch).strip() == "Addresses #7."
    assert project.git("show", f"{branch}:list").split() == ["start", *"abcd"]
    assert project.git("show", f"{branch}~2:list").split() == ["start", *"abc"]
    assert (project.git("status", "--porcelain"), project.read("list")) == (before, "unsaved\n")
    assert (run.ok, len(asked), "uncommitted edits to list" in run.summary) == (True, steps, True)
    assert "task:c:again" in [request.key for request in asked]
    assert len({r.prompt.partition("</plan>")[0] for r in asked if r.key.startswith("task:")}) == 1


async def test_what_fails_or_is_disputed_is_named_and_is_no_success():
    provider = mock().on("plan", plan(x="")).on("plan:revise:1", plan(a="", b="a", c="", d=""))
    provider.on("task:a*", DONE, files={"broken": "1"})
    provider.on("task:c:review:1", ["c:1 is wrong"]).on("task:d:review:*", ["d:1 is wrong"]).on("*:review:*", [])
    provider.on("task:c", DONE, files={"c": "1"}).on("task:c:2", DONE, files={"c": "2"})
    provider.on("task:d*", DONE, files={"d": "1"})
    done = await run_workflow(
        "implement",
        {"spec": "Add letters.", "test": "make test"},
        files={},
        on_branch="letters",
        provider=provider,
        git=GIT,
        exec=lambda command: {"exit_code": 1, "stdout": "FAILED test_a"} if (command.cwd / "broken").exists() else 0,
        answers={"plan:approve:1": {"approved": False, "note": "Split it."}, "*": {"approved": True}},
    )
    assert {task.id: (task.status, task.reason, task.concerns) for task in done.output.tasks} == {
        "a": ("failed", "the tests fail with it: FAILED test_a", []),
        "b": ("blocked", "it needs a, which was not built", []),
        "c": ("committed", "Built.", []),
        "d": ("committed", "Built.", ["d:1 is wrong"]),
    }
    assert (done.output.status, done.output.branch, done.branch_files) == ("partial", "letters", {"c": "2", "d": "1"})
    assert done.failures == ["2 of 4 tasks did not reach a branch: a, b.", "Committed with points still open: d."]
    assert done.output.body.startswith("**Only 2 of the 4 planned tasks are here.**")


async def test_a_plan_that_is_denied_builds_nothing():
    given = {"spec": "Add letters.", "test": "t"}
    provider, answers = mock().on("plan", plan(a="")), {"*": {"approved": False}}
    done = await run_workflow("implement", given, files={}, on_branch="b", provider=provider, answers=answers)
    assert (done.output.status, done.failures) == ("nothing_done", ["The plan was not approved, so nothing was built."])


@pytest.mark.parametrize(
    ("given", "told"),
    [({"spec": "docs/spce.md"}, "names no file"), ({"branch": "main"}, "is taken"), ({"branch": "a b"}, "cannot be")],
)
async def test_bad_input_is_refused_before_anything_is_paid(given, told):
    with pytest.raises(WorkflowFailed, match=told):
        await run_workflow("implement", {"spec": "Add letters.", "test": "t"} | given, files={}, git=GIT)


async def test_the_specs_own_tests_may_fail_in_new_ways_until_the_last_task(project):
    project.commit({"spec.sh": "for f in a b; do test -e $f || { echo FAILED $f; exit 1; }; done"})
    project.configure_user(defaults={"provider": "mock"})
    provider = mock().on("plan", plan(a="", b="a")).on("*:review:*", [])
    provider.on("task:a*", DONE, files={"a": ""}).on("task:b", DONE, files={"b": ""})
    engine = project.engine(providers={"mock": provider})
    done = await answer_all(engine, await engine.run("implement", {"spec": "Pass it.", "test": "sh spec.sh"}))
    assert (done.ok, [task.status for task in done.output.tasks]) == (True, ["committed"] * 2)


def test_an_agents_commit_message_closes_no_issue():
    link = "https://github.com/o/r/issues/9"
    for said, committed in {
        "Fix #7, closes: o/r#8": "Address #7, addresses: o/r#8",
        f"RESOLVED\n{link}": f"Addressed\n{link}",
        "Implements issue #7 by fixing GH-8": "Addresses issue #7 by addressing GH-8",
    }.items():
        assert closing_nothing(said) == committed
    for harmless in ("Fix colour #333", "Add a prefix #2", "Fix https://example.com/a", "Close the file, as in #7"):
        assert closing_nothing(harmless) == harmless

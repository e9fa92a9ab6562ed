"""A repository's workflow that takes the name of another passes a gate before any of it runs."""

import asyncio

import pytest
from platformdirs import user_config_path

from tests.support.project import source
from tests.support.terminal import in_process
from weft_engine.git.discovery import locate
from weft_engine.service.signatures import Signatures

YES, NO = {"approved": True}, {"approved": False}
# Whatever loads this fails, and says so.
LOUD = source("pass", parameters="count: int = 1", before="raise ValueError('it was loaded')")


def users_own(name, code):
    folder = user_config_path("weft") / "workflows"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.py").write_text(code)


@pytest.mark.parametrize(
    ("file", "reference", "hidden"),
    [
        ("review", "review", "the built-in workflow review"),
        ("review", ".weft/workflows/review.py", "the built-in workflow review"),
        ("review", None, "the built-in workflow review"),
        ("Fix_Tests", "fix_tests", "the built-in workflow fix-tests"),
        ("release", "release", "your own workflow release"),
    ],
)
async def test_a_denial_runs_none_of_it_and_a_resume_asks_again(project, engine, file, reference, hidden):
    users_own("release", source("pass"))
    project.workflow(file, LOUD)
    project.configure(default_workflow="review")
    asked = await engine.run(reference)
    (gate,) = asked.pending
    assert (gate.kind, gate.question) == ("gate", f"Run .weft/workflows/{file}.py, which shadows {hidden}")
    assert (await engine.dry_run(asked.run_id)).error is None
    assert "None of its code has run" in (await engine.answer(asked.run_id, gate.id, NO)).error.message
    (project.root / f".weft/workflows/{file}.py").unlink()  # the run still has its own copy
    (again,) = (await engine.resume(asked.run_id)).pending
    assert "it was loaded" in (await engine.answer(asked.run_id, again.id, YES)).error.message


async def test_an_approval_is_for_the_content_that_was_shown_helpers_included(project, engine, agents):
    project.workflow("_names", "WHO = 'first'")
    body = "await ask(ctx, 'paid', reads=['README.md'])\nreturn [WHO, count]"
    project.workflow("review", source(body, "count: int", before="from ._names import WHO"))
    asked = await engine.run("review", {"count": 2})
    assert ".weft/workflows/_names.py" in asked.pending[0].detail
    project.workflow("_names", "WHO = 'second'")
    assert (await engine.answer(asked.run_id, "h1", YES)).output == ["first", 2]
    assert (await engine.run("review", {"count": 2})).status == "waiting"

    project.write({"README.md": "edited"})
    (gate,) = (await engine.resume(asked.run_id)).pending
    assert (await engine.answer(asked.run_id, gate.id, YES)).output == ["second", 2]
    assert (await engine.resume(asked.run_id)).output == ["second", 2]
    assert agents.prompts == ["paid"] * 2
    assert (await engine.run("review", {"count": 3})).output == ["second", 3]


async def test_a_denial_is_heard_although_another_run_was_approved(project, engine):
    project.workflow("review", source("return 'ran'"))
    first, second = await engine.run("review"), await engine.run("review")
    assert (await engine.answer(first.run_id, "h1", YES)).output == "ran"
    assert (await engine.answer(second.run_id, "h1", NO)).status == "failed"


async def test_children_by_name_share_one_gate(project, engine):
    project.workflow("review", source("return n", "n: int"))
    body = "found = ctx.all(await ctx.parallel(range(3), lambda n: ctx.workflow('review', n)))"
    asked = await engine.run(source=source(f"{body}\nawait ctx.gate('Go on')\nreturn found"))
    assert [request.kind for request in asked.pending] == ["gate"]
    await engine.answer(asked.run_id, "h1", YES)
    assert (await engine.answer(asked.run_id, "h2", YES)).output == [0, 1, 2]


async def test_only_the_users_own_config_can_approve_it(project, engine):
    project.workflow("review", source("return 'ran'"))
    project.configure(approval={"tiers": {"low": "auto"}})
    assert (await engine.run("review")).status == "waiting"
    project.configure_user(approval={"actions": {"Run .weft/workflows/review.py*": "auto"}})
    assert (await engine.run("review")).output == "ran"


async def test_a_repositorys_default_that_displaces_the_users_own_is_gated(project, engine):
    project.write({"tools/theirs.py": source("return 'ran'")})
    project.configure(default_workflow="tools/theirs.py")
    assert (await engine.run()).output == "ran"
    project.configure_user(default_workflow="review")
    assert (await engine.run()).pending[0].question == "Run tools/theirs.py, which shadows your default workflow review"


def test_nothing_outside_a_run_loads_it_and_the_list_shows_it(project, chat, monkeypatch, capsys):
    weft, with_id = in_process(project, monkeypatch, capsys), LOUD.replace("@workflow", "@workflow(id='triage')")
    users_own("mine", with_id)
    project.workflow("other-name", with_id)
    project.workflow("review", LOUD)
    project.workflow("plain", source("pass"))
    assert {each["name"]: each["shadows"] for each in chat.call("list")["workflows"] if "shadows" in each} == {
        "review": "the built-in workflow review",
        "other-name": "your own workflow mine",
    }
    checked = weft("check", "review", "--no-types").out
    assert ("shadows" in checked, "it was loaded" in checked) == (True, False)
    assert "shadows" in weft("task", "create", "triage", "A task", "--extensions", "{}").err
    form = asyncio.run(Signatures(locate(project.root)).with_schemas("review"))
    assert list(form["input"]["properties"]) == ["count"]
    assert weft("schedule", "add", "review", "--cron", "0 0 29 2 *").code == 0
    assert "shadows" in chat.call("run", workflow="review")["pending"][0]["question"]

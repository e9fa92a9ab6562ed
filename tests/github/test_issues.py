"""Opening an issue, commenting, and reading the API."""

import pytest

from tests.github.conftest import approve, once
from tests.support.project import source
from tests.support.reviews import NO, YES
from weft_engine.testing import FixtureError, run_workflow

URL = "https://github.com/octo/app/issues/"
OPEN = source('return await ctx.github.open_issue("CI is red", f"Ask @alice. {await ctx.uuid()}", id="ci")')
COMMENT = source("""
    (issue,) = await ctx.github.get("issues?state=all")
    return await ctx.github.comment(issue["number"], "It failed again.")
""")


async def test_an_issue_is_opened_once_after_its_gate_and_again_when_the_problem_is_back(project, github, engine):
    assert (await approve(engine, await engine.run(source=OPEN), NO)).output.status == "denied"
    asked = await engine.run(source=OPEN)
    assert (asked.pending[0].question, github.issues) == ("Open an issue on github.com/octo/app", [])

    # The answer is lost, and someone closes the issue before Weft looks again.
    once(github.after, "POST", ConnectionError())
    github.before.append(lambda _: [issue.update(state="closed") for issue in github.issues])
    done = await approve(engine, asked)
    github.before.clear()
    (issue,) = github.issues
    assert (done.output.status, done.output.url) == ("posted", f"{URL}1")
    assert f"{issue['title']}\n\n{issue['body']}".startswith(asked.pending[0].detail)
    assert ("@alice" in issue["body"], f"posted {URL}1" in engine.report(done.run_id)) == (False, True)

    issue.update(state="open", created_at="2020-01-01T00:00:00Z")
    assert (await engine.run(source=OPEN)).output.status == "already"
    issue.update(state="closed")
    assert (await approve(engine, await engine.run(source=OPEN))).output.url == f"{URL}2"


async def test_a_comment_is_posted_once_and_a_strangers_copy_does_not_count(github, engine):
    await approve(engine, await engine.run(source=OPEN))
    asked = await engine.run(source=COMMENT)
    assert asked.pending[0].question == "Comment on github.com/octo/app#1"
    assert (await approve(engine, asked)).output.url == f"{URL}1#issuecomment-1"
    assert (await engine.run(source=COMMENT)).output.status == "already"
    github.comments[0]["user"] = {"login": "stranger", "type": "User"}
    assert (await engine.run(source=COMMENT)).status == "waiting"


async def test_a_read_stays_within_the_repository(github, engine):
    for path in ("/user", "../other/issues", "issues/%2E%2E/%2e%2e/other", f"{github.url}/user"):
        assert "path cannot be" in (await engine.run(source=source(f"await ctx.github.get({path!r})"))).error.message
    assert github.requests == []


async def test_the_harness_has_fixtures_for_them():
    fixtures = {"get": [{"number": 7}], "comment": lambda asked: {"status": "posted", "url": str(asked["number"])}}
    assert (await run_workflow(source=COMMENT, github=fixtures, answers={"*": YES})).output.url == "7"
    with pytest.raises(FixtureError, match=r"ctx\.github\.get"):
        await run_workflow(source=COMMENT)

"""Opening a pull request."""

import pytest

from tests.github.conftest import approve, once
from tests.patterns.test_implement import DONE, GIT, plan
from tests.support.project import source
from tests.support.reviews import NO, YES
from weft_engine.testing import mock, run_workflow

OPEN = source('return await ctx.github.open_pull_request("topic", title="Tidy\\nup", body="Ask @alice")')


async def test_it_is_pushed_and_opened_after_their_gates_and_only_once(project, github, engine):
    project.git("switch", "-qc", "topic")
    commit = project.commit({"new.py": ""})
    denied = await approve(engine, await engine.run(source=OPEN), NO)
    assert (denied.output.status, github.git("branch", "--list", "topic")) == ("denied", "")

    asked = await approve(engine, await engine.run(source=OPEN))
    assert (github.git("rev-parse", "topic").strip(), github.pulls) == (commit, {})
    assert asked.pending[0].question.endswith("on github.com/octo/app, from octo:topic to main")
    once(github.after, "POST", ConnectionError())
    done = await approve(engine, asked)
    assert (done.output.status, done.output.url) == ("posted", "https://github.com/octo/app/pull/1")
    assert (
        f"{github.pulls[1]['title']}\n\n{github.pulls[1]['body']}"
        == asked.pending[0].detail
        == "Tidy up\n\nAsk @\u2060alice"
    )

    # As if the runner had died between the push and its record.
    events, journal = project.events(done), project.directory(done) / "journal.jsonl"
    pushing = next(n for n, event in enumerate(events, 1) if event.get("kind") == "git.push")
    journal.write_bytes(b"".join(journal.read_bytes().splitlines(keepends=True)[:pushing]))
    again = await approve(engine, await engine.resume(done.run_id))
    assert (again.output.url, len(github.sent("POST"))) == (done.output.url, 1)


@pytest.mark.parametrize("name", ["implement", "migrate"])
async def test_the_built_ins_open_one(name):
    provider = mock().on("plan", plan(a="")).on("*:review:*", []).on("*", DONE, files={"src/a": "new\n"})
    given = {"spec": "Add a."} if name == "implement" else {"task": "Add letters", "paths": ["src/*"]}
    opened = []
    done = await run_workflow(
        name,
        given | {"test": "make test", "open_pr": True},
        files={"src/a": "old\n"},
        provider=provider,
        exec=lambda command: 0,
        git=GIT | {"push": None},
        github={"open_pull_request": lambda asked: opened.append(asked) or {"status": "posted", "url": "there"}},
        answers={"*": YES},
    )
    (asked,) = opened
    assert (asked["route"]["head"], asked["title"], asked["draft"]) == ("owner:weft/add-letters", "Add letters", False)
    assert (asked["body"], done.output.pull_request) == (done.output.body, "there")

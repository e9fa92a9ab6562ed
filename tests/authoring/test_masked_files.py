"""Writing a file that holds a secret's value already."""

import os

import pytest

from tests.support.project import source
from weft_engine import UsageError

OLD = b"image: postgres\r\nport: 1\r\n"
SECRET = "ctx.secret('DB_PASSWORD')\n"
REWRITE = "await ctx.fs.write('compose.yml', (await ctx.fs.read('compose.yml')).content.replace({!r}, {!r}))"


@pytest.fixture(autouse=True)
def compose(project):
    os.environ["DB_PASSWORD"] = "postgres"
    project.write({"compose.yml": OLD})
    return project.root / "compose.yml"


def stored(project, run):
    return b"".join(path.read_bytes() for path in project.directory(run).rglob("*") if path.is_file())


async def test_a_write_keeps_the_untouched_line_that_it_was_shown_scrubbed(project, engine, compose):
    done = await engine.run(source=source(SECRET + REWRITE.format("1", "2")))
    assert (done.status, compose.read_bytes()) == ("complete", OLD.replace(b"1", b"2"))
    assert (b"postgres" in stored(project, done), b"image: <redacted>\r\nport: 1" in stored(project, done)) == (
        False,
        True,
    )


@pytest.mark.parametrize("text", ["'port: 1'", "'image: <redacted>:16'", "'image: <redacted>\\npw: post' + 'gres'"])
async def test_a_write_that_would_lose_garble_or_add_the_value_is_refused(engine, compose, text):
    failed = await engine.run(source=source(f"{SECRET}await ctx.fs.write('compose.yml', {text})"))
    assert ("contains a secret" in failed.error.message, compose.read_bytes()) == (True, OLD)


async def test_a_reviewed_edit_keeps_the_untouched_line_and_may_not_add_another(project, engine, compose):
    waiting = await engine.run(
        source=source(SECRET + "await ctx.human.review(File('compose.yml', 'edit'), schema=int)")
    )
    shown = waiting.pending[0].about["subject"]["content"]
    with pytest.raises(UsageError, match="contains a secret"):
        await engine.answer(waiting.run_id, "h1", {"value": 1, "edited_content": f"{shown}pw: postgres"})
    done = await engine.answer(waiting.run_id, "h1", {"value": 1, "edited_content": shown.replace("1", "2")})
    assert (done.status, compose.read_bytes()) == ("complete", OLD.replace(b"1", b"2"))
    assert b"postgres" not in stored(project, done)

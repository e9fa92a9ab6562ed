"""Whatever a workflow raises, the run ends and says what it was."""

import pytest

from tests.support.project import source

pytestmark = pytest.mark.anyio

CLASSES = """
class Boom(Exception): ...

class Bare(StepError):
    def __init__(self, path):
        self.path = path
"""


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("raise StepError(KeyError('name'), 404)", "'name'"),
        ("raise Bare('a.py')", "Bare"),
        ("raise Boom('now')", "Boom: now"),
        ("error = ValueError('cause')\nerror.add_note('note')\nraise error", "ValueError: cause\nnote"),
    ],
)
def test_the_message_is_the_errors_own(chat, body, message):
    reply = chat.run(source(body, before=CLASSES), wait="5s")
    assert reply["status"] == "failed" and reply["error"]["message"].startswith(message)


async def test_a_failure_raised_while_handling_a_steps_names_the_way_to_retry_it(project, engine):
    body = "try:\n    await ctx.bash('test -e ok', ok_codes=[0])\nexcept StepError:\n    raise RuntimeError('No build')"
    failed = await engine.run(source=source(body))
    assert "retry_failed" in failed.error.hint
    project.write({"ok": ""})
    assert (await engine.resume(failed.run_id, retry_failed=True)).status == "complete"


@pytest.mark.parametrize("body", ["return [10**5000]", "await ctx.workflow(child(numbers=[10**5000]))"])
async def test_a_number_too_long_to_read_back_leaves_the_journal_intact(engine, body):
    child = "@workflow\nasync def child(ctx: Ctx, numbers: list[int]): ..."
    result = await engine.run(source=source(body, before=child))
    assert "[0] is a number" in result.error.message
    assert engine.status(result.run_id).status == "failed"


@pytest.mark.parametrize("kind", ["class Finding(BaseModel)", "@dataclass\nclass Finding"])
async def test_a_guessed_field_is_answered_with_the_real_ones(engine, kind):
    before = f"from dataclasses import dataclass\n{kind}:\n    file: str\n    line: int\n"
    failed = await engine.run(source=source("return Finding(file='a', line=1).path", before=before))
    assert failed.error.hint.startswith("The fields of Finding are: file, line. ")

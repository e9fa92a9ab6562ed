"""A step without a key that ran once, and has twins after an edit."""

import pytest

from tests.support.project import source

pytestmark = pytest.mark.anyio


def for_each(targets, call):
    return source(f"async def lane(target):\n    return {call}\nreturn ctx.all(await ctx.parallel({targets}, lane))")


async def test_an_approval_stays_with_its_item_when_another_is_put_before_it(engine):
    call = "target, (await ctx.gate('Deploy', risk='high')).approved"
    first = await engine.run(source=for_each(["staging"], call))
    await engine.answer(first.run_id, "h1", {"approved": True})
    edited = await engine.resume(first.run_id, source=for_each(["production", "staging"], call))
    done = await engine.answer(first.run_id, edited.pending[0].id, {"approved": False})
    assert done.output == [("production", False), ("staging", True)]


async def test_a_command_that_ran_for_one_item_is_not_credited_to_another(project, engine):
    call = "(await ctx.bash('echo x >> ran')).exit_code"
    first = await engine.run(source=for_each(["staging"], call))
    edited = await engine.resume(first.run_id, source=for_each(["production"], call))
    assert [request.kind for request in edited.pending] == ["uncertain"]
    assert project.read("ran") == "x\n"

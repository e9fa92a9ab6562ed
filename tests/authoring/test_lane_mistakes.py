"""What a fan-out does with unusual items, and with an author's mistakes."""

import pytest

from tests.support.project import source

pytestmark = pytest.mark.anyio

BATCH = "from dataclasses import dataclass\n@dataclass\nclass Batch:\n    files: object"


@pytest.mark.parametrize(
    ("item", "files"),
    [
        ("iter('ab')", "item"),
        ("(name for name in 'ab')", "item"),
        ("{'files': map(str, 'ab')}", "item['files']"),
        ("Batch(iter('ab'))", "item.files"),
    ],
)
async def test_an_item_that_can_be_read_only_once_reaches_its_lane_unread(engine, item, files):
    body = f"return ctx.all(await ctx.parallel([{item}], lambda item: list({files})))"
    assert (await engine.run(source=source(body, before=BATCH))).output == [["a", "b"]]


async def test_a_mistake_within_a_task_group_is_not_a_dropped_lane(engine):
    body = """
    async def lane(item):
        async with asyncio.TaskGroup() as group:
            group.create_task(ctx.sleep(5))
    return ctx.successes(await ctx.parallel([1], lane))
    """
    result = await engine.run(source=source(body))
    assert result.status == "failed" and "not a duration" in result.error.message


@pytest.mark.parametrize("function", ["lambda index, name: name", "lambda: 1", "None or 'name'"])
async def test_a_function_that_cannot_take_an_item_is_a_mistake(engine, function):
    result = await engine.run(source=source(f"return ctx.successes(await ctx.parallel(enumerate('ab'), {function}))"))
    assert result.status == "failed" and "one argument" in result.error.message


async def test_returning_a_failed_lane_says_how_to_take_the_values(engine):
    error = (await engine.run(source=source("return await ctx.parallel([1, 0], lambda n: 1 // n)"))).error
    assert ("output[1].error is an exception" in error.message, "ctx.successes" in error.hint) == (True, True)

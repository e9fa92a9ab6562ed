"""What `ctx.tasks` keeps, finds and refuses."""

import pytest

from tests.support.project import source
from tests.support.tasks import notes, output, stored, tracking
from weft_engine import Ctx, Engine, MemoryStore, Tasks, UsageError, workflow
from weft_engine.testing import run_workflow

SEEN = """
    from pydantic import field_validator
    class Seen(BaseModel):
        sha: str
        count: int = 1
"""


@pytest.fixture
def engine(tmp_path):
    return Engine(tmp_path, store=MemoryStore())


async def test_an_upsert_converges_on_one_task_and_changes_only_what_it_is_given(engine):
    first = await output(engine, "return await ctx.tasks.upsert('a', title='A', tags=['x', 'x'], note='one')")
    again = await output(engine, "return await ctx.tasks.upsert('a', title='A', tags=['x'])")
    later = await output(engine, "return await ctx.tasks.upsert('a', priority='high', note='two')")
    assert [(c.id, c.revision, c.created) for c in (first, again, later)] == [
        (first.id, 1, True),
        (first.id, 1, False),
        (first.id, 2, False),
    ]
    task = stored(engine)["a"]
    assert (task.title, task.status, task.priority, task.tags) == ("A", "todo", "high", ["x"])
    assert (task.latest_note.text, notes(engine, "a")) == ("two", ["one", "two"])


async def test_tasks_belong_to_a_workflow_id_and_a_child_has_its_own(engine):
    child = """
        @workflow(id="kid", tasks=Tasks())
        async def kid(ctx: Ctx, foreign: str):
            await ctx.tasks.upsert("a", title="Kid's")
            await ctx.tasks.note(foreign, "mine now")
    """
    body = "await ctx.workflow(kid(foreign=(await ctx.tasks.upsert('a', title='Own')).id))"
    assert "kid has no task" in (await engine.run(source=tracking(body, before=child))).error.message
    assert (stored(engine)["a"].title, stored(engine, "kid")["a"].title) == ("Own", "Kid's")


async def test_selectors_need_every_field_and_any_value_and_take_text_as_text(engine):
    body = r"""
        a = await ctx.tasks.upsert("a", title="A", tags=["x"], related_files=["a.py"])
        await ctx.tasks.upsert("b", title="B", tags=["x", "y"], status="done")
        await ctx.tasks.upsert("c", title="C", tags=["x"], related_files=["y"])
        await ctx.tasks.upsert("c", tags=["') OR 1=1 --", "x\0y"])
        selectors = [dict(tags=["x", "y"]), dict(tags=["x"], statuses=["todo", "blocked"]), dict(related_files=["y"]),
                     dict(ids=[a.id]), dict(dedupe_keys=["b", "c"]), dict(tags=["') OR 1=1 --"]), dict(tags=["%"]), dict(ids=[])]
        return ["".join(t.dedupe_key for t in (await ctx.tasks.observe(**s)).tasks) for s in selectors]
    """
    assert await output(engine, body) == ["ab", "a", "c", "a", "bc", "c", "", ""]


async def test_paging_misses_nothing_while_tasks_leave_the_selection(engine):
    body = """
        for name in "abcde":
            await ctx.tasks.upsert(name, title=name)
        pages, cursor = [], None
        while cursor or not pages:
            page = await ctx.tasks.observe(statuses=["todo"], limit=2, cursor=cursor)
            pages.append(["".join(t.title for t in page.tasks), page.total, page.truncated])
            for task in page.tasks:
                await ctx.tasks.update(task.id, status="done")
            cursor = page.next_cursor
        return pages
    """
    assert await output(engine, body) == [["ab", 5, True], ["cd", 3, True], ["e", 1, False]]


async def test_a_page_is_capped(engine):
    body = """
        await ctx.parallel(range(501), lambda n: ctx.tasks.upsert(str(n), title="T"))
        return [len((await ctx.tasks.observe(**limit)).tasks) for limit in ({}, {"limit": 9999})]
    """
    assert await output(engine, body) == [50, 500]


async def test_criteria_keep_their_ids_and_state_until_reset(engine):
    body = """
        async def criteria():
            return (await ctx.tasks.observe()).tasks[0].acceptance_criteria
        task = await ctx.tasks.upsert("a", title="A", acceptance_criteria=["tested", "merged"])
        tested = (await criteria())[0]
        await ctx.tasks.set_criterion(task.id, tested.id, True)
        await ctx.tasks.update(task.id, acceptance_criteria=["reviewed", "tested"])
        kept = await criteria()
        await ctx.tasks.update(task.id, reset_acceptance=True)
        return [[(c.text, c.met, c.id == tested.id) for c in listed] for listed in (kept, await criteria())]
    """
    assert await output(engine, body) == [
        [("reviewed", False, False), ("tested", True, True)],
        [("reviewed", False, False), ("tested", False, True)],
    ]


@pytest.mark.parametrize(
    ("call", "code", "said"),
    [
        ("update(a.id, title='New', note='n', if_revision=2)", "conflict", "at revision 1, not 2"),
        ("note(a.id, 'n', if_revision=2)", "conflict", "at revision 1, not 2"),
        ("upsert('a', note='n', if_revision=0)", "conflict", "at revision 1, not 0"),
        ("update(a.id, dependencies=[c.id], note='n')", "failed", "cycle: {a} -> {c} -> {b} -> {a}."),
        ("update(a.id, dependencies=[a.id])", "failed", "cycle: {a} -> {a}."),
        ("upsert('d', title='D', dependencies=['t-none'])", "failed", 'has no task "t-none"'),
        ("upsert('d', status='done')", "failed", "needs a title"),
        ("set_criterion(a.id, 'tested', True)", "failed", 'no criterion "tested"'),
    ],
)
async def test_a_refused_mutation_can_be_caught_and_changes_nothing(engine, call, code, said):
    body = f"""
        a = await ctx.tasks.upsert("a", title="A", acceptance_criteria=["tested"])
        b = await ctx.tasks.upsert("b", title="B", dependencies=[a.id])
        c = await ctx.tasks.upsert("c", title="C", dependencies=[b.id])
        try:
            await ctx.tasks.{call}
        except StepError as error:
            return error.code, error.message
    """
    got, message = await output(engine, body)
    assert got == code
    assert said.format(**{name: task.id for name, task in stored(engine).items()}) in message
    assert ([task.revision for task in stored(engine).values()], notes(engine, "a")) == ([1, 1, 1], [])


@pytest.mark.parametrize(
    ("call", "said"),
    [
        ("upsert('a', titel='A')", 'Did you mean "title"?'),
        ("upsert('a', title=' ')", "upsert.title: It cannot be blank"),
        ("upsert('a', title='A' * 1025)", "at most 1024 characters"),
        ("upsert('a', title='A', tags='one')", "upsert.tags"),
        ("upsert('a', title='A', extensions={'sha': 's', 'cuont': 2})", 'Did you mean "count"?'),
        ("upsert('a', title='A', extensions={'sha': 's' * 20_000})", "over the limit of 16,384"),
        ("observe(statuses=['open'])", "'todo', 'in_progress'"),
        ("observe(cursor='2')", "cursor cannot be '2'"),
    ],
)
async def test_a_mistaken_call_says_what_to_change(engine, call, said):
    result = await engine.run(source=tracking(f"await ctx.tasks.{call}", "extensions=Seen", before=SEEN))
    assert said in result.error.message
    assert stored(engine) == {}


async def test_tasks_need_a_contract_and_a_contract_needs_an_id(engine):
    assert "declares no tasks" in (await engine.run(source=source("await ctx.tasks.observe()"))).error.message
    with pytest.raises(UsageError, match="needs an id"):
        await engine.run(source=tracking("pass").replace('id="board", ', ""))


@pytest.mark.parametrize(("change", "seen", "kept"), [("sha.upper()", "AB", "AB"), ("sha + '!'", "ab!", "ab")])
async def test_extensions_come_back_typed_and_transformed_once(engine, change, seen, kept):
    model = f"{SEEN}        fix = field_validator('sha')(lambda sha: {change})\n"
    body = """
        await ctx.tasks.upsert("a", title="A", extensions={"sha": "ab"})
        return (await ctx.tasks.observe()).tasks[0].extensions.sha
    """
    assert await output(engine, body, "extensions=Seen", before=model) == seen
    assert stored(engine)["a"].extensions["sha"] == kept


async def test_a_task_that_a_new_contract_does_not_fit_is_named_and_can_be_mended(engine):
    await output(
        engine, "await ctx.tasks.upsert('a', title='A', extensions=Seen(sha='s'))", "extensions=Seen", before=SEEN
    )
    newer, look = SEEN + "        owner: str\n", "return (await ctx.tasks.observe()).tasks[0].extensions.owner"
    failed = await engine.run(source=tracking(look, "extensions=Seen", before=newer))
    assert '("a") no longer fits the contract. extensions.owner' in failed.error.message
    mend = "await ctx.tasks.upsert('a', extensions=Seen(sha='s', owner='me'))\n"
    assert await output(engine, mend + look, "extensions=Seen", before=newer) == "me"


async def test_tasks_keep_the_harnesss_time():
    @workflow(id="board", tasks=Tasks())
    async def main(ctx: Ctx) -> int:
        task = await ctx.tasks.upsert("a", title="A")
        await ctx.sleep("2d")
        await ctx.tasks.note(task.id, "Later")
        (seen,) = (await ctx.tasks.observe()).tasks
        return (seen.updated_at - seen.created_at).days

    assert (await run_workflow(main)).output == 2

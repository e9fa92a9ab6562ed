import hashlib
import json

import pytest

from tests.support.project import source
from tests.support.terminal import AtTerminal
from weft_engine import Ctx, UsageError, View, workflow
from weft_engine.testing import run_workflow

PAGE = "<h1>Plan</h1>\n"
ASK = 'await ctx.human.ask("Which?", schema=int, view=View("plan.html"), props={"lanes": [1, 2]}, key="which")'


def ref_of(text):
    return hashlib.sha256(text.encode()).hexdigest()


@pytest.fixture(autouse=True)
def page(project):
    project.write({".weft/workflows/plan.html": PAGE})


def views_in(report):
    return report.partition("## Views")[2].partition("\n## ")[0]


async def test_a_slot_shows_its_latest_render_also_after_an_earlier_one_is_edited(engine):
    body = """
        plan = View("plan.html")
        await ctx.ui.render(plan, {"state": "FIRST"}, key="a", slot="plan")
        await ctx.ui.render(plan, ["alone"])
        await ctx.ui.render(plan, {"state": "last"}, key="b", slot="plan")
    """
    done = await engine.run(source=source(body))
    await engine.resume(done.run_id, source=source(body.replace("FIRST", "EDITED")))
    shown = views_in(engine.report(done.run_id))
    assert [word in shown for word in ("FIRST", "EDITED", "alone", "last")] == [False, False, True, True]


async def test_a_parked_run_shows_a_page_whose_file_is_gone(project, engine):
    project.workflow("pick", source(f'await ctx.gate("Begin")\nreturn {ASK}'))
    waiting = await engine.run("pick")
    for name in ("pick.py", "plan.html"):
        (project.root / ".weft/workflows" / name).unlink()
    (request,) = (await project.engine().answer(waiting.run_id, "h1", {"approved": True})).pending
    assert request.about == {"view": {"name": "plan.html", "ref": ref_of(PAGE)}, "props": {"lanes": [1, 2]}}
    assert (project.directory(waiting) / "blobs" / ref_of(PAGE)).read_text() == PAGE


async def test_an_answer_stands_until_its_page_or_props_change(project, engine):
    project.workflow("pick", source(f"return {ASK}"))
    run_id = (await engine.run("pick")).run_id
    await engine.answer(run_id, "h1", {"value": 2})
    project.write({".weft/workflows/plan.html": b"\xef\xbb\xbf" + PAGE.replace("\n", "\r\n").encode()})
    assert (await engine.resume(run_id)).output == 2
    project.write({".weft/workflows/plan.html": "<h1>Another</h1>"})
    assert [request.id for request in (await engine.resume(run_id)).pending] == ["h2"]
    await engine.answer(run_id, "h2", {"value": 1})
    project.workflow("pick", source(f"return {ASK}".replace("[1, 2]", "[1, 3]")))
    assert [request.id for request in (await engine.resume(run_id)).pending] == ["h3"]


async def test_a_helper_names_a_page_beside_itself_and_a_review_shows_it(project, engine):
    helper = 'import weft_engine as w\nDIFF = w.View("pages/diff.html")\n'
    project.write({".weft/workflows/_ui/views.py": helper, ".weft/workflows/_ui/pages/diff.html": "<p>"})
    body = 'await ctx.human.review(Artifact("text"), schema=bool, view=DIFF, props=[])'
    (request,) = (await engine.run(source=source(body, before="from ._ui.views import DIFF"))).pending
    assert (request.about["view"]["ref"], request.about["props"]) == (ref_of("<p>"), [])


async def test_a_workflows_own_class_may_be_called_view(engine):
    code = source('return View(name="a").name', before="class View(BaseModel):\n    name: str")
    assert (await engine.run(source=code)).output == "a"


@pytest.mark.parametrize(
    ("call", "said"),
    [
        ('View("paln.html")', r'inline.py:\d+: There is no view paln.html .*Did you mean "plan.html"'),
        ('View("../../README.html")', "outside the workflow's folder"),
        ('View("/tmp/plan.html")', "outside the workflow's folder"),
        ('View("plan.py")', "not an HTML file"),
        ('View(f"{ctx.input}.html")', "Write the name in the call itself"),
        ('View("wide.html")', "not UTF-8"),
        ('View("huge.html")', "The view huge.html is 4,194,305 bytes, over the limit"),
    ],
)
async def test_a_page_that_cannot_be_kept_is_refused_before_the_run_starts(project, engine, call, said):
    wide, huge = PAGE.encode("utf-16"), "x" * (4 * 2**20 + 1)
    project.write({".weft/workflows/wide.html": wide, ".weft/workflows/huge.html": huge})
    with pytest.raises(UsageError, match=said):
        await engine.run(source=source(f"await ask(ctx, 'Pay')\nawait ctx.ui.render({call})"))


@pytest.mark.parametrize(
    ("call", "said"),
    [
        ('ctx.ui.render(View("plan.html"), "é" * 2**18)', "props is 524,290 bytes, over the limit of 524,288"),
        ('ctx.human.ask("?", schema=int, view=View("plan.html"), props=["x" * 2**19])', "props is 524,292 bytes"),
        ('ctx.ui.render(View("plan.html"), {"a": [float("nan")]})', "props.a[0] is nan"),
        ('ctx.ui.render("plan.html")', "is not a view"),
        ('ctx.human.ask("?", schema=int, props={})', "props does nothing without view="),
    ],
)
async def test_unfit_props_are_refused_by_name(engine, call, said):
    assert said in (await engine.run(source=source(f"await {call}"))).error.message


async def test_the_harness_reads_a_page_beside_a_plain_module(project, monkeypatch):
    monkeypatch.setitem(globals(), "__file__", str(project.root / ".weft/workflows/test_it.py"))

    @workflow
    async def pick(ctx: Ctx) -> int:
        await ctx.ui.render(View("plan.html"), {"lanes": 2}, key="plan")
        return await ctx.human.ask("Which?", schema=int, view=View("plan.html"), props={"lanes": 2})

    result = await run_workflow(pick, answers={"Which?": lambda request: request.about["props"]["lanes"]})
    assert (result.output, result.journal.step("plan").content["props"]) == (2, {"lanes": 2})


def test_a_chat_and_a_terminal_get_the_props_and_the_schema(project, chat):
    many = 'await ctx.human.ask("Big?", schema=int, view=View("plan.html"), props={str(n): n for n in range(9000)})'
    waiting = chat.run(source(f"{ASK}\n{many}"))
    (request,) = waiting["pending"]
    assert (request["props"], request["schema"]["properties"]) == ({"lanes": [1, 2]}, {"value": {"type": "integer"}})
    with AtTerminal(project, "answer", waiting["run_id"]) as terminal:
        terminal.expect('"lanes": [', then_type="2")
        assert terminal.exit_code() == 3
    reply = chat.on(waiting, "wait")
    (request,) = reply["pending"]
    assert (request["props"][-5:], request["schema"]["required"]) == ("[cut]", ["value"])
    assert len(json.dumps(reply)) <= 8192
    assert '"8999": 8999' in chat.report(reply)

"""The pages in a real browser."""

import json
import re

from playwright.sync_api import expect

from tests.support.isolation import NOWHERE
from tests.support.project import source
from tests.support.waits import until
from tests.support.web import serving

FORM = """
    from typing import Literal
    from pydantic import Field

    class Node(BaseModel):
        name: str
        child: "Node | None" = None

    class Plan(BaseModel):
        lane: Literal["canary", "full"]
        percent: int = Field(5, multiple_of=5)
        serial: int
        urgent: bool = True
        owner: str | None
        regions: list[str]
        weights: dict[str, float] = {}
        tree: Node
        pair: tuple[int, str]
"""


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def test_a_run_is_launched_from_the_keyboard_watched_and_its_diff_approved(ui, page):
    ui.project.commit({"app.py": "def answer():\n    return 41\n"})
    body = """
        await ctx.phase("Look").agent(f"Look at {topic}", schema=str, key="look", **say("an off-by-one", usd=0.25, says="Reading app.py"))
        await ctx.signal("go", bool)
        fix = await edit(ctx, "fix", {"app.py": "def answer():\\n    return 42\\n"})
        if await ctx.gate("Land the fix", patch=fix):
            return (await ctx.integrate([fix])).files
    """
    ui.project.workflow("mend", source(body, "topic: str"))
    page.goto(ui.address)
    assert page.url == f"{ui.origin}/"
    page.keyboard.press("Control+k")
    page.keyboard.type("mend\n")
    expect(page.get_by_label("Topic")).to_be_focused()
    page.keyboard.type("the answer")
    page.keyboard.press("Control+Enter")
    page.wait_for_url("/runs/*")
    page.get_by_role("link", name="look").last.click()
    step = page.get_by_role("complementary", name="Step")
    for shown in ("Look at the answer", "Reading app.py", "an off-by-one", "$0.25", "scripted output"):
        expect(step).to_contain_text(shown)

    (run,) = ui.get("/api/runs")["runs"]
    ui.act(run["run_id"], "signal", name="go", payload=True)
    request = page.get_by_role("article", name="Land the fix")
    expect(request.locator("summary")).to_have_text(re.compile(r"app\.py\s+\+1 \u22121"))
    expect(request.locator("tr.ins .k")).to_have_text("return")
    button(request, "Approve").click()
    expect(page.locator("h1")).to_contain_text("complete")
    assert ui.project.read("app.py") == "def answer():\n    return 42\n"

    page.keyboard.press("]")
    expect(page.locator(".timeline")).to_contain_text("At work at once")
    page.keyboard.press("]")
    expect(page.locator("#tab-changes .patch")).to_contain_text("landed")
    page.reload()
    expect(page.locator("tr.del")).to_contain_text("return 41")
    page.keyboard.press("]")
    expect(page.locator(".report")).to_contain_text("approved by the person, in the browser")


def test_a_form_is_made_from_its_schema_and_keeps_what_was_typed_while_the_queue_moves(ui, page):
    run = ui.record("await ctx.human.ask('The plan?', schema=Plan)", before=FORM)
    page.goto("/")
    request = page.get_by_role("article", name="The plan?")
    request.get_by_label("full").check()
    request.get_by_label("Percent").fill("7")
    request.get_by_label("Serial").fill("9007199254740993")
    request.get_by_label("Urgent").uncheck()
    button(request.get_by_role("group", name="Regions"), "Add").click()
    page.keyboard.type("eu")
    weights, tree = (request.get_by_role("group", name=name) for name in ("Weights", "Tree"))
    button(weights, "Add").click()
    page.keyboard.type("a")
    weights.get_by_label("Value").fill("0.5")
    tree.get_by_label("Name").fill("root")
    tree.get_by_label("Give it").check()
    tree.get_by_label("Name").last.fill("leaf")
    request.get_by_label("Pair").fill('[1, "x"]')

    other = ui.record("await ctx.gate('Wipe it', risk='irreversible')")
    expect(page.get_by_role("article")).to_have_count(2)
    expect(request.get_by_label("Pair")).to_be_focused()
    expect(page).to_have_title(re.compile(r"^\(2\) Queue"))
    button(request, "Send").click()
    expect(request.get_by_role("alert")).to_contain_text("multiple of 5")
    expect(request.get_by_label("Percent")).to_be_focused()
    request.get_by_label("Percent").fill("10")
    button(request, "Send").click()
    expect(request).to_contain_text("Answered by the person")
    nodes = {"name": "root", "child": {"name": "leaf"}}
    plan = {"lane": "full", "percent": 10, "serial": 2**53 + 1, "urgent": False, "owner": None, "regions": ["eu"]}
    assert ui.answers(run) == [plan | {"weights": {"a": 0.5}, "tree": nodes, "pair": [1, "x"]}]

    page.get_by_label("Note").fill("Not today")
    button(page, "Deny").click()
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    assert ui.answers(other) == [{"approved": False, "note": "Not today"}]


def test_a_union_is_filled_in_by_choosing_one_of_its_members(ui, page):
    members = """
        from typing import Literal

        class Split(BaseModel):
            kind: Literal["split"]
            rest: "Split | Ship"

        class Ship(BaseModel):
            kind: Literal["ship"]
            percent: int
    """
    run = ui.record("await ctx.human.ask('Next?', schema=Split | Ship)", before=members)
    page.goto("/")
    page.get_by_label("One of").select_option("Split")
    page.get_by_label("One of").last.select_option("Ship")
    page.get_by_label("Percent").fill("5")
    button(page, "Edit as JSON").click()
    button(page, "Edit as a form").click()
    expect(page.get_by_label("Percent")).to_have_value("5")
    button(page, "Send").click()
    expect(page.get_by_role("article")).to_contain_text("Answered")
    assert ui.answers(run) == [{"value": {"kind": "split", "rest": {"kind": "ship", "percent": 5}}}]


def test_an_edit_of_a_file_that_has_changed_is_refused_and_the_draft_kept(ui, page):
    ui.project.write({"notes.txt": b"\xef\xbb\xbfone\r\ntwo\nthree\r\n"})
    run = ui.record("await ctx.human.review(File('notes.txt', mode='edit'), schema=bool)")
    page.goto("/")
    editor, theirs = page.get_by_role("textbox", name="notes.txt"), b"\xef\xbb\xbftheirs\r\n"
    editor.fill("one\ntwo\nmine\n")
    page.reload()
    ui.project.write({"notes.txt": theirs})
    page.get_by_label("Yes").check()
    button(page, "Send").click()
    expect(page.get_by_role("alert")).to_contain_text("notes.txt has changed since it was opened")
    expect(editor).to_have_value("one\ntwo\nmine\n")
    assert ((ui.project.root / "notes.txt").read_bytes(), ui.answers(run)) == (theirs, [])
    assert "draft" in [item["kind"] for item in ui.get(f"/api/runs/{run}/artifacts")["artifacts"]]

    expect(page.get_by_label("On disk")).to_contain_text("-three\n+theirs")

    editor.fill("theirs\ntwo\nmine\n")
    page.get_by_label("I have merged").check()
    button(page, "Send").click()
    until(lambda: ui.events(run, "run.ended"))
    assert (ui.project.root / "notes.txt").read_bytes() == b"\xef\xbb\xbftheirs\r\ntwo\nmine\r\n"
    (kept,) = (item for item in ui.get(f"/api/runs/{run}/artifacts")["artifacts"] if item["kind"] == "version")
    assert ui.http.get(f"/api/blobs/{kept['ref']}").text == "theirs\r\n"


def test_a_run_is_cancelled_then_resumed_with_the_code_of_its_preview(ui, page):
    body = "for key in 'ab':\n    await ask(ctx, key, key=key, **say('ok', usd=0.5))\nawait ctx.gate('Push')"
    run = ui.record(body, name="job")
    page.goto(f"/runs/{run}")
    button(page, "Cancel run…").click()
    button(page, "Cancel the run").click()
    expect(page.locator("h1")).to_contain_text("cancelled")
    button(page, "Resume…").click()
    page.get_by_label("Run again").fill("b")
    expect(page.get_by_label("Preview")).to_contain_text("1 step reused, 1 to run, which cost $0.50 last time")
    assert not ui.events(run, "run.started")
    ui.project.workflow("job", source(body.replace("'ab'", "'acb'")))
    button(page, "Resume").click()
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("changed since the preview")
    expect(page.get_by_label("Preview")).to_contain_text("c: it is new")
    assert not ui.events(run, "run.started")
    button(page, "Resume").click()
    expect(page.locator(".figures")).to_contain_text("$2.00")
    expect(page.get_by_role("img", name="replayed")).to_have_count(1)


def test_filters_the_theme_and_shortcuts_survive_a_reload(ui, page):
    good, bad = (
        ui.record("return 1", name="good"),
        ui.record("await ctx.now()\nraise ValueError('No luck')", name="bad"),
    )
    page.goto("/settings")
    page.keyboard.type("gr")
    page.wait_for_url("/runs")
    page.get_by_label("Status").select_option("failed")
    expect(page.locator("tbody tr")).to_have_count(1)
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.locator("#theme").dblclick()
    page.reload()
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light
    expect(page.locator("tbody")).not_to_contain_text(good)
    page.keyboard.type("j\n")
    expect(page).to_have_url(f"/runs/{bad}")
    expect(page.locator("#notices")).to_contain_text("ValueError: No luck")
    ui.damage(bad)
    expect(page.locator("h1")).to_have_text("Damaged")


def test_settings_tasks_and_schedules_are_checked_and_written(ui, page):
    page.goto("/settings")
    editor = page.get_by_role("textbox", name="config.json")
    editor.fill('{"limits": {"dpeth": 2}}')
    expect(page.locator(".verdict")).to_contain_text('Did you mean "depth"')
    button(page, "Save").click()
    expect(page.get_by_role("alert")).to_contain_text("dpeth")
    assert ui.project.read(".weft/config.json") is None
    editor.fill('{"limits": {"concurrency": 77}}')
    button(page, "Save").click()
    expect(page.get_by_label("In force")).to_contain_text("77")

    code = source(
        "await ctx.tasks.upsert('flaky', title='Login is flaky', acceptance_criteria=['It passes'], key='t')",
        "area: str = 'ci'",
    )
    ui.project.workflow("keep", code.replace("@workflow", "@workflow(id='keep', tasks=Tasks())"))
    ui.record(name="keep")
    page.goto("/tasks")
    page.get_by_role("link", name="Login is flaky").click()
    page.get_by_label("It passes").check()
    expect(page.get_by_role("complementary")).to_contain_text("revision 2")
    page.get_by_label("New status").select_option("done")
    page.get_by_label("Note").fill("Fixed the clock")
    page.get_by_label("Close the task").click()
    expect(page.get_by_role("complementary")).to_have_count(0)
    page.get_by_role("link", name="Login is flaky").click()
    button(page, "Save").click()
    expect(page.locator(".transcript")).to_contain_text("Fixed the clock")
    (task,) = ui.get("/api/tasks?status=done")["tasks"]
    assert (task["status"], task["acceptance_criteria"][0]["met"]) == ("done", True)
    page.once("dialog", lambda dialog: dialog.accept())
    button(page, "Delete").click()
    expect(page.get_by_role("main")).to_contain_text("No tasks yet")

    page.goto("/schedules")
    button(page, "Add a schedule…").click()
    page.get_by_role("combobox", name="Workflow").select_option("keep")
    page.get_by_label("Area").fill("web")
    page.get_by_label("Cron").fill("0 0 29 2")
    button(page, "Add").click()
    expect(page.get_by_label("Cron")).to_have_attribute("aria-invalid", "true")
    page.get_by_label("Cron").fill("0 0 29 2 *")
    button(page, "Add").click()
    expect(page.locator("tbody")).to_contain_text("area=web")
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Remove").click()
    expect(page.get_by_text("No schedules")).to_be_visible()


def test_a_page_on_another_port_cannot_act_but_can_link_with_the_token(ui, page):
    run = ui.record("await ctx.gate('Push')")
    with serving(lambda request: (200, f'<!doctype html><a href="{ui.address}">Open</a>')) as site:
        page.goto(site)
        post = "url => fetch(url, {method: 'POST', mode: 'no-cors', credentials: 'include'}).catch(() => {})"
        page.evaluate(post, f"{ui.origin}/api/runs/{run}/cancel")
        page.get_by_role("link").click()
        expect(page.get_by_role("article", name="Push")).to_be_visible()
    assert ui.get(f"/api/runs/{run}")["status"] == "waiting"


def test_the_text_of_agents_and_files_stays_text(ui, page):
    text = f"<img src=x class=planted></pre></script>[a](javascript:1) ![b]({NOWHERE}/b)"
    name = "<img class=planted>.md"
    body = f"""
        text = {text!r}
        ctx.phase(text)
        ctx.log(text)
        await ctx.note(text)
        fix = await ctx.agent.detailed(text, schema=str, key=text, write=["**"], **say(text, says=text, files={{{name!r}: text}}))
        shown = [Artifact(text, "text/markdown", text), Artifact(text, "text/html")]
        await ctx.human.review(Artifact(text), question=text, detail=text, schema=Literal[text, "b"], attachments=shown, patch=fix)
    """
    run = ui.record(
        body, name="job", parameters="given: str", input={"given": text}, before="from typing import Literal"
    )
    step = json.dumps(ui.events(run, "step.started")[1]["n"])
    for path in (
        "/runs",
        *(f"/runs/{run}?{query}" for query in (f"step={step}", "tab=timeline", "tab=changes", "tab=report")),
    ):
        page.goto(path)
        expect(page.locator("main")).to_contain_text("<img src=x class=planted>")
        assert page.locator("main img, .planted, [href^=javascript]").count() == 0

"""Lists, panels and settings in a real browser."""

import re

from playwright.sync_api import expect

from tests.support.project import source
from tests.web.test_browser import button
from weft_engine.service.service import Service
from weft_engine.service.tasks import Backlog
from weft_engine.tasks.requests import Update

PATHS = "[f'review:packages/frontend/src/components/widgets/{n}/very/deep/in/the/tree/index.ts' for n in range(40)]"


def test_steps_can_be_told_apart_opened_and_filtered_on_a_narrow_screen(ui, page):
    run = ui.record(f"for key in {PATHS}:\n    await ctx.now(key=key)\nawait ctx.gate('Go on', key='gate')")
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(f"/runs/{run}")
    expect(page.get_by_role("link", name="Settings")).to_be_in_viewport(ratio=1)
    row, panel = page.get_by_role("link", name="widgets/39/"), page.get_by_role("complementary", name="Step")
    assert row.locator(".name").evaluate("name => name.scrollWidth <= name.clientWidth")
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    row.click()
    expect(panel).to_be_focused()
    expect(panel.get_by_role("heading", level=2)).to_be_in_viewport()
    page.keyboard.press("Escape")
    expect(row).to_be_focused()

    page.get_by_label("Filter").fill("/7/")
    expect(page.locator(".step")).to_have_count(1)
    page.go_back()
    expect(page.locator(".step")).to_have_count(41)
    expect(page.get_by_label("Filter")).to_have_value("")
    page.go_forward()
    expect(page.get_by_label("Filter")).to_have_value("/7/")

    page.goto(f"/runs/{run}?tab=timeline&q=gate")
    waited = page.locator("a.lane small")
    expect(waited).not_to_have_text(waited.text_content())

    page.route("**/runs/*?*", lambda route: None)  # so that the page stays behind
    button(page, "Cancel run…").click()
    ui.engine(lambda engine: engine.answer(run, "h1", {"approved": True}))
    button(page, "Cancel the run").click()
    expect(page.locator("#toast")).to_have_text("Nothing was cancelled: the run had already completed.")
    assert ui.act(run, "cancel")["next"].startswith("Nothing was cancelled")


def test_tasks_are_searched_and_show_what_is_stored(ui, page):
    body = """
        await ctx.tasks.upsert("a", title="Login is flaky", tags=["needs work"], acceptance_criteria=["It passes"], key="a")
        await ctx.tasks.upsert("b", title="Docs are old", tags=["docs"], key="b")
    """
    ui.project.workflow("keep", source(body).replace("@workflow", "@workflow(id='keep', tasks=Tasks())"))
    ui.record(name="keep")
    page.set_viewport_size({"width": 1000, "height": 700})
    page.goto("/tasks")
    titles = page.locator(".row-link")
    for typed, found in (
        ("docs ", ["Docs are old"]),
        ("needs work", ["Login is flaky"]),
        (" ", ["Login is flaky", "Docs are old"]),
    ):
        page.get_by_label("Tag").fill(typed)
        expect(titles).to_have_text(found)
    page.get_by_label("Filter").fill("flaky login")
    expect(titles).to_have_text(["Login is flaky"])
    titles.click()
    panel = page.get_by_role("complementary", name="Task")
    expect(panel).to_be_focused()

    page.route("**/api/tasks/*", lambda route: route.abort())
    page.get_by_label("It passes").click()
    expect(panel.get_by_role("alert")).to_be_visible()
    expect(page.get_by_label("It passes")).not_to_be_checked()
    page.unroute("**/api/tasks/*")
    page.keyboard.press("Space")
    expect(panel).to_contain_text("revision 2")
    expect(page.get_by_label("It passes")).to_be_focused()
    expect(page.get_by_label("It passes")).to_be_checked()

    backlog = Backlog(Service(ui.project.root).places)
    backlog.apply(
        "keep", Update(op="update", id=ui.get("/api/tasks?q=login")["tasks"][0]["id"], title="Login is flaky on CI")
    )
    expect(titles).to_have_text(["Login is flaky on CI"])

    page.keyboard.press("Control+k")
    page.keyboard.type("fix tests")
    expect(page.locator("#found li").first).to_contain_text(re.compile("^fix.tests"))


def test_settings_can_be_saved_after_the_file_has_changed_and_that_version_was_shown(ui, page):
    page.goto("/settings")
    editor = page.get_by_role("textbox", name="config.json")
    ui.project.configure(limits={"depth": 2})
    expect(editor).to_have_value('{"limits": {"depth": 2}}')
    editor.fill('{"limits": {"depth": 3}}')
    ui.project.configure(limits={"depth": 4})
    button(page, "Save").dblclick()
    expect(page.locator(".theirs pre")).to_have_text('{"limits": {"depth": 4}}')
    expect(page.locator("#config")).not_to_have_attribute("aria-busy", "true")
    assert "4" in ui.project.read(".weft/config.json")
    button(page, "Save").click()
    expect(page.locator("#toast")).to_contain_text("Saved")
    assert "3" in ui.project.read(".weft/config.json")


def test_schedules_follow_the_disk_and_say_that_the_waker_is_down(ui, page):
    page.goto("/schedules")
    ui.project.write({".git/weft/schedules/s-0000aaaa.json": "{}"})
    expect(page.get_by_role("row", name="s-0000aaaa")).to_be_visible()
    expect(page.locator("#waker")).to_contain_text("the waker is not running")


def test_a_request_that_moves_to_another_page_is_not_called_closed(ui, page):
    run = ui.record("await ctx.parallel(range(12), lambda n: ctx.gate(f'Gate {n}'))")
    page.goto("/?page=2")
    card = page.get_by_role("article", name="Gate 10")
    card.get_by_label("Note").fill("Mine")
    with page.expect_response("**/requests/h11"):
        ui.engine(lambda engine: engine.answer(run, "h1", {"approved": True}))
    expect(page.get_by_text("11 requests waiting")).to_be_visible()
    expect(button(card, "Approve")).to_be_visible()
    expect(card).not_to_contain_text("No longer open")

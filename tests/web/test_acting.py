"""The manager acts only on what the person saw."""

import httpx2
from playwright.sync_api import expect

from tests.support.web import serving


def test_another_server_on_this_host_is_sent_nothing_that_lets_it_in(ui, page):
    run, heard = ui.record("return 'x' * 300_000"), []
    page.goto(ui.address)
    with serving(lambda request: heard.append(dict(request.headers)) or (200, "Hello")) as site:
        page.goto(site)
    assert httpx2.get(f"{ui.origin}/api/runs", headers={"Cookie": heard[0].get("Cookie", "")}).status_code == 401

    page.goto(f"/runs/{run}")
    page.locator('#output a[href*="signature"]').click()
    expect(page.locator("body")).to_contain_text('"status":"complete"')
    with page.context.browser.new_context() as stranger:
        (tab := stranger.new_page()).goto(f"{ui.origin}/runs/{run}")
        expect(tab.locator("body")).to_contain_text("Open the address that `weft ui` printed")


def test_after_back_a_review_has_its_own_text_and_not_that_of_the_one_before(ui, page):
    ui.project.write({"a.txt": "A", "b.txt": "B"})
    first, second = (
        ui.record(f"await ctx.human.review(File('{name}.txt', mode='edit'), schema=bool)") for name in "ab"
    )
    page.goto("/")
    page.get_by_role("textbox", name="a.txt").fill("For A")
    page.get_by_label("Yes").first.check()
    page.get_by_role("link", name=first).click()
    page.wait_for_url(f"/runs/{first}*")
    ui.act(first, "answer", request_id="h1", answer={"value": True}, wait="30s")
    page.go_back()
    card = page.locator(f"#request-{second}-h1")
    expect(card.get_by_label("Yes")).not_to_be_checked()
    card.get_by_label("No").check()
    card.get_by_role("button", name="Send").click()
    expect(page.locator("#toast")).not_to_be_empty()
    assert (ui.answers(second), ui.project.read("b.txt")) == ([{"value": False}], "B")

"""The manager acts only on what the person saw."""

import shutil
from hashlib import sha256

import httpx2
from playwright.sync_api import expect

from tests.support.waits import until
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
        expect(tab.locator("body")).to_contain_text("Open the address that weft ui printed")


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


def centre(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_cards_keep_their_places_and_say_who_answered_what(ui, page):
    runs = [ui.record(f"await ctx.gate('Land {name}')") for name in "ABC"]
    page.goto("/")
    cards = page.get_by_role("article")
    places = [card.bounding_box() for card in cards.all()]
    first, second = (centre(cards.nth(index).get_by_role("button", name="Approve")) for index in (0, 1))

    page.mouse.click(*first)
    expect(page.locator("#toast")).to_have_text("Approved: Land A")
    expect(cards.first).to_contain_text("Approved by the person, in the browser.")
    page.mouse.click(*first)

    cards.nth(1).get_by_label("Note").fill("Mine")
    ui.act(runs[1], "answer", request_id="h1", answer={"approved": False, "note": "Not yet"})
    expect(cards.nth(1)).to_contain_text("Denied by the person, in the browser. Note: Not yet")
    expect(cards.nth(1).get_by_label("Note")).to_have_value("Mine")
    page.mouse.click(*second)

    cards.last.get_by_label("Note").fill("No")
    for keys in ("Control+Enter", "Enter", "Tab", "Tab", "Control+Enter"):
        page.keyboard.press(keys)
    expect(page.locator("#toast")).to_have_text("Choose Approve or Deny.")
    ui.act(runs[2], "cancel")
    expect(cards.last).to_contain_text("No longer open. The run is cancelled.")
    assert [card.bounding_box() for card in cards.all()] == places
    assert [ui.answers(run) for run in runs] == [[{"approved": True}], [{"approved": False, "note": "Not yet"}], []]


def test_a_card_that_something_else_pushes_takes_no_click_for_a_moment(ui, page):
    run = ui.record("await ctx.gate('Land')")
    page.goto("/")
    push = """async () => {
        const approve = document.querySelector(".request .primary");
        document.querySelector("h1").style.height = "200px";
        document.dispatchEvent(new Event("drawn"));
        const { x, y } = approve.getBoundingClientRect();
        return document.elementFromPoint(x + 5, y + 5) === approve;
    }"""
    assert page.evaluate(push) is False
    page.get_by_role("button", name="Approve").click()
    until(lambda: ui.answers(run))


def test_a_review_is_for_the_file_as_it_was_seen_and_a_deleted_one_can_be_made_again(ui, page):
    ui.project.write({"read.txt": "old\n", "docs/gone.txt": "old\n"})
    body = """
        reviews = [File("read.txt"), File("docs/gone.txt", mode="edit")]
        done = await asyncio.gather(*(ctx.human.review.detailed(file, schema=bool, question=file.path) for file in reviews))
        return [review.subject.sha256 for review in done]
    """
    run = ui.record(body)
    page.goto("/")
    read, gone = (page.get_by_role("article", name=name) for name in ("read.txt", "gone.txt"))
    gone.get_by_role("textbox").fill("mine\n")
    ui.project.write({"read.txt": "new\n"})
    shutil.rmtree(ui.project.root / "docs")
    for card, shown, consent in ((read, "-old\n+new", "I have read"), (gone, "has been deleted", "Create the file")):
        card.get_by_label("Yes").check()
        card.get_by_role("button", name="Send").click()
        expect(card.get_by_label("On disk")).to_contain_text(shown)
        card.get_by_label(consent).check()
        card.get_by_role("button", name="Send").click()
        expect(card).to_contain_text("Answered by the person")
    output = ui.get(f"/api/runs/{run}?wait=30s")["output"]
    assert output == [sha256(text).hexdigest() for text in (b"new\n", b"mine\n")]
    assert ui.project.read("docs/gone.txt") == "mine\n"


def test_a_tab_with_an_old_key_says_so_and_recovers_once_another_has_the_new_one(ui, page):
    run = ui.record("await ctx.gate('Land')")
    page.goto("/tasks?task=gone")
    expect(page.get_by_role("link", name="See the tasks")).to_have_attribute("href", "/tasks")
    page.goto("/")
    page.evaluate("localStorage.setItem('weft-key', 'from before a restart')")
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("article")).to_contain_text("weft ui has been restarted")
    ui.record("return 1")  # news, which the page cannot fetch
    expect(page.locator("#offline")).to_be_visible()
    with page.context.new_page() as other:
        other.goto(ui.address)
    expect(page.locator("#offline")).to_be_hidden()
    page.get_by_role("button", name="Approve").click()
    until(lambda: ui.answers(run))


def test_files_are_unticked_at_an_approval_and_the_landing_is_undone(ui, page):
    body = """
        fix = await edit(ctx, "fix", {"a.txt": "a", "b.txt": "b"})
        await ctx.gate("Land the fix", patch=fix)
        await ctx.integrate(fix)
    """
    run = ui.record(body)
    page.goto(ui.address)
    page.goto(f"/runs/{run}")
    page.get_by_role("checkbox", name="b.txt").uncheck()
    page.reload()
    expect(page.get_by_role("checkbox", name="b.txt")).not_to_be_checked()
    page.get_by_role("button", name="Approve").click()
    expect(page.locator("h1")).to_contain_text("complete")
    assert (ui.project.read("a.txt"), ui.project.read("b.txt")) == ("a", None)

    page.get_by_role("link", name="Changes").click()
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Undo…").click()
    expect(page.locator(".patch .badge")).to_have_text("undone")
    assert ui.project.read("a.txt") is None

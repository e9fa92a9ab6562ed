"""A review's result on its page."""

from playwright.sync_api import expect

from tests.support.reviews import finding


def test_a_review_shows_its_summary_and_a_finding_is_dismissed_there(ui, page):
    ui.project.write({"a.py": "bug\n"})
    ui.project.configure_user(defaults={"provider": "host"})

    async def review(engine):
        run = await engine.run("review", {"fail_on": "low"})
        for answer in ({"value": [finding("a.py", "It shows <b>this</b>.")]}, {"real": True}) * bool(run.pending):
            run = await engine.answer(run.run_id, run.pending[0].id, answer)
        return run

    page.goto(f"/runs/{ui.engine(review).run_id}")
    expect(page.locator("#summary h3").first).to_have_text("1. It shows <b>this</b>.")
    expect(page.locator("#notices")).to_contain_text("The result is not ok")
    page.get_by_role("button", name="Dismiss").click()
    expect(page.get_by_role("button", name="Restore")).to_be_visible()
    again = ui.engine(review)
    assert (again.ok, again.output.findings, len(again.output.dismissed)) == (True, [], 1)

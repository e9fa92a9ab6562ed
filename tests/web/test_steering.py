"""Steering a run from its page."""

from playwright.sync_api import expect

from tests.support.project import source


def test_an_agent_is_told_retried_and_skipped_and_the_run_is_paused(ui, page):
    body = """
        await ask(ctx, "a", key="a", on_error="none", **say("a", delay="10m"))
        await ctx.gate("Go on", risk="high")
    """
    ui.project.workflow("slow", source(body))
    run = ui.call("POST", "/api/runs", {"workflow": "slow", "wait": "0s"})["run_id"]
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(f"/runs/{run}")
    page.locator(".tree a[href*='step=']").click()
    page.get_by_label("Tell the agent").fill("Be brief.")
    page.get_by_role("button", name="Retry").click()
    expect(page.locator(".transcript")).to_contain_text("told to retry by the person")
    page.get_by_role("button", name="Send").click()  # what was typed has outlasted the redrawing
    expect(page.locator("#toast")).to_contain_text("before its next request")
    page.get_by_role("button", name="Skip").click()
    expect(page.locator(".inspector")).to_contain_text("It was skipped by the person.")
    page.get_by_role("button", name="Pause").click()
    expect(page.locator("#notices")).to_contain_text("The run was paused by the person.")
    sent = [(event["action"], event["text"]) for event in ui.events(run, "step.steered")]
    assert sent == [("retry", None), ("say", "Be brief."), ("skip", None)]

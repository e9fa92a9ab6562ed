"""What to do next, in terms of the pages and the HTTP API where the engine would name MCP tools."""

from __future__ import annotations

from weft_engine.hints import Hint, Wording
from weft_engine.service.replies import RunStanding

_RETRY = 'tick "Retry the failures that the workflow tolerated"'

ON_A_PAGE = Wording(
    {
        Hint.TREE_SECTION: "The Steps tab",
        Hint.PATCH_SECTION: "The Changes tab",
        Hint.OUTPUT_SECTION: "The output in the Steps tab",
        Hint.LIST_RUNS: "The Runs page lists those of this repository.",
        Hint.LIST_STEPS: "The Steps tab lists the steps.",
        Hint.LIST_TASKS: "The Tasks page lists them.",
        Hint.LIST_SCHEDULES: "It may have been removed already.",
        Hint.READ_REPORT: "See its report.",
        Hint.PASS_SOURCE: "Save the code in .weft/workflows/, and give its name.",
        Hint.NAME_TIME_ZONE: 'Give the time zone by a name such as "Europe/Paris" or "UTC".',
        Hint.CONFIRM: "Confirm it with the token {token}.",
        Hint.CANCEL_LOOP: "Its code may be in an endless loop: cancelling the run stops it.",
        Hint.RERUN_GATE: 'To be asked again, resume with the key of its gate under "Run again".',
        Hint.RETRY_CAUGHT: f"Correct the workflow, or {_RETRY}: a plain resume replays the failure that it caught.",
        Hint.RAISE_CHILD_BUDGET: f"Raise its budget=, then resume. If the workflow caught this, {_RETRY}.",
        Hint.SETTLE_PATCHES: "Pass each writer's result to `ctx.integrate` or `ctx.discard`, then resume. "
        "The Changes tab shows them.",
        Hint.OBSERVE_TASK: "It was changed meanwhile. Look at it as it is now, and try again.",
        Hint.SCRIPT_MOCK: 'Pass provider_options={"mock": {"value": ...}}: see "mock" in docs/reference.md.',
    }
)


def next_call(reply: RunStanding) -> str:
    """The `next` of a reply."""
    run = f"/api/runs/{reply['run_id']}"
    if reply["status"] == "complete":
        return f"GET {run}/report has the full record."
    if reply["pending"]:
        request_id = reply["pending"][0]["id"]
        return f'POST {run}/answer with "request_id": "{request_id}" and an "answer".'
    if reply["status"] == "running" or "wakes_at" in reply:
        return f"GET {run}/events follows it."
    return f"POST {run}/resume goes on, and keeps the finished steps."

"""What to type next, in commands where the engine would name MCP tools."""

from __future__ import annotations

from typing import TYPE_CHECKING

from weft_engine.hints import Hint, Wording

if TYPE_CHECKING:
    from weft_engine.service.replies import RunStanding

IN_A_SHELL = Wording(
    {
        Hint.TREE_SECTION: "`weft report {run} --section tree`",
        Hint.PATCH_SECTION: "`weft report {run} --section patch`",
        Hint.OUTPUT_SECTION: "`weft report {run} --section output`",
        Hint.LIST_RUNS: "`weft ls` shows the runs of this repository.",
        Hint.LIST_STEPS: "`weft report {run} --section tree` lists the steps.",
        Hint.READ_REPORT: "See `weft report {run}`.",
        Hint.NEXT_CURSOR: "Pass the one that `weft ls` printed.",
        Hint.PASS_SOURCE: "Put the code in a file, and give its path.",
        Hint.WRITE_BUDGET: "Write tokens, dollars or both, without thousands separators: 500k, '800 tokens', '$5' or "
        "'500k,$5'. Without single quotes, the shell takes the $ for a variable.",
        Hint.NAME_TIME_ZONE: 'Give --tz a name such as "Europe/Paris" or "UTC".',
        Hint.CONFIRM: "Repeat the answer with --confirm {token}.",
        Hint.CANCEL_LOOP: "Its code may be in an endless loop: `weft cancel {run}` stops it.",
        Hint.RERUN_GATE: "To ask again, resume with --rerun naming its gate.",
        Hint.RERUN_STEP: "To run it again, resume with --rerun naming it.",
        Hint.RETRY_CAUGHT: "Correct the workflow, or pass --retry-failed: a plain resume replays the step failure "
        "that it caught.",
        Hint.RAISE_CHILD_BUDGET: "Raise its budget=, then resume; with --retry-failed if the workflow caught this.",
        Hint.SETTLE_PATCHES: "Pass each writer's result to `ctx.integrate` or `ctx.discard`, then resume. "
        "`weft report {run} --section patch` shows them.",
        Hint.OBSERVE_TASK: "Look at it with `weft task show`, and decide from what it is now.",
        Hint.SCRIPT_MOCK: 'Pass provider_options={"mock": {"value": ...}}. For the agents of a pattern, see "mock" in '
        "docs/reference.md.",
    }
)


def next_command(reply: RunStanding) -> str:
    """The `next` of a reply: the command to type now."""
    run, status = reply["run_id"], reply["status"]
    if status == "complete":
        return f"Full record: weft report {run}"
    if status == "failed":
        return f"Fix it, then keep the finished steps: weft resume {run}"
    if status == "interrupted":
        return f"Its process died. Keep the finished steps: weft resume {run}"
    if "paused" in reply and status == "running":
        return (
            f"It is not paused yet. `weft cancel {run}` stops at once, but a request that it cuts off may be billed "
            f"twice. Follow it: weft status {run}"
        )
    if "paused" in reply:
        return f"Go on: weft resume {run}"
    if reply["pending"]:
        return f"Answer: weft answer {run} {reply['pending'][0]['id']}"
    if "wakes_at" in reply:
        return f"It goes on by itself at {reply['wakes_at']}. Follow it: weft status {run}"
    return f"Follow it: weft status {run}" if status == "running" else f"Go on: weft resume {run}"

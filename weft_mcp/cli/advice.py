"""What to type next, in commands where the engine would name MCP tools."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from weft_engine.reports.status import RunResult

_REWORDINGS = (
    (r"weft\.list shows", "`weft ls` shows"),
    (r"weft\.cancel stops", "`weft cancel RUN` stops"),
    (r"weft\.types topic `\w+`", "docs/reference.md"),
    (r'weft\.report shows them under section="patch"', "`weft report RUN --section patch` shows them"),
    (r'(?:weft\.report with section=|The section )"(\w+)" (lists|has)', r"`weft report RUN --section \1` \2"),
    (r'Read the section "report"', "See `weft report RUN`"),
    (r'Once your user has agreed, repeat the answer with confirm="(\w+)"', r"Repeat the answer with --confirm \1"),
    (r'"\$5" or "500k,\$5"\.', "'$5' or '500k,$5'. Without single quotes, the shell takes the $ for a variable."),
    (r"Pass code as `source`", "Put the code in a file, and give its path"),
    (r"resume with `rerun` naming", "resume with --rerun naming"),
    (r"Pass the `next_cursor` of an earlier reply", "Pass the one that `weft ls` printed"),
)


def as_commands(text: str, run_id: str = "RUN") -> str:
    """Whole phrases only: a message may quote a file that is called weft.run."""
    for phrase, command in _REWORDINGS:
        text = re.sub(phrase, command.replace("RUN", run_id), text)
    return text


def next_command(result: RunResult) -> str:
    run = result.run_id
    if result.status == "complete":
        return f"Full record: weft report {run}"
    if result.status == "failed":
        return f"Fix it, then keep the finished steps: weft resume {run}"
    if result.status == "interrupted":
        return f"Its process died. Keep the finished steps: weft resume {run}"
    if result.pending:
        return f"Answer: weft answer {run} {result.pending[0].id}"
    if result.wakes_at:
        return f"It goes on by itself at {result.wakes_at}. Follow it: weft status {run}"
    return f"Follow it: weft status {run}" if result.status == "running" else f"Go on: weft resume {run}"

"""Advice in error messages that depends on where it is read: in a chat, in a shell or on a web page.

Each `Hint` is worded for a model that calls the MCP tools, and callers of the library get the same text. The CLI and
the web UI each have a `Wording` that replaces it, for example to name a flag instead of a tool. A hint is equal to its
text, so it is still recognized after it has passed through a socket or a journal.
"""

from __future__ import annotations

from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

from weft_engine.errors import WeftError


class Hint(StrEnum):
    """A text that a host may reword: an error's whole `hint` or, for `*_SECTION`, the start of a sentence."""

    TREE_SECTION = 'The section "tree"'
    PATCH_SECTION = 'The section "patch"'
    OUTPUT_SECTION = 'The section "output"'

    LIST_RUNS = "weft.list shows the runs of this repository."
    LIST_STEPS = 'weft.report with section="tree" lists the steps.'
    LIST_TASKS = "`weft task ls` lists them."
    LIST_SCHEDULES = "`weft schedule ls` lists them."
    READ_REPORT = 'Read the section "report".'
    NEXT_CURSOR = "Pass the `next_cursor` of an earlier reply."
    PASS_SOURCE = "Pass code as `source`."
    WRITE_BUDGET = (
        'Write tokens, dollars or both, without thousands separators: "500k", "800 tokens", "$5" or "500k,$5".'
    )
    NAME_TIME_ZONE = 'Give `tz` a name such as "Europe/Paris" or "UTC".'
    CONFIRM = 'Once your user has agreed, repeat the answer with confirm="{token}".'
    CANCEL_LOOP = "Its code may be in an endless loop: weft.cancel stops it."
    RERUN_GATE = "To ask again, resume with `rerun` naming its gate."
    RERUN_STEP = "To run it again, resume with `rerun` naming it."
    RETRY_CAUGHT = "Correct the workflow, or pass retry_failed: a plain resume replays the step failure that it caught."
    RAISE_CHILD_BUDGET = "Raise its budget=, then resume; with retry_failed if the workflow caught this."
    SETTLE_PATCHES = (
        "Pass each writer's result to `ctx.integrate` or `ctx.discard`, then resume. "
        'weft.report shows them under section="patch".'
    )
    OBSERVE_TASK = "Observe it again, and decide from what it is now."
    SCRIPT_MOCK = (
        'Pass provider_options={"mock": {"value": ...}}. For the agents of a pattern, pass it '
        'ctx.scope(agent={"provider_options": ...}) as its ctx: see weft.types topic `mock`.'
    )


class Wording(NamedTuple):
    """A host's own words for some hints. In them, `{run}` stands for the id of the run."""

    phrases: Mapping[str, str] = {}

    def say(self, hint: str, run_id: str = "RUN") -> str:
        """Return this host's wording of `hint`.

        Any other text, such as a workflow's own hint, is returned unchanged.
        """
        return self.phrases[hint].replace("{run}", run_id) if hint in self.phrases else str(hint)

    def explain(self, error: Exception, run_id: str = "RUN") -> str:
        """Return an error's message, followed by its hint in this host's wording."""
        if isinstance(error, WeftError) and error.hint:
            hint = self.say(error.hint_template or error.hint, run_id)
            return f"{error.message} {hint.format_map(error.hint_values) if error.hint_template else hint}"
        return str(error)


AS_WRITTEN = Wording()

"""Takes a stack of patches to the user: a gate that shows the tested diffs, and then a landing or commits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

from weft_engine.authoring.ctx import Ctx
from weft_engine.errors import StepError
from weft_engine.patterns.repair import new_failure, spelled
from weft_engine.patterns.stacks import Work, try_patches, write_and_test
from weft_engine.values.failures import compare
from weft_engine.values.patches import CheckResult
from weft_engine.values.results import AgentResult, Decision


@dataclass(frozen=True)
class Approved:
    """`patches` is the stack, less those of which no file was approved. `revision` goes on top of it.

    `files` are all that may land, `tested` is the result of the tests on them, and `notes` are those of the denials.
    """

    patches: list[AgentResult[Any]]
    revision: AgentResult[Work] | None
    files: list[str]
    tested: CheckResult
    notes: list[str]
    decision: Decision

    @property
    def stack(self) -> list[AgentResult[Any]]:
        return [*self.patches, *filter(None, [self.revision])]


def verdict_on(test: str | Sequence[str], tested: CheckResult, baseline: CheckResult) -> str:
    """One sentence on how `test` fares with a change, given that it gives `baseline` without."""
    return (
        f"`{spelled(test)}` "
        + {
            "passes": "passes.",
            "better": "still fails, with fewer failures than before and no new one.",
            "same": "fails as it did before, with no new failure.",
            "unknown": "fails in the same way without the change, so it cannot judge it.",
            "worse": f"fails: {new_failure(tested, baseline)}",
        }[compare(tested, baseline)]
    )


async def approve_stack(
    ctx: Ctx,
    patches: Sequence[AgentResult[Any]],
    action: str,
    test: str | Sequence[str],
    *,
    tested: CheckResult,
    baseline: CheckResult,
    brief: str,
    detail: str = "",
    key: str = "approve",
) -> Approved | None:
    """Show patches at one gate, with `detail` and the result `tested`. A plain denial discards them, and gives `None`.

    After a denial with a note, an agent that is told `brief` revises them, the tests run, and the gate opens again.
    It also does if an approval takes only some of the files, and the tests fail on those.
    """
    revision: AgentResult[Work] | None = None
    notes: list[str] = []
    left_out: set[str] = set()
    said = ""
    for number in count(1):
        stack = [*patches, *filter(None, [revision])]
        shown = "\n\n".join(filter(None, [verdict_on(test, tested, baseline), said, detail]))
        decision = await ctx.gate(action, detail=shown, patch=stack, key=f"{key}:{number}")
        files = {path for made in stack for path in made.files} - left_out
        if decision and decision.files is not None:
            left_out, files = left_out | files.difference(decision.files), files.intersection(decision.files)
            shown_result, tested = tested, await try_patches(ctx, test, stack, key=f"{key}:{number}:chosen")
            if compare(tested, shown_result) == "worse":
                said = "That is with only the files that you chose."
                continue
        if decision or not (note := (decision.note or "").strip()):
            break
        notes.append(note)
        prompt, name = _revise(note, "" if revision else brief), f"{key}:revise:{number}"
        try:
            draft = await write_and_test(ctx, prompt, test, baseline=tested, base=patches, after=revision, key=name)
        except StepError as error:
            said = f"No revision was made: {error.message}"
            continue
        said = f"The revision: {draft.fix.value}"
        if draft.tested is not None:
            revision, tested = draft.fix, draft.tested
        else:
            await ctx.discard(draft.fix)
            said = f"No revision is left. {draft.fix.value}"
            if revision:
                revision, tested = None, await try_patches(ctx, test, patches, key=f"{name}:without")
    if not decision:
        await ctx.discard(stack)
        return None
    await ctx.discard([made for made in stack if files.isdisjoint(made.files)])
    chosen = [made for made in patches if not files.isdisjoint(made.files)]
    revision = revision if revision and not files.isdisjoint(revision.files) else None
    return Approved(chosen, revision, sorted(files), tested, notes, decision)


def _revise(note: str, brief: str) -> str:
    return f"""\
{brief}

The work so far is in the files. The user has read its diff, and asks for this before approving it:

<note>
{note}
</note>

Do what the note asks, wherever in that work it applies, and leave the rest as it is. Do not commit.""".lstrip()


async def commit_stack(
    ctx: Ctx, commits: Sequence[tuple[str, Sequence[AgentResult[Any]]]], branch: str, *, start: str = "HEAD"
) -> list[str]:
    """Make one commit for each message and its patches, on the new `branch` from `start`. Return their ids.

    The user's files, index and HEAD stay as they are. If `branch` is that of an `on_branch` run, they land there first.
    """
    own = branch == ctx.run.on_branch
    if not own:
        await ctx.git.branch.create(branch, from_=start)
    made = []
    for message, patches in commits:
        if own:
            await ctx.integrate(patches, on_conflict="agent")  # A hook may have reformatted the commit before.
        made.append((await ctx.git.commit(message, patches=patches, branch=None if own else branch)).sha)
    return made

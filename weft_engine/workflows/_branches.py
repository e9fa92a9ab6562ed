"""What `implement` and `migrate` share: the branch that they commit on, and how they tell of their result."""

import re
from dataclasses import dataclass

from pydantic import BaseModel

from weft_engine import CheckResult, Ctx, StepError
from weft_engine.patterns import compare, fenced, verdict_on

from ._text import named, paragraphs

_LONGEST_NAME = 40
# What `git check-ref-format` refuses.
_NO_BRANCH = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|^[-/]|[/.]$|(^|/)\.|\.lock(/|$)|^(@|HEAD)$")
# A word that has GitHub or GitLab close the issue that follows it.
_CLOSES = re.compile(
    r"(?i)(?<![a-z])(?:clos|fix|resolv|implement)(e?s|ed|ing|e?)"
    r"(?=[\W_]+(?:issues?\s+)?(?:[\w./-]*#\d|GH-\d|https?://\S+/(?:issues|pull)/\d)|#\d)"
)


class Proposal(BaseModel):
    """`title` and `body` are the text of a pull request. `branch` is `None` if nothing was committed.

    `pull_request` is the link to the one that was opened.
    """

    branch: str | None = None
    title: str = ""
    body: str = ""
    pull_request: str | None = None


@dataclass(frozen=True)
class Start:
    """Where a branch begins. The agents and tests of `ctx` see that `commit`, and nothing that is `uncommitted`."""

    ctx: Ctx
    commit: str
    uncommitted: list[str]
    untracked: list[str]


async def start_of_branch(ctx: Ctx, branch: str | None) -> Start:
    """Fix the commit to build on, and refuse a name that would fail only once the agents are paid."""
    if own := ctx.run.on_branch:
        if branch not in (None, own):
            raise StepError(f"`branch` is {branch}, but `on_branch` is {own}.", "Give only one of them.")
        return Start(ctx, "HEAD", [], [])
    if branch is not None and (not branch or _NO_BRANCH.search(branch)):
        raise StepError(f"{branch!r} cannot be the name of a branch.", 'Give a plain name, such as "add-export".')
    if branch and _clashes(branch, (await ctx.git.branches()).all):
        raise StepError(f"The branch name {branch} is taken.", "Give a new one as `branch`.")
    commit, status = (await ctx.git.head()).sha, await ctx.git.status()
    return Start(ctx.scope(at=commit), commit, sorted({*status.staged, *status.unstaged}), status.untracked)


async def free_branch(ctx: Ctx, wanted: str | None, title: str) -> str:
    """The run's own branch, or `wanted`, or a name made from `title`. If it is taken by now, it gets a number."""
    if ctx.run.on_branch:
        return ctx.run.on_branch
    taken = (await ctx.git.branches()).all
    words = re.sub(r"[\W_]+", "-", title.lower())[:_LONGEST_NAME].strip("-") or "change"
    name = wanted or f"weft{'-' if 'weft' in taken else '/'}{words}"
    numbered = (f"{name}-{number}" for number in range(2, len(taken) + 3))
    return next((each for each in (name, *numbered) if not _clashes(each, taken)), name)


def _clashes(name: str, taken: list[str]) -> bool:
    return any(f"{name}/".startswith(f"{other}/") or other.startswith(f"{name}/") for other in taken)


def closing_nothing(message: str) -> str:
    """Reword an agent's commit message so that merging it closes no issue: "Fixes #7" becomes "Addresses #7"."""

    def reworded(word: re.Match[str]) -> str:
        ending = {"e": "", "s": "es"}.get(word[1].lower(), word[1].lower())
        return f"{'A' if word[0][0].isupper() else 'a'}ddress{ending}"

    return _CLOSES.sub(reworded, message)


async def propose(ctx: Ctx, proposal: Proposal, *, draft: bool) -> str:
    """Push the branch, open its pull request, and return a sentence on it. If that fails, the run keeps its output."""
    assert proposal.branch is not None
    opening = ctx.phase("Pull request").github
    try:
        opened = await opening.open_pull_request(proposal.branch, title=proposal.title, body=proposal.body, draft=draft)
    except StepError as error:
        await ctx.note(f"No pull request was opened. {error.message} {error.hint or ''}".strip(), kind="failure")
        return ""
    proposal.pull_request = opened.url
    if not opened.url:
        await ctx.note("No pull request was opened, since that was not approved.", kind="risk")
    return f"Its pull request: {opened.url}" if opened.url else ""


def left_aside(uncommitted: list[str]) -> str:
    """A sentence on the user's edits that the work does not build on, if there are any."""
    edits = f"Your uncommitted edits to {named(uncommitted)} are left as they are, and are not built on or tested."
    return edits if uncommitted else ""


async def left_aside_now(ctx: Ctx) -> str:
    """The same at the end of a run. Reading the status again also keeps edits made since from counting as stale."""
    if ctx.run.on_branch:
        return ""
    status = await ctx.git.status()
    return left_aside(sorted({*status.staged, *status.unstaged}))


def holds(tested: CheckResult, baseline: CheckResult) -> bool:
    """Whether the tests were able to judge the work, and found no new failure."""
    return compare(tested, baseline) not in ("worse", "unknown")


async def tell_of_tests(ctx: Ctx, test: str | list[str], tested: CheckResult, baseline: CheckResult) -> str:
    """Note it if the tests do not pass with the work that was delivered, and return their verdict as Markdown."""
    verdict = verdict_on(test, tested, baseline)
    if not tested:
        await ctx.note(verdict, kind="risk" if holds(tested, baseline) else "failure", evidence=tested.evidence)
    return paragraphs("### Tests", fenced(verdict.replace("`", "")))


def where_it_is_kept(ctx: Ctx) -> str:
    """How to read the patches that were not delivered, as Markdown."""
    return f"Anything that was written and not delivered is kept: `weft report {ctx.run.id} --section patch`."

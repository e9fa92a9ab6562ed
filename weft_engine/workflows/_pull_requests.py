"""What `review` does with a pull request: read it as a change, and post the result on it."""

from weft_engine import Comment, Ctx, PullRequest, StepError
from weft_engine.patterns import plain

from ._change import Change, intent_of, read_files
from ._findings import Confirmed, Review
from ._summaries import verdict
from ._text import counted, paragraphs

_MOST_NAMED = 20


async def pull_request_change(ctx: Ctx, pr: PullRequest, *, post: bool) -> Change:
    """A pull request as a change. With `post`, a missing token stops the review before any agent is paid."""
    if post and not pr.signed_in:
        raise StepError("`post` needs a token for GitHub, and none was found.", "Set GH_TOKEN or run `gh auth login`.")
    reading = ctx.phase("Scope")
    files, skipped = await read_files(reading, pr.base, pr.head, [(f.path, f.status, f.old_path) for f in pr.files])
    intent = [f"{pr.title}\n\n{pr.body}".strip(), *await intent_of(reading, pr.base, pr.head)]
    if pr.withheld:
        names = ", ".join(pr.withheld[:_MOST_NAMED])
        await ctx.note(f"Agents saw only the diff of these, since they could steer an agent: {names}.", kind="risk")
    return Change(pr.url, pr.base, pr.head, files, skipped, ctx.scope(at=pr), intent, withheld=pr.withheld)


async def post_review(ctx: Ctx, pr: PullRequest, review: Review) -> str | None:
    """Post the result, and return its link. If that fails, the run still completes with it, and is not ok."""
    comments = [Comment(f.file, f.line, _comment(f), f.end_line, f.replacement, f.id) for f in review.findings]
    try:
        posted = await ctx.github.review(pr, _body(review), comments)
    except StepError as error:
        await ctx.note(f"The review was not posted. {error.message} {error.hint or ''}".strip(), kind="failure")
        return None
    if posted.status == "moved":
        again = "Run the review again, which pays only for what has changed."
        await ctx.note(f"The review was not posted, since the pull request has a new head. {again}", kind="failure")
    elif posted.status == "denied":
        await ctx.note("The review was not posted, since that was not approved.", kind="risk")
    elif posted.status == "already":
        await ctx.note(f"Nothing was posted, since this commit has its review already: {posted.url}", kind="risk")
    return posted.url


def _body(review: Review) -> str:
    """It has no run id or other passing fact, so that the same findings give the same text."""
    skipped = [f"- {plain(each.file)}" for each in review.not_reviewed]
    more = [f"- and {len(skipped) - _MOST_NAMED:,} more"] * (len(skipped) > _MOST_NAMED)
    unverified = [f"- {plain(each.where)}: {plain(each.claim)}" for each in review.unverified]
    parts = [
        f"## {verdict(review)}",
        f"Weft's agents have reviewed {counted(len(review.reviewed), 'file')}.",
        *(["Not reviewed:", "\n".join([*skipped[:_MOST_NAMED], *more])] if skipped else []),
        *(["Found, but not verified:", "\n".join(unverified)] if unverified else []),
    ]
    return "\n\n".join(parts)


def _comment(finding: Confirmed) -> str:
    """The output of the test that proves it is left out, since it may show files of the reviewer's own."""
    how = "proved by a failing test" if finding.proof else "argued, not tested"
    also = ", ".join(f"{place.file}:{place.line}" for place in finding.also)
    parts = [
        f"**{plain(finding.headline)}** ({finding.severity}, {how})",
        plain(finding.claim),
        also and f"Also at {plain(also)}.",
        finding.fix and f"Fix: {plain(finding.fix)}",
    ]
    return paragraphs(*parts)

"""Reads a pull request, reviews it, and opens one. Each write first looks whether it has been made already."""

from __future__ import annotations

import re
from dataclasses import dataclass

from weft_engine.errors import StepError
from weft_engine.git.facts import current_branch
from weft_engine.git.store.object_store import ObjectStore
from weft_engine.git.wrapper import Git
from weft_engine.github.api import Api, Refused, Unanswered
from weft_engine.github.fetching import fetch
from weft_engine.github.remotes import Repository, find_repository
from weft_engine.github.text import Draft, marker_in
from weft_engine.util.json_data import JsonObject
from weft_engine.util.threads import to_completion
from weft_engine.values.github import Posted, PullRequest

_HUNK = re.compile(r"^@@ -\S+ \+(\d+)(?:,(\d+))? @@", re.MULTILINE)


@dataclass(frozen=True)
class EarlierReviews:
    """`settled` is the result to give if no review is to be posted. `raised` has the hashes of earlier comments."""

    settled: Posted | None
    raised: list[str]


@dataclass(frozen=True)
class Route:
    """Where a new pull request goes: from the branch `head`, as "owner:name", to the branch `base` of `repository`."""

    repository: str
    head: str
    base: str


@dataclass(frozen=True)
class Proposal:
    """A pull request to open, whose branch has `commit`."""

    route: Route
    commit: str | None
    title: str
    body: str
    draft: bool


async def read(api: Api, number: int, store: ObjectStore, run_id: str) -> PullRequest:
    """Read a pull request, and fetch its commits."""
    found = await api.get(f"pulls/{number}")
    head, listed = found["head"]["sha"], await api.pages(f"pulls/{number}/files")
    if (await api.get(f"pulls/{number}"))["head"]["sha"] != head:  # the files may be those of either head
        raise Unanswered("The pull request was pushed to while it was being read.")
    fetched = await to_completion(fetch, store, run_id, api.repository.remote, found["base"]["sha"], head)
    return PullRequest(
        number=number,
        url=f"{api.repository.site}/{api.repository}/pull/{number}",
        title=found["title"],
        body=found["body"] or "",
        head=head,
        from_fork=(found["head"]["repo"] or {}).get("id") != found["base"]["repo"]["id"],
        hunks={file["filename"]: _hunks(file.get("patch", "")) for file in listed},
        signed_in=api.token is not None,
        **vars(fetched),
    )


def _hunks(patch: str) -> list[tuple[int, int]]:
    return [(int(start), int(start) + int(size or 1) - 1) for start, size in _HUNK.findall(patch) if size != "0"]


async def earlier_reviews(api: Api, pr: PullRequest) -> EarlierReviews:
    """Find out whether this head has its review already, or is no longer the pull request's."""
    reviews = [review for review in await api.pages(f"pulls/{pr.number}/reviews") if marker_in(review["body"] or "")]
    marked = [(review, marker) for review in await own_posts(api, reviews) if (marker := marker_in(review["body"]))]
    if url := next((review["html_url"] for review, (commit, _) in marked if commit == pr.head), None):
        return EarlierReviews(Posted("already", url), [])
    if (await api.get(f"pulls/{pr.number}"))["head"]["sha"] != pr.head:
        return EarlierReviews(Posted("moved"), [])
    return EarlierReviews(None, sorted({name for _, (_, names) in marked for name in names}))


async def own_posts(api: Api, marked: list[JsonObject]) -> list[JsonObject]:
    """Keep the posts of the token's user and of apps. Anyone else may have copied a marker to keep Weft's away."""
    signed = [each for each in marked if each["user"]]
    login = await _login(api) if any(each["user"]["type"] != "Bot" for each in signed) else None
    return [each for each in signed if each["user"]["type"] == "Bot" or each["user"]["login"] == login]


async def _login(api: Api) -> str | None:
    try:
        return str((await api.get("/user"))["login"])
    except Refused as error:
        if error.status != 403:
            raise
        return None  # the token is an app's, as in GitHub Actions


async def review_settled(api: Api, pr: PullRequest) -> Posted | None:
    """Return why no review is to be posted, or `None`."""
    return (await earlier_reviews(api, pr)).settled


async def post_review(api: Api, pr: PullRequest, draft: Draft) -> Posted:
    """Post a review that neither approves nor asks for changes."""
    review = {"commit_id": pr.head, "event": "COMMENT", "body": draft.body, "comments": draft.comments}
    return Posted("posted", (await api.post(f"pulls/{pr.number}/reviews", review))["html_url"])


def route_of(git: Git, target: Repository, remote: str, branch: str, base: str | None) -> Route:
    """Work out where `branch` goes once it is pushed to `remote`. This blocks.

    Without `base`, that is the branch which is checked out, if `target` has it, and otherwise its default branch.
    """
    wanted = base or current_branch(git)
    listing = git.text("ls-remote", "--symref", "--", target.remote, "HEAD", f"refs/heads/{wanted}")
    if wanted == branch or f"\trefs/heads/{wanted}\n" not in listing:
        default = re.search(r"^ref: refs/heads/(\S+)\tHEAD", listing, re.MULTILINE)
        if base or not default or default[1] == branch:
            raise StepError(f"{target} has no other branch {wanted} to take a pull request.", "Name one as `base`.")
        wanted = default[1]
    return Route(target.address, f"{find_repository(git, remote=remote).owner}:{branch}", wanted)


async def already_opened(api: Api, proposal: Proposal) -> Posted | None:
    """Return the branch's open pull request, or one that had this very commit and has been closed since."""
    for found in await api.pages("pulls", head=proposal.route.head, state="all"):
        if found["state"] == "open" or found["head"]["sha"] == proposal.commit:
            return Posted("already", found["html_url"])
    return None


async def open_proposal(api: Api, proposal: Proposal) -> Posted:
    """Open a pull request."""
    fields = {"title": proposal.title, "body": proposal.body, "draft": proposal.draft}
    fields |= {"head": proposal.route.head, "base": proposal.route.base}
    return Posted("posted", (await api.post("pulls", fields))["html_url"])

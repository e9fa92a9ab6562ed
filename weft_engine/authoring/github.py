"""`ctx.github`."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import Any, TypeVar
from urllib.parse import unquote

from weft_engine.authoring.git_writes import Writing
from weft_engine.authoring.handle import Binding, awaited
from weft_engine.errors import StepError, UsageError, require_count, require_text
from weft_engine.git.wrapper import Git, require_ref
from weft_engine.git.writes import operations
from weft_engine.github import issues, pulls, text
from weft_engine.github.api import Api
from weft_engine.github.remotes import TOKEN_VARIABLES, parse_pull_request
from weft_engine.steps.github import GitHubRead, GitHubStep, GitHubWrite
from weft_engine.steps.reads import Observation
from weft_engine.util.json_data import plain, shorten
from weft_engine.util.schemas import schema_of
from weft_engine.values.github import Comment, Posted, PullRequest

T = TypeVar("T")

_LONGEST_TITLE = 256
_REMOTE_TIMEOUT = 60


class GitHubCalls(Writing):
    """Implements `ctx.github`."""

    def __init__(self, binding: Binding) -> None:
        super().__init__(binding)
        self._host.execution.journal.secrets.watch(TOKEN_VARIABLES)

    @awaited
    async def pull_request(self, pr: int | str, *, key: str | None = None) -> PullRequest:
        """Read the pull request with this number or link, and fetch its commits. No file, ref or index changes.

        Its repository must be one of the remotes. To run agents and tests on its files, use `ctx.scope(at=result)`.
        """
        (named, number), repo = parse_pull_request(pr), self._host.trees

        async def read(api: Api) -> PullRequest:
            return await pulls.read(api, number, await asyncio.to_thread(lambda: repo.store), repo.state.run_id)

        step = GitHubRead("pull_request", {"repository": named, "number": number}, PullRequest, repo, named, read)
        step.label = f"pull request {number}"
        return await self._request(step, key)

    @awaited
    async def review(
        self, pr: PullRequest, body: str, comments: Sequence[Comment] = (), *, key: str | None = None
    ) -> Posted:
        """Post one review of the pull request's head, after a `high` gate that shows all of it.

        A head gets only one, also after a crash or from another run. A comment on lines outside the diff goes into
        the body. The texts are Markdown, in which mentions and references to issues are disarmed.
        """
        if not isinstance(pr, PullRequest):
            raise UsageError(f"pr cannot be {pr!r:.80}.", "Pass what `await ctx.github.pull_request(...)` returned.")
        named, _ = parse_pull_request(pr.url)
        given = schema_of(list[Comment]).parse(self._masked(plain(comments, "comments")), "comments", exact=True)
        body, repo, about = self._masked(require_text("body", body)), self._host.trees, {"url": pr.url, "head": pr.head}
        look = GitHubStep("reviews", about, pulls.EarlierReviews, repo, named, partial(pulls.earlier_reviews, pr=pr))
        look.label = f"earlier reviews of {pr.url}"
        earlier = await self._request(look, key and f"{key}:earlier")
        if earlier.settled:
            return earlier.settled
        draft = text.compose(pr, body, given, earlier.raised)
        send = partial(pulls.post_review, pr=pr, draft=draft)
        step = GitHubWrite("review", about | asdict(draft), Posted, repo, named, send)
        step.label, step.settled = f"Post a review on {pr.url}", partial(pulls.review_settled, pr=pr)
        if not await self._approves(step.label, str(draft), key):
            return Posted("denied")
        return await self._request(step, key)

    @awaited
    async def open_pull_request(
        self,
        branch: str,
        *,
        title: str,
        body: str = "",
        base: str | None = None,
        draft: bool = False,
        remote: str = "origin",
        key: str | None = None,
    ) -> Posted:
        """Push `branch` to `remote` and open a pull request for it, each after a `high` gate. It opens only once.

        `base` is by default the branch that is checked out, if GitHub has it, and otherwise the default branch.
        """
        push, repo = operations.push(remote=remote, branch=require_text("branch", branch)), self._host.trees
        git, wanted = Git(self._host.places.root, timeout=_REMOTE_TIMEOUT), base and require_ref("base", base)
        title, body = self._title(title), self._body(body and require_text("body", body))

        async def find(api: Api) -> pulls.Route:
            return await asyncio.to_thread(pulls.route_of, git, api.repository, remote, branch, wanted)

        look = GitHubStep("route", {"remote": remote, "branch": branch, "base": base}, pulls.Route, repo, None, find)
        look.label = f"where {branch} goes"
        route = await self._request(look, key and f"{key}:route")
        try:
            await self._write(push, {"key": key and f"{key}:push"}, of=branch, repeatable=True)
        except StepError as error:
            if error.code != "denied":
                raise
            return Posted("denied")
        tip: Observation[str | None] = Observation("git.resolve", str | None, lambda: git.resolve(branch), branch)
        commit = await self._request(tip, key and f"{key}:commit")
        proposal = pulls.Proposal(route, commit, title, body, draft)
        send = partial(pulls.open_proposal, proposal=proposal)
        step = GitHubWrite("open_pull_request", asdict(proposal), Posted, repo, route.repository, send)
        step.label = f"Open a {'draft ' * draft}pull request on {route.repository}, from {route.head} to {route.base}"
        step.settled = partial(pulls.already_opened, proposal=proposal)
        if not await self._approves(step.label, f"{title}\n\n{body}".strip(), key):
            return Posted("denied")
        return await self._request(step, key)

    @awaited
    async def get(self, path: str, *, key: str | None = None) -> Any:
        """Read JSON from the repository's REST API, such as "issues/7" or "actions/runs?status=failure".

        A list comes one page at a time: add `per_page` and `page` to the query. Anyone may have written its texts.
        """
        parts = unquote(require_text("path", path).partition("?")[0]).split("/")
        if not parts[0] or ".." in parts or ":" in parts[0] or not path.isprintable():
            raise UsageError(f"path cannot be {path!r:.80}.", 'It counts from the repository, as in "issues/7".')
        step: GitHubRead[Any] = GitHubRead(
            "get", {"path": path}, Any, self._host.trees, None, lambda api: api.get(path)
        )
        step.label = shorten(f"GitHub's {path}", 100)
        return await self._request(step, key)

    @awaited
    async def open_issue(self, title: str, body: str, *, id: str | None = None, key: str | None = None) -> Posted:
        """Open an issue after a `high` gate, with mentions and references disarmed. A crash never opens two.

        It is "already" there if Weft has an open one with this `id` or, with no `id`, with this text.
        """
        return await self._post("open_issue", None, self._title(title), body, id, key)

    @awaited
    async def comment(self, number: int, body: str, *, id: str | None = None, key: str | None = None) -> Posted:
        """Comment on the issue or pull request `number`. It is gated, disarmed and sent once, as in `open_issue`."""
        return await self._post("comment", require_count("number", number, 1), None, body, id, key)

    async def _post(
        self, name: str, number: int | None, title: str | None, body: str, id: str | None, key: str | None
    ) -> Posted:
        identity = None if id is None else require_text("id", id)
        post, repo = issues.Post(number, title, self._body(require_text("body", body)), identity), self._host.trees
        began = repo.state.created["at"]
        find = partial(issues.destination, post=post, began=began)
        look = GitHubStep(
            "destination", {"number": number, "marker": post.marker}, issues.Destination, repo, None, find
        )
        look.label = f"earlier comments on #{number}" if number else "earlier issues"
        found = await self._request(look, key and f"{key}:earlier")
        if found.settled:
            return found.settled
        step = GitHubWrite(name, asdict(post), Posted, repo, found.repository, partial(issues.send, post=post))
        step.label = f"Comment on {found.repository}#{number}" if number else f"Open an issue on {found.repository}"
        step.settled = partial(issues.already_posted, post=post, began=began)
        if not await self._approves(step.label, f"{title or ''}\n\n{post.body}".strip(), key):
            return Posted("denied")
        return await self._request(step, key)

    def _title(self, title: str) -> str:
        return shorten(text.inert(" ".join(self._masked(require_text("title", title)).split())), _LONGEST_TITLE)

    def _body(self, body: str) -> str:
        return shorten(text.inert(self._masked(body)), text.LONGEST_BODY)

    async def _approves(self, action: str, detail: str, key: str | None) -> bool:
        return (await self._gate(action, "high", {"detail": detail, "key": key and f"{key}:gate"})).approved

    def _masked(self, value: T) -> T:
        """Take the run's secrets out, as the journal does of what a gate shows."""
        masked: T = self._host.execution.journal.secrets.scrub(value)
        return masked

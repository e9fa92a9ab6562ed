"""Opens an issue, and comments on an issue or a pull request. Each first looks whether it has been done already.

What Weft posts ends with a marker: an HTML comment with a hash, by which it knows its own text again.
"""

from __future__ import annotations

from dataclasses import dataclass

from weft_engine.github.api import Api
from weft_engine.github.pulls import own_posts
from weft_engine.util.durations import format_time
from weft_engine.util.json_data import digest
from weft_engine.values.github import Posted

# In seconds: how far this machine's clock may be ahead of GitHub's.
_CLOCK_SKEW = 3600


@dataclass(frozen=True)
class Post:
    """A comment on the issue `number`, or else a new issue with a `title`. `id` is the author's name for it."""

    number: int | None
    title: str | None
    body: str
    id: str | None

    @property
    def marker(self) -> str:
        """The last line of its text. It depends on `id` alone if there is one, and else on the text."""
        return f"<!-- weft {digest(self.id or [self.title, self.body])[:16]} -->"

    @property
    def path(self) -> str:
        """Where the API lists and takes posts like it."""
        return f"issues/{self.number}/comments" if self.number else "issues"


@dataclass(frozen=True)
class Destination:
    """The `repository` that would get a post, and what to answer if it is there already."""

    repository: str
    settled: Posted | None


async def destination(api: Api, post: Post, began: float) -> Destination:
    """Find out where a post goes, and whether it is needed. `began` is as for `already_posted`."""
    return Destination(api.repository.address, await already_posted(api, post, began))


async def already_posted(api: Api, post: Post, began: float) -> Posted | None:
    """Return the post if it is there. A closed issue counts only if it was opened since the run `began`.

    So a problem that comes back gets a new issue, but a crash does not cause a second one.
    """
    if post.number:
        listed = await api.pages(post.path)
    else:
        since = format_time(began - _CLOCK_SKEW)[:19] + "Z"
        listed = await api.pages(post.path, state="open")
        listed += [
            each for each in await api.pages(post.path, state="closed", since=since) if each["created_at"] >= since
        ]
    found = await own_posts(api, [each for each in listed if (each.get("body") or "").rstrip().endswith(post.marker)])
    return Posted("already", found[0]["html_url"]) if found else None


async def send(api: Api, post: Post) -> Posted:
    """Open the issue, or add the comment."""
    fields = {"body": f"{post.body}\n\n{post.marker}"} | ({} if post.number else {"title": post.title})
    return Posted("posted", (await api.post(post.path, fields))["html_url"])

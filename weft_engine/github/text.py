"""Composes what is posted: text that pings nobody and closes nothing, and a review that fits the diff."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NotRequired
from urllib.parse import quote

from typing_extensions import TypedDict

from weft_engine.util.json_data import digest, shorten
from weft_engine.util.markdown import block, inline, visible
from weft_engine.util.text import counted
from weft_engine.values.github import Comment, PullRequest

# GitHub takes 65,536 characters in a body. The rest is room for the marker.
LONGEST_BODY = 60_000
_MOST_INLINE = 50
_MOST_REMEMBERED = 400
_JOINER = "\u2060"  # it has no width, and breaks what GitHub would take for a name or a number
_ENTITY = re.compile(r"&(?=#|commat;|num;)")
_PINGS = re.compile(r"(?i)(?:(?<![a-z0-9])@(?=[\w&\\])|#(?=\\?\d)|\bGH\\?-(?=\d))")
_CLOSES = re.compile(r"(?i)(?<![a-z])(clos|fi|resolv)(?=(?:e[sd]?|x|xe[sd])[\W_]*(?:\S*#|GH-|https?://))")
_DELETION = "```suggestion\n```"
_MARKER = re.compile(r"<!-- weft review of ([0-9a-f]+):([0-9a-f ]*) -->\s*\Z")


class InlineComment(TypedDict):
    """One of a review's `comments`, as GitHub takes it."""

    path: str
    body: str
    line: int
    side: str
    start_line: NotRequired[int]
    start_side: NotRequired[str]


@dataclass(frozen=True)
class Draft:
    """A review exactly as it will be posted."""

    body: str
    comments: list[InlineComment]

    def __str__(self) -> str:
        def place(comment: InlineComment) -> str:
            first = f"{comment['start_line']}-" if "start_line" in comment else ""
            return f"{comment['path']}:{first}{comment['line']}"

        return "\n\n".join([self.body, *(f"--- On {place(each)} ---\n\n{each['body']}" for each in self.comments)])


def inert(markdown: str) -> str:
    """Return text that mentions nobody, and refers to no issue by its number or closes one.

    Fenced code is spared, except for closing keywords: those also act in the commit that a description becomes.
    """
    from markdown_it import MarkdownIt

    lines = _CLOSES.sub(rf"\1{_JOINER}", visible(markdown)).split("\n")
    fences = (token.map for token in MarkdownIt().parse("\n".join(lines)) if token.type == "fence" and not token.level)
    code = {number for span in fences if span for number in range(*span)}
    return "\n".join(
        line if number in code else _PINGS.sub(rf"\g<0>{_JOINER}", _ENTITY.sub(f"&{_JOINER}", line))
        for number, line in enumerate(lines)
    )


def marker_in(body: str) -> tuple[str, list[str]] | None:
    """If `body` ends like a review of Weft's, return its commit, and the hashes of its comments' ids."""
    found = _MARKER.search(body)
    return (found[1], found[2].split()) if found else None


def compose(pr: PullRequest, body: str, comments: Sequence[Comment], raised: Collection[str]) -> Draft:
    """Put each comment on its lines or, if the diff lacks them, in the body. `raised` is from earlier markers."""
    new = [comment for comment in comments if not comment.id or _hashed(comment.id) not in raised]
    parts, placed, told = [shorten(body, LONGEST_BODY // 2)], list[InlineComment](), []
    if len(new) < len(comments):
        parts.append(f"Left out, since an earlier review has said it: {counted(len(comments) - len(new), 'comment')}.")
    for comment in new:
        if len(placed) < _MOST_INLINE and (on_lines := _on_its_lines(pr, comment)):
            placed.append(on_lines)
        elif sum(map(len, parts)) + len(part := _in_the_body(pr, comment)) < LONGEST_BODY * 0.9:
            parts.append(part)
        else:
            continue
        told.append(comment)
    if len(told) < len(new):
        parts.append(f"Left out for lack of room: {counted(len(new) - len(told), 'comment')}.")
    ids = "".join(f" {_hashed(comment.id)}" for comment in told[:_MOST_REMEMBERED] if comment.id)
    text = shorten(inert("\n\n".join(parts)), LONGEST_BODY)
    return Draft(f"{text}\n\n<!-- weft review of {pr.head}:{ids} -->", placed)


def _on_its_lines(pr: PullRequest, comment: Comment) -> InlineComment | None:
    """GitHub refuses a whole review if one comment's lines are not all in one hunk, so it is cut down to fit."""
    start, end = comment.line, max(comment.line, comment.end_line or 0)
    for first, last in pr.hunks.get(comment.path, ()):
        if (first := max(first, start)) <= (last := min(last, end)):
            text = _text(comment, applicable=(first, last) == (start, end))
            placed = InlineComment(path=comment.path, body=text, line=last, side="RIGHT")
            if first < last:
                placed.update({"start_line": first, "start_side": "RIGHT"})
            return placed
    return None


def _in_the_body(pr: PullRequest, comment: Comment) -> str:
    link = f"{pr.url.rpartition('/pull/')[0]}/blob/{pr.head}/{quote(comment.path)}#L{comment.line}"
    name = re.sub(r"[\[\]]", r"\\\g<0>", inline(f"{comment.path}:{comment.line}"))
    return f"---\n\n[{name}]({link})\n\n{_text(comment, applicable=False)}"


def _text(comment: Comment, *, applicable: bool) -> str:
    """A comment with its suggestion. Only one that is `applicable` gets GitHub's button."""
    said, code = inert(shorten(comment.body, LONGEST_BODY // 4)), comment.suggestion
    if code is None or len(code) > LONGEST_BODY // 4:
        return said
    if applicable and visible(code) == code:
        return f"{said}\n\n{block(code, 'suggestion') if code else _DELETION}"
    lines = f"{comment.line} to {comment.end_line}" if (comment.end_line or 0) > comment.line else comment.line
    what = f"line{'s' * isinstance(lines, str)} {lines}"
    return f"{said}\n\n" + (f"Suggested for {what}:\n\n{block(code)}" if code else f"Suggested: delete {what}.")


def _hashed(identity: str) -> str:
    return digest(identity)[:8]

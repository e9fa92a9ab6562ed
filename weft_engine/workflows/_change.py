"""The change under review as one value, and reading it from the user's checkout."""

import re
from dataclasses import dataclass, field
from fnmatch import fnmatch
from functools import cached_property
from pathlib import PurePosixPath
from typing import NamedTuple

from weft_engine import Ctx, StepError, UsageError

from ._findings import NotReviewed, fingerprint, lines_of
from ._inputs import matching

# Nobody writes these by hand, and reading them costs more than all the rest.
GENERATED = ("*.lock", "*-lock.json", "*-lock.yaml", "go.sum", "*.min.js", "*.min.css", "*.map", "*.snap")
LARGEST_FILE = 400_000
MOST_COMMITS = 50
_HUNK = re.compile(r"@@ -\S+ \+(\d+)")


class Line(NamedTuple):
    """A line of a diff. `mark` is "+", "-", " ", or "@" where a hunk starts. `number` counts on the new side."""

    mark: str
    number: int
    text: str


@dataclass(frozen=True)
class FileChange:
    """One file of a change. `status` is git's letter. `content` is the new text, and `patch` what git's diff gave.

    A file with no `patch` is shown whole.
    """

    path: str
    status: str
    content: str
    patch: str = ""
    old_path: str | None = None

    @cached_property
    def lines(self) -> list[Line]:
        """The diff, line by line."""
        if not self.patch:
            return [Line("+", number, text) for number, text in enumerate(lines_of(self.content), 1)]
        lines: list[Line] = []
        number = None
        for text in lines_of(self.patch):
            if hunk := _HUNK.match(text):
                number = int(hunk[1])
                lines.append(Line("@", number, text.partition(" @@")[2]))
            elif text.startswith("diff --git "):
                number = None
            elif number is not None and not text.startswith("\\"):
                lines.append(Line(text[:1] or " ", number, text[1:]))
                number += not text.startswith("-")
        return lines

    @cached_property
    def changed(self) -> list[Line]:
        """The lines that were added or removed."""
        return [line for line in self.lines if line.mark in "+-"]

    @cached_property
    def digest(self) -> str:
        """A hash of all that a review of this file has seen of it."""
        return fingerprint(self.path, self.old_path, self.content, [(line.mark, line.text) for line in self.changed])


@dataclass(frozen=True)
class Change:
    """What is reviewed.

    `name` is what its reviews are remembered under, such as a branch. `base` is the commit that it is compared with,
    and `head` the commit that has it, or `None` for the working tree. `intent` is what its author says of it, such as
    commit messages. `whole` means that the files are reviewed as they are, and not for what has changed in them.
    `agents` is the context in which to run agents, so that the files that they open are those of `head`, all
    but those in `withheld`.
    """

    name: str
    base: str | None
    head: str | None
    files: list[FileChange]
    skipped: list[NotReviewed]
    agents: Ctx
    intent: list[str] = field(default_factory=list)
    whole: bool = False
    withheld: list[str] = field(default_factory=list)

    async def read(self, ctx: Ctx, path: str) -> str | None:
        """A file's text with the change made, or `None` if there is none. `path` may be an agent's mistake."""
        if own := next((file for file in self.files if file.path == path), None):
            return own.content
        try:
            return (await (ctx.git.file_at(self.head, path) if self.head else ctx.fs.read(path))).content
        except (StepError, UsageError):
            return None


async def local_change(ctx: Ctx, base: str | None, paths: list[str] | None) -> Change:
    """What differs from `base` in the working tree or, with `paths`, the files that match them."""
    branch, reading = ctx.run.branch or "HEAD", ctx.phase("Scope")
    if paths:
        if base:
            await ctx.note("`base` was not used: with `paths`, whole files are reviewed, and no diff.", kind="risk")
        files, skipped = await read_files(
            reading, None, None, [(path, "A", None) for path in await matching(reading, paths, "reviewed")]
        )
        return Change(f"{' '.join(sorted(paths))} on {branch}", None, None, files, skipped, ctx, whole=True)
    changes = await reading.git.changed_since(base)
    if changes.caveat and not changes.files:
        raise StepError(f"Nothing was reviewed. {changes.caveat}", "Name a ref as `base`, or files as `paths`.")
    if changes.caveat:
        await ctx.note(f"Only uncommitted work was reviewed. {changes.caveat}", kind="risk")
    files, skipped = await read_files(
        reading, changes.base, None, [(f.path, f.status, f.old_path) for f in changes.files]
    )
    intent = await intent_of(reading, changes.base, None) if changes.base and files else []
    return Change(branch, changes.base, None, files, skipped, ctx, intent)


async def intent_of(ctx: Ctx, base: str, head: str | None) -> list[str]:
    """The messages of the commits after `base`, oldest first."""
    commits = (await ctx.git.log(base, head, max=MOST_COMMITS)).commits
    return [f"{commit.subject}\n\n{commit.body}".strip() for commit in reversed(commits)]


async def read_files(
    ctx: Ctx, base: str | None, head: str | None, listed: list[tuple[str, str, str | None]]
) -> tuple[list[FileChange], list[NotReviewed]]:
    """Read each file, given by its path, status and former path. Return those to review, and the others."""

    async def read(path: str, status: str, old_path: str | None) -> FileChange | NotReviewed:
        try:
            found = await _read_file(ctx, base, head, path, status, old_path)
        except StepError as error:
            found = error.message
        return NotReviewed(file=path, reason=found) if isinstance(found, str) else found

    each = ctx.all(await ctx.parallel(listed, lambda file: read(*file)))
    return [f for f in each if isinstance(f, FileChange)], [f for f in each if isinstance(f, NotReviewed)]


async def _read_file(
    ctx: Ctx, base: str | None, head: str | None, path: str, status: str, old_path: str | None
) -> FileChange | str:
    """Return a file of `head` or the working tree, or the reason why no agent should be paid to read it."""
    if any(fnmatch(PurePosixPath(path).name, pattern) for pattern in GENERATED):
        return "it is generated"
    content = patch = ""
    if status != "D" and head:
        content = (await ctx.git.file_at(head, path)).content
        if len(content) > LARGEST_FILE:
            return _too_large(len(content.encode()))
    elif status != "D":
        stat = await ctx.fs.stat(path)
        if not stat.is_file:
            return "it is not a regular file"
        if (stat.size or 0) > LARGEST_FILE:
            return _too_large(stat.size or 0)
        content = (await ctx.fs.read(path)).content
    if base and status != "A":
        diff = await ctx.git.diff(base, head, paths=[f":(literal){name}" for name in (old_path, path) if name])
        if diff.denied:
            return "a deny rule covers it"
        patch = diff.patch
    if "\0" in content:
        return "it is binary"
    if status == "A" and not content.strip():
        return "it is empty"
    if status == "M" and patch and "\n@@ " not in patch:
        return "only its mode changed" if "\nold mode " in patch else "git shows no diff of it"
    return FileChange(path, status, content, patch, old_path)


def _too_large(size: int) -> str:
    return f"it has {size:,} bytes, more than the {LARGEST_FILE:,} that one reviewer is given"

"""The submodules of a run's own checkout.

Git leaves those of a linked worktree empty. Each that the user has checked out is cloned from the user's copy, so no
network is needed and nothing of the user's changes. A clone is deleted with its checkout.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from weft_engine.errors import UsageError
from weft_engine.git.store.trees import SUBMODULE
from weft_engine.git.wrapper import Git, git_directory, on_disk

# In a clone, the commit at which Weft last put it.
_PLACED = "refs/weft/placed"


@dataclass(frozen=True)
class _Link:
    """A submodule's `path` in its parent, the `commit` that the parent names, and git in the `user`'s copy of it."""

    path: str
    commit: str
    user: Git


def require_commits(root: Path, commit: str) -> None:
    """Raise `UsageError` if a submodule of the user's lacks the commit that `commit` names for it."""
    for link in _links(root, root, commit):
        if not link.user.resolve(link.commit):
            raise UsageError(
                f"on_branch needs the commit {link.commit[:12]} of the submodule {link.user.root}, which lacks it.",
                "Run `git submodule update --recursive` first.",
            )
        require_commits(link.user.root, link.commit)


def fill(root: Path, checkout: Path, commit: str) -> None:
    """Put the submodules of `checkout` at the commits that `commit` names. One that the run has moved stays."""
    for link in _links(root, checkout, commit):
        git = Git(on_disk(checkout, link.path))
        if not (git.root.is_dir() and link.user.resolve(link.commit)):  # a sparse checkout may leave it out
            continue
        if not any(git.root.iterdir()):
            git.run("clone", "--quiet", "--no-checkout", "--origin", "origin", "--", str(link.user.root), ".")
            url = link.user.line("config", "remote.origin.url", ok_codes=(0, 1))
            git.run("remote", *(["set-url", "--", "origin", url] if url else ["remove", "origin"]))
        elif not _where_placed(git):
            continue
        if not git.resolve(link.commit):
            git.run("fetch", "--quiet", "--no-recurse-submodules", "--", str(link.user.root), link.commit)
        git.run("read-tree", "-m", "-u", "--no-recurse-submodules", *filter(None, [git.resolve(_PLACED)]), link.commit)
        for ref in ("HEAD", _PLACED):
            git.run("update-ref", "--no-deref", ref, link.commit)
        fill(link.user.root, git.root, link.commit)


def unmoved(root: Path, checkout: Path) -> list[str]:
    """Return the submodules that are still where Weft put them, which after a merge may be behind their parent."""
    return [link.path for link in _links(root, checkout, "HEAD") if _where_placed(Git(on_disk(checkout, link.path)))]


def with_own_work(root: Path, checkout: Path) -> Iterator[str]:
    """Yield the submodules that have edits, or a commit that the user's copy lacks."""
    for link in _links(root, checkout, "HEAD"):
        git = Git(on_disk(checkout, link.path))
        if git_directory(git.root) and (
            git.run("status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=none")
            or not link.user.resolve(git.resolve("HEAD") or link.commit)
        ):
            yield link.path


def _where_placed(git: Git) -> bool:
    return bool(git_directory(git.root)) and git.resolve("HEAD") == git.resolve(_PLACED)


def _links(root: Path, checkout: Path, commit: str) -> Iterator[_Link]:
    """Yield each submodule of `commit` in `checkout` that the user has checked out under `root`."""
    if (root / ".gitmodules").exists():
        for row in Git(checkout).paths("ls-tree", "-r", "-d", "-z", commit):
            about, _, path = row.partition("\t")
            if about.startswith(SUBMODULE) and git_directory(on_disk(root, path)):
                yield _Link(path, about.split()[2], Git(on_disk(root, path)))

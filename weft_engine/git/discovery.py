"""Finds the repository around a directory, and a run's working tree after its repository was moved or copied.

A stored path is only a hint. A working tree is accepted only if its `.git` leads into the repository that holds the
record of the run or schedule.
"""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from weft_engine.config.places import Places, state_directory
from weft_engine.errors import UsageError
from weft_engine.git.wrapper import Git, GitError, git_directory
from weft_engine.util.json_data import digest, printable

# The name of the main working tree, as opposed to a linked worktree.
MAIN = ""
_LINK = "/.weft/runs"
_MOVED = "moved-worktrees"


def locate(directory: Path) -> Places:
    """Return the project root and Weft's home for `directory`.

    The home is inside git's own directory, where `git clean -x` cannot delete runs and a clone cannot bring any in.
    Outside a repository, it is in the user's state directory.
    """
    directory = directory.resolve()
    try:
        output = Git(directory).run("rev-parse", "--path-format=absolute", "--show-toplevel", "--git-common-dir")
    except GitError as error:
        if "not a git repository" not in error.message:
            raise UsageError(f"Weft cannot work in {directory}: {error.message}") from None
        return Places(directory, state_directory() / "projects" / digest(os.fsencode(directory).hex()))
    root, common = (Path(os.fsdecode(line)) for line in output.splitlines())
    folder = directory.relative_to(root).as_posix() if root in directory.parents else ""
    return Places(root, common / "weft", folder=printable(folder))


def link_runs(places: Places) -> None:
    """Create `.weft/runs`, a link to the runs that git ignores. It is for people: Weft never reads through it."""
    link = places.root / _LINK.lstrip("/")
    if not (places.root / ".git").exists() or os.path.lexists(link) or link.parent.is_symlink():
        return
    exclude = places.home.parent / "info" / "exclude"
    with suppress(OSError):  # a read-only checkout goes without the link
        exclude.parent.mkdir(exist_ok=True)
        with exclude.open("a+b") as file:
            file.seek(0)
            if _LINK.encode() not in file.read().splitlines():
                file.write(f"\n{_LINK}\n".encode())
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(os.path.relpath(places.runs, link.parent))


@dataclass(frozen=True)
class RecordedCheckout:
    """A working tree as a run or a schedule recorded it.

    `name` is git's name for a linked worktree, or `MAIN` for the main one. Records from 0.1 have no `name`, and its
    schedules have no `home`.
    """

    root: str
    home: str | None
    name: str | None


def checkout_name(root: Path) -> str:
    """Return git's name for the linked worktree at `root`, or `MAIN` if it is not a linked one."""
    directory = git_directory(root)
    return directory.name if directory and (directory / "commondir").exists() else MAIN


def note_if_moved(here: Places) -> None:
    """If this linked worktree was moved with `mv`, leave a link to its new place in Weft's home.

    Git does not notice such a move. The link lets a background process find the worktree when it wakes a run.
    """
    if name := checkout_name(here.root):
        link, registered = here.home / _MOVED / name, _registered(here.home.parent / "worktrees" / name)
        if registered and not registered.exists() and here.home.exists():
            link.parent.mkdir(exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(here.root)


def find_checkout(here: Places, recorded: RecordedCheckout, subject: str) -> Places:
    """Return where the recorded working tree is now, or raise `UsageError` if it cannot be found.

    `here` is the caller's own checkout. `subject` names the run or schedule in the error.
    """
    root, common = Path(recorded.root), here.home.parent
    same_home = recorded.home in (None, printable(str(here.home)))
    if not (common / "HEAD").exists():  # not a repository: the runs of a plain directory are stored by its path
        if not same_home or root.is_dir():
            return Places(root, here.home) if same_home else here
        raise UsageError(f"{subject} works in {root}, which is gone.", "Restore that directory.")
    name = _guess_name(recorded, common) if recorded.name is None else recorded.name
    if name is not None:
        wanted = (common if name == MAIN else common / "worktrees" / name).resolve()
        candidates = [root, here.root, _registered(wanted) if name else common.parent]
        with suppress(OSError):
            candidates.append((here.home / _MOVED / name).readlink())
        if recorded.home:  # for a submodule, or a folder of worktrees that was moved as a whole
            candidates.append(Path(os.path.normpath(here.home / os.path.relpath(root, recorded.home))))
        for candidate in filter(None, candidates):
            if git_directory(candidate) == wanted:
                return Places(candidate, here.home)
    if root.is_dir():
        raise UsageError(
            f"{subject} works in {root}, which is no longer a working tree of this repository.",
            "If the repository was moved, run `git worktree repair` in it. A copy has no linked worktrees.",
        )
    raise UsageError(
        f"{subject} works in {root}, which is gone.", "Restore it. If it was moved, run `git worktree repair` in it."
    )


def _guess_name(recorded: RecordedCheckout, common: Path) -> str | None:
    """Work out the worktree's name for a record from 0.1, which stored none. Return None if that is not possible."""
    root = Path(recorded.root)
    if recorded.home and Path(recorded.home).parent == root / ".git":
        return MAIN
    if directory := git_directory(root):
        return directory.name if directory.parent.name == "worktrees" else MAIN
    if linked := [entry.name for entry in common.glob("worktrees/*") if _registered(entry) == root]:
        return linked[0]
    return MAIN if recorded.home and "modules" in Path(recorded.home).parts else None


def _registered(directory: Path) -> Path | None:
    """Return where git believes a linked worktree is, given its folder under `.git/worktrees`."""
    with suppress(OSError):
        return (directory / os.fsdecode((directory / "gitdir").read_bytes().rstrip(b"\r\n"))).resolve().parent
    return None

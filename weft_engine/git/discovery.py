"""Finding the repository around a directory, and the working tree of a run after its repository was moved or copied.

A stored path is only a hint. A working tree counts if its `.git` leads into the repository that holds the record.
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

_LINK = "/.weft/runs"


def locate(directory: Path) -> Places:
    """Runs live in git's own directory: `git clean -x` cannot reach them there, nor a clone plant one."""
    directory = directory.resolve()
    try:
        output = Git(directory).run("rev-parse", "--path-format=absolute", "--show-toplevel", "--git-common-dir")
    except GitError as error:
        if "not a git repository" not in error.message:
            raise UsageError(f"Weft cannot work in {directory}: {error.message}") from None
        return Places(directory, state_directory() / "projects" / digest(os.fsencode(directory).hex()))
    root, common = (Path(os.fsdecode(line)) for line in output.splitlines())
    return Places(root, common / "weft")


def link_runs(places: Places) -> None:
    """Offer the runs at `.weft/runs`, unseen by git. Weft itself never reads through this link."""
    link = places.root / _LINK.lstrip("/")
    if not (places.root / ".git").exists() or os.path.lexists(link) or link.parent.is_symlink():
        return
    exclude = places.home.parent / "info" / "exclude"
    with suppress(OSError):  # a read-only checkout does without
        exclude.parent.mkdir(exist_ok=True)
        with exclude.open("a+b") as file:
            file.seek(0)
            if _LINK.encode() not in file.read().splitlines():
                file.write(f"\n{_LINK}\n".encode())
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(os.path.relpath(places.runs, link.parent))


MAIN = ""

_MOVED = "moved-worktrees"


@dataclass(frozen=True)
class RecordedCheckout:
    """A working tree as it was recorded.

    `name` is git's name for a linked worktree, or `MAIN`. Records from 0.1 have no `name`, and its schedules no `home`.
    """

    root: str
    home: str | None
    name: str | None


def checkout_name(root: Path) -> str:
    directory = git_directory(root)
    return directory.name if directory and (directory / "commondir").exists() else MAIN


def note_if_moved(here: Places) -> None:
    """Git does not notice `mv` on a linked worktree. This leaves a link, by which a waker can find it."""
    if name := checkout_name(here.root):
        link, registered = here.home / _MOVED / name, _registered(here.home.parent / "worktrees" / name)
        if registered and not registered.exists() and here.home.exists():
            link.parent.mkdir(exist_ok=True)
            link.unlink(missing_ok=True)
            link.symlink_to(here.root)


def find_checkout(here: Places, recorded: RecordedCheckout, subject: str) -> Places:
    """`here` is where the caller stands. `subject` names the run or schedule in the error."""
    root, common = Path(recorded.root), here.home.parent
    same_home = recorded.home in (None, printable(str(here.home)))
    if not (common / "HEAD").exists():  # a plain directory, whose runs are kept by its path
        if not same_home or root.is_dir():
            return Places(root, here.home) if same_home else here
        raise UsageError(f"{subject} works in {root}, which is gone.", "Restore that directory.")
    name = _guess_name(recorded, common) if recorded.name is None else recorded.name
    if name is not None:
        wanted = (common if name == MAIN else common / "worktrees" / name).resolve()
        candidates = [root, here.root, _registered(wanted) if name else common.parent]
        with suppress(OSError):
            candidates.append((here.home / _MOVED / name).readlink())
        if recorded.home:  # a submodule, or a folder of worktrees that has moved as a whole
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
    root = Path(recorded.root)
    if recorded.home and Path(recorded.home).parent == root / ".git":
        return MAIN
    if directory := git_directory(root):
        return directory.name if directory.parent.name == "worktrees" else MAIN
    if linked := [entry.name for entry in common.glob("worktrees/*") if _registered(entry) == root]:
        return linked[0]
    return MAIN if recorded.home and "modules" in Path(recorded.home).parts else None


def _registered(directory: Path) -> Path | None:
    """Where git believes a linked worktree to be."""
    with suppress(OSError):
        return (directory / os.fsdecode((directory / "gitdir").read_bytes().rstrip(b"\r\n"))).resolve().parent
    return None

"""Denied files that git or Weft still holds, and what a sandbox must hide so that an agent cannot print them.

Hiding the file itself is not enough. `git show` and `git log -p` print it from git's objects, and so does a plain
`git diff`, to which a hidden file looks emptied. A pack file cannot be hidden in part, so all the objects are hidden.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from weft_engine.config.deny_rules import DenyRules
from weft_engine.config.places import RUN_CHECKOUTS, all_worktrees, run_folder
from weft_engine.errors import StepError
from weft_engine.git.discovery import locate
from weft_engine.git.paths import is_directory
from weft_engine.git.store.object_files import as_lines, loose_file
from weft_engine.git.store.object_store import ObjectStore
from weft_engine.git.wrapper import Git
from weft_engine.util.json_data import printable

_SEARCH_SECONDS = 60
# The agents of a fan-out start together, and share one search.
_SEARCHING = threading.Lock()


@dataclass(frozen=True)
class HiddenHistory:
    """The `folders` that hold git's objects, and the `reason` for hiding them."""

    folders: list[Path]
    reason: str

    @property
    def briefing(self) -> str:
        """The text that tells an agent that git's history is hidden from it."""
        return f"Git does not work in your shell, because {self.reason}. Read the files themselves."

    @property
    def caveat(self) -> str:
        """The sentence that tells the user that git's history was hidden from an agent."""
        return (
            f"Agents could not use git in their shells, because {self.reason}. "
            "Narrow the deny rule if it covers more than secrets. A file that was never committed can go in .gitignore."
        )


def wefts_copies(denied: DenyRules, spared: Collection[Path] = ()) -> list[Path]:
    """Return what to hide of Weft's worktrees, snapshots and runs, since denied files may be there. It blocks.

    Other steps fill their worktrees while this agent works. So their folder is hidden whole, and the sandbox has to
    open the agent's own again. What it cannot open again goes in `spared`.
    """
    if not (runs := journals(denied)):
        return []
    home, worktrees = runs.parent, all_worktrees().resolve()
    worktrees.mkdir(mode=0o700, parents=True, exist_ok=True)
    if own := run_folder(denied.project):  # the pool lies beside the runs' own checkouts, and may not exist yet
        (worktrees / own.parent.name.removesuffix(RUN_CHECKOUTS)).mkdir(mode=0o700, exist_ok=True)
    # Git in a worktree needs Weft's other objects.
    stored = [home / "raw.git"] if denied.copy == denied.project else _snapshotted(denied, home)
    return [path.resolve() for path in (*_without(worktrees, set(spared)), runs, *stored) if path.exists()]


def journals(denied: DenyRules) -> Path | None:
    """Return the folder of the repository's runs, if what their steps have read or printed may be denied. It blocks."""
    return locate(denied.project).runs if _pathspecs(denied) and (denied.project / ".git").exists() else None


def _without(folder: Path, needed: set[Path]) -> Iterator[Path]:
    """Yield the fewest folders that cover `folder`, but none of the paths in `needed`."""
    if not any(path.is_relative_to(folder) for path in needed):
        yield folder
    elif folder not in needed:
        for inner in sorted(filter(is_directory, folder.iterdir())):
            yield from _without(inner, needed)


def hidden_history(denied: DenyRules) -> HiddenHistory | None:
    """Return the folders of git objects to hide from an agent, if it could read a denied file through git.

    Return None if git holds no denied file, in the index or in any commit. It blocks.
    """
    if not ((pathspecs := _pathspecs(denied)) and (denied.project / ".git").exists()):
        return None
    git = Git(denied.project)
    # A worktree's index also has the files that are untracked in the user's checkout.
    tracked = Git(denied.copy).fields("ls-files", "-z", "--recurse-submodules", "--", *pathspecs)
    if not (path := _first_denied(denied, tracked)):
        with _SEARCHING:
            added = _ever_added(denied.project, pathspecs, git.run("rev-parse", "--all"))
        if added is None:
            return HiddenHistory(_object_folders(denied), "git's history could not be searched for denied files")
        path = _first_denied(denied, added)
    return (
        HiddenHistory(_object_folders(denied), f"git could print the denied file {printable(path)}") if path else None
    )


def _pathspecs(denied: DenyRules) -> tuple[str, ...]:
    return tuple(f":(glob,icase){glob}{below}" for glob in denied.globs_in_project("Read") for below in ("", "/**"))


def _snapshotted(denied: DenyRules, home: Path) -> list[Path]:
    """Return the object files in Weft's store that hold a denied file, as it was in any snapshot.

    Content that only Weft has is never packed. A file that was untracked at the time may since be ignored or gone.
    """
    store = ObjectStore.open(denied.project, home)
    trees = {*store.pins.roots(), *(file.name for file in store.objects.kept.glob("*"))}
    walk = ("rev-list", "--objects", "--no-walk", "--ignore-missing", "--missing=allow-any", "--stdin")
    listed = store.raw().run(*walk, "--", *_pathspecs(denied), stdin=as_lines(trees))
    rows = (row.partition(" ") for row in os.fsdecode(listed).splitlines())
    names = {name for name, _, path in rows if path and denied.against("Read", path)}
    if names:  # an open file may have the same content
        names.difference_update(Git(denied.copy).text("ls-tree", "-rt", "HEAD").split())
    return [Path(loose_file(store.objects.own, name)) for name in sorted(names)]


def _first_denied(denied: DenyRules, paths: list[str]) -> str | None:
    return next((path for path in paths if denied.against("Read", path)), None)


@lru_cache(maxsize=4)
def _ever_added(project: Path, pathspecs: tuple[str, ...], tips: bytes) -> list[str] | None:
    """Return the paths that match `pathspecs` and that any commit has added, or None if git could not tell.

    `tips`, the commits of all refs, is only the key of the cache: the search is repeated when they move.
    """
    everywhere = ("--all", "--reflog", "--full-history", "--root", "--diff-merges=first-parent")
    names = ("--format=", "--name-only", "-z", "--no-renames", "--diff-filter=A")
    git = Git(project, timeout=_SEARCH_SECONDS).with_env(GIT_NO_LAZY_FETCH="1")
    try:
        return git.fields("log", *everywhere, *names, "--", *pathspecs)
    except StepError:
        return None


def _object_folders(denied: DenyRules) -> list[Path]:
    """Return the folders that hold the project's git objects.

    Those are the repository's own, those of its submodules, of LFS and of Weft's snapshots, and all that these borrow
    from.
    """
    common = Git(denied.project).common_directory()
    folders = [common / name for name in ("objects", "modules", "lfs", "weft/raw.git")]
    for folder in folders:  # it grows
        if (alternates := folder / "info" / "alternates").is_file():
            borrowed = ((folder / os.fsdecode(line)).resolve() for line in alternates.read_bytes().splitlines())
            folders += [each for each in borrowed if each not in folders]
    return sorted({folder.resolve() for folder in folders if folder.is_dir()})

"""Finding the files that git ignores in the user's checkout, which each worktree gets a copy of.

Paths here count from the top of the checkout, and are spelled as the OS gives them.
"""

from __future__ import annotations

import math
import os
import stat
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from weft_engine.git.paths import open_up, parents
from weft_engine.git.store.trees import SUBMODULE
from weft_engine.git.wrapper import Git, native
from weft_engine.util.worktree_variables import ENVIRONMENT_MARK

Entries: TypeAlias = dict[str, os.stat_result]
"""Files, links and folders by path. A folder comes before what is in it."""

PACKAGES = "node_modules"
# Tools such as Cargo put this in a folder that they can fill again.
CACHE_MARK = "CACHEDIR.TAG"
# For each worktree, apart from installed packages. Clones take no space, so with them only the number counts.
MOST_BYTES = 2**30
MOST_ENTRIES = 100_000

# Caches that are of no use at another path, and the assistants' own settings, which may hold keys.
_NEVER = frozenset(("__pycache__", ".mypy_cache", ".ruff_cache", ".pytest_cache", ".weft", ".claude", ".codex"))


@dataclass(frozen=True)
class Listing:
    """The ignored files of the user's checkout that a worktree gets copies of.

    `roots` are the outermost ignored paths, and `entries` has the status of everything at or below them. The roots in
    `too_large`, and the virtual `environments`, are in neither.
    """

    roots: list[str] = field(default_factory=list)
    entries: Entries = field(default_factory=dict)
    too_large: list[str] = field(default_factory=list)
    environments: list[str] = field(default_factory=list)
    began_ns: int = field(default_factory=time.time_ns)


def list_ignored(checkout: Path, pool: Path, *, clones: bool) -> Listing:
    """List the ignored files of `checkout` that a worktree in the folder `pool` should get copies of.

    If they exceed the size limit, the largest are left out. With `clones`, copies take no space, so only the number of
    files is limited.
    """
    listing, home = Listing(), Path.home().resolve()
    if checkout == home:  # a repository of dotfiles ignores everything that its user has
        return listing
    if all(entry.name == ".git" or entry.name in _NEVER for entry in checkout.iterdir()):  # as on a worker
        return listing
    room = math.inf if clones else MOST_BYTES
    sized: list[tuple[float, str, Entries]] = []
    for root in _ignored_roots(checkout):
        place = checkout / root
        if not _NEVER.isdisjoint(root.split("/")) or pool.is_relative_to(place) or home.is_relative_to(place):
            continue
        if os.path.lexists(place / ENVIRONMENT_MARK):
            listing.environments.append(root)
        else:
            size, entries = _measured(checkout, root, room)
            sized.append((size, root, entries))
    for size, root, entries in sorted(sized, key=lambda each: each[:2]):
        if size > room or size == math.inf:
            listing.too_large.append(root)
        elif entries:
            room -= size
            listing.roots.append(root)
            listing.entries.update(entries)
    return listing


def walk(top: Path, roots: Iterable[str], *, portable: bool = False) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the path and status of each file and folder at or below `roots`, which are relative to `top`.

    With `portable`, leave out what would not work in another place, such as a virtual environment. Without it, `top`
    must be a worktree, since unreadable folders are made readable. Links are not followed, except, with `portable`, a
    root that is a folder of packages.
    """
    prefix, folders = f"{top}/", []
    for root in roots:
        with suppress(OSError):
            # People link node_modules to another checkout or disk. A worktree must not write through that.
            status = os.stat(prefix + root, follow_symlinks=portable and is_packages(root))  # noqa: PTH116
            if stat.S_ISDIR(status.st_mode):
                folders.append((root, status))
            else:
                yield root, status
    while folders:
        folder, status = folders.pop()
        if not portable and ~status.st_mode & stat.S_IRWXU:
            open_up(prefix + folder)
        found = _children(prefix + folder)
        if portable and _is_tied_to_its_place(prefix + folder, found):
            continue
        yield folder, status
        for name, status in found.items():
            if not stat.S_ISDIR(status.st_mode):
                yield f"{folder}/{name}", status
            elif not (portable and name in _NEVER):
                folders.append((f"{folder}/{name}", status))


def is_packages(path: str) -> bool:
    """Whether the path names a folder of installed packages."""
    return path.rpartition("/")[2] == PACKAGES


def _children(folder: str) -> Entries:
    """Return the status of each entry in `folder`, by name. The result is empty if it is unreadable or gone.

    Looking names up from the open folder saves a third of the time.
    """
    found: Entries = {}
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for name in os.listdir(descriptor):  # noqa: PTH208
                try:
                    found[name] = os.lstat(name, dir_fd=descriptor)
                except FileNotFoundError:
                    continue
        finally:
            os.close(descriptor)
    return found


def _is_tied_to_its_place(folder: str, names: Collection[str]) -> bool:
    """Return whether `folder`, whose entries are `names`, is a Python environment or a linked git worktree.

    A copy of an environment would import the checkout's code. One of a linked worktree would share its index.
    """
    if ENVIRONMENT_MARK in names or "conda-meta" in names:
        return True
    return ".git" in names and Path(folder, ".git").is_file()


def _measured(checkout: Path, root: str, room: float) -> tuple[float, Entries]:
    """Return the bytes that a copy of `root` takes, and its entries.

    If it exceeds `room` bytes or has too many entries, return infinity and no entries. Packages are shared, so they
    count as nothing.
    """
    found = walk(checkout, [root], portable=True)
    if is_packages(root):
        return 0, dict(found)
    size, entries = 0, {}
    for path, status in found:
        size += status.st_size
        entries[path] = status
        if size > room or len(entries) > MOST_ENTRIES:
            return math.inf, {}
    return size, entries


def _ignored_roots(repository: Path) -> list[str]:
    """Return the outermost paths that git ignores in `repository` and in its submodules.

    Git also names a folder that is not ignored itself but holds nothing else. Only what it holds is a root.

    A virtual environment is one root, although its own `.gitignore` or a rule such as `lib/` names only its content.
    """
    git = Git(repository)
    listed = git.paths("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    paths = [native(path).removesuffix("/") for path in listed]
    above = {parent for path in paths for parent in parents(path)}
    environments = {path for path in above if os.path.lexists(repository / path / ENVIRONMENT_MARK)}
    roots = [path for path in paths if path not in above and environments.isdisjoint(parents(path))]
    roots += sorted(environments)
    if (repository / ".gitmodules").is_file():
        rows = git.paths("ls-files", "-z", "--stage")
        for module in (native(row.partition("\t")[2]) for row in rows if row.startswith(SUBMODULE)):
            if os.path.lexists(repository / module / ".git"):
                roots += [f"{module}/{root}" for root in _ignored_roots(repository / module)]
    return roots

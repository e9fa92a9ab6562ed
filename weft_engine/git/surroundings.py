"""Gives a copy of the checkout the files that lie around the checkout, so that a path such as `../lib` works there too.

A copy of `~/code/app` lies at `code/app` within a folder of its own. That folder has a link to every other entry of
`~`, and its `code` has one to every other entry of `~/code`.
"""

from __future__ import annotations

import os
import re
import stat
from contextlib import suppress
from pathlib import Path

from weft_engine.config.places import origin_of
from weft_engine.git.paths import is_directory, remove
from weft_engine.git.store.trees import LINK
from weft_engine.git.wrapper import Git, on_disk

# Git and the assistants search upwards for these, and would take them for the copy's own.
_NEVER = frozenset((".git", ".weft", ".claude", ".codex", ".agents", ".mcp.json", "CLAUDE.md", "CLAUDE.local.md"))


def place_within(checkout: Path) -> Path:
    """Return the relative path at which a copy of `checkout` should lie in its own folder.

    It is the checkout's path from the home directory, or else from the outermost folder that is not shared like `/tmp`.
    """
    origin, home = origin_of(checkout), Path.home().resolve()
    top = origin.parent
    while top not in (home, top.parent) and not (_is_shared(top) or _is_shared(top.parent)):
        top = top.parent
    return origin.relative_to(top)


def surround(checkout: Path, folder: Path, place: Path) -> None:
    """Make the folders that lead from `folder` to `place`, and fill each with links to the checkout's neighbours.

    Whatever else they hold is removed. After a move of the checkout, `place` may have other names than its path has.
    """
    origin = origin_of(checkout)
    originals = [origin, *origin.parents]
    for depth, name in enumerate(place.parts, 1):
        if not is_directory(folder):
            remove(folder)
            folder.mkdir(mode=0o700)
        if (height := len(place.parts) - depth) < len(originals):
            original = originals[height]
            _set_links(folder, _neighbours(original) | {original.name: name}, name)
        folder /= name


def link_neighbours(checkout: Path, folder: Path, copy: Path) -> None:
    """Add links to the checkout's neighbours to each folder from `folder` down to `copy`. Nothing is removed."""
    inner_first = (path for path in (copy, *copy.parents) if folder in path.parents)
    for original, inner in zip((checkout, *checkout.parents), inner_first, strict=False):
        for name, target in (_neighbours(original) | {original.name: inner.name}).items():
            with suppress(FileExistsError):
                (inner.parent / name).symlink_to(target)


def unlink_neighbours(folder: Path, copy: Path) -> None:
    """Undo `link_neighbours`, and remove the folders that it leaves empty. What a command has put there stays."""
    for around in (path for path in copy.parents if path.is_relative_to(folder)):
        with suppress(OSError):
            for link in filter(Path.is_symlink, list(around.iterdir())):
                link.unlink()
            around.rmdir()


def _neighbours(path: Path) -> dict[str, str]:
    """Return the path of each other entry in the folder of `path`, by name.

    A shared folder holds all sorts of things. Of those, a checkout gets only the user's own that it refers to.
    """
    with suppress(OSError):
        entries = [each for each in path.parent.iterdir() if each.name not in _NEVER and each != path]
        if entries and _is_shared(path.parent):
            named = _names_referred_to(path) if (path / ".git").exists() else set()
            entries = [each for each in entries if each.name in named and each.lstat().st_uid == os.getuid()]
        return {each.name: str(each) for each in entries}
    return {}


def _names_referred_to(checkout: Path) -> set[str]:
    """Return each name that follows `../` in the checkout's tracked files and links."""
    git = Git(checkout)
    texts = [os.fsdecode(git.run("grep", "-Ih", "--no-color", "-F", "../", ok_codes=(0, 1)))]
    rows = git.paths("ls-files", "-z", "--stage")
    links = (on_disk(checkout, row.partition("\t")[2]) for row in rows if row.startswith(LINK))
    texts += [str(link.readlink()) for link in links if link.is_symlink()]
    return set(re.findall(r"\.\./(\w[\w.@+-]*)", "\n".join(texts)))


def _set_links(folder: Path, targets: dict[str, str], spared: str) -> None:
    missing = {name: target for name, target in targets.items() if name and name != spared}
    with os.scandir(folder) as listing:
        entries = [entry for entry in listing if entry.name != spared]
    for entry in entries:
        if entry.is_symlink() and os.readlink(entry) == missing.get(entry.name):  # noqa: PTH115
            del missing[entry.name]
        else:
            remove(Path(entry))
    for name, target in missing.items():
        (folder / name).symlink_to(target)


def _is_shared(folder: Path) -> bool:
    return bool(folder.stat().st_mode & stat.S_ISVTX)

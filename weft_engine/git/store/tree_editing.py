"""Edits a git tree by rewriting only the directories above the changed files.

Git's own way goes through an index of the whole tree, which costs as much for one file as for all.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from typing import TypeAlias

from weft_engine.git.store.objects import object_id
from weft_engine.git.wrapper import MOST_PATHSPECS, Git, pathspec, spell
from weft_engine.util.threads import both

_DIRECTORY = b"040000"

_Listing: TypeAlias = dict[bytes, tuple[bytes, bytes]]
"""The mode and id of each name in a directory."""


def graft(
    git: Git, algorithm: str, tree: str, gone: Collection[bytes], staged: Callable[[], bytes]
) -> tuple[str, list[bytes]]:
    """Remove the files `gone` from `tree`, then add those that `staged` lists, as `ls-files -z --stage` does.

    The added paths must be among `gone`. Return the new tree's id, and the tree objects that the caller must write.
    """
    listings, rows = both(lambda: _read(git, tree, _directories(gone)), staged)
    added = {path: (mode, name) for (mode, name, _), path in _rows(rows)}
    for path in gone:
        parent, _, name = path.rpartition(b"/")
        if name in listings[parent] and listings[parent][name][0] != _DIRECTORY:
            del listings[parent][name]

    objects = []

    def save(listing: _Listing) -> bytes:
        objects.append(content := _encode(listing))
        return object_id(algorithm, "tree", content).encode()

    for path, entry in added.items():
        parent, _, name = path.rpartition(b"/")
        listings[parent][name] = entry
    for path in sorted(listings.keys() - added.keys() - {b""}, reverse=True):  # children before parents
        parent, _, name = path.rpartition(b"/")
        if listings[path]:
            listings[parent][name] = (_DIRECTORY, save(listings[path]))
        elif name in listings[parent] and listings[parent][name][0] == _DIRECTORY:
            del listings[parent][name]
    return save(listings[b""]).decode(), objects


def _directories(paths: Iterable[bytes]) -> set[bytes]:
    found = {b""}
    for path in paths:
        while (path := path.rpartition(b"/")[0]) not in found:
            found.add(path)
    return found


def _read(git: Git, tree: str, directories: set[bytes]) -> dict[bytes, _Listing]:
    named = ["--", *(f"{pathspec(spell(path))}/" for path in directories)]
    output = git.run("ls-tree", "-z", "-t", tree, *(named if len(directories) <= MOST_PATHSPECS else ["-r"]))
    listings: dict[bytes, _Listing] = {path: {} for path in directories}
    for (mode, _, entry), path in _rows(output):
        parent, _, name = path.rpartition(b"/")
        if parent in listings:
            listings[parent][name] = (mode, entry)
    return listings


def _rows(output: bytes) -> Iterable[tuple[list[bytes], bytes]]:
    for row in output.split(b"\0")[:-1]:
        about, path = row.split(b"\t", 1)
        yield about.split(), path


def _encode(listing: _Listing) -> bytes:
    """Encode a directory as a git tree object. Git sorts a subdirectory as if its name ended in a slash."""
    names = sorted(listing, key=lambda name: name + b"/" if listing[name][0] == _DIRECTORY else name)
    rows = ((listing[name][0].lstrip(b"0"), name, bytes.fromhex(listing[name][1].decode())) for name in names)
    return b"".join(b"%b %b\0%b" % row for row in rows)

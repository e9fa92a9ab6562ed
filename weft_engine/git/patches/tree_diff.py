"""Weft's patch format: the difference between two trees, as self-contained bytes.

The bytes are a format line, a line of JSON, the readable diff, and every old and new file in full. A plain diff is not
enough, because merging needs the old files, which a fresh clone may never have had.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Literal, TypedDict

from weft_engine.errors import JournalError
from weft_engine.git.store.object_store import Change, ObjectStore, parse_changes
from weft_engine.git.store.trees import blob
from weft_engine.git.wrapper import PLAIN_DIFF, as_text, spell
from weft_engine.util.json_data import Json
from weft_engine.util.masking import Mask
from weft_engine.util.threads import both

_FORMAT = b"weft-patch 1"
SEALED = b"weft-sealed-patch 1\n"


class SealedHeader(TypedDict):
    """The JSON line of a sealed patch, which `secrets.py` writes.

    `shown` is the length of the copy for display. `sha256` is the hash of the original patch, and `object` its id in
    the store. `masks` says where the secrets were taken out.
    """

    shown: int
    sha256: str
    object: str
    masks: list[Mask]


@dataclass(frozen=True)
class FileStats:
    """How a patch changes one file: added, modified, deleted or renamed, and by how many lines."""

    path: str
    status: Literal["A", "M", "D", "R"]
    old_path: str | None
    insertions: int
    deletions: int
    binary: bool


@dataclass(frozen=True)
class TreeDiff:
    """A patch that turns the tree `base` into `tree`.

    `diff` is the readable diff, and `contents` has the old and new files by id. Only `data` needs storing:
    `TreeDiff.parse` rebuilds the rest from it.
    """

    base: str
    tree: str
    changes: tuple[Change, ...]
    stats: tuple[FileStats, ...]
    diff: str = field(repr=False)
    contents: dict[str, bytes] = field(repr=False, compare=False)
    data: bytes = field(repr=False)

    @classmethod
    def parse(cls, data: bytes) -> TreeDiff:
        """Rebuild a patch from its stored bytes.

        For a sealed patch (one stored without its secrets), the result can only be displayed. To apply one, use
        `unseal` in `secrets.py`.
        """
        try:
            if data.startswith(SEALED):
                return cls.parse(sealed_parts(data)[1])
            label, line, body = data.split(b"\n", 2)
            header = json.loads(line)
            position, contents = header["diff"], {}
            for name, size in header["blobs"].items():
                contents[name] = body[position : position + size]
                position += size
            if label == _FORMAT and position == len(body):
                changes = tuple(Change(**change) for change in header["changes"])
                stats = tuple(FileStats(**row) for row in header["stats"])
                diff = as_text(body[: header["diff"]])
                return cls(header["base"], header["tree"], changes, stats, diff, contents, data)
        except (ValueError, KeyError, TypeError):
            pass
        raise JournalError("A stored patch is damaged, or was written by a newer Weft.", "Upgrade Weft.")

    def for_readers(self, scrub: Callable[[Json], Json]) -> bytes:
        """Encode a copy for display: the names, counts and diff after `scrub`, without the files' contents."""
        changes = [Change(scrub(c.path), c.old, c.new, scrub(c.old_path)) for c in self.changes]
        stats = [replace(row, path=scrub(row.path), old_path=scrub(row.old_path)) for row in self.stats]
        return _encode(self.base, self.tree, changes, stats, scrub(self.diff).encode(), {})

    def without(self, paths: Collection[str]) -> TreeDiff:
        """Return the patch less its changes to `paths`. If that leaves any out, the result has no `tree`."""
        left_out = set(paths)
        if left_out.isdisjoint(self.files):
            return self
        rows = zip(self.changes, self.stats, file_sections(self.diff), strict=True)
        kept = [row for row in rows if row[0].path not in left_out]
        changes = [change for change, _, _ in kept]
        diff = "".join(f"{line}\n" for _, _, lines in kept for line in lines).encode()
        contents = {blob(e): self.contents[blob(e)] for change in changes for e in (change.old, change.new) if e}
        return TreeDiff.parse(_encode(self.base, "", changes, (stats for _, stats, _ in kept), diff, contents))

    @property
    def files(self) -> list[str]:
        """Every path touched, with both ends of a rename."""
        return sorted(paths_of(self.changes))

    @property
    def insertions(self) -> int:
        return sum(row.insertions for row in self.stats)

    @property
    def deletions(self) -> int:
        return sum(row.deletions for row in self.stats)


def paths_of(changes: Iterable[Change]) -> set[str]:
    """Return every path that the changes touch, with both ends of a rename."""
    return {path for change in changes for path in (change.path, change.old_path) if path}


def file_sections(diff: str) -> list[list[str]]:
    """Split a patch's readable diff into each file's lines. A file that becomes a link has two headings, both alike."""
    sections: list[list[str]] = []
    for line in diff.removesuffix("\n").split("\n") if diff else ():
        if line.startswith("diff --git ") and not (sections and sections[-1][0] == line):
            sections.append([])
        sections[-1].append(line)
    return sections


def sealed_parts(data: bytes) -> tuple[SealedHeader, bytes, bytes]:
    """Split a sealed patch into its header, the copy for display, and the whole patch with secrets masked."""
    line, body = data.removeprefix(SEALED).split(b"\n", 1)
    header: SealedHeader = json.loads(line)
    header["masks"] = [Mask(*mask) for mask in header["masks"]]
    return header, body[: header["shown"]], body[header["shown"] :]


def diff_in(data: bytes) -> str:
    """Return the readable diff in a stored patch."""
    return TreeDiff.parse(data).diff


def between(store: ObjectStore, base: str, tree: str) -> TreeDiff:
    """Return the patch that turns the tree `base` into `tree`, with renames detected."""

    def files() -> dict[str, bytes]:
        changed = store.changes(base, tree)
        return store.read(blob(entry) for change in changed for entry in (change.old, change.new) if entry)

    if base == tree:
        return TreeDiff.parse(_encode(base, tree, [], (), b"", {}))
    compare = ("diff-tree", "-r", "-z", "--raw", "--numstat", "--patch", *PLAIN_DIFF, base, tree)
    output, read = both(lambda: store.raw().run(*compare), files)
    listing, _, diff = output.partition(b"\0\0")
    fields = spell(listing).split("\0")
    changes = parse_changes(fields)
    counts = fields[sum(3 if change.old_path else 2 for change in changes) :]
    contents = {blob(e): read[blob(e)] for change in changes for e in (change.old, change.new) if e}
    return TreeDiff.parse(_encode(base, tree, changes, _stats(changes, counts), diff, contents))


def _encode(
    base: str, tree: str, changes: list[Change], stats: Iterable[FileStats], diff: bytes, contents: dict[str, bytes]
) -> bytes:
    header = {
        "base": base,
        "tree": tree,
        "changes": [asdict(change) for change in changes],
        "stats": [asdict(row) for row in stats],
        "diff": len(diff),
        "blobs": {name: len(content) for name, content in contents.items()},
    }
    return b"".join([_FORMAT, b"\n", json.dumps(header).encode(), b"\n", diff, *contents.values()])


def unpack(store: ObjectStore, patches: Iterable[TreeDiff]) -> None:
    """Write the patches' files to the store, which may never have had them or may have deleted them since."""
    contents = {name: content for patch in patches for name, content in patch.contents.items()}
    if store.write(list(contents.values())) != list(contents):
        raise JournalError("A stored patch is damaged: its files do not match their hashes.", "Discard it.")


def _stats(changes: list[Change], numstat: list[str]) -> Iterable[FileStats]:
    fields = iter(numstat)
    for change in changes:
        added, removed, _ = next(fields).split("\t", 2)
        status: Literal["A", "M", "D", "R"] = "A" if not change.old else "M" if change.new else "D"
        if change.old_path:
            status = "R"
            next(fields), next(fields)  # a rename's two names follow its counts
        binary = added == "-"
        counts = (0, 0) if binary else (int(added), int(removed))
        yield FileStats(change.path, status, change.old_path, *counts, binary)

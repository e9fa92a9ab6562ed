"""A patch as numbered, coloured rows, a part at a time."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

from markupsafe import Markup, escape

from weft_engine.errors import WeftError
from weft_engine.service.replies import takes_files
from weft_engine.service.run_details import FileStats, QueuedRequest, RunDetails, TreeDiff, file_sections
from weft_engine.util.json_data import JsonObject
from weft_engine.util.markdown import visible
from weft_mcp.web.markup import coloured

_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")
_TELLING = ("old mode", "new mode", "Binary files")
_USUAL_MODES = ("new file mode 100644", "deleted file mode 100644")
_KINDS = {"+": "ins", "-": "del", " ": "same"}
# What a file's heading takes of a part's room.
_HEADING = 5
_LONGEST_LINE = 10_000


PART = 1500

_LEAST = 40


@dataclass(frozen=True, slots=True)
class Row:
    """One line of a diff, with its numbers on each side. `kind` is "ins", "del", "same", "hunk" or "note"."""

    kind: str
    text: str
    old: int | None = None
    new: int | None = None


@dataclass(frozen=True)
class FilePart:
    """The rows of one file in a part. `continued` says that an earlier part has its first rows."""

    stats: FileStats
    rows: list[Row]
    continued: bool


@dataclass(frozen=True)
class DiffPart:
    """One part of a diff. `next` is where the following part starts, if there is one, and `size` its own rows."""

    files: list[FilePart]
    next: int | None
    size: int


def diff_part(patch: TreeDiff, start: int, room: int) -> DiffPart:
    """About `room` rows of a patch, from the row `start` on."""
    files: list[FilePart] = []
    place, end = 0, start + room
    for stats, lines in zip(patch.stats, file_sections(patch.diff), strict=True):
        if place >= end:
            return DiffPart(files, end, room)
        rows = list(_rows(lines))
        first, last = max(0, start - place), end - place
        if first < len(rows) or not first:
            files.append(FilePart(stats, _coloured(rows[first:last], stats.path), first > 0))
        if last < len(rows):
            return DiffPart(files, end, room)
        place += len(rows) + _HEADING
    return DiffPart(files, None, max(0, place - start))


def _rows(lines: list[str]) -> Iterator[Row]:
    old = new = 0
    in_hunk = False
    for line in lines:
        if hunk := _HUNK.match(line):
            old, new, in_hunk = int(hunk[1]), int(hunk[2]), True
            yield Row("hunk", line)
        elif in_hunk and (kind := _KINDS.get(line[:1])):
            yield Row(kind, line[1 : 1 + _LONGEST_LINE], None if kind == "ins" else old, None if kind == "del" else new)
            if (rest := len(line) - 1 - _LONGEST_LINE) > 0:
                yield Row("note", f"That line has {rest:,} more characters. `weft report --section patch` has them.")
            old, new = old + (kind != "ins"), new + (kind != "del")
        elif line.startswith("diff --git "):
            in_hunk = False
        elif line.startswith(("\\", *_TELLING, "new file mode", "deleted file mode")) and line not in _USUAL_MODES:
            yield Row("note", line)


def _coloured(rows: list[Row], path: str) -> list[Row]:
    """Colour the rows. Each side of a hunk is lexed as one text, so that a string or comment can span lines."""
    done = []
    for _, group in groupby(rows, lambda row: row.kind == "hunk"):
        hunk = list(group)
        texts: dict[int, Markup] = {}
        for side in ("del", "ins"):
            if any(row.kind == side for row in hunk):
                own = {index: row.text for index, row in enumerate(hunk) if row.kind in (side, "same")}
                lines = [visible(text.removesuffix("\r")) for text in own.values()]
                texts.update(zip(own, coloured(lines, path), strict=True))
        for index, row in enumerate(hunk):
            text = texts[index] if index in texts else escape(visible(row.text.removesuffix("\r")))
            changed_ending = row.kind != "same" and row.text.endswith("\r")  # which may be all that differs
            done.append(replace(row, text=text + Markup('<span class="c">␍</span>') if changed_ending else text))
    return done


class PatchPreviews:
    """The first part of each patch on one page. They share its room: each takes at most half of what is left."""

    def __init__(self) -> None:
        self._room = PART

    def patch(self, details: RunDetails, ref: str) -> JsonObject:
        """A patch's counts and its first part, or why it cannot be read."""
        try:
            patch = details.patch(ref)
        except WeftError as error:
            return {"error": str(error)}
        part = diff_part(patch, 0, max(self._room // 2, _LEAST))
        self._room -= part.size
        counts = {"files": len(patch.stats), "insertions": patch.insertions, "deletions": patch.deletions}
        return counts | {"stats": patch.stats, "part": part, "url": f"/runs/{details.root_id}/diffs/{ref}"}

    def card(self, details: RunDetails, request: QueuedRequest) -> JsonObject:
        """A request, with each of its patches ready to be shown."""
        patches: list[JsonObject] = [
            {**shown, "diff": self.patch(details, details.ref_of(shown))} for shown in request.get("patches", ())
        ]
        choices = {
            row.path: f"{row.old_path} → {row.path}" if row.old_path else row.path
            for shown in patches
            for row in shown["diff"].get("stats", ())
            if takes_files(request)
        }
        return {**request, "patches": patches, "choices": [[path, visible(name)] for path, name in choices.items()]}

"""What a reset leaves beside a worktree's index, to spare the capture and the next reset some work.

Notes name the index's stamp, so those that outlive a crash or a rebuilt index are ignored.
"""

from __future__ import annotations

import json
import os
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from weft_engine.workspace.sweeping import Outline, stamp


@dataclass(frozen=True)
class Notes:
    """The index holds `tree`, and `outline` is from a sweep that spared `keep`."""

    tree: str
    keep: list[str]
    outline: Outline

    @classmethod
    def load(cls, index: Path) -> Notes | None:
        with suppress(FileNotFoundError, ValueError):
            line, names = index.with_suffix(".notes").read_bytes().split(b"\n", 1)
            index_stamp, checksum, tree, keep, tidy = json.loads(line)
            if (index_stamp, checksum) == (stamp(index.stat()), zlib.crc32(names)):
                return cls(tree, keep, Outline(os.fsdecode(names).split("\0") if names else [], tidy))
        return None

    def save(self, index: Path) -> None:
        names = os.fsencode("\0".join(self.outline.known))
        line = json.dumps([stamp(index.stat()), zlib.crc32(names), self.tree, self.keep, self.outline.tidy])
        # Torn notes fail to load, so they need no rename, for which ext4 would flush them.
        file = index.with_suffix(".notes")
        file.unlink(missing_ok=True)
        file.write_bytes(line.encode() + b"\n" + names)

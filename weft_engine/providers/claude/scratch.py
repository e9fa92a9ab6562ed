"""Gives each Claude writer a `$TMPDIR` of its own.

Claude Code has one folder for all of a user's sessions, and its sandbox lets each of them write there. Writers that
work side by side would overwrite each other's temporary files, and could change those of the user's chats.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from weft_engine.errors import HaltError
from weft_engine.git.paths import remove
from weft_engine.util.json_data import digest

_VARIABLE = "CLAUDE_CODE_TMPDIR"
# How the names begin that Claude Code keeps there itself. An idle process still needs them.
_ITS_OWN = ("-", "claude-", "bash-edit-diff", "plugin-tool-staging")


class Scratch:
    """The folder for the temporary files of the writers in `worktree`, which has one writer at a time.

    It goes by the worktree so that the next writer there can use the same process. `variables` are Claude Code's.
    """

    def __init__(self, worktree: str, variables: Mapping[str, str]) -> None:
        # It must be short. If a socket's path would not fit in it, Claude Code goes back to the common folder.
        self._root = Path(variables.get(_VARIABLE) or "/tmp", f"weft-tmp-{digest(ascii(worktree))[:12]}")
        self._session_file = self._root / "session"
        self.variables = {_VARIABLE: str(self._root)}

    def prepare(self, session: str | None) -> None:
        """Make the folder, and empty it unless the conversation `session` was the last to use it. This blocks."""
        self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self._root.lstat().st_uid != os.getuid():
            raise HaltError(
                f"{self._root} belongs to another user.", f"Set {_VARIABLE} to a folder of yours, then resume the run."
            )
        if self._session_file.exists() and self._session_file.read_text() == session:
            return
        for path in self._root.glob(f"claude-{os.getuid()}/*"):
            if not path.name.startswith(_ITS_OWN):
                remove(path)

    def keep_for(self, session: str) -> None:
        """Note whose files these are, so that it finds them again after a pause or a crash."""
        self._session_file.write_text(session)

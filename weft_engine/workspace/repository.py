"""Finding the repository around a directory, and with it the place for its runs."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from weft_engine.config.places import Places, state_directory
from weft_engine.values.errors import UsageError
from weft_engine.values.wire import digest
from weft_engine.workspace.git import Git, GitError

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

"""Starting Weft's own processes, and keeping what they need out of the user's commands."""

from __future__ import annotations

import os
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

# Set to one value in a runner and all that it starts, so that the reaper can find strays.
MARK = "WEFT_RUNNER"

_HASH_SEED = "PYTHONHASHSEED"
_USERS_HASH_SEED = "WEFT_USERS_HASH_SEED"


def for_workflow_process() -> dict[str, str]:
    """With a fixed hash seed, or iterating a set of strings would differ on replay."""
    return {**os.environ, _USERS_HASH_SEED: os.environ.get(_HASH_SEED, ""), _HASH_SEED: "0"}


def restore_hash_seed() -> None:
    """Undo `for_workflow_process` for this process's children."""
    os.environ.pop(_HASH_SEED, None)
    if seed := os.environ.pop(_USERS_HASH_SEED, ""):
        os.environ[_HASH_SEED] = seed


def leave_own_virtualenv(project: Path) -> None:
    """Take the environment that Weft is installed in off PATH, unless it is the project's own."""
    prefix = Path(sys.prefix).resolve()
    if sys.prefix == sys.base_prefix or prefix.is_relative_to(project.resolve()):
        return
    entries = os.environ.get("PATH", os.defpath).split(os.pathsep)
    kept = [entry for entry in entries if Path(entry).resolve() != prefix / "bin"]
    os.environ["PATH"] = os.pathsep.join(kept) or os.defpath
    if Path(os.environ.get("VIRTUAL_ENV", "/")).resolve() == prefix:
        del os.environ["VIRTUAL_ENV"]


def own_module(name: str, *arguments: object) -> list[str]:
    """The argv that runs one of Weft's modules. `-P` keeps the project's files off its import path."""
    return [sys.executable, "-P", "-m", name, *map(str, arguments)]


def start_detached(
    argv: Sequence[str], env: Mapping[str, str], log: IO[bytes] | None = None, keep: Sequence[int] = ()
) -> int:
    """Start a process that outlives this one, and that no reaper above takes for a stray."""
    process = subprocess.Popen(
        argv,
        stdin=subprocess.DEVNULL,
        stdout=log or subprocess.DEVNULL,
        stderr=subprocess.STDOUT,
        env={name: value for name, value in env.items() if name != MARK},
        pass_fds=keep,
        start_new_session=True,
    )
    threading.Thread(target=process.wait, daemon=True).start()  # or it would linger as a zombie
    return process.pid

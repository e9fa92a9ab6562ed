"""Starting Weft's own processes, and the environment variables that they and the user's commands get."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from weft_engine.util.variables import environ, inherited

# A runner sets this variable to a random value. All that it starts inherits it, so the reaper can find them.
MARK = "WEFT_RUNNER"
# The same for one step. See `families`.
STEP_MARK = "WEFT_STEP"
# Where the git processes of one command report to, and the name of that socket. See `workspace.activity`.
GIT_TRACE, GIT_TRACE_SOCKET = "GIT_TRACE2_EVENT", "weft-git"
# An option that Python ignores. It marks a process that is meant to outlive its parent, and so must not be ended.
DETACHED = "-Xweft-detached"

_HASH_SEED = "PYTHONHASHSEED"
_USERS_HASH_SEED = "WEFT_USERS_HASH_SEED"


def for_workflow_process() -> dict[str, str]:
    """The environment for a process that runs workflow code. A fixed hash seed makes sets iterate alike on replay."""
    return {**inherited(), _USERS_HASH_SEED: os.environ.get(_HASH_SEED, ""), _HASH_SEED: "0"}


def restore_hash_seed() -> None:
    """Undo `for_workflow_process` for this process's children."""
    os.environ.pop(_HASH_SEED, None)
    if seed := os.environ.pop(_USERS_HASH_SEED, ""):
        os.environ[_HASH_SEED] = seed


def without_marks(variables: Mapping[str, str]) -> dict[str, str]:
    """`variables` without those that tie a process to a runner or a step."""
    traced = variables.get(GIT_TRACE, "").endswith(f"/{GIT_TRACE_SOCKET}")
    marks = (MARK, STEP_MARK, *[GIT_TRACE] * traced)
    return {name: value for name, value in variables.items() if name not in marks}


def with_own_marks(variables: Mapping[str, str]) -> dict[str, str]:
    """Return `variables` with this process's values for those that tie a process to a runner or a step."""
    return without_marks(variables) | {name: os.environ[name] for name in (MARK, STEP_MARK) if name in os.environ}


def replace_environment(variables: Mapping[str, str]) -> None:
    """Make `variables` the whole of `os.environ`. Only a process that serves one run or schedule may do this."""
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)


@contextmanager
def wrapper_script(program: Path) -> Iterator[Path | None]:
    """Give a script that runs `program` without the variables that this process has and the current run does not.

    It is needed because a vendor's SDK can add variables for its binary, but cannot remove any. If there are no such
    variables, this gives `None`.
    """
    if not (unwanted := sorted(os.environ.keys() - environ.keys())):
        yield None
        return
    with tempfile.TemporaryDirectory(prefix="weft-") as directory:
        script = Path(directory, program.name)
        argv = ["/usr/bin/env", *(part for name in unwanted for part in ("-u", name)), str(program)]
        script.write_bytes(os.fsencode(f'#!/bin/sh\nexec {shlex.join(argv)} "$@"\n'))
        script.chmod(0o700)
        yield script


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


def installation() -> list[str]:
    """Files that must exist for `own_module` to work. `uvx` may delete them while Weft is still running."""
    return [sys.executable, __file__]


def installed(files: Sequence[str]) -> bool:
    """Whether the files of an `installation` still exist."""
    return all(map(os.path.exists, files))


def start_detached(
    argv: Sequence[str],
    env: Mapping[str, str],
    log: IO[bytes] | None = None,
    keep: Sequence[int] = (),
    cwd: Path | None = None,
) -> int:
    """Start a Python process that outlives this one and that no reaper ends, and return its id.

    Its output goes to `log`, if given. It inherits the descriptors in `keep`.
    """
    process = subprocess.Popen(
        [argv[0], DETACHED, *argv[1:]],
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=log or subprocess.DEVNULL,
        stderr=subprocess.STDOUT,
        env=without_marks(env),
        pass_fds=keep,
        start_new_session=True,
    )
    threading.Thread(target=process.wait, daemon=True).start()  # or it would linger as a zombie
    return process.pid

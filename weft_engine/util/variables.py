"""The environment variables of the current run. Engine code reads `environ` from here, and not from `os`.

A runner has one run, and makes that run's variables its own. A program that uses Weft as a library may have several
runs, and its `os.environ` is not Weft's to change, so there each run's variables are in a context variable.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

# Git sets these for a hook, an alias or `rebase --exec`, and with them every git would act on that one repository or
# index. They are those of `git rev-parse --local-env-vars`, less the `-c` settings, which git passes on to other
# repositories too, and two more that belong to the command under way.
GIT_LOCAL = frozenset(
    {
        "GIT_ALTERNATE_OBJECT_DIRECTORIES",
        "GIT_COMMON_DIR",
        "GIT_CONFIG",
        "GIT_DIR",
        "GIT_GRAFT_FILE",
        "GIT_IMPLICIT_WORK_TREE",
        "GIT_INDEX_FILE",
        "GIT_INTERNAL_SUPER_PREFIX",
        "GIT_NO_REPLACE_OBJECTS",
        "GIT_OBJECT_DIRECTORY",
        "GIT_PREFIX",
        "GIT_QUARANTINE_PATH",
        "GIT_REFLOG_ACTION",
        "GIT_REPLACE_REF_BASE",
        "GIT_SHALLOW_FILE",
        "GIT_WORK_TREE",
    }
)
# In a run that a commit's hook started, the index that holds what is being committed.
COMMIT_INDEX = "WEFT_COMMIT_INDEX"

_OF_RUN: ContextVar[Mapping[str, str]] = ContextVar("variables", default=os.environ)


class _Environ(Mapping[str, str]):
    def __getitem__(self, name: str) -> str:
        if name in GIT_LOCAL:
            raise KeyError(name)
        return _OF_RUN.get()[name]

    def __iter__(self) -> Iterator[str]:
        return (name for name in _OF_RUN.get() if name not in GIT_LOCAL)

    def __len__(self) -> int:
        return sum(1 for _ in self)


environ: Mapping[str, str] = _Environ()


def inherited() -> dict[str, str]:
    """Return the variables for a run that starts in this process: its own, without those that tie git to one
    repository.
    """
    variables = {name: value for name, value in os.environ.items() if name not in GIT_LOCAL}
    if index := os.environ.get("GIT_INDEX_FILE"):
        variables[COMMIT_INDEX] = os.path.abspath(index)  # noqa: PTH100
        variables.pop("GIT_AUTHOR_DATE", None)  # of the user's commit, and not of the run's
    return variables


def trusted_path(variables: Mapping[str, str] = environ) -> str:
    """Return the PATH of `variables` without its relative entries, which would lead into a project or a worktree."""
    entries = variables.get("PATH", os.defpath).split(os.pathsep)
    return os.pathsep.join(entry for entry in entries if entry.startswith("/"))


@contextmanager
def using(variables: Mapping[str, str]) -> Iterator[None]:
    """Set `environ` for this block, and for the tasks and callbacks that it starts."""
    token = _OF_RUN.set(variables)
    try:
        yield
    finally:
        _OF_RUN.reset(token)

"""The repositories that a worker builds from the store, one for each project, and the executor that uses them.

Such a repository has no commits and no files of its own. It holds the trees that jobs have named, and a pool of
worktrees. With no checkout to copy installed packages from, each worktree installs its own from the lock files.
"""

from __future__ import annotations

import asyncio
import itertools
import json
import os
import shlex
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

from weft_engine.config.places import Places
from weft_engine.config.sandbox import Sandbox
from weft_engine.errors import StepError
from weft_engine.git.paths import remove
from weft_engine.git.store.object_store import ObjectStore
from weft_engine.git.wrapper import Git, native
from weft_engine.jobs.local import Confinement, LocalExecutor
from weft_engine.jobs.specs import CommandJob, WorktreeSpec
from weft_engine.jobs.workspace import LocalWorkspace
from weft_engine.util.disk import replace_file
from weft_engine.util.json_data import digest
from weft_engine.util.threads import to_completion
from weft_engine.util.worktree_variables import text_of
from weft_engine.values.results import CommandResult
from weft_engine.workers.connections import Store, persist
from weft_engine.workers.trees import fetch_tree
from weft_engine.worktrees.ownership import worktree_folder
from weft_engine.worktrees.pool import Pool

_PIP = "python3 -m venv .venv && .venv/bin/python -m pip install -q -r requirements.txt"
# For each language, the lock files in order of preference, each with the command that installs from it.
_INSTALLS = (
    {
        "pnpm-lock.yaml": "pnpm install --no-frozen-lockfile --config.confirm-modules-purge=false",
        "yarn.lock": "yarn install",
        "bun.lock": "bun install --no-save",
        "package-lock.json": "npm install --no-save --no-audit --no-fund",
    },
    {
        "uv.lock": "uv sync --frozen",
        "poetry.lock": "POETRY_VIRTUALENVS_IN_PROJECT=true poetry install",
        "requirements.txt": _PIP,
    },
    {"Cargo.lock": "cargo fetch"},
    {"go.sum": "go mod download"},
)
# Lock files in these top-level folders are not the project's own.
_ASIDE = frozenset({"doc", "docs", "example", "examples", "test", "tests", "testdata", "vendor", "third_party"})
# Each use has slots of its own, from this number on. A worktree would otherwise lose its installed packages: a reader
# installs none, and a command with no sandbox cannot trust those that a patch's code could reach.
_FIRST_SLOT = {"confined": 0, "unconfined": 1000, "reader": 2000}
_UNUSED_FOR = 14 * 24 * 3600
_KEPT = (".venv", "node_modules")


class WorkerRepository:
    """The repository for one project in `folder`, which is made if need be. Creating an instance blocks."""

    def __init__(self, folder: Path, algorithm: str) -> None:
        self.places = _places(folder)
        root = self.places.root
        root.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o1700)  # marked as shared, so that worktrees get no links to what lies around it
        Git(root).run("init", "-q", "--template=", f"--object-format={algorithm}")
        self.objects = ObjectStore.open(root, self.places.home)
        self.pool = Pool(self.objects, worktree_folder(self.places))
        for worktree in self.pool.held(""):  # of a worker that was killed
            worktree.release()
        self._folder = folder
        self._fetching = asyncio.Lock()
        self._setups: dict[str, tuple[str, ...] | None] = {}
        self._taken: set[int] = set()

    async def fetch(self, store: Store, project: str, spec: WorktreeSpec) -> WorktreeSpec:
        """Get the trees of `spec` from the store, and return it as it applies here."""
        os.utime(self._folder)
        async with self._fetching:
            for tree in filter(None, [spec.tree, spec.earlier_tree]):
                await persist(partial(fetch_tree, store, f"{project}/trees", tree, self.objects))
            if not spec.setup and spec.tree not in self._setups:
                self._setups[spec.tree] = await to_completion(self._install_command, spec.tree)
        if not spec.setup and (setup := self._setups[spec.tree]):
            spec = replace(spec, setup=setup, keep=tuple(dict.fromkeys([*spec.keep, *_KEPT])))
        return replace(spec, installed_for=spec.tree)

    @contextmanager
    def place(self, use: Literal["confined", "unconfined", "reader"], session: str | None = None) -> Iterator[str]:
        """Reserve a slot of the pool for the block, and yield a `preferred_path` that leads to it.

        It is the one in which the conversation `session` was held, if that is free.
        """
        numbers: Iterator[int] = itertools.count(_FIRST_SLOT[use])
        if session and (note := self._session_note(session)).exists():
            numbers = itertools.chain([int(note.read_text())], numbers)
        number = next(each for each in numbers if each not in self._taken)
        self._taken.add(number)
        try:
            yield str(self.pool.directory / str(number))
        finally:
            self._taken.remove(number)

    def remember(self, session: str, place: str) -> None:
        """Note that the conversation `session` is held in the slot that `place` gave."""
        (note := self._session_note(session)).parent.mkdir(exist_ok=True)
        replace_file(note, Path(place).name.encode(), durable=False)

    def has_held(self, session: str, place: str) -> bool:
        """Return whether the conversation `session` was held in that slot. A vendor ties it to its directory."""
        return text_of(self._session_note(session)) == Path(place).name

    def set_deny_rules(self, rules: tuple[str, ...]) -> None:
        """Make the user's `rules` the project's only settings. A patch can have changed those in a worktree."""
        file, content = self.places.root / ".claude" / "settings.json", json.dumps({"permissions": {"deny": rules}})
        if text_of(file) != content:
            file.parent.mkdir(exist_ok=True)
            replace_file(file, content.encode(), durable=False)

    def _session_note(self, session: str) -> Path:
        return self.places.home / "sessions" / digest(session)

    def _install_command(self, tree: str) -> tuple[str, ...] | None:
        """Return a command that installs from the lock files at the top of `tree`, and in the folders just below."""
        git = self.objects.raw()
        folders = [name for name in git.paths("ls-tree", "-z", "-d", "--name-only", tree) if name not in _ASIDE]
        prefixes = ["", *(f"{native(name)}/" for name in folders if "\n" not in name)]
        wanted = [f"{tree}:{prefix}{name}" for prefix in prefixes for files in _INSTALLS for name in files]
        answers = git.run("cat-file", "--batch-check=%(objecttype)", stdin=os.fsencode("\n".join(wanted))).split(b"\n")
        present = {name.partition(":")[2] for name, kind in zip(wanted, answers, strict=False) if kind == b"blob"}
        lines = []
        for prefix, files in itertools.product(prefixes, _INSTALLS):
            if command := next((command for name, command in files.items() if prefix + name in present), None):
                lines.append(f"(cd {shlex.quote(f'./{prefix}')} && {command})")
        return ("sh", "-c", " && ".join(lines)) if lines else None


def _places(folder: Path) -> Places:
    root = folder / "project"
    return Places(root, root / ".git" / "weft")


def remove_unused(parent: Path) -> None:
    """Remove the repositories in `parent` that no job has used for two weeks, with their worktrees. This blocks."""
    for folder in parent.iterdir():
        if folder.is_dir() and time.time() - folder.stat().st_mtime > _UNUSED_FOR:
            if (places := _places(folder)).home.exists():
                remove(worktree_folder(places))
            remove(folder)


def with_installed(variables: Mapping[str, str], worktree: Path) -> dict[str, str]:
    """Return `variables` with the worktree's virtual environment active, as it is in a shell in the user's checkout."""
    if not (worktree / ".venv" / "bin").is_dir():
        return dict(variables)
    path = os.pathsep.join(filter(None, [str(worktree / ".venv" / "bin"), variables.get("PATH")]))
    return {**variables, "PATH": path, "VIRTUAL_ENV": str(worktree / ".venv")}


class WorkerExecutor(LocalExecutor):
    """The local executor for one job on a worker."""

    # Whether the job stands in for a command in the user's checkout. Those do not take turns at the machine's ports.
    as_in_checkout = False
    # The files that such a command has changed. The user would expect to find them changed too.
    discarded: tuple[str, ...] = ()
    _leased: LocalWorkspace

    def _lease(self, spec: WorktreeSpec) -> LocalWorkspace:
        self._leased = super()._lease(spec)
        return self._leased

    def _loopback(self, confined: Sandbox | None) -> AbstractAsyncContextManager[None]:  # type: ignore[override]
        return nullcontext() if self.as_in_checkout else super()._loopback(confined)

    async def spawn(
        self, job: CommandJob, cwd: Path, env: Mapping[str, str], within: Confinement | None
    ) -> CommandResult:
        if job.worktree is None:  # a set-up or a build
            return await super().spawn(job, cwd, env, within)
        result = await super().spawn(job, cwd, with_installed(env, self._leased.path), within)
        if self.as_in_checkout:
            with suppress(StepError, OSError):  # the command has run, and its result must not be lost
                self.discarded = tuple((await to_completion(self._leased.worktree.capture)).patch.files)
        return result

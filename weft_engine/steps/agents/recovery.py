"""Recovers the work of an interrupted agent whose worktree is no longer leased to its step.

To *lease* a worktree is to take it from the pool for one step. A step normally keeps its lease through a crash. It does
not if `weft gc` has freed the worktree, or if the run goes on in a copy of the repository.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from weft_engine.config.places import Places
from weft_engine.errors import JournalError
from weft_engine.git.patches.merging import apply
from weft_engine.git.patches.secrets import unseal
from weft_engine.jobs.protocol import Executor
from weft_engine.journal.files import FileRun
from weft_engine.journal.memos import AgentMemo, Memo
from weft_engine.journal.reader import Reader
from weft_engine.journal.records import Record
from weft_engine.replay.step import LiveStep
from weft_engine.steps.repository import RunRepository
from weft_engine.worktrees.ownership import owner_of
from weft_engine.worktrees.slots import leased_in, outer_folder


@dataclass(frozen=True)
class EarlierWork:
    """What an agent had done: the `tree` that it had reached, or the `path` of a worktree to copy.

    `whole` is False if the agent may have done more than this.
    """

    whole: bool
    tree: str | None = None
    path: str | None = None


def owner_name(repo: RunRepository, record: Record) -> str:
    """Return the name under which a step leases its worktree: `<run id>/<step id>`."""
    return f"{repo.state.run_id}/{record.id}"


async def take_over_refused(repo: RunRepository, executor: Executor, live: LiveStep) -> None:
    """Give a retried step the worktree and result of its failed predecessor, if only the patch was refused.

    A patch that adds a secret is refused. The user removes the secret and resumes, and the agent need not run again.
    """
    new = live.record
    if new.agent.tree or len(repo.state.resumes) < 2:
        return
    for old in repo.state.of_kind("agent"):
        if old.agent.refused and old.replaced and (old.identity, old.scope) == (new.identity, new.scope):
            if (old.lane, old.occurrence) != (new.lane, new.occurrence) and old is not live.call.replaces:
                continue
            if not (old.retired or "").startswith("rerun"):
                await executor.hand_over(owner_name(repo, old), owner_name(repo, new))
                had = old.agent
                live.save_now(
                    Memo(result=old.memo.result),
                    AgentMemo(since=had.since, tree=had.tree, on=had.on, lease=had.lease),
                    AgentMemo(salvaged=had.salvaged, set_aside=had.set_aside),
                    AgentMemo(saved=had.saved and {**had.saved, "run": repo.state.run_id}),
                )
                live.save_now(AgentMemo(salvaged=[], set_aside=[]), on=old)
            live.save_now(AgentMemo(refused=False), on=old)
            return


def earlier_work(repo: RunRepository, record: Record) -> EarlierWork | None:
    """Find the work of a step that has lost its worktree, in the original repository or in the run's blobs.

    This blocks.
    """
    if not repo.store.raw().attempt("cat-file", "-e", record.agent.tree, ok_codes=(0, 1, 128))[0]:
        return _in_the_original(repo, record) or _as_saved(repo, record)
    return None


def is_copy(repo: RunRepository, record: Record) -> bool:
    """Return True if the step leased its worktree in a repository that this one was copied from."""
    return _original(repo, record) is not None


@dataclass(frozen=True)
class _Original:
    home: Path
    folder: Path
    owner: str


def _original(repo: RunRepository, record: Record) -> _Original | None:
    lease, first_home = record.agent.lease, Path(repo.state.created["home"])
    folder = outer_folder(Path(lease["path"])).parent if lease else Places(first_home, first_home).worktrees
    if folder == repo.pool.directory:
        return None
    return _Original(owner_of(folder) or first_home, folder, lease["owner"] if lease else owner_name(repo, record))


def _in_the_original(repo: RunRepository, record: Record) -> EarlierWork | None:
    """Find the work in the repository that this one was copied from, without changing anything there.

    If that repository has gone on and released the worktree, its journal has the work.
    """
    if not (original := _original(repo, record)):
        return None
    if path := leased_in(original.home, original.folder, original.owner, record.agent.tree):
        return EarlierWork(whole=True, path=str(path))
    run_id, _, step = original.owner.partition("/")
    reader = Reader(FileRun(original.home / "runs" / run_id))
    with suppress(JournalError):  # it has been deleted
        reader.refresh()
    if not (twin := reader.state.steps.get(int(step))):
        return None
    if twin.status == "done":
        ref = patch["ref"] if (patch := twin.agent.patch) else None
    elif not (ref := next(reversed(twin.agent.salvaged), None)):
        return None
    return _from_blob(repo, reader.storage.get_blob(ref) if ref else None, whole=twin.status == "done")


def _as_saved(repo: RunRepository, record: Record) -> EarlierWork | None:
    """Find the work that this run saved. A fork inherits the memo, but ignores it and starts afresh."""
    if not (saved := record.agent.saved) or saved["run"] != repo.state.run_id:
        return None
    data = repo.journal.storage.get_blob(saved["ref"]) if saved["ref"] else None
    return _from_blob(repo, data, whole=saved["final"])


def _from_blob(repo: RunRepository, data: bytes | None, *, whole: bool) -> EarlierWork:
    patch = unseal(repo.store, data, repo.journal.secrets) if data else None
    return EarlierWork(whole, tree=apply(repo.store, patch.base, [patch]).tree if patch else None)

"""Agents in a worktree of their own: writers, whose changes become a patch, and isolated readers."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import asdict, replace
from typing import TypeVar

from weft_engine.config.deny_rules import DenyRules
from weft_engine.errors import HaltError, JournalError, StepError
from weft_engine.git.patches import merging
from weft_engine.git.patches.secrets import files_adding_secrets
from weft_engine.git.patches.tree_diff import TreeDiff
from weft_engine.jobs.protocol import Workspace
from weft_engine.jobs.specs import WorktreeSpec
from weft_engine.journal import outcomes
from weft_engine.journal.memos import AgentMemo, Lease, Memo
from weft_engine.journal.records import Record
from weft_engine.providers.host import HOST
from weft_engine.replay.step import At, LiveStep, Placeable
from weft_engine.steps.agents import recovery, saving
from weft_engine.steps.agents.step import AgentStep, AgentTask, Placement
from weft_engine.steps.patches.replacing import replaced_by, unreached
from weft_engine.steps.repository import RunRepository, describe, patch_from
from weft_engine.util.disk import disk_fault
from weft_engine.util.globs import out_of_scope
from weft_engine.util.json_data import Json, printable, shorten
from weft_engine.util.threads import to_completion
from weft_engine.values import patches as public
from weft_engine.values.results import AgentResult

T = TypeVar("T")


class SecretAdded(StepError):
    """The agent has finished, and its worktree is kept for the user to take the secret out."""


class IsolatedAgentStep(AgentStep[T], Placeable[AgentResult[T]]):
    """Runs an agent in a worktree. If it may write, what it changed there becomes the result's patch."""

    def __init__(self, task: AgentTask[T], repo: RunRepository, placement: Placement) -> None:
        super().__init__(task)
        self._repo = repo
        self._placement = placement
        if task.route.name == HOST:
            self.turn = task.vendors.turn_for_host_worktree

    def place_at(self, at: At) -> None:
        if not self._placement.resolving:  # a conflict is one with the user's files
            super().place_at(at)

    def decode(self, raw: Json, record: Record) -> AgentResult[T]:
        result = super().decode(raw, record)
        if not (about := record.agent.patch):
            return result
        patch = patch_from(about, self._repo.journal.storage)
        return replace(result, key=patch.key, files=patch.files, patch=patch)

    async def attempt(self, live: LiveStep) -> Json:
        """Run the agent in its worktree. The worktree survives a crash or a cancel, so the agent can go on in it."""
        await recovery.take_over_refused(self._repo, self._jobs.executor, live)
        worktree = await self._lease_worktree(live)
        try:
            raw = await self._work(live, str(worktree.path), worktree.environment(), self._spec(live))
            if self._placement.scope is not None:
                with saving.halting(worktree):
                    await self._capture(live, worktree)
        except BaseException as error:
            if not disk_fault(error):
                await self._leave_unfinished(live, worktree, error)
            raise
        live.finish(raw)
        await saving.release(self._repo, worktree)
        return raw

    async def give_up(self, live: LiveStep) -> None:
        owner = recovery.owner_name(self._repo, live.record)
        for worktree in await self._jobs.executor.held(self._repo.state.run_id):
            if worktree.owner == owner:
                await self._leave_unfinished(live, worktree, StepError("It was skipped."))

    async def _leave_unfinished(self, live: LiveStep, worktree: Workspace, error: BaseException) -> None:
        """Save the work of an attempt that raised. Release the worktree only if the agent itself failed."""
        failed = isinstance(error, StepError)
        if self._placement.scope is not None:
            # If the worktree stays, the work is safe in it, and the original error is the one to report.
            with nullcontext() if failed else suppress(HaltError, JournalError):
                await saving.salvage(self._repo, live.record, worktree)
        if isinstance(error, SecretAdded):
            live.save_now(AgentMemo(refused=True))
        elif failed:
            saved = live.record.agent.saved
            given_up = [*live.record.agent.given_up, *([saved["ref"]] if saved and saved["ref"] else [])]
            live.save_now(AgentMemo(since=None, saved=None, given_up=given_up), Memo(result=None))
            await saving.release(self._repo, worktree)

    async def _lease_worktree(self, live: LiveStep) -> Workspace:
        repo, placement = self._repo, self._placement
        if live.record.agent.since and (worktree := await self._recover_worktree(live)):
            return worktree
        # A writer starts from the files as they would be without the landings of earlier versions of the code.
        fresh = placement.scope is not None and not placement.resolving
        without = unreached(repo.state) if fresh else replaced_by(repo.state, placement.on)
        base = await repo.base(live, (*placement.base, *placement.on), without, clean=not placement.resolving)
        if unmarked := [conflict for conflict in base.conflicts if not conflict.marked]:
            raise StepError(f"No agent can resolve these conflicts: {describe(unmarked)}.", code="conflict")
        landed = set() if self.at else outcomes.landed_by_this_code(repo.state)
        on = [identity for identity in (*placement.base, *placement.on) if identity not in landed]
        below = [identity for identity in placement.base if identity not in landed]
        since = await to_completion(self._tree_with, base.since, below) if below else base.since
        live.save_now(AgentMemo(since=since, tree=base.tree, on=on, session=None, saved=None), Memo(result=None))
        if live.record.request:  # The calling assistant's earlier answer was about a worktree that is gone.
            live.save_now(AgentMemo(asked_in_attempt=None))
        await live.journal.durable()
        # In the same directory, the paths in the earlier conversation still hold, and so does the vendor's cache of it.
        followed = self.follow_up.earlier.agent.lease if self.follow_up else None
        spec = replace(self._spec(live), preferred_path=followed["path"] if followed else None)
        if base.tree == base.checkout:  # Say so, to save a second scan of the user's files.
            spec = replace(spec, installed_for=base.checkout)
        worktree = await self._jobs.lease(live, spec)
        self._note_lease(live, worktree)
        return worktree

    def _tree_with(self, tree: str, patches: Sequence[str]) -> str:
        """Return `tree` with these patches applied, and keep it for the run. This blocks."""
        repo = self._repo
        merged = merging.apply(repo.store, tree, [repo.as_approved(identity) for identity in patches]).tree
        repo.store.pin(repo.state.run_id, merged)
        return merged

    async def _recover_worktree(self, live: LiveStep) -> Workspace | None:
        """Return the worktree that the step had, or a new one with the same work in it, or `None`."""
        repo, record, lease = self._repo, live.record, live.record.agent.lease
        if await self._jobs.executor.holds(recovery.owner_name(repo, record)):
            worktree = await self._jobs.lease(live, self._spec(live))
            self._note_lease(live, worktree)
            return worktree
        resumed_since = (lease["noted_at"] if lease else record.id) < repo.state.resumes[-1]
        asked = record.agent.asked_in_attempt == record.agent.retried
        if (
            record.request
            and record.request.kind == "agent"
            and asked
            and not resumed_since
            and recovery.is_copy(repo, record)
        ):
            # The calling assistant works where its request said, so the work is copied once it has answered.
            await self._work(live, live.journal.shown(record.request)["cwd"], {})
        if not (earlier := await to_completion(recovery.earlier_work, repo, record)):
            return None
        if not earlier.whole:
            live.save_now(Memo(result=None))
        if record.request and not (earlier.whole and record.request.answered_by):
            live.save_now(AgentMemo(asked_in_attempt=None))
        former = lease["path"] if lease else None
        spec = replace(self._spec(live), earlier_tree=earlier.tree, copy_of=earlier.path, preferred_path=former)
        worktree = await self._jobs.lease(live, spec)
        if str(worktree.path) != former:  # a conversation is tied to its directory
            live.save_now(AgentMemo(session=None))
        self._note_lease(live, worktree)
        return worktree

    def _spec(self, live: LiveStep) -> WorktreeSpec:
        spec = replace(self._jobs.worktree(live.record.agent.tree), owner=recovery.owner_name(self._repo, live.record))
        # To be read, untrusted code need not be set up or built, so none of it runs.
        only_reads = self.at and self.at.untrusted and self._placement.scope is None
        return replace(spec, setup=None, prepared=False) if only_reads else spec

    def _note_lease(self, live: LiveStep, worktree: Workspace) -> None:
        state, scope, before = self._repo.state, self._placement.scope, live.record.agent.lease
        lease = Lease(
            path=printable(str(worktree.path)),
            owner=recovery.owner_name(self._repo, live.record),
            number=before["number"] + (not worktree.resumed) if before else 0,
            noted_at=state.position,
            scope=None if scope is None else list(scope),
            secrets=sorted(live.journal.secrets.names),
        )
        live.save_now(AgentMemo(lease=lease))

    async def _work(
        self, live: LiveStep, cwd: str, environment: dict[str, str], spec: WorktreeSpec | None = None
    ) -> Json:
        request = replace(
            self.request, cwd=cwd, project=self.request.cwd, write=self._placement.scope, environment=environment
        )
        return await self.converse(live, request, lambda raw: live.save_now(Memo(result=[raw])), spec)

    async def _capture(self, live: LiveStep, worktree: Workspace) -> None:
        """Turn the worktree's changes into the step's patch, and check it for secrets and for edits out of scope."""
        repo, placement, memo = self._repo, self._placement, live.record.agent
        work = await to_completion(saving.survey, live.record, worktree, memo.since)
        patch, own = work.patch, work.patch.files
        if leaking := await to_completion(files_adding_secrets, patch, live.journal.secrets):
            raise SecretAdded(
                "The patch contains a secret, and was refused.",
                printable(
                    f"The agent put its value in {shorten(', '.join(leaking), 500)}. Its work is kept in "
                    f"{worktree.path}. Take the value out there, then resume: the agent does not run again."
                ),
                code="denied",
            )
        if placement.on:  # The write scope applies to its own changes, not to the patches that it was given.
            own = [c.path for c in await asyncio.to_thread(repo.store.changes, worktree.base, patch.tree)]
        strays = out_of_scope(placement.scope or (), own)
        forbidden = await asyncio.to_thread(self._forbidden, worktree, own)
        if placement.resolving:
            await self._require_resolved(worktree, patch, strays)
        included = [identity for identity in memo.on if identity not in placement.base]
        earlier = [outcomes.writers(repo.state)[identity].agent for identity in included]
        inherited = [(path, m.patch["quarantined"]) for m in earlier if m.patch for path in m.patch["out_of_scope"]]
        inherited = [(path, strict) for path, strict in inherited if path in patch.files]
        live.save_at_end(
            AgentMemo(supersedes=sorted({*included, *(identity for m in earlier for identity in m.supersedes)}))
        )
        live.save_at_end(*await to_completion(saving.set_aside, repo, live.record, worktree, work))
        if work.unkept:
            live.save_at_end(AgentMemo(not_captured=work.unkept[:20]))
        if patch.changes:
            live.save_at_end(
                AgentMemo(
                    patch={
                        "key": live.record.key or repo.state.name_of(live.record),
                        "ref": await to_completion(repo.save, patch),
                        "files": live.journal.secrets.scrub(patch.files),
                        "stats": asdict(public.DiffStats(len(patch.stats), patch.insertions, patch.deletions)),
                        "quarantined": bool(forbidden or (strays and placement.strict))
                        or any(strict for _, strict in inherited),
                        "out_of_scope": sorted({*strays, *forbidden, *(path for path, _ in inherited)}),
                    }
                )
            )

    def _forbidden(self, worktree: Workspace, changed: Sequence[str]) -> list[str]:
        """Return the changed paths that a deny rule forbids. No sandbox stops them all, and `host` has no sandbox.

        A new file that only a rule on reading covers, such as a log, is allowed, since it overwrites nothing.
        """
        denied = DenyRules(self.request.cwd, worktree.path, self.request.folder)
        rules = {path: rule for path in changed if (rule := denied.against("Edit", path))}
        return [path for path, rule in rules.items() if rule.access == "Edit" or (denied.project / path).exists()]

    async def _require_resolved(self, worktree: Workspace, patch: TreeDiff, strays: Sequence[str]) -> None:
        store, scope = self._repo.store, self._placement.scope or ()
        marked = await asyncio.to_thread(merging.leftover_markers, store, worktree.base, patch.tree, scope)
        if marked or strays:
            fault = f"left conflict markers in {', '.join(marked)}" if marked else f"also changed {', '.join(strays)}"
            raise StepError(f"The conflict resolver {fault}. Nothing of it was landed.", code="conflict")

"""Agents in a worktree of their own: writers, whose changes become a patch, and isolated readers."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import TypeVar

from weft_engine.journal import outcomes
from weft_engine.journal.records import Record
from weft_engine.processes.threads import to_completion
from weft_engine.runtime.lifecycle import LiveStep
from weft_engine.steps.agent import AgentStep, AgentTask, Placement
from weft_engine.steps.replacing import replaced_by, unreached
from weft_engine.steps.trees import Trees, describe
from weft_engine.values import patches as public
from weft_engine.values.errors import StepError
from weft_engine.values.results import AgentResult
from weft_engine.values.wire import Json
from weft_engine.workspace import merging
from weft_engine.workspace.patches import Patch
from weft_engine.workspace.pool import Worktree
from weft_engine.workspace.scopes import out_of_scope

T = TypeVar("T")


class IsolatedAgentStep(AgentStep[T]):
    def __init__(self, task: AgentTask[T], trees: Trees, placement: Placement) -> None:
        super().__init__(task)
        self._trees = trees
        self._placement = placement

    def decode(self, raw: Json, record: Record) -> AgentResult[T]:
        result = super().decode(raw, record)
        if not (about := record.memo.get("patch")):
            return result
        patch = public.Patch(
            **about | {"stats": public.DiffStats(**about["stats"])}, diff=self._trees.load(about["ref"]).diff
        )
        return replace(result, key=patch.key, files=patch.files, patch=patch)

    async def attempt(self, live: LiveStep) -> Json:
        """The worktree outlasts a crash or a cancel, so that the agent can go on in it."""
        worktree = await self._enter(live)
        try:
            raw = await self._work(live, worktree)
            if self._placement.scope is not None:
                await self._capture(live, worktree)
        except BaseException as error:
            if self._placement.scope is not None:
                await salvage(self._trees, live.record, worktree)
            if isinstance(error, StepError):
                live.note(since=None, result=None)
                await to_completion(worktree.release)
            raise
        live.finish(raw)
        await live.journal.durable()  # the next lease wipes it
        await to_completion(worktree.release)
        return raw

    async def _enter(self, live: LiveStep) -> Worktree:
        trees, placement = self._trees, self._placement
        owner = f"{trees.state.run_id}/{live.record.id}"
        # A writer starts where it would have the first time: before whatever an earlier version landed.
        fresh = placement.scope is not None and not placement.resolving
        without = unreached(trees.state) if fresh else replaced_by(trees.state, placement.on)
        if live.record.memo.get("since"):
            worktree = await trees.lease(live, live.record.memo["tree"], owner)
            if worktree.resumed:
                return worktree
            await to_completion(worktree.release)
        base = await trees.base(live, placement.on, without, clean=not placement.resolving)
        if unmarked := [conflict for conflict in base.conflicts if not conflict.marked]:
            raise StepError(f"No agent can resolve these conflicts: {describe(unmarked)}.", code="conflict")
        landed = outcomes.landed_by_this_code(trees.state)
        on = [identity for identity in placement.on if identity not in landed]
        live.note(since=base.since, tree=base.tree, on=on, session=None, result=None)
        if live.record.request:  # what the calling assistant did, it did in a worktree that is gone
            live.note(asked_in_attempt=None)
        await live.journal.durable()
        return await trees.lease(live, base.tree, owner)

    async def _work(self, live: LiveStep, worktree: Worktree) -> Json:
        request = replace(self.request, cwd=str(worktree.path), write=self._placement.scope)
        request = replace(request, environment=self._trees.environment(worktree))
        return await self.converse(live, request, lambda raw: live.note(result=[raw]))

    async def _capture(self, live: LiveStep, worktree: Worktree) -> None:
        trees, placement, memo = self._trees, self._placement, live.record.memo
        capture = await to_completion(worktree.capture, memo["since"])
        patch, own = capture.patch, capture.patch.files
        if placement.on:  # its scope is for its own changes, not for those that it was given
            own = [c.path for c in await asyncio.to_thread(trees.store.changes, worktree.base, patch.tree)]
        strays = out_of_scope(placement.scope or (), own)
        if placement.resolving:
            await self._require_resolved(worktree, patch, strays)
        earlier = [outcomes.writers(trees.state)[identity].memo for identity in memo["on"]]
        inherited = [(path, m["patch"]["quarantined"]) for m in earlier for path in m["patch"]["out_of_scope"]]
        inherited = [(path, strict) for path, strict in inherited if path in patch.files]
        live.remark(supersedes=sorted({*memo["on"], *(identity for m in earlier for identity in m["supersedes"])}))
        # A writer that was asked for an ignored file would otherwise seem to have done nothing.
        ignored = [] if patch.changes else await asyncio.to_thread(self._ignored_in_scope, worktree)
        if lacking := [*capture.left_out, *ignored]:
            live.remark(not_captured=lacking[:20])
        if patch.changes:
            live.remark(
                patch={
                    "key": live.record.key or trees.state.name_of(live.record),
                    "ref": await to_completion(trees.save, patch),
                    "files": patch.files,
                    "stats": asdict(public.DiffStats(len(patch.stats), patch.insertions, patch.deletions)),
                    "quarantined": bool(strays and placement.strict) or any(strict for _, strict in inherited),
                    "out_of_scope": sorted({*strays, *(path for path, _ in inherited)}),
                }
            )

    def _ignored_in_scope(self, worktree: Worktree) -> list[str]:
        named = [path for path in self._placement.scope or () if (worktree.path / path).is_file()]
        return sorted(set(named) - self._trees.store.around(worktree.base, named).keys())

    async def _require_resolved(self, worktree: Worktree, patch: Patch, strays: Sequence[str]) -> None:
        store, scope = self._trees.store, self._placement.scope or ()
        marked = await asyncio.to_thread(merging.leftover_markers, store, worktree.base, patch.tree, scope)
        if marked or strays:
            fault = f"left conflict markers in {', '.join(marked)}" if marked else f"also changed {', '.join(strays)}"
            raise StepError(f"The conflict resolver {fault}. Nothing of it was landed.", code="conflict")


async def salvage(trees: Trees, record: Record, worktree: Worktree) -> None:
    """Keep what an agent had written when it was stopped, where `weft.report` can show it."""

    def keep() -> str | None:
        patch = worktree.capture().patch
        return trees.save(patch) if patch.changes and not trees.journal.secrets.found_in(patch.data) else None

    if (ref := await to_completion(keep)) and ref not in (saved := record.memo.get("salvaged", ())):
        trees.journal.append({"type": "step.noted", "step": record.id, "memo": {"salvaged": [*saved, ref]}})

"""`ctx.integrate` and `ctx.discard`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

from weft_engine.authoring.agents import AgentCalls
from weft_engine.authoring.handle import Handle, awaited
from weft_engine.authoring.options import Patches, choice, patches_in, results_in
from weft_engine.steps.instant import Discard
from weft_engine.steps.patches.landing import Landed, LandingStep
from weft_engine.values.patches import Ledger, Patch


class PatchCalls(Handle):
    """The part of `Ctx` that lands patches in the user's files, or drops them."""

    @awaited
    async def integrate(
        self,
        results: Patches,
        *,
        on_conflict: Literal["ask", "fail", "skip", "agent"] = "ask",
        order: Literal["sequential"] = "sequential",
    ) -> Ledger:
        """Land patches in the user's working tree, one after another, merged with what was edited meanwhile.

        Each lands whole or not at all, and nothing is staged. A conflict leaves the earlier ones landed.
        on_conflict="ask" opens a `conflict` request: retry, agent, keep_markers, skip or abort. "fail" raises
        StepError with the code "conflict". "skip" leaves that patch out. "agent" has an agent, with the key
        "resolve:<the patch's key>" and this context's defaults, edit the files that clash; its result lands.
        Files that an approval of the patch left out do not land, and a patch with none left is skipped.
        A patch that fails a required check does not land, and raises StepError.
        """
        choice("on_conflict", on_conflict, ("ask", "fail", "skip", "agent"))
        choice("order", order, ("sequential",))
        empty = [item.key for item in results_in(results, "integrate") if not patches_in(item, "integrate")]
        ledger, patches = Ledger(skipped=empty), patches_in(results, "integrate")
        ids = [patch.id for patch in patches if not patch.quarantined and self._host.trees.approved_files(patch)]
        for patch in patches:
            land = partial(self._land, last=patch is patches[-1], together=ids)
            landed = await land(patch, None, on_conflict)
            if landed.conflicts:
                ledger.conflicts.append(patch.key)
            if landed.outcome == "resolve":
                resolved = (await AgentCalls(self._binding)._resolve(patch, landed.conflicts)).patch
                # If the agent changed nothing, land with "skip", so that this outcome is recorded.
                landed = await (land(resolved, patch, "fail") if resolved else land(patch, patch, "skip"))
            lists = {"landed": ledger.merged, "quarantined": ledger.quarantined}
            lists.get(landed.outcome, ledger.skipped).append(patch.key)
            ledger.files.extend(landed.files)
        return replace(ledger, files=sorted(set(ledger.files)))

    @awaited
    async def discard(self, results: Patches) -> None:
        """Close patches without landing them. They stay readable in the run's report."""
        if patches := patches_in(results, "discard"):
            await self._request(Discard([patch.id for patch in patches]))

    async def _land(
        self, patch: Patch, original: Patch | None, on_conflict: str, *, last: bool, together: Sequence[str]
    ) -> Landed:
        return await self._request(
            LandingStep(self._host.trees, self._host.guard, patch, original, on_conflict, last=last, together=together)
        )

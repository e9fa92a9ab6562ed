"""The patches on one page, which share its room."""

from __future__ import annotations

from weft_engine.errors import WeftError
from weft_engine.service.run_details import QueuedRequest, RunDetails
from weft_engine.util.json_data import JsonObject
from weft_mcp.web.diffs import diff_part

PART = 1500

_LEAST = 40


class Evidence:
    def __init__(self) -> None:
        self._room = PART

    def patch(self, details: RunDetails, ref: str) -> JsonObject:
        """Its counts and its first part, or why it cannot be read."""
        try:
            patch = details.patch(ref)
        except WeftError as error:
            return {"error": str(error)}
        part = diff_part(patch, 0, max(self._room // 2, _LEAST))
        self._room -= part.size
        counts = {"files": len(patch.stats), "insertions": patch.insertions, "deletions": patch.deletions}
        return counts | {"part": part, "url": f"/runs/{details.root_id}/diffs/{ref}"}

    def card(self, details: RunDetails, request: QueuedRequest) -> JsonObject:
        """A request, with each of its patches ready to be shown."""
        patches = [
            {**shown, "diff": self.patch(details, details.ref_of(shown))} for shown in request.get("patches", ())
        ]
        return {**request, "patches": patches}

"""What a workflow's fan-outs cost in its earlier runs, from which a new run forecasts them before they begin.

Each run leaves a small file beside its journal, so no other run's journal is read.
"""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict

from weft_engine.errors import WeftError
from weft_engine.journal.memos import FanCost
from weft_engine.journal.state import RunState
from weft_engine.journal.store import RunStorage, RunStore
from weft_engine.replay.lanes import Fan
from weft_engine.util.json_data import digest

_FILE = "fan_outs.json"
_RUNS_USED = 5


class _Cost(NamedTuple):
    lanes: int = 0
    tokens: int = 0
    usd: float = 0.0


class _Stored(TypedDict):
    workflow: str
    # By each fan-out's `site`.
    costs: dict[str, _Cost]


class EarlierRuns:
    """Reads the costs of fan-outs in the runs before this one, and saves this one's for later runs."""

    def __init__(self, store: RunStore, storage: RunStorage, state: RunState) -> None:
        self._store = store
        self._storage = storage
        self._state = state
        self._own: dict[str, _Cost] = {}

    def cost_of(self, fan: Fan) -> FanCost | None:
        """Return what this fan-out cost in the workflow's latest runs, or None if it finished in none of them."""
        found = [costs[fan.site] for costs in self._latest if fan.site in costs]
        lanes, tokens, usd = _total(found)
        return {"runs": len(found), "lanes": lanes, "tokens": tokens, "usd": usd} if lanes else None

    def note(self, fan: Fan) -> None:
        """Remember a fan-out whose lanes have all finished."""
        if fan.spent.tokens or fan.spent.usd:
            before = self._own.get(fan.site, _Cost())
            self._own[fan.site] = _total([before, _Cost(fan.lanes, fan.spent.tokens, fan.spent.usd)])

    def save(self) -> None:
        """Write what has been noted. Fan-outs of children that this execution did not replay are kept."""
        if self._own:
            with suppress(WeftError):  # a forecast is not worth a failed run
                costs = self._read(self._storage) | self._own
                stored = self._format.dump_json({"workflow": self._workflow, "costs": costs})
                self._storage.write_projection(_FILE, stored)

    @cached_property
    def _format(self) -> TypeAdapter[_Stored]:
        return TypeAdapter(_Stored)

    @cached_property
    def _workflow(self) -> str:
        """What runs must have in common to be compared. Inline scripts often share a name, so their code counts."""
        state = self._state
        code = state.source if state.origin["kind"] == "inline" else None
        return digest([state.workflow, code, state.routing["provider"], state.routing["model"]])

    @cached_property
    def _latest(self) -> list[dict[str, _Cost]]:
        found = []
        for run_id in self._store.run_ids():
            with suppress(WeftError):  # it may have been removed since the list was made
                if run_id < self._storage.id and (costs := self._read(self._store.open(run_id))):
                    found.append(costs)
            if len(found) == _RUNS_USED:
                break
        return found

    def _read(self, storage: RunStorage) -> dict[str, _Cost]:
        with suppress(ValidationError):  # the file is not synced, so a crash may have cut it short
            if content := storage.read_projection(_FILE):
                stored = self._format.validate_json(content)
                return stored["costs"] if stored["workflow"] == self._workflow else {}
        return {}


def _total(costs: list[_Cost]) -> _Cost:
    return _Cost(*map(sum, zip(*costs, strict=True)))

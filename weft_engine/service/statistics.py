"""How a workflow's runs have gone lately."""

from __future__ import annotations

import math
import os
import time
from collections import Counter
from collections.abc import Iterable
from datetime import date, datetime, timedelta
from functools import cache

from weft_engine.config.places import Places
from weft_engine.journal.state import ENDED
from weft_engine.loading.registry import BUILT_IN, Registry
from weft_engine.util.durations import format_time
from weft_engine.util.json_data import JsonObject

DAYS = 30

_RECENT = 10
_PERCENTILES = (50, 90, 95)


def by_workflow(places: Places, summaries: Iterable[JsonObject]) -> dict[str | None, list[JsonObject]]:
    """The runs that began today or in the days before, by this machine's calendar. Damaged ones are under `None`.

    A run counts for a name only if it was started from the file that has that name now.
    """
    since = format_time(time.mktime(_days()[0].timetuple()))
    names = {os.path.realpath(path): name for name, path in Registry(places).paths().items()}

    @cache
    def name_of(kind: str, path: str | None) -> str | None:
        folder = BUILT_IN if kind == "built-in" else places.root
        return names.get(os.path.realpath(folder / path)) if path else None

    groups: dict[str | None, list[JsonObject]] = {}
    for summary in summaries:
        if summary["status"] == "damaged":
            groups.setdefault(None, []).append(summary)
        elif summary["started_at"] >= since and (
            name := name_of(summary["origin"]["kind"], summary["origin"].get("path"))
        ):
            groups.setdefault(name, []).append(summary)
    return groups


def statistics(runs: list[JsonObject]) -> JsonObject:
    """A cancelled run is neither a success nor a failure. Durations are those of complete runs, waits included."""
    counts = _counts(runs)
    judged, durations, costs = counts["complete"] + counts["failed"], durations_of(runs), _costs(runs)
    days: dict[date, list[JsonObject]] = {day: [] for day in _days()}
    for run in runs:
        days.setdefault(datetime.fromisoformat(run["started_at"]).astimezone().date(), []).append(run)
    return {
        "window_days": DAYS,
        **counts,
        "success_rate": counts["complete"] / judged if judged else None,
        **{f"p{rank}_seconds": _percentile(durations, rank) for rank in _PERCENTILES},
        **{f"p{rank}_usd": _percentile(costs, rank) for rank in _PERCENTILES},
        "tokens": total_spent(runs)["tokens"],
        "days": [{"date": day.isoformat(), **_counts(days[day])} for day in _days()],
        "recent": runs[:_RECENT],
    }


def durations_of(runs: list[JsonObject]) -> list[float]:
    """Shortest first."""
    return sorted(run["seconds"] for run in runs if run["status"] == "complete")


def total_spent(runs: list[JsonObject]) -> JsonObject:
    """Less what forks inherited, which was paid only once. A damaged run has no figures."""

    def total(part: str, axis: str) -> float:
        return sum(run[part][axis] for run in runs if part in run)

    return {axis: round(total("spent", axis) - total("inherited", axis), 6) for axis in ("usd", "tokens")}


def _costs(runs: list[JsonObject]) -> list[float]:
    return sorted(run["spent"]["usd"] for run in runs if run["status"] == "complete")


def _counts(runs: list[JsonObject]) -> JsonObject:
    counts = Counter(run["status"] if run["status"] in ENDED else "open" for run in runs)
    usd = total_spent(runs)["usd"]
    return {"runs": len(runs), **{status: counts[status] for status in (*ENDED, "open")}, "usd": usd}


def _percentile(ordered: list[float], rank: int) -> float | None:
    """By nearest rank, so that it is a figure that some run really had."""
    return ordered[math.ceil(len(ordered) * rank / 100) - 1] if ordered else None


def _days() -> list[date]:
    return [date.today() - timedelta(back) for back in reversed(range(DAYS))]

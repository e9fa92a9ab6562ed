"""How a workflow's runs have gone lately."""

from __future__ import annotations

import math
import os
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from functools import cache

from typing_extensions import TypedDict

from weft_engine.config.places import Places
from weft_engine.journal.state import ENDED
from weft_engine.loading.registry import BUILT_IN, Registry
from weft_engine.reports.catalogue import CatalogueEntry, DamagedRun
from weft_engine.reports.status import Spent
from weft_engine.reports.stored_files import RunSummary
from weft_engine.util.durations import format_time

DAYS = 30

_RECENT = 10


class RunCounts(TypedDict):
    """How many runs there are in all and in each state, and what they cost."""

    runs: int
    complete: int
    failed: int
    cancelled: int
    open: int
    usd: float


class Day(RunCounts):
    """The runs that began on one day."""

    date: str


class Statistics(RunCounts):
    """A workflow's recent runs. The percentiles are of its complete runs, and are `None` if it has none."""

    window_days: int
    success_rate: float | None
    p50_seconds: float | None
    p90_seconds: float | None
    p95_seconds: float | None
    p50_usd: float | None
    p90_usd: float | None
    p95_usd: float | None
    tokens: int
    days: list[Day]
    recent: list[RunSummary]


@dataclass(frozen=True)
class RecentRuns:
    """The recent runs under the names of their workflows, and the damaged runs, whose workflow is not known."""

    named: dict[str, list[RunSummary]] = field(default_factory=dict)
    unreadable: list[DamagedRun] = field(default_factory=list)

    def of(self, workflow: str) -> list[RunSummary]:
        """One workflow's runs, newest first."""
        return self.named.get(workflow, [])


def by_workflow(places: Places, summaries: Iterable[CatalogueEntry]) -> RecentRuns:
    """Group the runs that began in the last `DAYS` days, by this machine's calendar.

    A run counts for a name only if it was started from the file that has that name now.
    """
    since = format_time(time.mktime(_days()[0].timetuple()))
    names = {os.path.realpath(path): name for name, path in Registry(places).paths().items()}

    @cache
    def name_of(kind: str, path: str | None) -> str | None:
        folder = BUILT_IN if kind == "built-in" else places.root
        return names.get(os.path.realpath(folder / path)) if path else None

    groups = RecentRuns()
    for summary in summaries:
        if summary["status"] == "damaged":
            groups.unreadable.append(summary)
        elif summary["started_at"] >= since and (
            name := name_of(summary["origin"]["kind"], summary["origin"].get("path"))
        ):
            groups.named.setdefault(name, []).append(summary)
    return groups


def statistics(runs: list[RunSummary]) -> Statistics:
    """The figures for one workflow's runs. A cancelled run is neither a success nor a failure."""
    counts = _counts(runs)
    judged, durations, costs = counts["complete"] + counts["failed"], durations_of(runs), _costs(runs)
    days: dict[date, list[RunSummary]] = {day: [] for day in _days()}
    for run in runs:
        days.setdefault(datetime.fromisoformat(run["started_at"]).astimezone().date(), []).append(run)
    return {
        "window_days": DAYS,
        **counts,
        "success_rate": counts["complete"] / judged if judged else None,
        "p50_seconds": _percentile(durations, 50),
        "p90_seconds": _percentile(durations, 90),
        "p95_seconds": _percentile(durations, 95),
        "p50_usd": _percentile(costs, 50),
        "p90_usd": _percentile(costs, 90),
        "p95_usd": _percentile(costs, 95),
        "tokens": total_spent(runs)["tokens"],
        "days": [{"date": day.isoformat(), **_counts(days[day])} for day in _days()],
        "recent": runs[:_RECENT],
    }


def durations_of(runs: list[RunSummary]) -> list[float]:
    """The seconds that the complete runs took, waits included, shortest first."""
    return sorted(run["seconds"] for run in runs if run["status"] == "complete")


def total_spent(runs: Sequence[CatalogueEntry]) -> Spent:
    """What the runs cost together. What a fork inherited was paid only once, and a damaged run has no figures."""
    sound = [run for run in runs if run["status"] != "damaged"]
    own = [run["spent"] for run in sound]
    inherited = [run["inherited"] for run in sound if "inherited" in run]
    return {
        "usd": round(sum(spent["usd"] for spent in own) - sum(spent["usd"] for spent in inherited), 6),
        "tokens": sum(spent["tokens"] for spent in own) - sum(spent["tokens"] for spent in inherited),
    }


def _costs(runs: list[RunSummary]) -> list[float]:
    return sorted(run["spent"]["usd"] for run in runs if run["status"] == "complete")


def _counts(runs: list[RunSummary]) -> RunCounts:
    counts = Counter(run["status"] if run["status"] in ENDED else "open" for run in runs)
    usd = total_spent(runs)["usd"]
    return {
        "runs": len(runs),
        "complete": counts["complete"],
        "failed": counts["failed"],
        "cancelled": counts["cancelled"],
        "open": counts["open"],
        "usd": usd,
    }


def _percentile(ordered: list[float], rank: int) -> float | None:
    """The percentile by nearest rank, so that it is a figure that some run really had."""
    return ordered[math.ceil(len(ordered) * rank / 100) - 1] if ordered else None


def _days() -> list[date]:
    return [date.today() - timedelta(back) for back in reversed(range(DAYS))]

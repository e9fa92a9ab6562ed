"""Adding, listing and removing schedules."""

from __future__ import annotations

import os
import secrets
import time
from contextlib import suppress
from datetime import datetime
from typing import Literal, final

from typing_extensions import TypedDict

from weft_engine.config.places import Places
from weft_engine.errors import JournalError, UsageError, suggest
from weft_engine.git.discovery import checkout_name
from weft_engine.git.head import Head
from weft_engine.hints import Hint
from weft_engine.journal.files import FileStore
from weft_engine.launch import environments
from weft_engine.launch.options import StartOptions
from weft_engine.loading.registry import Registry, is_path
from weft_engine.reports.status import status_of_run
from weft_engine.runner.probes import try_start
from weft_engine.schedules import alarms
from weft_engine.schedules.cron import local_zone, next_due, zone
from weft_engine.schedules.records import Schedule, Schedules
from weft_engine.util.durations import format_time
from weft_engine.util.json_data import Json, printable
from weft_engine.util.threads import Lock
from weft_engine.util.variables import inherited
from weft_engine.worktrees.run_checkout import free_branch_name, require_branch_name


class LastFiring(TypedDict):
    """What happened when a schedule was last due. `reason` says why no run was started."""

    due: str
    outcome: Literal["started", "skipped", "refused"]
    reason: str | None


class LastRun(TypedDict):
    """The latest run that a schedule started. `status` is `None` if it has been removed."""

    run_id: str
    status: str | None


@final
class ScheduleInfo(TypedDict):
    """A schedule as hosts show it. `skipped` counts the firings that met a run that was still open."""

    id: str
    workflow: str
    cron: str
    tz: str
    input: Json
    budget: str | None
    on_branch: str | None
    next_at: str
    last_firing: LastFiring | None
    last_run: LastRun | None
    skipped: int


@final
class UnreadableSchedule(TypedDict):
    """What a list has in the place of a schedule whose file cannot be read."""

    id: str
    error: str


ScheduleEntry = ScheduleInfo | UnreadableSchedule


class BriefSchedule(TypedDict, total=False):
    """A `ScheduleEntry` as `weft.list` gives it: without its empty fields, and with long texts cut."""

    id: str
    workflow: str
    cron: str
    tz: str
    input: Json
    budget: str
    on_branch: str
    next_at: str
    last_firing: LastFiring
    last_run: LastRun
    skipped: int
    error: str


async def add_schedule(
    places: Places,
    workflow: str,
    cron: str,
    tz: str | None = None,
    given: Json = None,
    budget: str | None = None,
    on_branch: str | None = None,
) -> ScheduleInfo:
    """Add a schedule. The start is tried first, so that a mistake is reported now and not when it fires."""
    cron, tz = " ".join(cron.split()), local_zone() if tz is None else tz
    due = next_due(cron, tz, time.time())
    if is_path(workflow):  # a relative path must not depend on the directory that it was typed in
        path = Registry(places).find(workflow)
        workflow = str(path.relative_to(places.root) if path.is_relative_to(places.root) else path)
    first = None
    if on_branch is not None:
        first = free_branch_name(places.root, require_branch_name(places.root, on_branch), datetime.now(zone(tz)))
    record = await try_start(places, StartOptions(workflow, input=given, budget=budget, on_branch=first))
    provider = record.routing["provider"] if record.routing["provider"] in record.routing["logged_in"] else None
    schedule_id = f"s-{secrets.token_hex(4)}"
    schedule = Schedule(
        schedule_id,
        workflow,
        given,
        budget,
        cron,
        tz,
        str(places.root),
        record.environment,
        provider,
        due,
        home=printable(str(places.home)),
        checkout=checkout_name(places.root),
        branch=Head(places.root).branch() or None,
        on_branch=on_branch,
        folder=places.folder,
    )
    schedules = Schedules(places.home)
    schedules.make_folder()
    environments.keep(places.home, schedules.environment_file(schedule_id), inherited(), places.root)
    try:
        schedules.save(schedule)
    except BaseException:
        schedules.delete(schedule_id)
        raise
    _provide_waker(places)
    return _described(places, schedule)


def list_schedules(places: Places) -> list[ScheduleEntry]:
    """All schedules: those that cannot be read, then the others in the order in which they are due."""
    schedules = Schedules(places.home)
    readable: list[ScheduleInfo] = []
    unreadable: list[UnreadableSchedule] = []
    for schedule_id in schedules.ids():
        try:
            if schedule := schedules.load(schedule_id):
                readable.append(_described(places, schedule))
        except JournalError as error:
            unreadable.append({"id": schedule_id, "error": str(error)})
    return [*unreadable, *sorted(readable, key=lambda entry: entry["next_at"])]


def local_time(time: str, tz: str) -> str:
    """A time of a schedule as it reads in the schedule's own zone."""
    try:
        return f"{datetime.fromisoformat(time).astimezone(zone(tz)):%a %Y-%m-%d %H:%M %Z}"
    except UsageError:  # the machine has lost that zone, which the last firing will say
        return time


def replace_waker(places: Places, *, detach: bool) -> bool:
    """Take over from any running waker: in the background with `detach`, and otherwise in this process.

    Return False, and do nothing, if no schedule or deadline needs one.
    """
    if not alarms.anything_pending(places.home):
        return False
    lock = alarms.relieve_waker(places.home)
    if not detach:
        alarms.become_waker(places.home, lock)
    alarms.start_waker(places.home, lock)
    return True


def waker_is_running(places: Places) -> bool:
    """Whether this repository has a waker."""
    return alarms.waker_alive(places.home)


def waker_is_missing(places: Places) -> bool:
    """Whether there are schedules, and nothing that would fire them."""
    return bool(Schedules(places.home).ids()) and not waker_is_running(places)


def remove_schedule(places: Places, reference: str) -> str:
    """Remove a schedule and return its id. Runs that it has started go on.

    `reference` is an id, the start of one, or the workflow of exactly one schedule.
    """
    schedules = Schedules(places.home)
    ids = schedules.ids()
    found = [known for known in ids if len(reference) > len("s-") and known.startswith(reference)]
    found = found or [schedule.id for schedule in schedules.readable() if schedule.workflow == reference]
    if not found:
        raise UsageError(f"There is no schedule {reference!r:.80}.{suggest(reference, ids)}", Hint.LIST_SCHEDULES)
    if len(found) > 1:
        raise UsageError(f"{reference!r:.80} could be any of {', '.join(found)}.", "Give one of those ids.")
    with Lock(schedules.lock_file):  # a firing under way would write it back
        schedules.delete(found[0])
    return found[0]


def _provide_waker(places: Places) -> None:
    """Make sure that a waker runs. Replace a running one if this process has more of the needed credentials."""
    alarms.ensure_waker(places.home)
    needed = {name for each in Schedules(places.home).readable() for name in each.environment["credentials"]}
    with suppress(OSError, ValueError):
        if needed & alarms.waker_variables(places.home) < set(filter(os.environ.get, needed)):
            alarms.start_waker(places.home, alarms.relieve_waker(places.home))


def _described(places: Places, schedule: Schedule) -> ScheduleInfo:
    last, run_id = schedule.last, schedule.run_id
    return {
        "id": schedule.id,
        "workflow": schedule.workflow,
        "cron": schedule.cron,
        "tz": schedule.tz,
        "input": schedule.input,
        "budget": schedule.budget,
        "on_branch": schedule.on_branch,
        "next_at": format_time(schedule.wakes_at),
        "last_firing": {"due": format_time(last.due), "outcome": last.outcome, "reason": last.reason} if last else None,
        "last_run": {"run_id": run_id, "status": status_of_run(FileStore(places.runs), run_id)} if run_id else None,
        "skipped": schedule.skipped,
    }

"""Adding, listing and removing schedules."""

from __future__ import annotations

import os
import secrets
import time
from contextlib import suppress
from dataclasses import asdict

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
from weft_engine.schedules.records import Schedule, Schedules
from weft_engine.util.durations import format_time
from weft_engine.util.json_data import Json, JsonObject, printable
from weft_engine.util.threads import Lock
from weft_engine.util.variables import inherited


async def add_schedule(
    places: Places, workflow: str, cron: str, tz: str | None = None, given: Json = None, budget: str | None = None
) -> JsonObject:
    """All that a start would refuse is refused now, while someone is there to read it."""
    from weft_engine.schedules.cron import local_zone, next_due

    cron, tz = " ".join(cron.split()), local_zone() if tz is None else tz
    due = next_due(cron, tz, time.time())
    if is_path(workflow):  # it may be from this directory, where no firing will be
        path = Registry(places).find(workflow)
        workflow = str(path.relative_to(places.root) if path.is_relative_to(places.root) else path)
    record = await try_start(places, StartOptions(workflow, input=given, budget=budget))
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


def list_schedules(places: Places) -> list[JsonObject]:
    """The next one due comes first, after any that cannot be read, which have only `id` and `error`."""
    schedules, readable, unreadable = Schedules(places.home), [], []
    for schedule_id in schedules.ids():
        try:
            if schedule := schedules.load(schedule_id):
                readable.append(_described(places, schedule))
        except JournalError as error:
            unreadable.append({"id": schedule_id, "error": str(error)})
    return [*unreadable, *sorted(readable, key=lambda entry: entry["next_at"])]


def waker_is_missing(places: Places) -> bool:
    """Whether there are schedules, and nothing that would fire them."""
    return bool(Schedules(places.home).ids()) and not alarms.waker_alive(places.home)


def remove_schedule(places: Places, reference: str) -> str:
    """By id, the start of one, or the workflow of just one schedule. Gives the id. Its runs go on."""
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
    """A waker that is alive gives way if this process has every credential of its that is needed, and more."""
    alarms.ensure_waker(places.home)
    needed = {name for each in Schedules(places.home).readable() for name in each.environment["credentials"]}
    with suppress(OSError, ValueError):
        if needed & alarms.waker_variables(places.home) < set(filter(os.environ.get, needed)):
            alarms.start_waker(places.home, alarms.relieve_waker(places.home))


def _described(places: Places, schedule: Schedule) -> JsonObject:
    last, run_id = schedule.last, schedule.run_id
    return {
        "id": schedule.id,
        "workflow": schedule.workflow,
        "cron": schedule.cron,
        "tz": schedule.tz,
        "input": schedule.input,
        "budget": schedule.budget,
        "next_at": format_time(schedule.wakes_at),
        "last_firing": last and asdict(last) | {"due": format_time(last.due)},
        "last_run": run_id and {"run_id": run_id, "status": status_of_run(FileStore(places.runs), run_id)},
        "skipped": schedule.skipped,
    }

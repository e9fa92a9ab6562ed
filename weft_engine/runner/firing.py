"""Firing a schedule: starting its run, in a short-lived process that the waker starts when the schedule is due.

Before the run exists, its id is saved in the schedule as a `PendingFiring`. A firing that finds one left by a crash
starts that same run again, and a run accepts its start command only once. So no firing is skipped or doubled.
"""

from __future__ import annotations

import sys
import time
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import datetime
from pathlib import Path

import anyio

from weft_engine.config.files import load_config
from weft_engine.config.places import Places
from weft_engine.errors import UsageError, WeftError
from weft_engine.git.discovery import RecordedCheckout, find_checkout, link_runs
from weft_engine.journal.files import FileRun, FileStore
from weft_engine.journal.reader import Reader
from weft_engine.journal.store import new_run_id
from weft_engine.launch import environments
from weft_engine.launch.options import StartOptions
from weft_engine.processes.environment import replace_environment
from weft_engine.providers.credentials import missing_credentials
from weft_engine.providers.registry import Providers
from weft_engine.providers.routing import require_login
from weft_engine.reports.status import status_of_run
from weft_engine.runner import control
from weft_engine.schedules.cron import next_due, zone
from weft_engine.schedules.records import Firing, PendingFiring, Schedule, Schedules
from weft_engine.util.json_data import printable, shorten
from weft_engine.util.threads import Lock
from weft_engine.worktrees.run_checkout import free_branch_name


async def fire(home: Path, schedule_id: str, now: float, root: Path | None = None) -> None:
    """Fire the schedule if it is due. `root` is where the waker last saw its working tree.

    This replaces `os.environ` with the schedule's variables, so it needs a process of its own.
    """
    schedules = Schedules(home)
    with Lock(schedules.lock_file):
        schedule = schedules.load(schedule_id)
        if schedule is None or schedule.wakes_at > now:
            return
        try:
            await _fire(schedules, schedule, now, Places(root or Path(schedule.root), home))
        except Exception as error:
            # It stays due, and the waker tries again. Nobody sees this process's output, so the reason is saved.
            stuck = schedules.load(schedule_id) or schedule
            schedules.save(replace(stuck, last=_refused(stuck.wakes_at, error)))
            raise


async def _fire(schedules: Schedules, schedule: Schedule, now: float, places: Places) -> None:
    store = FileStore(places.runs)
    # Counted from now, and not from when it was due, so that this one firing stands for all that were missed.
    following = next_due(schedule.cron, schedule.tz, now)
    status = schedule.run_id and status_of_run(store, schedule.run_id)
    if schedule.intent is None and status in ("running", "waiting"):
        skip = Firing(schedule.due, "skipped", f"Run {schedule.run_id} was still {status}.")
        schedules.save(replace(schedule, due=following, last=skip, skipped=schedule.skipped + 1))
        return
    intent = schedule.intent or PendingFiring(schedule.due, new_run_id())
    firing = Firing(intent.due, "started")
    if not _begun(FileRun(places.runs / intent.run_id)):
        schedules.save(schedule := replace(schedule, due=following, intent=intent))
        run = store.reserve(intent.run_id)
        try:
            await _start(places, schedule, run)
        except WeftError as error:
            if await _withdraw(run):
                firing = _refused(intent.due, error)
    run_id = intent.run_id if firing.outcome == "started" else schedule.run_id
    schedules.save(replace(schedule, intent=None, last=firing, run_id=run_id))


async def _start(places: Places, schedule: Schedule, run: FileRun) -> None:
    places = find_checkout(places, _checkout_of(schedule, FileStore(places.runs)), "It")
    _adopt_environment(places, schedule)
    config = load_config(places)
    if schedule.provider and not config.provider:  # or the run would go to whichever vendor has a login
        require_login(schedule.provider, Providers({}, config.providers), schedule.workflow)
    options = StartOptions(
        schedule.workflow,
        input=schedule.input,
        budget=schedule.budget,
        client=schedule.provider,
        branch=schedule.branch,
        folder=schedule.folder,
        on_branch=schedule.on_branch
        and free_branch_name(places.root, schedule.on_branch, datetime.now(zone(schedule.tz))),
    )
    await control.send(places, run, {"op": "start", "order": asdict(options), "id": run.id})
    if not schedule.on_branch:
        link_runs(places)


def _checkout_of(schedule: Schedule, store: FileStore) -> RecordedCheckout:
    """The working tree that the schedule belongs to. 0.1 recorded the repository only in the schedule's runs."""
    home = schedule.home
    if home is None and schedule.run_id:
        with suppress(WeftError):
            (reader := Reader(store.open(schedule.run_id))).refresh()
            home = reader.state.home if reader.state.cwd == schedule.root else None
    return RecordedCheckout(schedule.root, home, schedule.checkout)


def _adopt_environment(places: Places, schedule: Schedule) -> None:
    file = Schedules(places.home).environment_file(schedule.id)
    restored = environments.restore(file.read_bytes() if file.exists() else None, schedule.environment, places.root)
    replace_environment(restored.variables)
    if lacking := restored.lacking or ", ".join(missing_credentials(schedule.environment)):
        raise UsageError(
            f"The waker lacks {lacking} that the schedule was added with.",
            "Run `weft schedule waker --detach` in a shell like the one that added it, or add it again.",
        )
    if restored.to_keep(places.home):
        environments.keep(places.home, file, restored.variables, places.root)


def _begun(run: FileRun) -> bool:
    return run.journal.exists() and next(run.lines(0), b"").endswith(b"\n")


async def _withdraw(run: FileRun) -> bool:
    """Remove the run if its journal is still empty. Return True if it was removed."""
    if _begun(run):
        return False
    await control.stop(run, grace=0.5)
    if removed := not _begun(run):
        run.discard()
    run.release()
    return removed


def _refused(due: float, error: Exception) -> Firing:
    return Firing(due, "refused", shorten(printable(str(error) or repr(error)), 1000))


if __name__ == "__main__":
    anyio.run(fire, Path(sys.argv[1]), sys.argv[2], time.time(), Path(sys.argv[3]) if sys.argv[3:] else None)

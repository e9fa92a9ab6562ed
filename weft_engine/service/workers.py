"""What hosts do with workers: be one, list them, and clear their stores. Without an entry, nothing more is imported."""

from __future__ import annotations

import asyncio
import json
import os
import secrets
import stat
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from typing_extensions import TypedDict

from weft_engine.config.files import user_config
from weft_engine.config.places import user_directory
from weft_engine.config.workers import WorkerName, WorkerSettings, find_workers
from weft_engine.errors import UsageError, WeftError, require_count
from weft_engine.processes import environment
from weft_engine.runner import reaper
from weft_engine.util.disk import replace_file
from weft_engine.util.schemas import schema_of

_LONGEST_LOOK = 8.0


class WorkerGroup(TypedDict):
    """One entry of `workers`, with the names of those that are `running`, or the `problem` in finding that out."""

    name: str
    temporal: str
    store: str
    running: list[str]
    problem: str | None


def serve(name: str, store: str | None, temporal: str | None, slots: int | None, say: Callable[[str], None]) -> None:
    """Be a worker of the entry `name` until stopped. With `store`, that entry is first added to the user's config.

    Call this before any thread is started.
    """
    if store is not None:
        _add_entry(name, store, temporal, say)
    elif temporal is not None:
        raise UsageError("--temporal is for a new entry, which also needs --store.")
    config = user_config()
    settings = find_workers(config.workers, name)
    if slots is not None:
        settings = replace(settings, slots=require_count("--slots", slots, 1))
    os.environ[environment.MARK] = mark = secrets.token_hex(8)
    reaper.start_for_worker(mark)
    environment.leave_own_virtualenv(user_directory())
    from weft_engine.workers import worker

    asyncio.run(worker.serve(name, settings, config, say))


def _add_entry(name: str, store: str, temporal: str | None, say: Callable[[str], None]) -> None:
    place = store if "://" in store else str(Path(store).expanduser().absolute())
    entry = {"store": place} | ({"temporal": temporal} if temporal else {})
    wanted = schema_of(dict[WorkerName, WorkerSettings]).parse({name: entry}, "workers")[name]
    path = user_directory() / "config.json"
    if known := user_config().workers.get(name):
        if known.store != wanted.store or (temporal and known.temporal != temporal):
            raise UsageError(f'{path} has other settings for "{name}".', "Change them there, or use another name.")
        return
    config = json.loads(content) if path.exists() and (content := path.read_bytes()).strip() else {}
    config.setdefault("workers", {})[name] = entry
    path.parent.mkdir(parents=True, exist_ok=True)
    mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else None
    replace_file(path.resolve(), f"{json.dumps(config, indent=2)}\n".encode(), durable=True, mode=mode)
    say(f'Added "{name}" to the workers in {path}.')


async def groups(entries: Mapping[str, WorkerSettings] | None = None) -> list[WorkerGroup]:
    """Ask the server of each entry, by default those of the user's config, which workers are running."""
    known = user_config().workers if entries is None else entries

    async def group(name: str, settings: WorkerSettings) -> WorkerGroup:
        found = WorkerGroup(name=name, temporal=settings.temporal, store=settings.store, running=[], problem=None)
        try:
            find_workers(known, name)
            from weft_engine.workers.upkeep import running_workers

            found["running"] = await asyncio.wait_for(running_workers(settings), _LONGEST_LOOK)
        except WeftError as error:
            found["problem"] = str(error)
        except TimeoutError:
            found["problem"] = "The server or the store does not answer."
        return found

    return list(await asyncio.gather(*(group(name, settings) for name, settings in known.items())))


def clear_store(name: str, home: Path, is_needed: Callable[[str, float], bool], *, dry_run: bool) -> tuple[int, int]:
    """Act as `workers.upkeep.clear_store`, on the store of the entry `name`. This blocks."""
    settings = find_workers(user_config().workers, name)
    from weft_engine.workers import upkeep

    return asyncio.run(upkeep.clear_store(settings, home, is_needed, dry_run=dry_run))

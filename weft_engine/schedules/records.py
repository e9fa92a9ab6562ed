"""A repository's schedules, one small file each. `docs/storage.md` describes the format."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from weft_engine.errors import JournalError
from weft_engine.util import disk

if TYPE_CHECKING:
    from weft_engine.journal.events import Logins
    from weft_engine.util.json_data import Json

FORMAT = 2
_SINCE_FORMAT_2 = ("home", "checkout", "branch", "on_branch", "folder")


@dataclass(frozen=True)
class PendingFiring:
    """A firing that has been decided, but may not have started. Its fixed `run_id` keeps it from starting twice."""

    due: float
    run_id: str


@dataclass(frozen=True)
class Firing:
    """What happened one time that a schedule was due."""

    due: float
    outcome: Literal["started", "skipped", "refused"]
    reason: str | None = None


@dataclass(frozen=True)
class Schedule:
    """A workflow that is started whenever `cron` is due. `due` is the next such time.

    `provider` is the default provider, if that was chosen for its login. `run_id` is the latest run that started.
    `root`, `home`, `checkout`, `branch` and `folder` say where it was added. A schedule from 0.1 has only `root`.
    With `on_branch`, each run works on a new branch whose name starts with that.
    """

    id: str
    workflow: str
    input: Json
    budget: str | None
    cron: str
    tz: str
    root: str
    environment: Logins
    provider: str | None
    due: float
    intent: PendingFiring | None = None
    last: Firing | None = None
    run_id: str | None = None
    skipped: int = 0
    home: str | None = None
    checkout: str | None = None
    branch: str | None = None
    on_branch: str | None = None
    folder: str = ""

    @property
    def wakes_at(self) -> float:
        """When the waker must next act: at once for a pending firing, and otherwise when the schedule is due."""
        return self.intent.due if self.intent else self.due


@dataclass(frozen=True)
class Schedules:
    """Reads and writes the schedule files under `home`. Hold the lock on `lock_file` to change or remove one."""

    home: Path

    @property
    def lock_file(self) -> Path:
        return self.home / "schedules.lock"

    def environment_file(self, schedule_id: str) -> Path:
        """Return the path of the record from which the schedule's environment variables are restored."""
        return self._path(schedule_id).with_suffix(".environment")

    def ids(self) -> list[str]:
        """Return the ids of all schedules, including unreadable ones."""
        return sorted(path.stem for path in self.home.glob("schedules/s-*.json"))

    def load(self, schedule_id: str) -> Schedule | None:
        """Read a schedule. Return `None` if it has been removed, and raise `JournalError` if it is unreadable."""
        path = self._path(schedule_id)
        try:
            stored = json.loads(path.read_bytes())
            if (version := stored.pop("format")) > FORMAT:
                raise JournalError(
                    f"Schedule {schedule_id} is in format {version}, from a newer Weft; "
                    f"this one reads up to format {FORMAT}.",
                    "Upgrade Weft to use it.",
                )
            intent, last = stored["intent"], stored["last"]
            parts = {"intent": intent and PendingFiring(**intent), "last": last and Firing(**last)}
            return Schedule(**stored | parts | {"id": schedule_id, "due": float(stored["due"])})
        except FileNotFoundError:
            return None
        except (OSError, AttributeError, KeyError, TypeError, ValueError) as error:
            raise JournalError(
                f"Schedule {schedule_id} cannot be read from {path}: {error!r:.200}.", "Remove it and add it again."
            ) from None

    def readable(self) -> list[Schedule]:
        """Return all schedules except the unreadable ones."""
        found = []
        for schedule_id in self.ids():
            with suppress(JournalError):
                found.append(self.load(schedule_id))
        return [schedule for schedule in found if schedule]

    def save(self, schedule: Schedule) -> None:
        """Write a schedule atomically, and sync it to disk.

        One from Weft 0.1 stays in format 1, since the waker that fires it may still be that of 0.1.
        """
        self.make_folder()
        fields = {name: value for name, value in asdict(schedule).items() if value or name not in _SINCE_FORMAT_2}
        version = 1 if fields.keys().isdisjoint(_SINCE_FORMAT_2) else FORMAT
        content = json.dumps({"format": version, **fields}).encode()
        disk.replace_file(self._path(schedule.id), content, durable=True)

    def make_folder(self) -> None:
        """Create the folder of schedules if it is missing, private to the user."""
        if not (folder := self.home / "schedules").exists():
            self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder.mkdir(mode=0o700, exist_ok=True)
            disk.sync_path(self.home)

    def delete(self, schedule_id: str) -> None:
        """Remove a schedule and its environment record."""
        self._path(schedule_id).unlink(missing_ok=True)
        self.environment_file(schedule_id).unlink(missing_ok=True)
        disk.sync_path(self._path(schedule_id).parent)

    def _path(self, schedule_id: str) -> Path:
        return self.home / "schedules" / f"{schedule_id}.json"

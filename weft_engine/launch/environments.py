"""Saves the environment variables of a waiting run or a schedule, and restores them for the process that wakes it.

The values stay in the memory of a background process, the *keeper*. The disk has only a record with the keeper's
address and a fingerprint. When the keeper is gone, as after a reboot, the fingerprint shows whether the waking process
has the same values.
"""

from __future__ import annotations

import json
import os
import secrets
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from weft_engine.errors import JournalError
from weft_engine.journal.events import Event, Logins
from weft_engine.journal.files import FileRun
from weft_engine.journal.memory import MemoryRun
from weft_engine.journal.store import RunStorage
from weft_engine.journal.writer import Journal
from weft_engine.launch.environment_fingerprints import Fingerprint, fingerprint
from weft_engine.processes import keeper
from weft_engine.processes.environment import with_own_marks, without_marks
from weft_engine.providers.credentials import with_login
from weft_engine.steps.sleep import Obstacle
from weft_engine.util import disk
from weft_engine.util.json_data import printable
from weft_engine.util.variables import inherited

_RECORD = "environment.json"
_MOST_NAMED = 20
_LACKING = (
    "This run cannot get {} that it began with. "
    "Resume it from a session that has the environment that it should go on with."
)


@dataclass(frozen=True)
class Restored:
    """A restored environment. `lacking` describes what is missing, and `keeper` is the address that supplied it."""

    variables: dict[str, str]
    lacking: str | None = None
    keeper: str | None = None
    # False for a run or schedule stored by Weft 0.1. Most variables then come from the waking process.
    known: bool = True

    def to_keep(self, home: Path) -> bool:
        """Return True if the environment is complete, and the keeper of `home` does not have it yet."""
        return self.known and not self.lacking and not (self.keeper and self.keeper == keeper.address_of(home))


@dataclass(frozen=True)
class _Record:
    """What a run or schedule stores so that its environment variables can be restored later.

    `root` is the working tree at the time. `variables` is set only in a store that is itself in memory.
    """

    root: str
    token: str
    keeper: str | None = None
    fingerprint: Fingerprint | None = None
    variables: dict[str, str] | None = None

    def dump(self) -> bytes:
        return json.dumps(asdict(self)).encode()


def keep(home: Path, file: Path, variables: Mapping[str, str], root: Path) -> None:
    """Give `variables` to the keeper, and write their record to `file`. They are held until that file is removed."""
    variables = without_marks(variables)
    record = _Record(str(root), secrets.token_hex(16), fingerprint=fingerprint(variables))

    def write(address: str | None) -> None:
        disk.replace_file(file, replace(record, keeper=address).dump(), durable=False)

    try:
        keeper.put(home, record.token, json.dumps(variables).encode(), file, write)
    except OSError:  # Without a keeper, a wake relies on the fingerprint, as it does after a reboot.
        write(None)


def restore(stored: bytes | None, login: Logins, root: Path) -> Restored:
    """Restore an environment from its `stored` record and the `login` summary in its journal or schedule.

    `root` is where the working tree is now.
    """
    offered = inherited()
    if not login.get("kept"):
        return Restored(with_login(offered, login), known=False)
    if (record := _parse(stored)) is None:
        return Restored(with_login(offered, login), "the environment")
    variables, lacking, holder = record.variables, list[str](), None
    if record.keeper and (held := keeper.get(record.keeper, record.token)):
        variables, holder = json.loads(held), record.keeper
    elif record.fingerprint:
        variables, lacking = record.fingerprint.recover(offered)
    variables = with_own_marks(variables or {})
    if record.root != str(root):
        variables = {name: _rebased(value, record.root, root) for name, value in variables.items()}
    named = ", ".join(lacking[:_MOST_NAMED]) + (" and more" if lacking[_MOST_NAMED:] else "")
    return Restored(variables, printable(f"the value of {named}") if lacking else None, holder)


class RunEnvironment:
    """The environment variables of one execution. `home` returns the keeper's directory, for a store on disk."""

    def __init__(self, journal: Journal, home: Callable[[], Path], root: Path, *, waking: bool) -> None:
        self._journal, self._home, self.root = journal, home, root
        if waking:
            restored = restore(journal.storage.read_projection(_RECORD), journal.state.environment, root)
        else:
            restored = Restored(inherited())
        self.variables = restored.variables
        self.obstacle = Obstacle(_LACKING.format(restored.lacking)) if restored.lacking else None
        self._nothing_to_save = not restored.to_keep(home())
        self._waking = waking

    def attach(self) -> None:
        """Start following the journal, to save the environment at the first wait and drop it at the run's end.

        Call this once the execution has begun.
        """
        if not self._waking:
            forget(self._journal.storage)
        self._journal.listeners.append(self._appended)

    def keep(self) -> None:
        """Save the environment unless that is done already, so that another process can wake the run."""
        if self._nothing_to_save:
            return
        self._nothing_to_save, storage = True, self._journal.storage
        with suppress(OSError, JournalError):  # with no record, a wake parks the run and says why
            if isinstance(storage, FileRun):
                keep(self._home(), storage.directory / _RECORD, self.variables, self.root)
                return
            variables = without_marks(self.variables)
            record = _Record(str(self.root), "", variables=variables)
            if not isinstance(storage, MemoryRun):
                record = replace(record, variables=None, fingerprint=fingerprint(variables))
            storage.write_projection(_RECORD, record.dump())

    def _appended(self, event: Event) -> None:
        if event["type"] == "run.ended":
            self._nothing_to_save = True
            forget(self._journal.storage)
        elif event["type"] in ("request.opened", "run.waiting") or event.get("kind") == "sleep":
            self.keep()


def forget(storage: RunStorage) -> None:
    """Remove a run's environment record. The keeper then drops the values."""
    if isinstance(storage, FileRun):
        (storage.directory / _RECORD).unlink(missing_ok=True)
    elif storage.read_projection(_RECORD):
        storage.write_projection(_RECORD, b"")


def _parse(stored: bytes | None) -> _Record | None:
    try:
        fields = json.loads(stored or b"")
        return _Record(**fields | {"fingerprint": fields["fingerprint"] and Fingerprint(**fields["fingerprint"])})
    except (KeyError, TypeError, ValueError):
        return None


def _rebased(value: str, old: str, new: Path) -> str:
    """Rewrite paths into the working tree, such as its `.venv` on PATH, after the tree was moved or copied."""
    entries = value.split(os.pathsep)
    return os.pathsep.join(f"{new}{e[len(old) :]}" if f"{e}/".startswith(f"{old}/") else e for e in entries)

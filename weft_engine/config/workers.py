"""The `workers` section of the user's config: where a group of workers is reached, and where its files travel."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypeAlias

from pydantic import AfterValidator, Field, StrictBool

from weft_engine.config.places import user_directory
from weft_engine.config.sandbox import in_home
from weft_engine.errors import UsageError, reject_unknown, require_text
from weft_engine.util.durations import seconds

# As a step's `worker`, it names this machine.
LOCAL = "local"

_Text = Annotated[str, Field(min_length=1)]
_LEAST_LOST_AFTER = 2.0


def _worker_name(name: str) -> str:
    if name == LOCAL or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", name):
        raise ValueError(f'Name workers with letters, digits, ".", "_" and "-". The name "{LOCAL}" is taken')
    return name


WorkerName: TypeAlias = Annotated[str, AfterValidator(_worker_name)]


@dataclass(frozen=True)
class TlsSettings:
    """The paths of PEM files: the authority `ca` that signed the server's certificate, and a client's own pair."""

    ca: _Text | None = None
    cert: _Text | None = None
    key: _Text | None = None
    # The name in the server's certificate, if it is not the host in `temporal`.
    server_name: _Text | None = None

    def __post_init__(self) -> None:
        if bool(self.cert) != bool(self.key):
            raise ValueError('Give both "cert" and "key", or neither')


@dataclass(frozen=True)
class WorkerSettings:
    """One entry under `workers`, a section that only the user's own config may have. See `docs/workers.md`."""

    store: _Text
    temporal: str = "127.0.0.1:7233"
    queue: _Text = "weft"
    namespace: _Text = "default"
    # The name of the environment variable that holds Temporal's API key, never the key itself.
    api_key_env: str | None = None
    # By default, it is on if there is an API key.
    tls: TlsSettings | StrictBool | None = None
    # The address of an S3-compatible server.
    endpoint: str | None = None
    slots: Annotated[int, Field(ge=1)] = 4
    lost_after: str = "20s"

    def __post_init__(self) -> None:
        if not (self.store.startswith("s3://") or in_home(self.store).is_absolute()):
            raise ValueError('Write "store" as "s3://bucket/folder", or as the whole path of a directory')
        if not re.fullmatch(r"[^\s/]+:\d+", self.temporal):
            raise ValueError('Write "temporal" as a host and a port, such as "127.0.0.1:7233"')
        if self.api_key_env is not None and not re.fullmatch(r"[A-Za-z_]\w*", self.api_key_env):
            raise ValueError('Write "api_key_env" as the name of a variable, and put the key in that variable')
        if self.endpoint is not None and not self.endpoint.startswith(("http://", "https://")):
            raise ValueError('Write "endpoint" as a URL, such as "https://s3.example.org"')
        try:
            too_short = self.lost_after_seconds < _LEAST_LOST_AFTER
        except UsageError as error:
            raise ValueError(str(error)) from None
        if too_short:
            raise ValueError('"lost_after" must be 2s or more')

    @property
    def directory(self) -> Path | None:
        """The store's directory, or None if the store is in S3."""
        return None if self.store.startswith("s3://") else in_home(self.store)

    @property
    def lost_after_seconds(self) -> float:
        """For how many seconds a worker may be silent before its job is taken from it."""
        return seconds(self.lost_after, "lost_after")


def find_workers(entries: Mapping[str, WorkerSettings], name: object) -> WorkerSettings:
    """Return the entry called `name`. Raise `UsageError` if there is none, or if the extra is not installed."""
    from importlib.util import find_spec

    name = require_text("worker", name)
    known = f"Known: {', '.join(entries)}. " if entries else ""
    file = user_directory() / "config.json"
    hint = f'{known}Add it under "workers" in {file}, or have `weft worker {name} --store FOLDER` do that.'
    reject_unknown("worker", [name], entries, hint)
    if not (find_spec("temporalio") and find_spec("obstore")):
        raise UsageError(
            "Workers need Weft's `temporal` extra.", "Install it, as in `uv tool install 'weft-mcp[temporal]'`."
        )
    return entries[name]

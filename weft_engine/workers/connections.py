"""Reaching the store, through obstore, and the Temporal server."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import obstore
from obstore.exceptions import BaseError, PermissionDeniedError, UnauthenticatedError
from obstore.store import LocalStore, S3Store
from temporalio.client import Client
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.service import RetryConfig, RPCError, RPCStatusCode, TLSConfig

from weft_engine.config.sandbox import in_home
from weft_engine.config.workers import TlsSettings, WorkerSettings
from weft_engine.errors import HaltError, StepError
from weft_engine.journal.remote import SentJob
from weft_engine.util.json_data import printable, shorten
from weft_engine.util.variables import environ

T = TypeVar("T")

_LONGEST_PAUSE = 3.0
_MOST_CONNECTIONS = 64
_S3_VARIABLES = {
    "access_key_id": "AWS_ACCESS_KEY_ID",
    "secret_access_key": "AWS_SECRET_ACCESS_KEY",
    "session_token": "AWS_SESSION_TOKEN",
    "region": "AWS_REGION",
}
_REFUSALS = {
    RPCStatusCode.UNAUTHENTICATED: "Check the key that `api_key_env` names.",
    RPCStatusCode.PERMISSION_DENIED: "Check `namespace`, and the key or the certificate.",
    RPCStatusCode.UNIMPLEMENTED: "Weft needs standalone activities, which Temporal 1.31 and later have.",
    RPCStatusCode.INVALID_ARGUMENT: "Check `namespace` and `queue`.",
}


class Unreachable(HaltError):
    """The store or the server does not answer. That passes with time, so a run waits."""


async def persist(attempt: Callable[[], Awaitable[T]], report: Callable[[str | None], None] = lambda _: None) -> T:
    """Repeat `attempt` for as long as it raises `Unreachable`. `report` hears each reason, and then None."""
    pause = 0.0
    while True:
        try:
            result = await attempt()
        except Unreachable as error:
            report(error.message)
            await asyncio.sleep(pause := min(pause * 2 + 0.1, _LONGEST_PAUSE))
        else:
            if pause:
                report(None)
            return result


@dataclass(frozen=True)
class Stored:
    """A key in the store, with its size in bytes and the time when it was written."""

    key: str
    size: int
    written_at: float


class Store:
    """The directory or the S3 folder that runners and workers share. A write is whole, or else absent."""

    def __init__(self, settings: WorkerSettings) -> None:
        self._name = settings.store
        self._connections = asyncio.Semaphore(_MOST_CONNECTIONS)
        with self._errors():
            self._store = _local(settings.directory) if settings.directory else _s3(settings)

    async def put(self, key: str, content: bytes | Path) -> None:
        """Write `content`, or the file at that path."""
        async with self._request():
            await obstore.put_async(self._store, key, content)

    async def get(self, key: str, largest: int | None = None) -> bytes | None:
        """Return the content of `key`, or None if it has none. Raise `StepError` if that has over `largest` bytes."""
        async with self._request():
            found = await self._open(key, largest)
            return None if found is None else bytes(await found.bytes_async())

    async def download(self, key: str, target: Path, largest: int | None = None) -> bool:
        """Act as `get`, but write the content to `target`, and return whether there was any."""
        with self._errors():
            if (found := await self._open(key, largest)) is None:
                return False
            with target.open("wb") as file:
                async for chunk in found.stream():
                    file.write(chunk)
            return True

    async def list(self, folder: str) -> list[Stored]:
        """Return every key below `folder`."""
        with self._errors():
            found = await obstore.list(self._store, folder).collect_async()
        return [Stored(each["path"], each["size"], each["last_modified"].timestamp()) for each in found]

    async def delete(self, keys: Sequence[str]) -> None:
        """Remove these keys."""
        with self._errors():
            await obstore.delete_async(self._store, keys)

    async def _open(self, key: str, largest: int | None) -> obstore.GetResult | None:
        try:
            found = await obstore.get_async(self._store, key)
        except FileNotFoundError:
            return None
        if largest is not None and (size := found.meta["size"]) > largest:
            raise StepError(f"A worker returned {size:,} bytes, over the limit of {largest:,}.")
        return found

    @asynccontextmanager
    async def _request(self) -> AsyncIterator[None]:
        async with self._connections:
            with self._errors():
                yield

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (PermissionDeniedError, UnauthenticatedError, PermissionError, FileNotFoundError) as error:
            raise HaltError(
                f"The store {self._name} cannot be used: {_gist(error)}",
                "Check that it exists, and that you may write there. S3 takes its keys from AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY.",
            ) from None
        except BaseError as error:
            raise Unreachable(f"The store {self._name} cannot be reached: {_gist(error).split(' in ')[0]}.") from None


def _local(directory: Path) -> LocalStore:
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise HaltError(
            f"The store {directory} cannot be made: {error.strerror}.", "Correct `store` in your config."
        ) from None
    return LocalStore(directory, automatic_cleanup=True)


def _s3(settings: WorkerSettings) -> S3Store:
    config: Any = {option: environ[name] for option, name in _S3_VARIABLES.items() if environ.get(name)}
    if endpoint := settings.endpoint or environ.get("AWS_ENDPOINT_URL_S3") or environ.get("AWS_ENDPOINT_URL"):
        config["endpoint"] = endpoint
    # A limit on each read, and not on the request, so that a large pack may take its time.
    options: Any = {"allow_http": (endpoint or "").startswith("http:"), "timeout": "1h", "read_timeout": "30s"}
    retries: Any = {"max_retries": 2, "retry_timeout": timedelta(seconds=5)}
    return S3Store.from_url(settings.store, config=config, client_options=options, retry_config=retries)


def _gist(error: Exception) -> str:
    return shorten(printable(str(error)).partition("\n")[0], 300)


@cache
def _runtime() -> Runtime:
    """By default the SDK logs to standard output, which may be a protocol's stream."""
    return Runtime(telemetry=TelemetryConfig(logging=None))


async def connect(settings: WorkerSettings, *, identity: str | None = None, lazy: bool = True) -> Client:
    """Return a client of the Temporal server. If it is `lazy`, its first call connects."""
    name, tls = settings.api_key_env, settings.tls
    if name and not environ.get(name):
        raise HaltError(f"{name}, the variable with Temporal's API key, is not set.", "Set it, and try again.")
    with temporal_errors(settings):
        return await Client.connect(
            settings.temporal,
            namespace=settings.namespace,
            api_key=environ[name].strip() if name else None,
            tls=_certificates(tls) if isinstance(tls, TlsSettings) else bool(name) if tls is None else tls,
            identity=identity,
            lazy=lazy,
            runtime=_runtime(),
            retry_config=RetryConfig(max_elapsed_time_millis=1000),
            connect_timeout=timedelta(seconds=5),
        )


async def cancel_activity(client: Client, settings: WorkerSettings, job: SentJob) -> None:
    """Have Temporal cancel `job`. Nothing happens if it has ended, or was never sent."""
    with temporal_errors(settings):
        try:
            await client.get_activity_handle(job["id"]).cancel(rpc_timeout=timedelta(seconds=10))
        except RPCError as error:
            if error.status not in (RPCStatusCode.NOT_FOUND, RPCStatusCode.FAILED_PRECONDITION):
                raise


def _certificates(tls: TlsSettings) -> TLSConfig:
    try:
        ca, cert, key = (in_home(path).read_bytes() if path else None for path in (tls.ca, tls.cert, tls.key))
    except OSError as error:
        raise HaltError(
            f"{error.filename} cannot be read: {error.strerror}.", "Correct `tls` in your config."
        ) from None
    return TLSConfig(server_root_ca_cert=ca, domain=tls.server_name, client_cert=cert, client_private_key=key)


@contextmanager
def temporal_errors(settings: WorkerSettings) -> Iterator[None]:
    """Turn the SDK's errors into `Unreachable`, or into a plain `HaltError` if the server has refused."""
    server = f"The Temporal server at {settings.temporal}"
    try:
        yield
    except RPCError as error:
        if hint := _REFUSALS.get(error.status):
            raise HaltError(f"{server} refused: {_gist(error).rstrip('.')}.", hint) from None
        said = f"says: {_gist(error).rstrip('.')}" if error.status == RPCStatusCode.NOT_FOUND else "does not answer"
        raise Unreachable(f"{server} {said}.") from None
    except RuntimeError as error:  # from connecting
        if any(word in str(error) for word in ("Unauthenticated", "PermissionDenied", "Certificate")):
            hint = "Check `tls` and `api_key_env` in your config."
            raise HaltError(f"{server} refused, or could not be trusted: {_gist(error)}", hint) from None
        raise Unreachable(f"{server} does not answer.") from None

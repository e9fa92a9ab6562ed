"""The settings in force, and changing the repository's own."""

from __future__ import annotations

import stat
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path
from typing import final

from typing_extensions import TypedDict

from weft_engine.config.files import load_config
from weft_engine.config.places import Places, user_directory
from weft_engine.config.sandbox import remembered, request_token
from weft_engine.config.settings import DEFAULT_TIERS, Config
from weft_engine.errors import StaleError, UsageError, WeftError
from weft_engine.files.reading import inside
from weft_engine.loading.registry import Registry
from weft_engine.providers.registry import Providers
from weft_engine.service.run_details import Ceiling
from weft_engine.util import disk, limits
from weft_engine.util.durations import format_seconds
from weft_engine.util.json_data import printable, require_portable

_FILE = ".weft/config.json"


class Defaults(TypedDict):
    """What a run uses where its workflow names nothing."""

    provider: str | None
    model: str | None
    effort: str | None
    budget: Ceiling


class Limits(TypedDict):
    """The limits of every run."""

    concurrency: int
    fanout: int
    depth: int
    plan_share: float | None
    linger: str


class Approval(TypedDict):
    """The user's approval policy and the repository's, merged."""

    tiers: Mapping[str, str]
    actions: Mapping[str, str]
    person_only: Sequence[str]


class WorktreeSettings(TypedDict):
    """The commands that prepare and build a worktree, and the paths that are kept in one between uses."""

    setup: Sequence[str] | None
    build: Sequence[str] | None
    keep: Sequence[str]


class SandboxSettings(TypedDict):
    """What commands on patches get beyond their worktree, by the configs and by the approvals in this repository."""

    network: bool
    write: Sequence[str]
    env: Sequence[str]


class ProviderLogin(TypedDict):
    """A provider, and whether it has a login or key. `None` means that Weft cannot tell."""

    name: str
    credentials: bool | None


class SettingsInForce(TypedDict):
    """The user's config and the repository's, merged."""

    defaults: Defaults
    limits: Limits
    approval: Approval
    fetch_allow: Sequence[str] | None
    worktree: WorktreeSettings
    sandbox: SandboxSettings | None
    default_workflow: str | None
    providers: list[ProviderLogin]


class About(TypedDict):
    """The repository, and the version of Weft."""

    repo: str
    version: str


@final
class Settings(About, SettingsInForce):
    """The repository, Weft's version and the settings in force, when the config is valid."""


@final
class UnusableSettings(About):
    """The repository and Weft's version, with the `error` that makes the config unusable."""

    error: str


class ConfigFile(TypedDict):
    """The repository's config file, valid or not. `revision` is the hash of its content."""

    path: str
    user_path: str
    exists: bool
    text: str
    revision: str


def describe(places: Places) -> Settings | UnusableSettings:
    """The settings in force, or why the config cannot be used."""
    about = About(repo=printable(str(places.root)), version=version("weft-mcp"))
    try:
        return Settings(**about, **_in_force(places, load_config(places)))
    except WeftError as error:
        return UnusableSettings(**about, error=str(error))


def read_config(places: Places) -> ConfigFile:
    """Read the repository's config file as it is, valid or not."""
    path = inside(places.root, _FILE)
    content = b""
    with suppress(FileNotFoundError), path.open("rb") as file:
        content = file.read(limits.SOURCE + 1)
    wide = content.startswith((b"\xff\xfe", b"\xfe\xff"))
    return {
        "path": _FILE,
        "user_path": printable(str(user_directory() / "config.json")),
        "exists": path.exists(),
        "text": content.decode("utf-16" if wide else "utf-8-sig", errors="replace"),
        "revision": sha256(content).hexdigest(),
    }


def check_config(places: Places, text: str) -> None:
    """Raise what the next run would raise, if `text` were the repository's file."""
    require_portable(text, "The config")
    with tempfile.TemporaryDirectory(prefix="weft-config-") as scratch:
        trial = Places(Path(scratch), places.home)
        trial.config.parent.mkdir()
        trial.config.write_bytes(text.encode())
        try:
            config = load_config(trial)
        except UsageError as error:
            raise UsageError(error.message.replace(str(trial.config), _FILE), error.hint) from None
    if config.provider:
        Providers({}, config.providers).get(config.provider, "provider in defaults")
    if config.default_workflow:
        Registry(places).find(config.default_workflow)


def write_config(places: Places, text: str, revision: str | None) -> None:
    """Check `text`, then save it as the repository's config. With `revision`, refuse if the file has changed."""
    check_config(places, text)
    if revision not in (None, read_config(places)["revision"]):
        raise StaleError(f"{_FILE} has changed since it was read, so it was not replaced.", "Read it again.")
    path = inside(places.root, _FILE)
    path.parent.mkdir(exist_ok=True)
    mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else None
    disk.replace_file(path, text.encode(), durable=True, mode=mode)


def _in_force(places: Places, config: Config) -> SettingsInForce:
    mine, ours = config.approval, config.repository_approval
    tiers = {tier: mine.tiers.get(tier, usual) for tier, usual in DEFAULT_TIERS.items()}
    tiers |= {tier: mode for tier, mode in ours.tiers.items() if mode == "ask"}
    person_only = list(dict.fromkeys(mine.person_only + ours.person_only))
    providers = Providers({}, config.providers).loaded
    return {
        "defaults": {
            "provider": config.provider,
            "model": config.model,
            "effort": config.effort,
            "budget": {"tokens": config.budget.tokens, "usd": config.budget.usd},
        },
        "limits": {
            "concurrency": config.concurrency,
            "fanout": config.fanout,
            "depth": config.depth,
            "plan_share": config.plan_share,
            "linger": format_seconds(config.linger),
        },
        "approval": {
            "tiers": {tier: "ask" if tier in person_only else mode for tier, mode in tiers.items()},
            "actions": mine.actions | ours.actions,
            "person_only": person_only,
        },
        "fetch_allow": config.fetch_allow,
        "worktree": {"setup": config.setup, "build": config.build, "keep": config.keep},
        "sandbox": _sandbox(places, config),
        "default_workflow": config.default_workflow,
        "providers": [{"name": name, "credentials": each.has_credentials()} for name, each in providers.items()],
    }


def _sandbox(places: Places, config: Config) -> SandboxSettings | None:
    """`None` if it is off. What the repository's config asks for counts once it has been approved."""
    if config.sandbox is None:
        return None
    whole = config.sandbox | remembered(places)
    if request_token(places, config.repository_sandbox).exists():
        whole |= config.repository_sandbox
    return {"network": whole.network, "write": list(map(printable, whole.write)), "env": whole.env}

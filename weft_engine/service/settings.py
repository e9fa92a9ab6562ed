"""The settings in force, and changing the repository's own."""

from __future__ import annotations

import stat
import tempfile
from contextlib import suppress
from dataclasses import asdict
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path

from weft_engine.config.files import load_config
from weft_engine.config.places import Places, user_directory
from weft_engine.config.settings import DEFAULT_TIERS, Config
from weft_engine.errors import UsageError, WeftError
from weft_engine.files.reading import inside
from weft_engine.loading.registry import Registry
from weft_engine.providers.registry import Providers
from weft_engine.service.runs import StaleError
from weft_engine.util import disk, limits
from weft_engine.util.durations import format_seconds
from weft_engine.util.json_data import JsonObject, printable, require_portable

_FILE = ".weft/config.json"


def describe(places: Places) -> JsonObject:
    """With a config that cannot be used, there is `error` in the place of the settings."""
    facts = {"repo": printable(str(places.root)), "version": version("weft-mcp")}
    try:
        return facts | _in_force(load_config(places))
    except WeftError as error:
        return facts | {"error": str(error)}


def read_config(places: Places) -> JsonObject:
    """The repository's file as it is, valid or not. `revision` names that content."""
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
    check_config(places, text)
    if revision not in (None, read_config(places)["revision"]):
        raise StaleError(f"{_FILE} has changed since it was read, so it was not replaced.", "Read it again.")
    path = inside(places.root, _FILE)
    path.parent.mkdir(exist_ok=True)
    mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else None
    disk.replace_file(path, text.encode(), durable=True, mode=mode)


def _in_force(config: Config) -> JsonObject:
    mine, ours = config.approval, config.repository_approval
    tiers = {tier: mine.tiers.get(tier, usual) for tier, usual in DEFAULT_TIERS.items()}
    tiers |= {tier: mode for tier, mode in ours.tiers.items() if mode == "ask"}
    person_only = list(dict.fromkeys(mine.person_only + ours.person_only))
    providers = Providers({}, config.providers).loaded
    return {
        "defaults": {name: getattr(config, name) for name in ("provider", "model", "effort")}
        | {"budget": asdict(config.budget)},
        "limits": {name: getattr(config, name) for name in ("concurrency", "fanout", "depth", "plan_share")}
        | {"linger": format_seconds(config.linger)},
        "approval": {
            "tiers": {tier: "ask" if tier in person_only else mode for tier, mode in tiers.items()},
            "actions": mine.actions | ours.actions,
            "person_only": person_only,
        },
        "fetch_allow": config.fetch_allow,
        "worktree": {"setup": config.setup, "keep": config.keep},
        "default_workflow": config.default_workflow,
        "providers": [{"name": name, "credentials": each.has_credentials()} for name, each in providers.items()],
    }

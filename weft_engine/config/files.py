"""Reads and validates the user's and the repository's `config.json`, and merges them into a `Config`."""

from __future__ import annotations

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, StrictBool
from typing_extensions import TypedDict

from weft_engine.config.places import Places, user_directory
from weft_engine.config.sandbox import Sandbox
from weft_engine.config.settings import DEFAULT_TIERS, ApprovalRules, Config, McpServerSettings, Mode, ProviderSettings
from weft_engine.config.workers import WorkerName, WorkerSettings
from weft_engine.errors import UsageError
from weft_engine.util import limits
from weft_engine.util.durations import seconds
from weft_engine.util.schemas import schema_of
from weft_engine.values.budgets import Budget
from weft_engine.values.results import Effort, Risk


def _person_only_rule(rule: str) -> str:
    """Reject a near miss of a tier's name, which would otherwise be taken as an action glob and match nothing."""
    from difflib import get_close_matches

    names = [*DEFAULT_TIERS, "budget"]
    near = get_close_matches(rule.strip().lower(), names, n=1, cutoff=0.8)
    if near and rule != near[0] and not set(rule) & set("*?["):
        raise ValueError(f'Write "{near[0]}", or "{rule}*" if it is the text of an action')
    return rule


def _host_glob(glob: str) -> str:
    if not glob or re.search(r"[/\s]|^[^:]*:[\d*]*$", glob):
        raise ValueError(
            f'{glob!r:.80} is not a host. Write "api.example.com" or "*.example.com", with no scheme, port or path'
        )
    return glob


def _server_name(name: str) -> str:
    if name == "web" or not re.fullmatch(r"[A-Za-z0-9_-]+", name):
        raise ValueError('Name a server with letters, digits, "_" and "-". The name "web" is taken')
    return name


class _Defaults(TypedDict, total=False):
    provider: str
    model: str
    effort: Effort
    budget: str | None


class _Approval(TypedDict, total=False):
    tiers: dict[Risk, Mode]
    actions: dict[str, Mode]
    person_only: list[Annotated[str, AfterValidator(_person_only_rule)]]


class _Limits(TypedDict, total=False):
    concurrency: Annotated[int, Field(ge=1)]
    machine: Annotated[int, Field(ge=1)]
    fanout: Annotated[int, Field(ge=1)]
    depth: Annotated[int, Field(ge=0)]
    linger: Any
    plan_share: Annotated[float, Field(gt=0, le=1)]


class _Worktree(TypedDict, total=False):
    setup: Annotated[tuple[str, ...], Field(min_length=1)] | None
    build: tuple[str, ...] | None
    keep: tuple[str, ...]


class _Sandbox(TypedDict, total=False):
    network: StrictBool
    write: tuple[Annotated[str, Field(pattern=r"^[^\x00]+$")], ...]
    env: tuple[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")], ...]


class _ConfigFile(TypedDict, total=False):
    defaults: _Defaults
    approval: _Approval
    fetch_allow: list[Annotated[str, AfterValidator(_host_glob)]]
    limits: _Limits
    worktree: _Worktree
    sandbox: _Sandbox | StrictBool
    default_workflow: str
    notify: list[str]
    providers: dict[str, ProviderSettings]
    workers: dict[WorkerName, WorkerSettings]
    mcp_servers: dict[Annotated[str, AfterValidator(_server_name)], McpServerSettings]


def load_config(places: Places) -> Config:
    """Return the user's config with the repository's on top.

    Raise `UsageError` if a file is invalid, or if the repository sets `providers` or allows more than the user does.
    """
    user_path = user_directory() / "config.json"
    user, _ = _overlay(Config(), user_path, "")
    config, file = _overlay(user, places.config, "repository_")
    if own := next((name for name in ("providers", "mcp_servers", "workers") if name in file), None):
        raise UsageError(
            f'{places.config} has "{own}", which a repository may not set.',
            f"Remove it there. If you want it, set it in your own {user_path}.",
        )
    if name := "notify" if "notify" in file else "limits.machine" * ("machine" in file.get("limits", {})):
        raise UsageError(
            f'{places.config} has "{name}", which a repository may not set.',
            f"Remove it there. If you want it, set it in your own {user_path}.",
        )
    if loosened := _loosened(user, config, file):
        raise UsageError(
            f"{places.config} loosens {loosened}, and a repository may only tighten it.",
            f"Remove it there. If you want it, set it in your own {user_path}.",
        )
    return config


def default_workflows(places: Places) -> tuple[str | None, str | None]:
    """Return the user's `default_workflow` and the repository's. The second is read only if the first is set."""
    own = _read(user_directory() / "config.json").get("default_workflow")
    return own, own and _read(places.config).get("default_workflow")


def user_config() -> Config:
    """Return the user's own config, for a process that belongs to no repository."""
    return _overlay(Config(), user_directory() / "config.json", "")[0]


def user_mcp_servers() -> dict[str, McpServerSettings]:
    """Return the `mcp_servers` of the user's own config. Jobs name a server, so that its secrets are in none."""
    return _read(user_directory() / "config.json").get("mcp_servers", {})


def user_sandbox() -> Sandbox:
    """Return what the user's own config lets into every sandbox."""
    return user_config().sandbox or Sandbox()


def _overlay(base: Config, path: Path, prefix: str) -> tuple[Config, _ConfigFile]:
    """Return `base` with the settings in `path` applied, and that file. `prefix` marks the repository's own fields."""
    try:
        file = _read(path)
        changes: dict[str, Any] = {**file.get("defaults", {}), **file.get("limits", {}), **file.get("worktree", {})}
        if changes.get("provider", base.provider) != base.provider:
            changes.setdefault("model", None)  # one vendor's model name means nothing to another
        if "budget" in changes:
            text = changes["budget"]
            changes["usd_given"] = text is not None and (base.usd_given or Budget.parse(text).usd is not None)
            changes["budget"] = Budget() if text is None else Budget.parse(text).over(base.budget)
        # Someone who lets one run have more agents than the machine's default means that.
        changes.setdefault("machine", base.machine if prefix else max(base.machine, changes.get("concurrency", 0)))
        changes["notify"] = _notify_urls(file["notify"]) if "notify" in file else base.notify
        if "linger" in changes:
            changes["linger"] = seconds(changes["linger"], "limits.linger")
    except UsageError as error:
        raise UsageError(f"{path}: {error.message}", error.hint) from None
    if rules := file.get("approval"):
        changes[f"{prefix}approval"] = ApprovalRules(
            rules.get("tiers", {}), rules.get("actions", {}), tuple(rules.get("person_only", ()))
        )
    if (sandbox := file.get("sandbox")) is False:
        changes["sandbox"] = None
    elif isinstance(sandbox, dict):
        changes[f"{prefix}sandbox"] = Sandbox(**sandbox)
    if "fetch_allow" in file:
        changes["fetch_allow"] = tuple(file["fetch_allow"])
    if "default_workflow" in file:
        changes["default_workflow"] = file["default_workflow"]
    changes["workers"] = file.get("workers", base.workers)
    if "providers" in file:
        changes["providers"] = file["providers"]
    return replace(base, **changes), file


def _notify_urls(urls: list[str]) -> tuple[str, ...]:
    """Check the form of Apprise URLs. An error does not quote one, since it may hold a token."""
    for number, url in enumerate(urls):
        if not re.fullmatch(r"[A-Za-z][\w+.-]*://.*", url.strip()):
            raise UsageError(f"notify[{number}] is not an Apprise URL.", 'Write one like "ntfys://ntfy.sh/my-topic".')
    return tuple(url.strip() for url in urls)


def _read(path: Path) -> _ConfigFile:
    try:
        limits.require_within("The file", path.stat().st_size, limits.SOURCE, "Is it the right file?")
        content = path.read_bytes()
        raw = json.loads(content, object_pairs_hook=_without_repeats) if content.strip() else {}
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise UsageError(f"It cannot be read: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"It is not valid JSON: {error}.", "Save it as UTF-8, with no comments or trailing commas."
        ) from None
    return schema_of(_ConfigFile).parse(raw, "config", exact=True)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise UsageError(f'"{key}" is there twice.', "Keep one of them.")
        found[key] = value
    return found


def _loosened(user: Config, config: Config, file: _ConfigFile) -> str | None:
    """Return the name of the first setting in which the repository allows more than the user does, if any."""
    for tier, mode in config.repository_approval.tiers.items():
        if mode == "auto" and user.approval.tiers.get(tier, DEFAULT_TIERS[tier]) != "auto":
            return f"approval.tiers.{tier}"
    for action, mode in config.repository_approval.actions.items():
        if mode == "auto" and user.approval.actions.get(action) != "auto":
            return f'approval.actions "{action}"'
    for host in file.get("fetch_allow", ()):
        if not user.allows_host(host.lower()):
            return f'fetch_allow with "{host}"'
    if config.sandbox != user.sandbox:
        return "sandbox, by turning it off"
    if config.plan_share > user.plan_share:
        return f"limits.plan_share (yours is {user.plan_share:g})"
    return None if config.budget.within(user.budget) else f"defaults.budget (yours is {user.budget.shown})"

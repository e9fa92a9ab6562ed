"""`weft doctor`: what would keep a run from working. It asks no vendor, and runs only the tests that it is given."""

from __future__ import annotations

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from weft_engine.authoring.ctx import Ctx
from weft_engine.authoring.decorators import workflow
from weft_engine.config.clients import codex_directory, read_settings
from weft_engine.config.files import load_config
from weft_engine.config.places import Places
from weft_engine.config.settings import Config
from weft_engine.errors import WeftError, require_text
from weft_engine.journal.memory import MemoryStore
from weft_engine.launch.engine import Engine
from weft_engine.loading.registry import Registry
from weft_engine.patterns import run_baseline
from weft_engine.providers.acp import AcpProvider
from weft_engine.providers.claude import sandbox
from weft_engine.providers.registry import Providers
from weft_engine.providers.routing import Defaults, run_routing
from weft_engine.sandbox import obstacle as commands_obstacle
from weft_engine.service import workers
from weft_engine.service.setup.clients import CODEX_PLUGIN_FOLDER, CODEX_WAIT, Client, known_clients
from weft_engine.service.setup.config_edits import SERVER
from weft_engine.service.setup.registration import login_variables
from weft_engine.util.json_data import JsonObject
from weft_engine.util.text import counted, listed
from weft_engine.values.failures import notable_lines
from weft_engine.values.patches import CheckResult

Level = Literal["ok", "note", "warning", "problem"]

_OLDEST_GIT = (2, 34)
_SHORTEST_WAIT_MS = 5000
_INIT = "Run `weft init`."


@dataclass(frozen=True)
class Finding:
    """The result of one check. For a provider, `billing` is the kind of account that it would charge."""

    check: str
    status: Level
    message: str
    fix: str | None = None
    billing: str | None = None


def diagnose(locate: Callable[[], Places], test: str | None = None) -> list[Finding]:
    """Check git, the config, the sandbox, the clients and the providers for `weft doctor`, and return the findings.

    `locate` finds the repository. If that or the config is broken, the checks that need it are skipped. `test` is a
    shell line to try in a worktree, as the built-in workflows do before they pay an agent.
    """
    findings, config = [_git()], Config()
    topic = "layout"
    try:
        places = locate()
        findings += _layout(places)
        topic = "config"
        loaded = load_config(places)
        run_routing(Providers({}, loaded.providers), Defaults(loaded.provider), None, None)
        config = loaded
        findings.append(_config(places, config))
        topic = "test"
        if test is not None:
            findings.append(asyncio.run(_tests(places, require_text("The test command", test))))
    except WeftError as error:
        findings.append(Finding(topic, "problem", error.message, error.hint or "Correct that, and run this again."))
    clients = (client for client in known_clients() if client.present or client.name in ("claude", "codex"))
    registered = (_client(client, config) for client in clients)
    return [*findings, _sandbox(config), *registered, *_providers(config), *_workers(config)]


def _git() -> Finding:
    fix = "Install git {}.{} or later.".format(*_OLDEST_GIT)
    try:
        said = subprocess.run(["git", "--version"], capture_output=True, text=True, timeout=10).stdout.strip()
    except (OSError, subprocess.TimeoutExpired):
        return Finding("git", "problem", "git is not on PATH, or does not run.", fix)
    version = re.search(r"(\d+)\.(\d+)", said)
    if version is None or (int(version[1]), int(version[2])) < _OLDEST_GIT:
        return Finding("git", "problem", f"{said or 'This git'} is too old.", fix)
    return Finding("git", "ok", said)


def _layout(places: Places) -> Iterator[Finding]:
    if (places.root / ".git").exists():
        yield Finding("layout", "ok", f"The repository is {places.root}.")
    else:
        message = f"{places.root} is not in a git repository, so git steps and writers fail."
        yield Finding("layout", "warning", message, "Change to your project, or run `git init`.")
    for folder in (places.runs, places.worktrees, places.workflows):
        nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
        if not os.path.isdir(nearest):  # noqa: PTH112
            yield Finding("layout", "problem", f"{nearest} is not a directory.", "Move it out of the way.")
        elif folder != places.workflows and not os.access(nearest, os.W_OK | os.X_OK):
            yield Finding("layout", "problem", f"{nearest} cannot be written.", "Give yourself write access to it.")
    listings = Registry(places).listings()
    broken = [listing for listing in listings if listing.error]
    for listing in broken:
        yield Finding("workflows", "problem", str(listing.error), f"Correct it, then run `weft check {listing.name}`.")
    if not broken:
        yield Finding("workflows", "ok", f"{counted(len(listings), 'workflow')}, the built-in ones included.")


def _config(places: Places, config: Config) -> Finding:
    try:
        if config.default_workflow:
            Registry(places).find(config.default_workflow)
    except WeftError as error:
        return Finding("config", "problem", f"default_workflow: {error.message}", error.hint)
    return Finding("config", "ok", f"It is valid. The budget of a run is {config.budget.shown}.")


@workflow
async def _baseline(ctx: Ctx, test: str) -> CheckResult:
    return await run_baseline(ctx, test)


async def _tests(places: Places, test: str) -> Finding:
    """Try the shell line `test` in a worktree with no patch, and report how it went. No run is stored on disk."""
    run = await Engine(places.root, store=MemoryStore()).run(_baseline(test=test))
    if run.error:
        cure = re.sub(r"([Tt]hen) resume", r"\1 run this again", run.error.hint or "Correct that, then resume.")
        return Finding("test", "problem", run.error.message, cure)
    if run.pending:
        message = f"The tests need an approval first: {run.pending[0].question}.\n{run.pending[0].detail}"
        return Finding("test", "problem", message, "Approve that when a run asks, which it does once.")
    caveats = "".join(f"\n{caveat}" for caveat in run.caveats)
    if run.output:
        return Finding("test", "note" if caveats else "ok", f"The tests pass in a worktree.{caveats}")
    said = "".join(f"\n{line}" for line in notable_lines(run.output.evidence)[:5])
    message = f"The tests run in a worktree, and fail as they do in your checkout ({run.output.summary})."
    return Finding("test", "note", message + said + caveats)


def _sandbox(config: Config) -> Finding:
    if off := [name for name, settings in config.providers.items() if not settings.sandbox]:
        message = f"It is off for {', '.join(off)}: a writer's shell can do all that you can."
        return Finding("sandbox", "warning", message, 'Remove "sandbox": false from your config.')
    gated = "Each command on a patch waits at a gate"
    if config.sandbox is None:
        return Finding("sandbox", "warning", f"It is off. {gated}.", 'Remove "sandbox": false from your config.')
    if obstacle := sandbox.obstacle():
        fix = (
            "Restore sandbox-exec."
            if sys.platform == "darwin"
            else ("Install bubblewrap and socat, and allow unprivileged user namespaces.")
        )
        message = f"Claude's writers get only read-only commands: {obstacle}."
        return Finding("sandbox", "warning", f"{message} {gated}." if commands_obstacle() else message, fix)
    return Finding("sandbox", "ok", "A writer's shell, and commands on its patch, can be confined.")


def _workers(config: Config) -> Iterator[Finding]:
    for group in asyncio.run(workers.groups(config.workers)) if config.workers else ():
        name, running = group["name"], group["running"]
        if group["problem"]:
            fix = f"Check that the server and the store are up, and that workers.{name} in your config is right."
            yield Finding(f"worker:{name}", "problem", group["problem"], fix)
        elif running:
            yield Finding(f"worker:{name}", "ok", f"{counted(len(running), 'worker')}: {listed(running, 20)}.")
        else:
            message = "The server and the store answer, but no worker is running that uses both."
            yield Finding(
                f"worker:{name}", "warning", message, f"Run `weft worker {name}` on each machine, with the same entry."
            )


def _client(client: Client, config: Config) -> Finding:
    check = f"client:{client.name}"
    if not (client.present or client.has_plugin):
        return Finding(check, "note", f"{client.title} was not found.")
    try:
        entry = client.entry(client.text())
    except WeftError as error:
        return Finding(check, "problem", error.message, error.hint)
    if not entry and client.has_plugin:
        return _plugin(check, client, config)
    if not entry:
        return Finding(check, "warning", f"Weft is not registered in {client.config}.", _INIT)
    command = entry.get("command")
    if command and not shutil.which(str(command[0] if isinstance(command, list) else command)):
        return Finding(check, "problem", f"The command for Weft in {client.config} does not exist.", _INIT)
    if entry.get("enabled") is False:
        return Finding(check, "warning", f"Weft is disabled in {client.config}.", "Remove its `enabled` there.")
    if client.name == "codex" and (finding := _codex_entry(check, client, entry)):
        return finding
    both = " That entry takes the place of the plugin's server." * client.has_plugin
    return Finding(check, "ok", f"Weft is registered with {client.title}.{both}")


def _codex_entry(check: str, client: Client, entry: JsonObject) -> Finding | None:
    wait = client.document(client.text()).get(CODEX_WAIT)
    if not entry.get("env_vars"):
        return Finding(check, "problem", "Without `env_vars`, Codex passes no key on to Weft.", _INIT)
    if entry.get("required"):
        return Finding(check, "warning", "With `required`, Codex will not start if Weft is ever missing.", _INIT)
    if not isinstance(wait, int) or 0 < wait < _SHORTEST_WAIT_MS:  # 0 means each server's own timeout
        fix = _INIT if wait is None else f"Remove {CODEX_WAIT} from {client.config}, then run `weft init`."
        return Finding(check, "warning", "Codex waits too briefly for Weft, so a chat may begin without it.", fix)
    return None


def _plugin(check: str, client: Client, config: Config) -> Finding:
    """Check a client that gets Weft from the plugin. Codex passes on only the variables that the plugin lists."""
    if not shutil.which("python3"):
        return Finding(check, "problem", "Weft's plugin needs python3, which is not on PATH.", "Install it.")
    if client.name == "codex":
        manifests = (codex_directory() / CODEX_PLUGIN_FOLDER).glob("*/.codex-plugin/plugin.json")
        files = read_settings(dict.fromkeys(manifests, "user"), json.loads)
        passed = {name for file in files for name in file.strings("mcpServers", SERVER, "env_vars")}
        if withheld := [name for name in login_variables(config) if name in os.environ and name not in passed]:
            return Finding(check, "warning", f"Codex does not pass {listed(withheld)} on to Weft's plugin.", _INIT)
    return Finding(check, "ok", f"Weft is a plugin of {client.title}.")


def _agent(check: str, provider: AcpProvider) -> Finding | None:
    """Return what there is to say about an ACP agent, other than that it has a login or none."""
    program, fix = provider.program, provider.account.login
    if not program.executable():
        return Finding(check, "problem", f"{program.command[0]} was not found.", fix)
    if program.settings.sandbox and (obstacle := commands_obstacle()):
        fix = f"Fix that, or set providers.{program.name}.sandbox to false in your config."
        return Finding(check, "warning", f"It cannot run, since it needs Weft's sandbox: {obstacle}.", fix)
    if program.settings.acp and not program.is_set_up():
        return Finding(check, "note", f"{program.executable()} runs it. Weft cannot see its login.", None, "unknown")
    return None


def _providers(config: Config) -> Iterator[Finding]:
    providers = Providers({}, config.providers)
    paid = {name: p for name, p in providers.loaded.items() if name not in ("mock", "host")}
    logins = {name: provider.has_credentials() for name, provider in paid.items()}
    none = all(login is False for login in logins.values())
    for name, login in logins.items():
        check, fix = f"provider:{name}", paid[name].account.login or None
        if isinstance(agent := paid[name], AcpProvider) and (finding := _agent(check, agent)):
            yield finding
        elif login:
            billing = providers.billing(name)
            yield Finding(check, "ok", f"Logged in. It bills {billing}.", billing=billing.kind)
        elif login is None:
            yield Finding(check, "note", "No login is in sight, but a keychain or helper may hold one.", fix, "unknown")
        elif name == config.provider:
            yield Finding(check, "problem", "It is your default, and has no login or key.", fix)
        else:
            yield Finding(check, "note", "It has no login or key.", fix)
    if config.provider == "host":
        yield Finding("provider:host", "ok", "It is your default: the assistant in your chat does the agents' steps.")
    if none and config.provider is None:
        fix = 'Log in to one, or set defaults.provider to "host": the assistant then does the steps.'
        yield Finding("providers", "problem", "No provider can run an agent.", fix)

"""The commands that set Weft up: `weft init`, `weft doctor` and `weft skill`."""

from __future__ import annotations

import shlex
import sys
from dataclasses import asdict
from json import dumps
from typing import Annotated

from cyclopts import Parameter

from weft_engine.errors import UsageError
from weft_engine.service.setup.clients import (
    CODEX_WAIT,
    PLUGIN,
    Client,
    ClientName,
    WantedEntry,
    chosen_clients,
    skill_text,
    write_skill,
)
from weft_engine.service.setup.config_edits import SERVER
from weft_engine.service.setup.diagnosis import diagnose
from weft_engine.service.setup.installation import this_installation
from weft_engine.service.setup.registration import Registration, needed_variables, plan, plan_removal
from weft_engine.util.text import counted
from weft_mcp.cli.calling import connect
from weft_mcp.cli.options import Switch
from weft_mcp.cli.terminal import checklist_item, plain_line, print_json, short_path


def init(
    *,
    client: Annotated[tuple[ClientName, ...], Parameter(negative=(), show_default=False)] = (),
    approve_tools: Switch = False,
    remove: Switch = False,
    force: Switch = False,
    dry_run: Switch = False,
) -> None:
    """Register Weft with your coding agents and editors.

    Parameters
    ----------
    client
        Only this client, found or not. By default, each that is found.
    approve_tools
        Let Codex and Gemini CLI call Weft's tools without asking. Workflows run outside their sandboxes.
    remove
        Take back what this command wrote. Runs, workflows and logins stay.
    force
        With --remove, also remove an entry to which you have added settings.
    dry_run
        Show the changes, and make none.
    """
    if force and not remove:
        raise UsageError("--force goes only with --remove.")
    if approve_tools and remove:
        raise UsageError("--approve-tools does not go with --remove.", "Leave out one of them.")
    if remove:
        _remove(chosen_clients(client), force, dry_run)
    else:
        _register(chosen_clients(client), approve_tools, dry_run)
    if dry_run:
        plain_line("\nThis was a dry run: nothing was changed.")


def _remove(clients: list[Client], force: bool, dry_run: bool) -> None:
    for removal in [plan_removal(each, force=force) for each in clients]:
        if not dry_run:
            removal.write()
        path, label = short_path(removal.client.config), f"{removal.client.title}: "
        if removal.removed:
            status, verb = ("note", "would remove") if dry_run else ("ok", "removed")
            checklist_item(status, f"{verb} {' and '.join(removal.removed)} from {path}", label=label)
        if removal.foreign:
            checklist_item("note", f'the server "{SERVER}" in {path} is not from `weft init`, and stays', label=label)
        elif not removal.removed:
            checklist_item("note", f"nothing to remove in {path}", label=label)
        if removal.client.has_plugin:
            checklist_item("note", f"the plugin {PLUGIN} stays, and starts Weft", label=label)


def _register(clients: list[Client], approve_tools: bool, dry_run: bool) -> None:
    installation = this_installation()
    entry = WantedEntry(installation.server, needed_variables(connect()[0].places), approve_tools)
    registrations = [plan(each, entry) for each in clients]
    if not dry_run:
        plain_line(f"Warming up {shlex.join(installation.server)}")
        installation.warm()
        # That may have taken minutes, in which a running client has written its own config.
        registrations = [plan(each, entry) for each in clients]
    for registration in registrations:
        if not dry_run:
            registration.write()
        _show(registration, dry_run)
        if registration.client.has_plugin:
            checklist_item("note", "This entry takes the place of the plugin's server. Its commands stay.", indent=2)
    if not dry_run and any(registration.settings for registration in registrations):
        plain_line('\nStart a new chat, and ask for "a Weft review of my changes".\n`weft doctor` checks your logins.')


def _show(registration: Registration, dry_run: bool) -> None:
    """Print the new values only, since the old ones and the lines around them may hold keys."""
    client, label = registration.client, f"{registration.client.title}: "
    if not registration.settings:
        checklist_item("ok", f"{short_path(client.config)} is up to date", label=label)
        return
    status, verb = ("note", "would set") if dry_run else ("ok", "set")
    checklist_item(status, f"{verb} {client.table}.{SERVER} in {short_path(client.config)}", label=label)
    for key, value in registration.settings.items():
        shown = f"{key} is removed" if value is None else f"{key} = {dumps(value, ensure_ascii=False)}"
        shown += ", at the top of the file, for all servers" * (key == CODEX_WAIT)
        checklist_item("changed" if key in registration.replaced else "added", shown, indent=2)


def doctor(*, test: Annotated[str | None, Parameter(metavar="COMMAND")] = None, json: Switch = False) -> None:
    """Check git, config, sandbox and logins, and say who would be billed.

    Parameters
    ----------
    test
        Also try this test command in a worktree, as the built-in workflows would.
    json
        Print the findings as JSON.
    """
    findings = diagnose(lambda: connect()[0].places, test)
    problems = sum(finding.status == "problem" for finding in findings)
    if json:
        print_json({"ok": not problems, "checks": [asdict(finding) for finding in findings]})
    else:
        width = max(len(finding.check) for finding in findings) + 2
        for finding in findings:
            fix = f"\nFix: {finding.fix}" if finding.fix else ""
            checklist_item(finding.status, finding.message + fix, label=finding.check.ljust(width))
        plain_line(f"\n{counted(problems, 'problem')} found." if problems else "\nNo problems found.")
    if problems:
        sys.exit(1)


def skill(
    *,
    client: Annotated[tuple[ClientName, ...], Parameter(negative=(), show_default=False)] = (),
    user: Switch = False,
    force: Switch = False,
    stdout: Switch = False,
) -> None:
    """Write an agent skill that teaches when and how to use Weft.

    Parameters
    ----------
    client
        Only for this client, found or not. By default, for each that is found.
    user
        Write it for all of your projects, not into this repository.
    force
        Replace a skill that is edited, or from another version.
    stdout
        Print it, and write nothing.
    """
    if stdout:
        print(skill_text(), end="")
        return
    project = None if user else connect()[0].places.root
    for path, written in write_skill(chosen_clients(client), project, force=force).items():
        checklist_item("added" if written else "ok", short_path(path) + ("" if written else " is up to date"))

"""`weft init`."""

from __future__ import annotations

import json
import shlex
from typing import Annotated

from cyclopts import Parameter

from weft_engine.service.setup.clients import SERVER, ClientName, chosen_clients
from weft_engine.service.setup.installation import this_installation
from weft_engine.service.setup.registration import Registration, Wishes, needed_variables, plan
from weft_mcp.cli.calling import connect
from weft_mcp.cli.checklist import item, plain_line, short
from weft_mcp.cli.options import Switch


def init(
    *,
    client: Annotated[tuple[ClientName, ...], Parameter(negative=(), show_default=False)] = (),
    approve_tools: Switch = False,
    dry_run: Switch = False,
) -> None:
    """Register Weft with Claude Code and Codex.

    Parameters
    ----------
    client
        Only this client, found or not. By default, each that is found.
    approve_tools
        Let Codex call Weft's tools without asking, as `codex exec` needs. Workflows run outside its sandbox.
    dry_run
        Show the changes, and make none.
    """
    clients, installation = chosen_clients(client), this_installation()
    wishes = Wishes(installation.server, needed_variables(connect()[0].places), approve_tools)
    registrations = [plan(each, wishes) for each in clients]
    if not dry_run:
        plain_line(f"Warming up {shlex.join(installation.server)}")
        installation.warm()
        # That may have taken minutes, in which a running client has written its own config.
        registrations = [plan(each, wishes) for each in clients]
    for registration in registrations:
        if not dry_run:
            registration.write()
        _show(registration, dry_run)
    if dry_run:
        plain_line("\nThis was a dry run: nothing was changed.")
    elif any(registration.settings for registration in registrations):
        plain_line('\nStart a new chat, and ask for "a Weft review of my changes".\n`weft doctor` checks your logins.')


def _show(registration: Registration, dry_run: bool) -> None:
    """Only the new values: the old ones, and the lines around them, may hold keys."""
    client, label = registration.client, f"{registration.client.title}: "
    if not registration.settings:
        item("ok", f"{short(client.config)} is up to date", label=label)
        return
    status, verb = ("note", "would set") if dry_run else ("ok", "set")
    item(status, f"{verb} {client.table}.{SERVER} in {short(client.config)}", label=label)
    for key, value in registration.settings.items():
        shown = f"{key} = {json.dumps(value, ensure_ascii=False)}"
        item("changed" if key in registration.replaced else "added", shown, indent=2)

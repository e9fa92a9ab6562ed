"""`weft skill`."""

from __future__ import annotations

from typing import Annotated

from cyclopts import Parameter

from weft_engine.service.setup.clients import ClientName, chosen_clients
from weft_engine.service.setup.skill import skill_text, write_skill
from weft_mcp.cli.calling import connect
from weft_mcp.cli.checklist import item, short
from weft_mcp.cli.options import Switch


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
        item("added" if written else "ok", short(path) + ("" if written else " is up to date"))

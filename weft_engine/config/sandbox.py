"""The `sandbox` setting, and the widenings of it that the user has approved for one repository."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from weft_engine.config.places import Places
from weft_engine.util.disk import replace_file
from weft_engine.util.json_data import digest, printable
from weft_engine.util.variables import environ


@dataclass(frozen=True)
class Sandbox:
    """What sandboxed commands get beyond their worktree: the `network`, paths to `write`, and variables in `env`.

    A path may start with `~`, and a relative one counts from the checkout. `a | b` allows what either allows.
    """

    network: bool = False
    write: tuple[str, ...] = ()
    env: tuple[str, ...] = ()

    def __or__(self, other: Sandbox) -> Sandbox:
        write, env = dict.fromkeys(self.write + other.write), dict.fromkeys(self.env + other.env)
        return Sandbox(self.network or other.network, tuple(write), tuple(env))

    def __str__(self) -> str:
        wanted = ["use the network"] * self.network
        wanted += [f"write {', '.join(self.write)}"] if self.write else []
        wanted += [f"see {', '.join(self.env)}"] if self.env else []
        return printable(" and ".join(wanted))

    def resolved(self, root: Path) -> Sandbox:
        """Return a copy whose `write` paths are absolute and have no links. Relative ones count from `root`."""
        return replace(self, write=tuple(os.path.realpath(root / in_home(path)) for path in self.write))


def in_home(path: str) -> Path:
    """Expand a leading `~` to the run's home directory."""
    return Path(environ.get("HOME") or Path.home(), path[2:]) if path == "~" or path.startswith("~/") else Path(path)


def request_token(places: Places, request: Sandbox) -> Path:
    """Return the path of the file that exists once the user has approved `request`, the repository's `sandbox`.

    It is named after where the paths lead, so that a link which is pointed elsewhere is asked about again.
    """
    return places.home / "approved-sandbox" / digest(ascii(request.resolved(places.root)))


def from_stored(saved: Mapping[str, Any]) -> Sandbox:
    """Rebuild a `Sandbox` from its fields as JSON has them."""
    return Sandbox(saved["network"], tuple(saved["write"]), tuple(saved["env"]))


def remembered(places: Places) -> Sandbox:
    """Return what the user has allowed this repository's sandbox beyond its config, as saved by `remember`."""
    try:
        saved = json.loads((places.home / "sandbox.json").read_bytes())
    except FileNotFoundError:
        return Sandbox()
    return from_stored(saved)


def remember(places: Places, approved: Sandbox) -> None:
    """Widen the sandbox for every later job in this repository. Call it only with what the user has approved."""
    widened = remembered(places) | approved.resolved(places.root)
    places.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    replace_file(places.home / "sandbox.json", json.dumps(asdict(widened)).encode(), durable=True)

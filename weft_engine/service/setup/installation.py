"""The command by which another program starts this copy of Weft. It must still work after a cache is pruned."""

from __future__ import annotations

import json
import re
import shlex
import shutil
import subprocess
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import distribution, distributions
from pathlib import Path
from urllib.parse import unquote, urlsplit

from weft_engine.errors import UsageError
from weft_engine.processes.environment import own_module
from weft_engine.util.json_data import JsonObject

_DISTRIBUTION = "weft-mcp"
_DOWNLOAD_TIMEOUT = 900
_INSTALL = "Install it with `uv tool install`, and run `weft init` from there."


@dataclass(frozen=True)
class Installation:
    """The argvs that start the MCP server, and a Python that can import Weft."""

    server: tuple[str, ...]
    python: tuple[str, ...]

    def warm(self) -> None:
        """Run the server's command once with `--version`, and raise `UsageError` if that fails.

        The first start may download packages, which can take longer than a client waits.
        """
        argv = [*self.server, "--version"]
        try:
            done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=_DOWNLOAD_TIMEOUT)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise UsageError(f"`{shlex.join(argv)}` did not run: {error}.", "No config was changed.") from None
        if done.returncode:
            complaint = done.stderr.decode(errors="replace").strip()[-1000:]
            raise UsageError(f"`{shlex.join(argv)}` failed, so no config was changed.", complaint)


def server_command() -> list[str]:
    """The argv that starts the MCP server with the Python of this process."""
    return own_module("weft_mcp")


def this_installation() -> Installation:
    """The commands for the copy of Weft that is running."""
    origin = distribution(_DISTRIBUTION).read_text("direct_url.json")
    return installation_at(Path(sys.prefix), json.loads(origin) if origin else None, _installed_extras())


def installation_at(prefix: Path, origin: JsonObject | None, extras: Sequence[str] = ()) -> Installation:
    """The commands for a copy that is installed in `prefix`. One that lies in a cache is started by uvx.

    `origin` is the installer's record of where the package came from (PEP 610). An install from an index has none.
    """
    if not _in_cache(prefix):
        script = prefix / "bin" / _DISTRIBUTION
        return Installation((str(script),) if script.is_file() else tuple(server_command()), (sys.executable,))
    # In full, because a client that is started from a desktop has a shorter PATH than a shell.
    uvx = shutil.which("uvx")
    if uvx is None:
        raise UsageError("This copy of Weft lies in a cache, and uvx is not on PATH to fetch it again.", _INSTALL)
    wanted = _requirement(origin)
    if extras:
        wanted = f"{_DISTRIBUTION}[{','.join(extras)}]" + (f" @ {_as_url(wanted)}" if origin else "")
    start = ("uvx" if _in_cache(Path(uvx)) else str(Path(uvx).absolute()), "--from", wanted)
    return Installation((*start, _DISTRIBUTION), (*start, "python"))


def _installed_extras() -> list[str]:
    """The extras whose packages are all installed. No installer records which were asked for."""
    needs: defaultdict[str, list[str]] = defaultdict(list)
    for line in distribution(_DISTRIBUTION).requires or ():
        if match := re.match(r"""([\w.-]+).*\bextra == ["']([\w-]+)""", line):
            needs[match[2]].append(match[1])
    return [extra for extra, names in needs.items() if all(any(distributions(name=name)) for name in names)]


def _as_url(place: str) -> str:
    return Path(place).as_uri() if place.startswith("/") else place


def _in_cache(path: Path) -> bool:
    """Whether a path lies below a cache. Its own tag does not count, since uv tags every virtual environment."""
    return any((parent / "CACHEDIR.TAG").is_file() for parent in path.resolve().parents)


def _requirement(origin: JsonObject | None) -> str:
    if origin is None:
        return _DISTRIBUTION
    url, within = str(origin["url"]), origin.get("subdirectory")
    if vcs := origin.get("vcs_info"):
        revision = vcs.get("requested_revision")
        url = f"{vcs['vcs']}+{url}" + (f"@{revision}" if revision else "")
    elif url.startswith("file:"):
        path = Path(unquote(urlsplit(url).path), within or "")
        if _in_cache(path):
            raise UsageError(f"This copy of Weft came from {path}, which lies in a cache.", _INSTALL)
        return str(path)
    return f"{url}#subdirectory={within}" if within else url

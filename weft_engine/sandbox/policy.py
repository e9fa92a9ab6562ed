"""What a sandboxed command may read, write and see, on any system."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from weft_engine.config import user_credentials
from weft_engine.config.places import Places, origin_of, state_directory
from weft_engine.config.sandbox import Sandbox
from weft_engine.git.paths import remove
from weft_engine.git.store.object_store import ObjectStore
from weft_engine.worktrees.slots import outer_folder, private_folder

DOWNLOADS = "downloads"

# They lead to the user's own services, which a sandboxed command cannot reach, or to the shared temporary directory.
_OF_THE_SESSION = (
    *("SSH_AUTH_SOCK", "SSH_AGENT_PID", "GPG_AGENT_INFO", "DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR", "TMUX"),
    *("DISPLAY", "WAYLAND_DISPLAY", "TMPDIR", "TMP", "TEMP", "KRB5CCNAME"),
)
# Tools that fail if they cannot write to their cache.
_CACHE_VARIABLES = ("GOCACHE", "npm_config_cache", "UV_CACHE_DIR", "PIP_CACHE_DIR", "CCACHE_DIR", "CARGO_TARGET_DIR")
_SYMPTOMS = re.compile(
    r"read-only file system|network is unreachable|connection refused|name resolution|could not resolve host"
    r"|\bE(ROFS|NETUNREACH|CONNREFUSED|AI_AGAIN|NOTFOUND)\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Policy:
    """The rules for one command. It can read all that is not `hidden`, and write only its worktree and `writable`.

    Of two paths that lie one within the other, the inner one's rule holds. No path has a link in it.
    """

    worktree: Path
    # Weft's own folder for this worktree, for what the sandbox puts in the place of the user's files.
    private: Path
    # The folder around the worktree, with links to the checkout's neighbours.
    outer: Path
    readable: tuple[Path, ...]
    writable: tuple[Path, ...]
    hidden: tuple[Path, ...]
    # Settings files that have a credential, each with the rest of its content.
    redacted: Mapping[Path, bytes]
    network: bool
    # Whether the packages that it downloads are to be there for the later commands in this worktree.
    installs: bool
    # Whether it will put its own commands in a second sandbox.
    nests: bool = False


def forget_downloads(worktree: Path) -> None:
    """Remove what installs have added to a worktree's view of the package stores. It blocks."""
    remove(private_folder(worktree) / DOWNLOADS)


def policy_for(
    places: Places,
    store: ObjectStore,
    worktree: Path,
    sandbox: Sandbox,
    logins: Iterable[str],
    denied: Sequence[Path],
    *,
    installs: bool,
) -> Policy:
    """Turn the settings in `sandbox` into the paths that a command in `worktree` may read and write.

    The vendors' login files in `logins` and the paths in `denied` are hidden. A command that `installs` packages gets
    the network. Writable folders that are missing are created. It blocks.
    """
    worktree, git_dir = worktree.resolve(), store.user_objects.parent.resolve()
    writable = tuple(map(Path, sandbox.resolved(places.root).write))
    for path in writable:
        if not path.exists():
            path.mkdir(parents=True)
    private_folder(worktree).mkdir(exist_ok=True)
    private, redacted = private_files(places.home, git_dir, logins)
    return Policy(
        worktree,
        private_folder(worktree),
        outer_folder(worktree),
        readable=(
            *dict.fromkeys([origin_of(places.root), places.root.resolve()]),
            git_dir,
            store.objects.own.resolve(),
        ),
        writable=writable,
        hidden=(*private, *denied),
        redacted=redacted,
        network=sandbox.network or installs,
        installs=installs,
    )


def private_files(home: Path, git_dir: Path, logins: Iterable[str]) -> tuple[list[Path], dict[Path, bytes]]:
    """Return what every sandbox hides and what it redacts, for the repository whose runs are in `home`. It blocks."""
    redacted = user_credentials.settings_with_credentials() | user_credentials.git_settings_with_credentials(git_dir)
    # The journals, tasks and approvals, and the other lanes' worktrees.
    wefts = (home.resolve(), state_directory().resolve())
    return [*wefts, *(path for path in map(Path, logins) if path not in redacted)], redacted


def let_in(variables: Mapping[str, str], sandbox: Sandbox, secrets: Iterable[str]) -> dict[str, str]:
    """Those of the run's `variables` that a sandboxed command gets. `secrets` names the ones that hold a secret."""
    withheld = {*secrets, *_OF_THE_SESSION}.difference(sandbox.env)
    return {name: value for name, value in variables.items() if name not in withheld}


def offline_variables(worktree: Path) -> dict[str, str]:
    """The variables for a command with no network. Without them, `uv run` would first try to install."""
    return {"UV_OFFLINE": "1"} | ({"UV_NO_SYNC": "1"} if (worktree / ".venv").is_dir() else {})


def may_have_hindered(output: str) -> bool:
    """Whether a failed command's output has one of the errors that the sandbox causes."""
    return bool(_SYMPTOMS.search(output))


def own_caches(policy: Policy, env: Mapping[str, str], user_cache: Path) -> dict[str, str]:
    """Make private cache space where the home directory is read-only. Return the variables that lead there.

    The command must be able to write to `policy.private / "cache"`, which lasts, and to `"scratch"`, which is new.
    The scratch cache links to the entries of the user's, since tools also keep programs there, such as browsers.
    """
    lasting, scratch = policy.private / "cache", policy.private / "scratch"
    lasting.mkdir(exist_ok=True)
    remove(scratch)
    (scratch / "cache").mkdir(parents=True)
    for entry in user_cache.glob("*"):
        (scratch / "cache" / entry.name).symlink_to(entry)
    names = (name for name in _CACHE_VARIABLES if name != "CARGO_TARGET_DIR" or name in env)
    moved = (name for name in names if not any(map(Path(env.get(name, "/")).is_relative_to, policy.writable)))
    return {"XDG_CACHE_HOME": str(scratch / "cache"), **{name: str(lasting / name.lower()) for name in moved}}


@cache
def refusal(argv: Sequence[str]) -> str | None:
    """Run the trial sandbox command `argv`, and return its error message, or None if it worked. It blocks.

    The result is cached, so `argv` must be a tuple.
    """
    try:
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, cwd="/", env={}, timeout=30)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return (os.fsdecode(done.stderr).strip() or f"exit code {done.returncode}") if done.returncode else None

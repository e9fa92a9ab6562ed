"""Configures Claude Code's OS sandbox for the shell of an agent that may write, and checks that it can run here."""

from __future__ import annotations

import glob
import shutil
import stat
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from weft_engine.config.deny_rules import DenyRules
from weft_engine.config.places import run_folder
from weft_engine.providers.credentials import Secrets, looks_secret
from weft_engine.providers.denied_history import wefts_copies
from weft_engine.worktrees.slots import outer_folder

if TYPE_CHECKING:
    from claude_agent_sdk import SandboxSettings

# The most paths to list, since the settings are one argument of at most 128 KiB. Further paths are protected only by
# the deny rules themselves.
_MOST_LISTED = 300


def obstacle() -> str | None:
    """Return why the sandbox cannot run on this machine, or None if it can."""
    if sys.platform == "darwin":
        return None if Path("/usr/bin/sandbox-exec").exists() else "sandbox-exec is missing"
    bubblewrap = shutil.which("bwrap")
    if not bubblewrap or not shutil.which("socat"):
        return "bubblewrap and socat are not both installed"
    return _refusal(bubblewrap)


@cache
def _refusal(bubblewrap: str) -> str | None:
    """Try bubblewrap, and return its error if it fails.

    Claude Code only checks that it is installed, but containers and AppArmor often keep it from working.
    """
    argv = [bubblewrap, "--unshare-user", "--unshare-net", "--unshare-pid", "--ro-bind", "/", "/", "--proc", "/proc"]
    try:
        done = subprocess.run([*argv, "/bin/sh", "-c", ":"], stdin=subprocess.DEVNULL, capture_output=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"bubblewrap cannot run: {error}"
    return f"bubblewrap cannot run: {done.stderr.decode(errors='replace').strip()}" if done.returncode else None


def settings(denied: DenyRules, secrets: Secrets, added: Iterable[str]) -> SandboxSettings:
    """Return the sandbox settings. `added` names the variables that Claude Code gets beyond the run's. This blocks.

    The denied paths are listed one by one, since Claude Code applies only some forms of rule to its sandbox.
    """
    hidden = dict.fromkeys([*secrets.set_variables(), *filter(looks_secret, added)])
    # Missing ones too: Claude Code makes backups of its state file when it starts.
    files = {*secrets.existing_files(), *(str(path.resolve()) for path in secrets.files)}
    copies = wefts_copies(denied)
    reopened = [run_folder(denied.project), outer_folder(denied.copy)] if copies else []
    own_first = sorted(denied.existing("Read"), key=lambda path: not path.is_relative_to(denied.copy))
    return {
        "enabled": True,
        "failIfUnavailable": True,  # or commands would run without it
        "autoAllowBashIfSandboxed": True,
        "allowUnsandboxedCommands": False,
        # Tests start servers. On Linux the sandbox has a loopback of its own, and on macOS they need this setting.
        "network": {
            "allowedDomains": [],
            "strictAllowlist": True,
            "allowAllUnixSockets": False,
            "allowLocalBinding": True,
        },
        "filesystem": {
            "denyRead": [glob.escape(str(path)) for path in [*copies[:_MOST_LISTED], *own_first[:_MOST_LISTED]]],
            "allowRead": [glob.escape(str(path)) for path in reopened if path],
            "denyWrite": [str(path) for path in (denied.copy / ".git", *denied.locked()[:_MOST_LISTED])],
        },
        "credentials": {
            "envVars": [{"name": name, "mode": "deny"} for name in hidden],
            "files": [{"path": path, "mode": "deny"} for path in sorted(files)],
        },
    }


def remove_placeholders(cwd: str) -> None:
    """Delete the empty, read-only files that the sandbox creates to guard missing config files. Git makes none such."""
    root, own = Path(cwd), Path(cwd, ".claude")
    directories = [root] if own.is_symlink() else [root, own]
    for path in (path for directory in directories for path in directory.glob(".*" if directory == root else "*")):
        with suppress(OSError):
            status = path.lstat()
            if stat.S_ISREG(status.st_mode) and not status.st_size and not status.st_mode & 0o222:
                path.unlink()
    if own in directories:
        for directory in (own / ".cc-writes", own):
            with suppress(OSError):  # it is not there, or holds the project's own files
                directory.rmdir()

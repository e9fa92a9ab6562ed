"""The sandbox on macOS: a Seatbelt profile that denies whatever it does not name.

Seatbelt filters, and cannot give a command a view of its own. So the loopback is the machine's, the home directory is
read-only, and a hidden file cannot be opened at all.
"""

from __future__ import annotations

import errno
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from weft_engine.config.sandbox import in_home
from weft_engine.processes.commands import run_command
from weft_engine.sandbox.policy import Policy, own_caches, refusal
from weft_engine.util.threads import to_completion
from weft_engine.values.results import CommandResult

OWN_LOOPBACK = False

_PROGRAM = "/usr/bin/sandbox-exec"
# The last rule that matches holds. Few services are named, since launchd and others would start programs outside.
_BASE = """\
(version 1)
(deny default)
(allow process-exec process-fork file-read* pseudo-tty ipc-posix-sem ipc-posix-shm sysctl-read system-socket)
(deny sysctl-read (sysctl-name-prefix "kern.procargs"))
(allow signal (target same-sandbox))
(allow process-info* (target same-sandbox))
(allow file-write-data file-ioctl (literal "/dev/null") (literal "/dev/zero") (literal "/dev/ptmx") (subpath "/dev/fd"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo") (global-name "com.apple.bsd.dirhelper")
  (global-name "com.apple.system.opendirectoryd.membership") (global-name "com.apple.FSEvents"))
(allow network-bind network-inbound (local ip "localhost:*"))
(allow network-outbound (remote ip "localhost:*"))
"""
_NETWORK = """\
(allow network-bind network-inbound (local ip "*:*"))
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))
(allow mach-lookup (global-name "com.apple.trustd.agent") (global-name "com.apple.SystemConfiguration.configd")
  (global-name "com.apple.SystemConfiguration.DNSConfiguration") (global-name "com.apple.networkd"))
"""
_HIDE = "(deny file-read-data file-write* (subpath {0}))"
_READ = "(allow file-read* (subpath {0})) (deny file-write* (subpath {0}))"
_WRITE = "(allow file-read* file-write* network-bind network-inbound network-outbound (subpath {0}))"


def obstacle() -> str | None:
    """Why no sandbox can be had here, or None if one can. It blocks the first time."""
    rules = (rule.format('"/private/var/empty"') for rule in (_WRITE, _READ, _HIDE))
    said = refusal((_PROGRAM, "-p", "\n".join([_BASE, _NETWORK, *rules]), "/usr/bin/true"))
    return said and f"Seatbelt cannot run: {said}"


async def run(policy: Policy, argv: Sequence[str], cwd: Path, env: Mapping[str, str], limit: int) -> CommandResult:
    """Run `argv` in a macOS sandbox that enforces `policy`. `limit` bounds the output that is kept."""
    # sandbox-exec would only exit with a code that the command could have had too.
    if not shutil.which(cwd / argv[0] if "/" in argv[0] else argv[0], path=env.get("PATH")):
        raise OSError(errno.ENOENT, os.strerror(errno.ENOENT), argv[0])
    confined, variables = await to_completion(command, policy, argv, cwd, env)
    return await run_command(confined, cwd, variables, limit)


def command(policy: Policy, argv: Sequence[str], cwd: Path, env: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """Return the command line and the environment that run `argv` under `policy`. Start it in `cwd`. It blocks."""
    variables = own_caches(policy, env, Path(env.get("XDG_CACHE_HOME") or in_home("~/.cache")))
    variables["TMPDIR"] = str(policy.private / "scratch")
    variables |= _git_variables(policy, env)
    return [_PROGRAM, *options(policy), "--", *argv], {**env, **variables}


def can_nest() -> bool:
    """Return False: a program in a Seatbelt sandbox cannot put its own commands in a tighter one."""
    return False


def offline(policy: Policy, hidden: Sequence[Path]) -> list[str]:
    """Return a command that fails in the place of any other, since there is no tighter sandbox to put that in."""
    return ["/usr/bin/false"]


def sparing(folder: Path, scratch: Path) -> list[str] | None:
    """Return None: Seatbelt can refuse a write, but cannot take one and throw it away."""
    return None


def _git_variables(policy: Policy, env: Mapping[str, str]) -> dict[str, str]:
    """Point git at a copy of the user's config without its tokens, since git does not start if it is refused one."""
    files = [in_home(name).resolve() for name in ("~/.config/git/config", "~/.gitconfig")]
    files = [Path(env["GIT_CONFIG_GLOBAL"]).resolve()] if env.get("GIT_CONFIG_GLOBAL") else files
    if policy.redacted.keys().isdisjoint(files):
        return {}
    texts = (policy.redacted[file] if file in policy.redacted else file.read_bytes() for file in files if file.exists())
    (copy := policy.private / "scratch" / "gitconfig").write_bytes(b"\n".join(texts))
    return {"GIT_CONFIG_GLOBAL": str(copy)}


def options(policy: Policy) -> list[str]:
    """Return the arguments of `sandbox-exec` that enforce `policy`.

    Paths are passed as parameters, so that none is ever read as a rule.
    """
    rules = dict.fromkeys((*policy.hidden, *policy.redacted), _HIDE)
    rules |= dict.fromkeys((*policy.readable, policy.outer), _READ)
    own = (policy.worktree, policy.private / "cache", policy.private / "scratch")
    rules |= dict.fromkeys((*own, *policy.writable), _WRITE)
    outer_first = list(enumerate(sorted(rules, key=lambda path: len(path.parts))))
    lines = (rules[path].format(f'(param "P{number}")') for number, path in outer_first)
    profile = "\n".join([_BASE, _NETWORK * policy.network, *lines])
    return ["-p", profile, *(f"-DP{number}={path}" for number, path in outer_first)]

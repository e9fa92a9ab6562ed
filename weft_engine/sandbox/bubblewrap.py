"""The sandbox on Linux: new namespaces, in which the disk is mounted read-only and some paths are covered.

The command has its own processes, loopback, /tmp and /run. Where bubblewrap and the kernel have overlays, the home
directory is one: toolchains find their files and can write to their caches, and the writes never reach the user's.

A read-only mount does not stop a connection to a Unix socket on it. An overlay does, and so does an empty /run or /tmp.
Each other socket that is bound when the command starts is covered with a file.
"""

from __future__ import annotations

import errno
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Literal

from weft_engine.config.sandbox import in_home
from weft_engine.errors import HaltError
from weft_engine.git.paths import remove
from weft_engine.processes.commands import run_command
from weft_engine.sandbox.policy import DOWNLOADS, Policy, own_caches, refusal
from weft_engine.util.disk import fault_named_in
from weft_engine.util.json_data import digest
from weft_engine.util.threads import to_completion
from weft_engine.util.variables import trusted_path
from weft_engine.values.results import CommandResult

OWN_LOOPBACK = True

# Without --cap-drop, root could undo the mounts. A new session keeps the command from typing into the terminal.
_ISOLATION = ("--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--new-session", "--die-with-parent")
_BASE = ("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc")
# A sandbox within another cannot always mount /proc. Its own user namespace still closes the outer processes' entries.
_INNER = ("--unshare-user", "--unshare-net", "--cap-drop", "ALL", "--ro-bind", "/", "/", "--dev-bind", "/dev", "/dev")
_NOTHING = ("/bin/sh", "-c", ":")
_TEMPORARY = (Path("/tmp"), Path("/var/tmp"), Path("/dev/shm"))
_RUN = Path("/run")
# Where installers put what they download: in the home directory, and where these variables say.
_STORES = (".cache", ".local/share", ".npm", ".yarn", ".bun", ".cargo", ".rustup", "go", ".m2", ".gradle", ".nuget")
_STORE_VARIABLES = (
    *("XDG_CACHE_HOME", "XDG_DATA_HOME", "CARGO_HOME", "CARGO_TARGET_DIR", "RUSTUP_HOME", "GOPATH", "GOMODCACHE"),
    *("GOCACHE", "npm_config_cache", "NPM_CONFIG_CACHE", "YARN_CACHE_FOLDER", "PNPM_HOME", "COREPACK_HOME"),
    *("UV_CACHE_DIR", "PIP_CACHE_DIR", "GRADLE_USER_HOME", "CCACHE_DIR"),
)
# A path that is to be covered may vanish while the sandbox is being made.
_ATTEMPTS = 3


@dataclass(frozen=True)
class _Mount:
    """What lies at one path in the sandbox, and bubblewrap's options for that, which the path follows."""

    kind: Literal["empty", "overlay", "read", "write"]
    options: tuple[str | Path, ...]


_EMPTY = _Mount("empty", ("--tmpfs",))


def _throwaway(folder: Path) -> _Mount:
    """An overlay in which `folder` looks writable, and whose writes are lost when the command ends."""
    return _Mount("overlay", ("--overlay-src", folder, "--tmp-overlay"))


class _Mounts(dict[Path, _Mount]):
    """The sandbox's view of the disk, by path."""

    def kind_at(self, path: Path) -> str:
        return next((self[each].kind for each in (path, *path.parents) if each in self), "read")

    def show(self, path: Path) -> None:
        self[path] = _Mount("read", ("--ro-bind", path))

    def open(self, path: Path) -> None:
        self[path] = _Mount("write", ("--bind", path))

    def cover(self, path: Path, replacement: Path) -> None:
        """Hide a folder, or put `replacement` in the place of a file, unless the path has a rule of its own."""
        with suppress(FileNotFoundError, PermissionError):  # it has just gone, or is out of the user's own reach
            if path not in self and self.kind_at(path) != "empty" and path.exists() and not _closed(path):
                self[path] = _EMPTY if path.is_dir() else _Mount("read", ("--ro-bind", replacement))

    def options(self) -> list[str]:
        outer_first = sorted(self, key=lambda path: len(path.parts))
        return [str(word) for path in outer_first for word in (*self[path].options, path)]


def _closed(path: Path) -> bool:
    """Whether `path` lies in another user's folder, which root can enter only outside the sandbox.

    The command cannot reach such a path, and bubblewrap cannot cover it.
    """
    if os.geteuid():
        return False
    groups = {os.getegid(), *os.getgroups()}
    others = (status for status in map(os.stat, path.parents) if status.st_uid)
    return any(not status.st_mode & (stat.S_IXGRP if status.st_gid in groups else stat.S_IXOTH) for status in others)


def obstacle() -> str | None:
    """Why no sandbox can be had here, or None if one can. It blocks the first time."""
    if not (program := _program()):
        return "bubblewrap is not installed"
    said = refusal((program, *_ISOLATION, *_BASE, *_NOTHING))
    return said and f"bubblewrap cannot run: {said}"


async def run(policy: Policy, argv: Sequence[str], cwd: Path, env: Mapping[str, str], limit: int) -> CommandResult:
    """Run `argv` in a bubblewrap sandbox that enforces `policy`. `limit` bounds the output that is kept.

    Raise `OSError` if the program cannot start, and `HaltError` if the sandbox cannot be made.
    """
    for _ in range(_ATTEMPTS):
        (program, *words), outer = await to_completion(command, policy, argv, cwd, env)
        with tempfile.TemporaryFile(dir=policy.private) as status:
            reporting = [program, "--json-status-fd", str(status.fileno()), *words]
            result = await run_command(reporting, Path("/"), outer, limit, keep=[status.fileno()])
            status.seek(0)
            if b"exit-code" in status.read() or result.exit_code < 0:  # it has one only if the command was started
                return result
        if found := re.match(r"bwrap: (?:execvp|Can't chdir to) (.*): (.*)", result.stderr):
            raise OSError(errno.ENOENT if "No such" in found[2] else errno.EACCES, found[2], found[1])
    raise HaltError(
        f"The sandbox could not be made: {result.stderr.strip()}", "Fix that, or set sandbox to false. Then resume."
    ) from fault_named_in(result.stderr)


def command(policy: Policy, argv: Sequence[str], cwd: Path, env: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """Return the command line and the environment that run `argv` in `cwd` under `policy`. It blocks."""
    # The loader would obey these in bubblewrap itself, and they may lead into the worktree.
    for_loader = {name: value for name, value in env.items() if name.startswith(("LD_", "GCONV_"))}
    outer = {name: value for name, value in env.items() if name not in for_loader}
    options, variables = _options(policy, argv, env)
    options += [word for pair in (variables | for_loader).items() for word in ("--setenv", *pair)]
    return [*options, "--chdir", str(cwd), "--", *argv], outer


def can_nest() -> bool:
    """Whether a program in the sandbox can put its own commands in a tighter one. It blocks the first time."""
    program = _program() or "bwrap"
    return refusal((program, *_ISOLATION, *_for_nesting(), *_BASE, program, *_INNER, *_NOTHING)) is None


def offline(policy: Policy, hidden: Sequence[Path]) -> list[str]:
    """Return the words to put before a command that a program in the sandbox of `policy` starts.

    They take away the network, that program's variables, and the paths in `hidden`. The home directory is read-only,
    since the program would obey what it found there. This needs `can_nest`, and blocks.
    """
    mounts = _Mounts()
    mounts.show(in_home("~").resolve())
    for path in (Path("/tmp"), Path("/proc"), *set(policy.writable).difference(hidden)):
        mounts.open(path)
    for path in sorted(hidden):
        mounts.cover(path, policy.private / "blank")
    return [_program() or "bwrap", *_INNER, *mounts.options(), "--"]


def sparing(folder: Path, scratch: Path) -> list[str] | None:
    """Return the words to put before a command so that it runs as the user, but its writes to `folder` are lost.

    Return None if that cannot be had. It blocks, and tries it with a temporary folder in `scratch`.
    """
    if not ((program := _program()) and _has_overlays(program, folder, scratch)):
        return None
    mounts = _Mounts({folder: _throwaway(folder)})
    return [program, "--unshare-user", "--die-with-parent", "--dev-bind", "/", "/", *mounts.options(), "--"]


def _for_nesting() -> list[str]:
    """Root needs this capability to be root in a further user namespace. It cannot undo a mount."""
    return [] if os.geteuid() else ["--cap-add", "CAP_SETFCAP"]


def _program() -> str | None:
    """Find `bwrap` on the run's PATH, or return None. The command's own PATH may lead into the worktree."""
    return shutil.which("bwrap", path=trusted_path())


def _options(policy: Policy, argv: Sequence[str], env: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """Return bubblewrap's command line up to the command itself, and the environment variables to set inside.

    This blocks: it creates folders in `policy.private`, and may start a sandbox to see whether overlays work.
    """
    program, home = _program() or "bwrap", in_home("~").resolve()
    mounts = _Mounts({path.resolve(): _EMPTY for path in (*_TEMPORARY, _RUN) if path.is_dir()})
    for path in _needed(policy, argv, env):
        mounts.show(path)
    variables = {"TMPDIR": "/tmp"}
    if overlays := home not in _TEMPORARY and _has_overlays(program, home, policy.private.parent):
        mounts[home] = _throwaway(home)
        mounts.update(_stores(program, policy, home, env))
    else:
        variables |= own_caches(policy, env, Path(env.get("XDG_CACHE_HOME") or home / ".cache"))
        mounts.open(policy.private / "cache")
        mounts.open(policy.private / "scratch")
    for path in (*policy.readable, policy.outer):
        mounts.show(path)
    if overlays:  # for a build in `../build`
        mounts[policy.outer] = _throwaway(policy.outer)
    for path in (policy.worktree, *policy.writable):
        mounts.open(path)
    _cover_private(mounts, policy)
    eased = ["--share-net"] * policy.network + (_for_nesting() if policy.nests else [])
    return [program, *_ISOLATION, *eased, *_BASE, *mounts.options()], variables


def _needed(policy: Policy, argv: Sequence[str], env: Mapping[str, str]) -> set[Path]:
    """Return the paths under the temporary folders and `/run` that the command needs to see.

    The sandbox replaces those folders with empty ones, but projects and toolchains may lie there.
    """
    words = {word for text in (*argv, *env.values()) for word in text.split(os.pathsep) if word.startswith("/")}
    around = [str(policy.outer)] if policy.outer != policy.worktree else []
    for entry in (*words.intersection(env.get("PATH", "").split(os.pathsep)), *around):
        with suppress(OSError):
            words |= _linked_temporary(entry, Path(entry).stat().st_mtime_ns)
    needed = set()
    for word in {*words, *map(str, policy.readable)}:
        for path in {Path(os.path.normpath(word)), Path(os.path.realpath(word))}:
            within = (folder for folder in _TEMPORARY if folder in path.parents)
            needed |= {folder / path.relative_to(folder).parts[0] for folder in within}
    # NixOS keeps its programs in /run, fnm its links to Node, and systemd the name servers.
    in_run = (*env.get("PATH", "").split(os.pathsep), "/run/current-system", os.path.realpath("/etc/resolv.conf"))
    needed |= {path for path in map(Path, in_run) if _RUN in path.parents}
    return {path for path in needed if os.access(path, os.R_OK) and not path.is_socket()}


@lru_cache(maxsize=256)
def _linked_temporary(folder: str, modified: int) -> set[str]:
    """The files in a temporary directory that the links in `folder` lead to. `modified` keeps the cache fresh."""
    with os.scandir(folder) as entries:
        targets = {os.path.normpath(Path(folder) / Path(entry).readlink()) for entry in entries if entry.is_symlink()}
    return {target for target in targets if target.startswith(tuple(f"{each}/" for each in _TEMPORARY))}


@cache
def _has_overlays(program: str, lower: Path, beside: Path) -> bool:
    """Return whether bubblewrap can mount an overlay on `lower`, by trying it with a temporary folder in `beside`.

    That needs bubblewrap 0.11, a file system with overlays, and no other mount within `lower`.
    """
    folder = Path(tempfile.mkdtemp(suffix=".sandbox", dir=beside))
    try:
        overlay = ("--overlay-src", str(lower), "--overlay", *map(str, _layer(folder)), str(lower))
        return refusal((program, *_ISOLATION, *_BASE, *overlay, *_NOTHING)) is None
    finally:
        remove(folder)


def _stores(program: str, policy: Policy, home: Path, env: Mapping[str, str]) -> Iterator[tuple[Path, _Mount]]:
    """Yield the folder of each package manager's store, with the overlay to mount on it.

    An install writes to a layer that lasts, and other commands read that too.
    """
    named = (Path(env[name]) for name in _STORE_VARIABLES if env.get(name, "").startswith("/"))
    stores = {Path(os.path.realpath(path)) for path in (*(home / name for name in _STORES), *named)}
    apart = (policy.private, *policy.writable)
    stores = {path for path in stores if not any(path.is_relative_to(p) or p.is_relative_to(path) for p in apart)}
    stores = {path for path in stores if not path.is_relative_to(policy.worktree)}
    for store in (path for path in stores if stores.isdisjoint(path.parents)):
        folder = policy.private / DOWNLOADS / digest(ascii(store))
        users = ("--overlay-src", store) if os.access(store, os.R_OK) and store.is_dir() else ()
        if not users and (store.exists() or home not in store.parents):
            continue  # there is nothing to mount it on
        if home not in store.parents and not _has_overlays(program, store, policy.private.parent):
            continue
        if policy.installs:
            upper, work = _layer(folder)
            yield (
                store,
                _Mount("overlay", (*users, "--overlay", upper, work)) if users else _Mount("write", ("--bind", upper)),
            )
        elif any(folder.glob("upper/*")):
            yield store, _Mount("overlay", (*users, "--overlay-src", folder / "upper", "--tmp-overlay"))
        elif home not in store.parents:
            yield store, _Mount("overlay", (*users, "--tmp-overlay"))


def _layer(folder: Path) -> tuple[Path, Path]:
    """The folder that takes an overlay's writes, and the one that the kernel needs beside it."""
    for name in ("upper", "work"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    return folder / "upper", folder / "work"


def _cover_private(mounts: _Mounts, policy: Policy) -> None:
    (blank := policy.private / "blank").touch()
    for path in sorted(policy.hidden):
        mounts.cover(path, blank)
    for number, (path, content) in enumerate(policy.redacted.items()):
        (copy := policy.private / f"redacted-{number}").write_bytes(content)
        mounts.cover(path, copy)
    for path in _sockets():
        # One in a folder that the user has opened is let in, unless it is Weft's own.
        kind = mounts.kind_at(path)
        if kind == "read" or (kind == "write" and path.parent.name.startswith("weft-")):
            mounts.cover(path, blank)


def _sockets() -> Iterator[Path]:
    """The Unix sockets that are bound to a path on this machine."""
    rows = (row.split(None, 7) for row in os.fsdecode(Path("/proc/net/unix").read_bytes()).split("\n"))
    for name in {row[7] for row in rows if len(row) == 8 and row[7].startswith("/")}:
        with suppress(OSError):
            if (path := Path(name).resolve()).is_socket():
                yield path

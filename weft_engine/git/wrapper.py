"""The one way in which Weft calls git, and the only module that uses GitPython.

GitPython reads git's own files: where a `.git` leads, and a repository's config. It is imported on first use. Refs
and objects come from the git program, since GitPython cannot read reftables or SHA-256 repositories. That program is
started directly, since GitPython cannot leave a variable of this process, such as `GIT_DIR`, out of its environment.
"""

from __future__ import annotations

import errno
import os
import re
import signal
import subprocess
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

from weft_engine.errors import HaltError, StepError, UsageError, require_text
from weft_engine.util.disk import fault_named_in
from weft_engine.util.durations import format_seconds
from weft_engine.util.json_data import printable, shorten
from weft_engine.util.variables import environ

# Settings that would change what Weft parses, or run the repository's own programs on a read.
_SETTINGS = (
    "color.ui=false",
    "core.fsmonitor=false",
    "core.quotePath=false",
    "diff.autoRefreshIndex=false",
    "diff.suppressBlankEmpty=false",
    "i18n.logOutputEncoding=UTF-8",
    "log.showSignature=false",
)
# Weft reads some of git's messages, so they must be in English.
_LOCALE = {"LC_ALL": "C", "LANGUAGE": "C"}
_ENVIRONMENT = {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "GIT_DIFF_OPTS": "", **_LOCALE}
# Beyond this, matching pathspecs costs more than listing everything, and a command line may not hold them.
MOST_PATHSPECS = 100
_POLL = 0.2
_ESCAPE = re.compile(rb"\\(?:\\|x([0-9a-f]{2}))")

# Options that make a diff the same whatever the user's settings say.
PLAIN_DIFF = (
    "--no-color",
    "--no-ext-diff",
    "--no-textconv",
    "--no-relative",
    "--src-prefix=a/",
    "--dst-prefix=b/",
    "--unified=3",
    "--inter-hunk-context=0",
    "--diff-algorithm=myers",
    "--submodule=short",
    "--find-renames",
    f"-O{os.devnull}",
)


class GitError(StepError):
    """Git refused. The message carries its own words."""


@dataclass(frozen=True)
class Git:
    """Git in one directory. Calls block, so steps make them from a thread. `timeout` is for each call."""

    root: Path
    env: Mapping[str, str] = field(default_factory=dict, hash=False)
    settings: tuple[str, ...] = _SETTINGS
    timeout: float | None = None

    def with_env(self, **env: str) -> Git:
        return replace(self, env={**self.env, **env})

    def as_user(self) -> Git:
        """For commands that run hooks, which would inherit Weft's settings and its C locale."""
        locale = {name: environ.get(name, "") for name in _LOCALE}
        return replace(self, settings=()).with_env(**locale)

    def run(
        self,
        *arguments: str,
        stdin: bytes = b"",
        env: Mapping[str, str] | None = None,
        ok_codes: Collection[int] = (0,),
    ) -> bytes:
        return self.attempt(*arguments, stdin=stdin, env=env, ok_codes=ok_codes)[1]

    def attempt(
        self,
        *arguments: str,
        stdin: bytes = b"",
        env: Mapping[str, str] | None = None,
        ok_codes: Collection[int] = (0, 1),
    ) -> tuple[int, bytes]:
        """The exit code and the output, for commands that answer with their exit code."""
        settings = [part for setting in self.settings for part in ("-c", setting)]
        with _holding(stdin) if stdin else nullcontext(subprocess.DEVNULL) as source:
            try:
                process = subprocess.Popen(
                    ["git", "-C", str(self.root), "--no-pager", *settings, *arguments],
                    stdin=source,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    env={**environ, **_ENVIRONMENT, **self.env, **(env or {})},
                )
            except (FileNotFoundError, PermissionError):
                raise HaltError("git is not on PATH.", "Install git 2.34 or later.") from None
        with process:
            output, errors = (
                process.communicate() if self.timeout is None else _await(process, self.timeout, arguments[0])
            )
        code, complaint = process.returncode, as_text(errors)
        if code not in ok_codes:
            outside = "not a git repository" in complaint.lower()
            # "Nothing to commit" and merge conflicts are explained on standard output.
            words = printable(complaint.strip()) or "\n".join(as_text(output).splitlines()[-20:]).strip()
            raise GitError(
                f"git {arguments[0]} failed: {shorten(words, 2000) or f'exit code {code}'}",
                "Run `git init`, or start Weft inside a repository." if outside else None,
            ) from _disk_fault(code, complaint)
        return code, output

    def text(self, *arguments: str, ok_codes: Collection[int] = (0,)) -> str:
        return as_text(self.run(*arguments, ok_codes=ok_codes))

    def line(self, *arguments: str, ok_codes: Collection[int] = (0,)) -> str:
        return self.text(*arguments, ok_codes=ok_codes).removesuffix("\n")

    def fields(self, *arguments: str) -> list[str]:
        """The output of a command that was given `-z`."""
        return self.text(*arguments).split("\0")[:-1]

    def paths(self, *arguments: str, stdin: bytes = b"", ok_codes: Collection[int] = (0,)) -> list[str]:
        """Like `fields`, for names that must find their way back to the disk: see `spell`."""
        return spell(self.run(*arguments, stdin=stdin, ok_codes=ok_codes)).split("\0")[:-1]

    def resolve(self, ref: str) -> str | None:
        """The commit that `ref` names, if there is one."""
        return self.line("rev-parse", "--verify", "--quiet", f"{ref}^{{commit}}", ok_codes=(0, 1)) or None

    def has_own_setting(self, section: str, name: str) -> bool:
        """Whether the config of this very working tree sets it. Includes and the user's own config do not count."""
        from git import GitConfigParser

        directory = git_directory(self.root) or self.root
        with GitConfigParser([directory / "config", directory / "config.worktree"], merge_includes=False) as config:
            return config.has_option(section, name)


def git_directory(root: Path) -> Path | None:
    """The directory that the `.git` in `root` is, or names as in a linked worktree. A named one need not exist."""
    dot_git = root / ".git"
    if not os.path.isfile(dot_git):  # noqa: PTH113 (`Path.is_file` raises for a folder that may not be read)
        return dot_git.resolve() if os.path.isdir(dot_git) else None  # noqa: PTH112
    from git.repo.fun import find_worktree_git_dir

    named = find_worktree_git_dir(dot_git)
    return (root / named).resolve() if named else None


def _disk_fault(code: int, complaint: str) -> OSError | None:
    """Only git's own lines count: a hook or a remote may say anything."""
    if code == -signal.SIGXFSZ:
        return OSError(errno.EFBIG, os.strerror(errno.EFBIG))
    return fault_named_in("\n".join(line for line in complaint.splitlines() if line.startswith(("fatal:", "error:"))))


@contextmanager
def _holding(content: bytes) -> Iterator[int]:
    """A file and not a pipe: `communicate` stops feeding one once it has timed out."""
    import tempfile

    with tempfile.TemporaryFile() as file:
        file.write(content)
        file.seek(0)
        yield file.fileno()


def _await(process: subprocess.Popen[bytes], timeout: float, verb: str) -> tuple[bytes, bytes]:
    """Its output. A daemon that a hook or ssh leaves behind may keep the pipes open, and is not waited for."""
    deadline = time.monotonic() + timeout
    while True:
        over = process.poll() is not None
        try:
            return process.communicate(timeout=min(_POLL, timeout))
        except subprocess.TimeoutExpired as waited:
            if over:
                return waited.output or b"", waited.stderr or b""
        if time.monotonic() > deadline and process.poll() is None:
            from weft_engine.processes.sweep import end_family

            end_family(process.pid)
            raise StepError(
                f"git {verb} did not end within {format_seconds(timeout)}, and was stopped. It may have taken effect.",
                "Look at the repository, raise timeout= if it needs longer, then resume.",
                code="timeout",
            )


def as_text(output: bytes) -> str:
    return output.decode(errors="backslashreplace")


def spell(name: bytes) -> str:
    """A file name as text that JSON can carry: stray bytes become `\\xNN`, and backslashes double."""
    return as_text(name.replace(b"\\", b"\\\\"))


def unspell(path: str) -> bytes:
    return _ESCAPE.sub(lambda found: bytes.fromhex(found[1].decode()) if found[1] else b"\\", path.encode())


def native(path: str) -> str:
    """A name from `spell` as the `os` module has it."""
    return os.fsdecode(unspell(path))


def pathspec(path: str) -> str:
    """For `ls-tree`, which knows no wildcards. The "./" keeps a leading colon from being read as magic."""
    return f"./{native(path)}"


def on_disk(root: Path, path: str) -> Path:
    return root / native(path)


def nul_separated(paths: Iterable[str]) -> bytes:
    """Input for a command that was given `-z --stdin`."""
    return unspell("".join(f"{path}\0" for path in paths))


def require_ref(name: str, ref: object) -> str:
    text = require_text(name, ref)
    if text.startswith("-") or "\0" in text:
        raise UsageError(f"{name} is {ref!r}, which is not a git ref.", 'A ref cannot start with "-".')
    return text

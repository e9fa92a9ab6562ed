"""The one way in which Weft calls git, and the only module that uses GitPython.

GitPython reads git's own files: where a `.git` leads, and a repository's config. It is imported on first use. Refs
and packs are read by the git program, since GitPython cannot read reftables or SHA-256 repositories. That program is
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
_LOOSE_REF = re.compile(rb"(?:[0-9a-f]{40}|[0-9a-f]{64})\n")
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
    """A git command failed. The message includes git's own explanation."""


@dataclass(frozen=True)
class Git:
    """Runs git commands in the directory `root`.

    Calls block, so steps make them from a thread. `timeout` applies to each call, in seconds.
    """

    root: Path
    env: Mapping[str, str] = field(default_factory=dict, hash=False)
    settings: tuple[str, ...] = _SETTINGS
    timeout: float | None = None

    def with_env(self, **env: str) -> Git:
        """Return a copy that also sets these environment variables."""
        return replace(self, env={**self.env, **env})

    def as_user(self) -> Git:
        """Return a copy for commands that run hooks, so that those do not inherit Weft's settings and C locale."""
        locale = {name: environ.get(name, "") for name in _LOCALE}
        return replace(self, settings=()).with_env(**locale)

    def run(
        self,
        *arguments: str,
        stdin: bytes = b"",
        env: Mapping[str, str] | None = None,
        ok_codes: Collection[int] = (0,),
    ) -> bytes:
        """Run a command and return its output. Raise `GitError` if its exit code is not in `ok_codes`."""
        return self.attempt(*arguments, stdin=stdin, env=env, ok_codes=ok_codes)[1]

    def attempt(
        self,
        *arguments: str,
        stdin: bytes = b"",
        env: Mapping[str, str] | None = None,
        ok_codes: Collection[int] = (0, 1),
    ) -> tuple[int, bytes]:
        """Like `run`, but return the exit code too, for commands that answer with it."""
        settings = [part for setting in self.settings for part in ("-c", setting)]
        with _as_input_file(stdin) if stdin else nullcontext(subprocess.DEVNULL) as source:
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
                process.communicate() if self.timeout is None else _wait_for_output(process, self.timeout, arguments[0])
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
        """Run a command and return its output as text."""
        return as_text(self.run(*arguments, ok_codes=ok_codes))

    def line(self, *arguments: str, ok_codes: Collection[int] = (0,)) -> str:
        """Run a command that prints one line, and return it without the newline."""
        return self.text(*arguments, ok_codes=ok_codes).removesuffix("\n")

    def fields(self, *arguments: str) -> list[str]:
        """Run a command that was given `-z`, and return its NUL-separated fields."""
        return self.text(*arguments).split("\0")[:-1]

    def paths(self, *arguments: str, stdin: bytes = b"", ok_codes: Collection[int] = (0,)) -> list[str]:
        """Like `fields`, but escaped with `spell`, so that each name can be turned back into its exact bytes."""
        return spell(self.run(*arguments, stdin=stdin, ok_codes=ok_codes)).split("\0")[:-1]

    def resolve(self, ref: str) -> str | None:
        """Return the id of the commit that `ref` names, or None if it names none."""
        if ref == "HEAD" and "GIT_DIR" not in self.env and (commit := _head_from_files(self.root / ".git")):
            return commit
        return self.line("rev-parse", "--verify", "--quiet", f"{ref}^{{commit}}", ok_codes=(0, 1)) or None

    def own_directory(self) -> Path:
        """Return the folder with this working tree's own git files, such as "index" and "MERGE_HEAD"."""
        return Path(os.fsdecode(self.run("rev-parse", "--absolute-git-dir")[:-1]))

    def common_directory(self) -> Path:
        """Return the folder with the git files that all working trees of the repository share, such as "objects"."""
        return Path(os.fsdecode(self.run("rev-parse", "--path-format=absolute", "--git-common-dir")[:-1]))

    def has_own_setting(self, section: str, name: str) -> bool:
        """Return whether this repository's own config has the setting. Includes and global config do not count."""
        from git import GitConfigParser

        directory = git_directory(self.root) or self.root
        with GitConfigParser([directory / "config", directory / "config.worktree"], merge_includes=False) as config:
            return config.has_option(section, name)


def git_directory(root: Path) -> Path | None:
    """Return the git directory of the working tree `root`, or None if it has no `.git`.

    In a linked worktree or a submodule, `.git` is a file that names the directory, which may no longer exist.
    """
    dot_git = root / ".git"
    if not os.path.isfile(dot_git):  # noqa: PTH113 (`Path.is_file` raises for a folder that may not be read)
        return dot_git.resolve() if os.path.isdir(dot_git) else None  # noqa: PTH112
    from git.repo.fun import find_worktree_git_dir

    named = find_worktree_git_dir(dot_git)
    return (root / named).resolve() if named else None


def _head_from_files(directory: Path) -> str | None:
    """Read HEAD's commit from git's files, since it is needed around most steps.

    Return `None` where only git can tell: in a linked worktree, or if the branch is in a reftable.
    """
    try:
        content = (directory / "HEAD").read_bytes()
        if content.startswith(b"ref: refs/heads/"):
            content = _branch_from_files(directory, content.removeprefix(b"ref: ").removesuffix(b"\n"))
    except (OSError, ValueError):
        return None
    return content.decode().rstrip() if _LOOSE_REF.fullmatch(content) else None


def _branch_from_files(directory: Path, ref: bytes) -> bytes:
    """Return what a branch's own file holds or, if git has packed it, would hold."""
    try:
        return (directory / os.fsdecode(ref)).read_bytes()
    except FileNotFoundError:
        earlier, found, _ = (directory / "packed-refs").read_bytes().partition(b" %b\n" % ref)
        return earlier.rpartition(b"\n")[2] + b"\n" if found else b""


def _disk_fault(code: int, complaint: str) -> OSError | None:
    """Return the disk error, such as a full disk, that made git fail, if any.

    Only git's own `fatal:` and `error:` lines count, because a hook or a remote may print anything.
    """
    if code == -signal.SIGXFSZ:
        return OSError(errno.EFBIG, os.strerror(errno.EFBIG))
    return fault_named_in("\n".join(line for line in complaint.splitlines() if line.startswith(("fatal:", "error:"))))


@contextmanager
def _as_input_file(content: bytes) -> Iterator[int]:
    """Put `content` in a temporary file to use as stdin. `communicate` stops feeding a pipe after a timeout."""
    import tempfile

    with tempfile.TemporaryFile() as file:
        file.write(content)
        file.seek(0)
        yield file.fileno()


def _wait_for_output(process: subprocess.Popen[bytes], timeout: float, verb: str) -> tuple[bytes, bytes]:
    """Wait for git and return its stdout and stderr, or stop it and its children after `timeout` seconds.

    A daemon that a hook or ssh leaves behind may keep the pipes open. It is not waited for.
    """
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
    """Decode git's output as UTF-8, with invalid bytes as backslash escapes."""
    return output.decode(errors="backslashreplace")


def spell(name: bytes) -> str:
    """Turn a file name into text that JSON can carry: invalid bytes become `\\xNN`, and backslashes are doubled.

    Paths in Weft's trees and patches are in this form. `unspell`, `native` and `on_disk` convert them back.
    """
    return as_text(name.replace(b"\\", b"\\\\"))


def unspell(path: str) -> bytes:
    """Return the exact bytes of a name that `spell` escaped."""
    return _ESCAPE.sub(lambda found: bytes.fromhex(found[1].decode()) if found[1] else b"\\", path.encode())


def native(path: str) -> str:
    """Convert a name that `spell` escaped to the string that the `os` module uses for it."""
    return os.fsdecode(unspell(path))


def pathspec(path: str) -> str:
    """Return an argument that names `path` for `ls-tree`, which has no wildcards.

    The "./" keeps a leading colon from being read as pathspec magic.
    """
    return f"./{native(path)}"


def on_disk(root: Path, path: str) -> Path:
    """Return the location under `root` of a path that `spell` escaped."""
    return root / native(path)


def nul_separated(paths: Iterable[str]) -> bytes:
    """Encode paths as the input for a command that was given `-z --stdin`."""
    return unspell("".join(f"{path}\0" for path in paths))


def require_ref(name: str, ref: object) -> str:
    """Return the argument `ref` as text, or raise `UsageError` if git could mistake it for an option."""
    text = require_text(name, ref)
    if text.startswith("-") or "\0" in text:
        raise UsageError(f"{name} is {ref!r}, which is not a git ref.", 'A ref cannot start with "-".')
    return text

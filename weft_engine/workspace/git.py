"""The one way in which Weft calls git."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from weft_engine.values.errors import HaltError, StepError, UsageError, require_text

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
_ENVIRONMENT = {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "GIT_DIFF_OPTS": ""}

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
    """Git in one directory. Calls block, so steps make them from a thread."""

    root: Path

    def run(
        self,
        *arguments: str,
        stdin: bytes = b"",
        env: Mapping[str, str] | None = None,
        ok_codes: Collection[int] = (0,),
    ) -> bytes:
        try:
            import git  # a tenth of a second, which a run without git steps never pays
        except ImportError:
            raise HaltError("git is not on PATH.", "Install git 2.34 or later.") from None
        settings = [part for setting in _SETTINGS for part in ("-c", setting)]
        with ExitStack() as stack:
            source = None
            if stdin:
                source = stack.enter_context(tempfile.TemporaryFile())
                source.write(stdin)
                source.seek(0)
            # `-C`, because GitPython falls back on the current directory when its own is gone.
            code, output, complaint = git.Git().execute(
                ["git", "-C", str(self.root), "--no-pager", *settings, *arguments],
                istream=source,
                env={**_ENVIRONMENT, **(env or {})},
                with_extended_output=True,
                with_exceptions=False,
                stdout_as_string=False,
                strip_newline_in_stdout=False,
            )
        if code not in ok_codes:
            outside = "not a git repository" in complaint.lower()
            raise GitError(
                f"git {arguments[0]} failed: {complaint.strip()[:2000] or f'exit code {code}'}",
                "Run `git init`, or start Weft inside a repository." if outside else None,
            )
        return output

    def text(self, *arguments: str, ok_codes: Collection[int] = (0,)) -> str:
        return as_text(self.run(*arguments, ok_codes=ok_codes))

    def line(self, *arguments: str, ok_codes: Collection[int] = (0,)) -> str:
        return self.text(*arguments, ok_codes=ok_codes).removesuffix("\n")

    def fields(self, *arguments: str) -> list[str]:
        """The output of a command that was given `-z`."""
        return self.text(*arguments).split("\0")[:-1]

    def resolve(self, ref: str) -> str | None:
        """The commit that `ref` names, if there is one."""
        return self.line("rev-parse", "--verify", "--quiet", f"{ref}^{{commit}}", ok_codes=(0, 1)) or None


def as_text(output: bytes) -> str:
    return output.decode(errors="backslashreplace")


def require_ref(name: str, ref: object) -> str:
    text = require_text(name, ref)
    if text.startswith("-") or "\0" in text:
        raise UsageError(f"{name} is {ref!r}, which is not a git ref.", 'A ref cannot start with "-".')
    return text

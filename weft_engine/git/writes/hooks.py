"""The user's commit hooks, run one stage at a time.

`git commit` runs them all in one go, which leaves no moment to look at what `pre-commit` has staged. So git is
given a directory of scripts that call the real hooks, and it is stopped after `pre-commit`. Hold `tree_lock`.
"""

from __future__ import annotations

import filecmp
import os
import shlex
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from weft_engine.git.paths import remove
from weft_engine.git.wrapper import Git, GitError

_OF_A_COMMIT = ("pre-commit", "prepare-commit-msg", "commit-msg", "post-commit")
# Git hands its `-c` options down in this variable. Without the last one, a hook reads the user's own config.
_PREAMBLE = """#!/bin/sh\nGIT_CONFIG_PARAMETERS=${GIT_CONFIG_PARAMETERS%\\'core.hooksPath\\'=*}\n"""


@dataclass(frozen=True)
class Hooks:
    """`git` is the user's, in the directory where the hooks are to run. `files` has each hook by its name."""

    git: Git
    files: Mapping[str, Path]

    @classmethod
    def find(cls, git: Git) -> Hooks:
        directory = git.root / os.fsdecode(git.run("rev-parse", "--git-path", "hooks")[:-1])
        files = (file for file in directory.glob("*") if not file.suffix and file.is_file())
        return cls(git, {file.name: file for file in files if os.access(file, os.X_OK)})

    @property
    def watch_commits(self) -> bool:
        return any(name in self.files for name in _OF_A_COMMIT)

    def moved(self, git: Git) -> Hooks:
        """The same hooks in a copy of the working tree. One that finds its way from its own path stays in there."""
        files = dict(self.files)
        for name, file in self.files.items():
            if file.is_relative_to(self.git.root):
                twin = git.root / file.relative_to(self.git.root)
                if os.access(twin, os.X_OK) and filecmp.cmp(file, twin, shallow=False):
                    files[name] = twin
        return Hooks(git, files)

    def tree_to_commit(self, pathspecs: Sequence[str]) -> str:
        """The tree that `git commit` would make of `pathspecs`, or else of the index. No hook of the user's runs."""
        return self._stop_after("git write-tree", pathspecs)[0]

    def pre_commit(self) -> GitError | None:
        """Run that hook alone, and give its refusal."""
        if "pre-commit" not in self.files:
            return None
        status, error = self._stop_after(f"{self._call('pre-commit')}\necho $?")
        return None if status == "0" else error

    def commit(self, message: str) -> None:
        """Commit the index, with every hook but `pre-commit` and `post-commit`."""
        scripts = {name: f"exec {self._call(name)}" for name in self.files.keys() - {"pre-commit", "post-commit"}}
        self._run(scripts, "commit", "--file=-", stdin=message.encode())

    def post_commit(self) -> None:
        """As in git, its exit code does not count."""
        if "post-commit" in self.files:
            alias = f"alias.post-commit=!GIT_EDITOR=: {self._call('post-commit')} || :"
            replace(self.git, settings=(alias,)).run("post-commit")

    def _call(self, name: str) -> str:
        return f'{shlex.quote(str(self.files[name]))} "$@"'

    def _stop_after(self, script: str, pathspecs: Sequence[str] = ()) -> tuple[str, GitError]:
        """Run `script` as `pre-commit`. Gives the output of its last line, and git's complaint."""
        with tempfile.NamedTemporaryFile("r", prefix="weft-") as answer:
            scripts = {"pre-commit": f"{script} >{shlex.quote(answer.name)}\nexit 1"}
            try:
                self._run(scripts, "commit", "--message=", "--", *pathspecs)  # git refuses an empty one too
            except GitError as error:
                if text := answer.read().strip():
                    return text, error
                raise
        raise AssertionError("Git made a commit although its pre-commit hook refused.")

    def _run(self, scripts: Mapping[str, str], *arguments: str, stdin: bytes = b"") -> None:
        # Beside the user's own hooks, since a temporary directory may not allow programs, and git would skip them.
        directory = Path(os.fsdecode(self.git.run("rev-parse", "--absolute-git-dir")[:-1]), "weft-hooks")
        remove(directory)  # a crash left it
        directory.mkdir()
        try:
            for name, script in scripts.items():
                (directory / name).write_bytes(os.fsencode(f"{_PREAMBLE}{script}\n"))
                (directory / name).chmod(0o700)
            # Maintenance goes on in the background, where a copy of the working tree would vanish under it.
            settings = ("maintenance.auto=false", f"core.hooksPath={directory}")
            replace(self.git, settings=settings).run(*arguments, stdin=stdin)
        finally:
            remove(directory)

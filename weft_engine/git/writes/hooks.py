"""Runs the user's commit hooks one stage at a time.

`git commit` runs them all in one go, which leaves no chance to inspect what `pre-commit` has staged. So git is given a
directory of scripts that call the real hooks, and is stopped after `pre-commit`. Callers hold `tree_lock`.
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
# Git passes its `-c` options to hooks in this variable. Each script drops the last of them, `core.hooksPath`, so that
# the real hook sees the user's own config.
_PREAMBLE = """#!/bin/sh\nGIT_CONFIG_PARAMETERS=${GIT_CONFIG_PARAMETERS%\\'core.hooksPath\\'=*}\n"""


@dataclass(frozen=True)
class Hooks:
    """A repository's hooks. `files` has each one by name, and `git` runs as the user where they are to run."""

    git: Git
    files: Mapping[str, Path]

    @classmethod
    def find(cls, git: Git) -> Hooks:
        """Find the executable hooks in the repository's hooks directory, which `core.hooksPath` may have moved."""
        directory = git.root / os.fsdecode(git.run("rev-parse", "--git-path", "hooks")[:-1])
        files = (file for file in directory.glob("*") if not file.suffix and file.is_file())
        return cls(git, {file.name: file for file in files if os.access(file, os.X_OK)})

    @property
    def watch_commits(self) -> bool:
        """Whether any of the hooks runs during a commit."""
        return any(name in self.files for name in _OF_A_COMMIT)

    def moved(self, git: Git) -> Hooks:
        """Return the same hooks, set to run in a copy of the working tree.

        A hook that has an identical file in the copy runs from there, so that paths relative to it stay in the copy.
        """
        files = dict(self.files)
        for name, file in self.files.items():
            if file.is_relative_to(self.git.root):
                twin = git.root / file.relative_to(self.git.root)
                if os.access(twin, os.X_OK) and filecmp.cmp(file, twin, shallow=False):
                    files[name] = twin
        return Hooks(git, files)

    def tree_to_commit(self, pathspecs: Sequence[str]) -> str:
        """Return the tree that `git commit` would make of `pathspecs`, or of the index. No hook of the user's runs."""
        return self._stop_after("git write-tree", pathspecs)[0]

    def pre_commit(self) -> GitError | None:
        """Run only the `pre-commit` hook. Return git's error if the hook fails, and None if it passes."""
        if "pre-commit" not in self.files:
            return None
        status, error = self._stop_after(f"{self._call('pre-commit')}\necho $?")
        return None if status == "0" else error

    def commit(self, message: str) -> None:
        """Commit the index, with every hook but `pre-commit` and `post-commit`."""
        scripts = {name: f"exec {self._call(name)}" for name in self.files.keys() - {"pre-commit", "post-commit"}}
        self._run(scripts, "commit", "--file=-", stdin=message.encode())

    def post_commit(self) -> None:
        """Run the `post-commit` hook. As in git, its exit code is ignored."""
        if "post-commit" in self.files:
            alias = f"alias.post-commit=!GIT_EDITOR=: {self._call('post-commit')} || :"
            replace(self.git, settings=(alias,)).run("post-commit")

    def _call(self, name: str) -> str:
        return f'{shlex.quote(str(self.files[name]))} "$@"'

    def _stop_after(self, script: str, pathspecs: Sequence[str] = ()) -> tuple[str, GitError]:
        """Run `script` as `pre-commit`, then abort the commit. Return its last command's output and git's error."""
        with tempfile.NamedTemporaryFile("r", prefix="weft-") as answer:
            scripts = {"pre-commit": f"{script} >{shlex.quote(answer.name)}\nexit 1"}
            try:
                # the empty message is a second guard, since git refuses it
                self._run(scripts, "commit", "--message=", "--", *pathspecs)
            except GitError as error:
                if text := answer.read().strip():
                    return text, error
                raise
        raise AssertionError("Git made a commit although its pre-commit hook refused.")

    def _run(self, scripts: Mapping[str, str], *arguments: str, stdin: bytes = b"") -> None:
        # The scripts go in the git directory, because a temporary directory may be mounted `noexec`, and git would then
        # skip them.
        directory = self.git.own_directory() / "weft-hooks"
        remove(directory)  # in case a crash left it behind
        directory.mkdir()
        try:
            for name, script in scripts.items():
                (directory / name).write_bytes(os.fsencode(f"{_PREAMBLE}{script}\n"))
                (directory / name).chmod(0o700)
            # Git's maintenance would continue in the background, after the copy of the working tree is deleted.
            settings = ("maintenance.auto=false", f"core.hooksPath={directory}")
            replace(self.git, settings=settings).run(*arguments, stdin=stdin)
        finally:
            remove(directory)

"""The branch and the checkout of a run that was started with `on_branch`.

The checkout is a linked worktree of the user's repository, so that the workflow's commits, tags and pushes are real.
Whenever the run parks or ends, what it has left uncommitted goes on the branch as one *closing commit*, and the
checkout lets go of the branch, so that the user can check it out. If the run goes on, it takes that commit back,
unless someone has built on it. So the workflow finds its files, index and HEAD as it left them.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from itertools import chain, count
from pathlib import Path
from tempfile import TemporaryDirectory

from weft_engine.config.places import RUN_CHECKOUTS, Places, origin_file
from weft_engine.errors import StepError, UsageError, require_text
from weft_engine.git.facts import local_branches
from weft_engine.git.head import Head
from weft_engine.git.paths import remove
from weft_engine.git.store.object_store import ObjectStore
from weft_engine.git.store.snapshots import forget_live_index
from weft_engine.git.store.untracked import copy_included
from weft_engine.git.surroundings import link_neighbours, place_within, unlink_neighbours
from weft_engine.git.wrapper import Git, GitError, git_directory, on_disk
from weft_engine.git.writes.commits import stand_in_identity
from weft_engine.journal import outcomes
from weft_engine.journal.events import BranchSaved
from weft_engine.journal.state import RunState
from weft_engine.journal.writer import Journal
from weft_engine.util.disk import replace_file
from weft_engine.util.json_data import printable, shorten
from weft_engine.worktrees import submodules
from weft_engine.worktrees.copying import can_clone
from weft_engine.worktrees.ignored_listing import list_ignored
from weft_engine.worktrees.mirror import Mirror
from weft_engine.worktrees.ownership import worktree_folder
from weft_engine.worktrees.virtualenvs import lay_overlays

_TRAILER = "Weft-Run"
# This file is in the checkout's git directory for as long as an execution may write there.
_OPEN = "weft-open"


def require_branch_name(root: Path, name: object) -> str:
    """Return `name`, or raise `UsageError` unless git takes it, just as it is written, for the name of a branch."""
    text = require_text("on_branch", name)
    odd = text in ("HEAD", "@") or text.startswith(("-", "refs/")) or printable(text) != text or "\0" in text
    if odd or Git(root).attempt("check-ref-format", f"refs/heads/{text}")[0]:
        raise UsageError(f"on_branch is {text!r:.80}, which is not a branch name.", 'Write one like "weft/fix-tests".')
    return text


def free_branch_name(root: Path, name: str, now: datetime) -> str:
    """Return the first name that no branch has: `name`, or else `name` with the date, and then also with a number."""
    dated = f"{name}-{now:%Y-%m-%d}"
    names = chain([name, dated], (f"{dated}-{number}" for number in count(2)))
    return next(free for free in names if not Git(root).resolve(f"refs/heads/{free}"))


def starting_commit(root: Path, branch: str, start: str) -> str:
    """Return the commit `start`, from which the new `branch` will begin. Raise `UsageError` if it cannot be made."""
    git = Git(root)
    if not git_directory(root):
        raise UsageError(f"on_branch needs a git repository, and {root} is not one.", "Run `git init`, and commit.")
    if not (commit := git.resolve(start)):
        raise UsageError(f"on_branch starts from {start}, which has no commit.", "Make a commit there first.")
    for other in local_branches(git):
        if f"{other}/".startswith(f"{branch}/") or branch.startswith(f"{other}/"):
            raise UsageError(
                f"on_branch makes a new branch, and {other} exists already.",
                "Give another name, or resume the run that made it.",
            )
    submodules.require_commits(root, commit)
    return commit


def create_branch(root: Path, branch: str, commit: str) -> None:
    """Make a branch. Git refuses if it exists, so of two runs that start together only one gets the name."""
    try:
        Git(root).run("update-ref", "-m", "weft: a run's branch", f"refs/heads/{branch}", commit, "")
    except GitError as error:
        raise UsageError(f"on_branch: {branch} could not be made. {error.message}", "Give another name.") from error


@dataclass(frozen=True)
class RunCheckout:
    """The checkout of the run `state`, beside the user's own at `places`. Every method blocks."""

    places: Places
    state: RunState

    @cached_property
    def path(self) -> Path:
        """Where it lies, whether or not it exists."""
        if os.path.lexists(self._link):  # it stays where it was made, also after a move of the repository
            return self._link.resolve()
        return self._around / place_within(self.places.root).with_name(self.state.run_id)

    @property
    def exists(self) -> bool:
        """Whether it is there and whole. Its origin file is written last, and removed first."""
        return origin_file(self.path).exists() and self.path.is_dir() and (self._git_dir / "HEAD").exists()

    @property
    def is_open(self) -> bool:
        """Whether it may have work that is not on the branch, since it was not closed after it was last opened."""
        return self.exists and (self._git_dir / _OPEN).exists()

    def require_free_branch(self) -> None:
        """Raise `UsageError` if another working tree has the branch, since moving it would pull it from under that."""
        holder = Git(self.places.root).line("for-each-ref", "--format=%(worktreepath)", self._ref)
        if holder and Path(holder).name != self.state.run_id:
            raise UsageError(
                f"Run {self.state.run_id} works on {self.state.on_branch}, which is checked out in {holder}.",
                "Switch to another branch there, and try again.",
            )

    def open(self) -> None:
        """Put the checkout on its branch, as the run left it. Whichever of the two is missing is made."""
        self.places.home.mkdir(mode=0o700, exist_ok=True)  # a store of the caller's own leaves it unmade
        user, git, branch = Git(self.places.root), Git(self.path), self.state.on_branch
        self.require_free_branch()
        if exists := self.exists:
            self._reconnect()
        new = not (tip := user.resolve(self._ref))
        if not tip:
            tip = self._lost_tip()
            create_branch(self.places.root, branch or "", tip)
        if not exists:
            self._create(tip)
        link_neighbours(self.places.root, self._around, self.path)
        (self._git_dir / _OPEN).touch()
        if Head(self.path).branch() == branch:  # the last execution was killed
            return
        head = git.resolve("HEAD") or tip
        if self._closes(tip, new=new) and head in (tip, parent := user.resolve(f"{tip}^") or tip):
            if head == tip:
                git.run("reset", "--quiet", parent, "--")
            user.run("update-ref", "-m", "weft: the run goes on", self._ref, parent, tip)
            tip = head = parent
        if self.state.expected["branch"] != branch and exists:
            return  # the workflow itself has switched to another
        if head != tip:
            self._catch_up(head, tip)
        git.run("symbolic-ref", "HEAD", self._ref)

    def close(self, journal: Journal, *, complete: bool) -> None:
        """Put the run's work on its branch, and journal that. Remove the checkout of a `complete` run, if it can go."""
        event = BranchSaved(type="branch.saved", commit=None)
        try:
            event["commit"], outside = self._save()
            if outside:
                event["problem"] = f"git ignores {', '.join(outside[:5])}, or has it in a submodule"
        except (StepError, OSError) as error:
            event["problem"] = shorten(journal.secrets.scrub(printable(str(error))), 500)
        if "problem" in event:
            event["checkout"] = printable(str(self.path))
        journal.append(event)
        if complete and "problem" not in event:
            journal.sync()
            self.remove()

    def remove(self) -> None:
        """Delete the checkout. The branch stays."""
        origin_file(self.path).unlink(missing_ok=True)
        remove(self._git_dir)
        remove(self.path)
        unlink_neighbours(self._around, self.path)
        self._link.unlink(missing_ok=True)
        forget_live_index(self.places.home, self.path)

    @cached_property
    def _link(self) -> Path:
        """A link to the checkout, which is named after the run."""
        folder = worktree_folder(self.places)
        return folder.with_name(folder.name + RUN_CHECKOUTS).resolve() / self.state.run_id

    @property
    def _around(self) -> Path:
        """The folder in which the checkout lies as deep as the user's does in their home directory."""
        return self._link.with_suffix(".around")

    @property
    def _ref(self) -> str:
        return f"refs/heads/{self.state.on_branch}"

    @property
    def _git_dir(self) -> Path:
        return self.places.home.parent / "worktrees" / self.state.run_id

    def _lost_tip(self) -> str:
        """Return the commit for a branch that is not there: a new run's, a fork's, or one that has been deleted."""
        state, user = self.state, Git(self.places.root)
        original = f"refs/heads/{state.forked_branch}" if state.forked_branch else None
        saved = state.branch_saved["commit"] if state.branch_saved else None
        own = Git(self.path).resolve("HEAD") if self.exists else None
        known = filter(None, [own, saved, original])
        return next(filter(None, map(user.resolve, known)), state.created["head"])

    def _closes(self, tip: str, *, new: bool) -> bool:
        """Whether `tip` is this run's closing commit, and nothing else has come to depend on it."""
        user = Git(self.places.root)
        run = user.line("log", "-1", f"--format=%(trailers:key={_TRAILER},valueonly)", tip, "--").strip()
        if new and run == self.state.forked_from:
            return True
        holders = ("for-each-ref", "--format=%(refname)", "--contains", tip)
        return run == self.state.run_id and user.line(*holders) == self._ref

    def _catch_up(self, head: str, tip: str) -> None:
        """Move the checkout to `tip`, when someone else has committed to the branch or shared the closing commit."""
        git, saved = Git(self.path), self.state.branch_saved
        if (closing := saved and saved["commit"]) and git.resolve(closing) and closing != head:
            git.run("reset", "--quiet", closing, "--")  # the files are already these
        git.run("update-index", "-q", "--refresh", ok_codes=(0, 1))
        git.run("read-tree", "-m", "-u", "--no-recurse-submodules", "HEAD", tip)
        submodules.fill(self.places.root, self.path, tip)

    def _create(self, commit: str) -> None:
        """Make the checkout, detached at `commit`, with the ignored files that a worktree gets. No hook runs."""
        root, path, git = self.places.root, self.path, Git(self.path)
        if origin_file(path).exists() and path.is_dir():  # git has forgotten it, and it may have unsaved work
            path.rename(path.with_name(f"{path.name}.{os.urandom(4).hex()}"))
        self.remove()
        self._link.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        self._link.symlink_to(path.relative_to(self._link.parent))
        Git(root).run("worktree", "add", "--quiet", "--no-checkout", "--detach", str(path), commit)
        git.run("reset", "--quiet", "--hard", "--no-recurse-submodules")
        submodules.fill(root, path, commit)
        listing = list_ignored(root, path.parent, clones=can_clone(root, path.parent))
        with TemporaryDirectory(dir=path.parent) as scratch:
            mirror = Mirror(root, path, Path(scratch, "shared"), Path(scratch, "manifest"))
            # Commands run here with no sandbox, so no file is shared: none counts as settled at the time 0.
            mirror.update(replace(listing, began_ns=0), set(map(os.fsdecode, _tracked(git))), ())
            copy_included(ObjectStore.open(root, self.places.home), path, mirror.files)
        lay_overlays(root, path, listing.environments, wanted=True)
        # A file that only an uncommitted rule ignores, such as a new `.env`, would end up on the branch.
        for stray in git.paths("ls-files", "-z", "--others", "--exclude-standard"):
            remove(on_disk(path, stray))
        replace_file(origin_file(path), os.fsencode(root), durable=True)

    def _reconnect(self) -> None:
        """Follow a move of the repository."""
        if git_directory(self.path) != self._git_dir.resolve():
            replace_file(self.path / ".git", b"gitdir: " + os.fsencode(self._git_dir) + b"\n", durable=True)
            replace_file(origin_file(self.path), os.fsencode(self.places.root), durable=True)

    def _save(self) -> tuple[str, list[str]]:
        """Make the closing commit, if any is needed. Return the branch's commit, and the run's files that it lacks."""
        git = Git(self.path)
        if not self.exists:
            raise StepError("its checkout has been deleted")
        self._reconnect()
        commit = head = git.resolve("HEAD") or ""
        tip = git.resolve(self._ref)
        try:
            self.require_free_branch()
        except UsageError as error:
            raise StepError(error.message) from None
        if tip and tip != head and git.attempt("merge-base", "--is-ancestor", tip, head)[0]:
            raise StepError(f"the run has left {self.state.on_branch}, which has commits that the run lacks")
        with TemporaryDirectory() as scratch:
            private = git.with_env(GIT_INDEX_FILE=f"{scratch}/index")
            shutil.copy2(self._git_dir / "index", f"{scratch}/index")
            left_out = [f":(exclude,literal){path}" for path in submodules.unmoved(self.places.root, self.path)]
            private.run("add", "--all", "--sparse", "--", *left_out)
            tree, included = private.line("write-tree"), set(private.paths("ls-files", "-z"))
        if tree != git.line("rev-parse", "HEAD^{tree}"):
            message = self._message(git.paths("diff-tree", "-r", "-z", "--name-only", head, tree))
            author = git.with_env(**stand_in_identity(git))
            commit = author.run("commit-tree", "-p", head, tree, stdin=message).decode().strip()
        if Head(self.path).branch() == self.state.on_branch:
            git.run("update-ref", "--no-deref", "HEAD", head)
        git.run("update-ref", "-m", "weft: the run's work", self._ref, commit, tip or "")
        (self._git_dir / _OPEN).unlink(missing_ok=True)
        written = {path for path in self._written() if os.path.lexists(on_disk(self.path, path))}
        return commit, sorted((written - included).union(submodules.with_own_work(self.places.root, self.path)))

    def _written(self) -> Collection[str]:
        landed = (path for record in outcomes.landings(self.state) for path in record.landing.files)
        return {*landed, *filter(None, (record.file_write.path for record in self.state.of_kind("fs.write")))}

    def _message(self, changed: Collection[str]) -> bytes:
        undone = {path for record in outcomes.undone(self.state) for path in record.landing.files}
        verb = "Undo" if undone.difference(self._written()).issuperset(changed) else "Apply the"
        subject = f"{verb} changes of the workflow {' '.join(self.state.workflow.split())}"
        return f"{subject}\n\n{_TRAILER}: {self.state.run_id}\n".encode()


def _tracked(git: Git) -> list[bytes]:
    return git.run("ls-files", "-z").split(b"\0")[:-1]

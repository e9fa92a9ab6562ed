"""The git writes that a workflow can ask for.

Each function checks its arguments and returns a `GitWrite`, which describes the write so that it can be approved before
it runs.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256
from pathlib import Path
from typing import TypeAlias, TypedDict

from weft_engine.errors import StepError, UsageError, reject_unknown, require_count, require_strings, require_text
from weft_engine.git.assumptions import (
    BRANCH,
    CHECKOUT,
    HEAD,
    STAGED,
    STASH,
    Assumptions,
    staged_changes,
    uncommitted,
)
from weft_engine.git.facts import Fact, current_branch
from weft_engine.git.patches.tree_diff import TreeDiff
from weft_engine.git.store.object_store import ObjectStore
from weft_engine.git.wrapper import Git, GitError, on_disk, require_ref
from weft_engine.git.writes import merges
from weft_engine.git.writes.commits import (
    BranchSoFar,
    commit_on_branch,
    commit_patches,
    commit_paths,
    stand_in_identity,
)
from weft_engine.journal.memos import StoredFact
from weft_engine.util.json_data import JsonObject, shorten
from weft_engine.values.results import Risk

_RELATIVE = re.compile(r"HEAD(?![\w/-])|@")
_FAST_FORWARD = {"allow": "--ff", "never": "--no-ff", "only": "--ff-only"}
_COMMITTING = ("commit", "merge", "revert", "pull")

_Perform: TypeAlias = Callable[[ObjectStore, Git], object]
_Observe: TypeAlias = Callable[[Git], list[Fact]]


class WriteResult(TypedDict):
    """What a git write left behind: the commit that it made or moved to, if any, and the facts to check on resume.

    `by_weft` is true if git knew no user, so that it was given Weft's name.
    """

    sha: str | None
    by_weft: bool
    facts: list[StoredFact]


@dataclass(frozen=True)
class GitWrite:
    """One change to the user's repository, described but not yet made.

    `action` is the text shown to whoever approves it. `risk` is the lowest risk tier that it can have. `content`
    identifies the step on replay. `assumes` is what must be unchanged when it runs.
    """

    name: str
    action: str
    risk: Risk
    content: JsonObject
    assumes: Assumptions = field(repr=False, compare=False)
    _perform: _Perform = field(repr=False, compare=False)
    _observe: _Observe = field(default=lambda _: [], repr=False, compare=False)

    def run(self, store: ObjectStore, run: str, cwd: Path, timeout: float | None = None) -> WriteResult:
        """Run git in `cwd` to make the change, and return what it left behind. The caller holds `tree_lock`.

        The resulting commits are pinned for the run with the id `run`.
        """
        git = Git(cwd, timeout=timeout).as_user()
        identity = stand_in_identity(git) if self.name in _COMMITTING else {}
        if identity and git.line("config", "--bool", "user.useConfigOnly", ok_codes=(0, 1)) == "true":
            identity = {}  # this user wants git to refuse
        self._perform(store, git.with_env(**identity))
        facts = self._observe(store.user)
        commits = [fact.sha for fact in facts if fact.sha]
        for sha in set(commits):
            store.pin(run, sha)  # so that it can be restored even after `git gc`
        stored = [StoredFact(kind=fact.kind, name=fact.name, sha=fact.sha) for fact in facts]
        return WriteResult(sha=commits[0] if commits else None, by_weft=bool(identity), facts=stored)


def add(paths: object) -> GitWrite:
    """Stage the files at or below `paths`."""
    names = _require_paths(paths)
    perform = _command("add", "--", *_literal(names))
    return GitWrite("add", f"git add {' '.join(names)}", "low", {"paths": names}, _assumes_files(names), perform)


def commit(
    message: str, *, paths: object = None, patches: Sequence[TreeDiff] | None = None, earlier: Sequence[TreeDiff] = ()
) -> GitWrite:
    """Commit what is staged, or only `paths`, or only `patches`, which replace the `earlier` ones."""
    require_text("message", message)
    if paths is not None and patches is not None:
        raise UsageError("commit was given both paths= and patches=.", "Pass one of them.")
    if patches is not None and not any(patch.changes for patch in patches):
        raise UsageError("patches= holds no changes.", "Commit only when an agent changed something.")
    names = [] if paths is None else _require_paths(paths)

    def perform(store: ObjectStore, git: Git) -> None:
        if patches:
            commit_patches(store, message, patches, earlier, git)
        else:
            commit_paths(git, message, _literal(names))

    content = {"message": message, "paths": names, "patches": [_hash(patch.data) for patch in patches or ()]}
    if patches:
        assumes = Assumptions(CHECKOUT)
    else:
        assumes = _assumes_files(names) if names else Assumptions((*CHECKOUT, STAGED), files=_staged_files)
    return GitWrite("commit", _commit_action(message), "low", content, assumes, perform, _branch_fact)


def commit_to(
    branch: str,
    message: str,
    patches: Sequence[TreeDiff],
    earlier: Sequence[TreeDiff] = (),
    so_far: Callable[[], BranchSoFar | None] = lambda: None,
) -> GitWrite:
    """Commit `patches`, which replace the `earlier` ones, on a branch that is not checked out.

    A branch that does not exist begins at HEAD. The user's files, index and HEAD stay as they are.
    """
    ref = f"refs/heads/{_require_name('branch', branch)}"
    return GitWrite(
        "commit",
        f"{_commit_action(message)} on the branch {branch}",
        "low",
        commit(message, patches=patches).content | {"branch": branch},
        Assumptions((BRANCH,), (f"commit {ref}",)),
        lambda store, git: commit_on_branch(store, branch, message, patches, earlier, git, so_far),
        lambda git: [Fact("branch", branch, git.resolve(ref))],
    )


def merge(ref: str, *, message: str | None = None, fast_forward: str = "allow") -> GitWrite:
    """Merge `ref` into the current branch. A merge that conflicts is aborted."""
    reject_unknown("fast_forward", [fast_forward], _FAST_FORWARD)
    options = [_FAST_FORWARD[fast_forward]]
    options += [] if message is None else [f"--message={require_text('message', message)}"]
    write = _single_command(
        "merge", "medium", ["merge", *options, require_ref("ref", ref)], Assumptions(CHECKOUT), _branch_fact
    )
    return replace(write, _perform=lambda store, git: merges.merge(store.user, git, ref, options))


def revert(ref: str, *, mainline: int | None = None) -> GitWrite:
    """Commit the reverse of the commit `ref`. A revert that conflicts is aborted."""
    options = [] if mainline is None else [f"--mainline={require_count('mainline', mainline, 1)}"]
    write = _single_command(
        "revert", "medium", ["revert", *options, require_ref("ref", ref)], Assumptions(CHECKOUT), _branch_fact
    )
    return replace(write, _perform=lambda store, git: merges.revert(store.user, git, ref, mainline))


def checkout(ref: str, *, discard: bool = False) -> GitWrite:
    """Check out `ref`. With `discard`, `ref` is a path, whose unstaged edits are thrown away."""
    if discard:
        perform = _command("checkout", "--", *_literal(_require_paths(require_text("ref", ref))))
        action = f"git checkout -- {ref} (discards its unstaged edits)"
        assumes = Assumptions(CHECKOUT, files=lambda git: uncommitted(git, [ref], untracked=False))
        return GitWrite("checkout", action, "medium", {"discard": ref}, assumes, perform)
    arguments = ["checkout", "--no-overwrite-ignore", require_ref("ref", ref), "--"]
    return _single_command("checkout", "low", arguments, Assumptions(CHECKOUT), _checkout_fact)


def fetch(*, remote: str = "origin") -> GitWrite:
    """Download the branches of `remote`, without changing any file."""
    return _single_command(
        "fetch", "low", ["fetch", require_ref("remote", remote)], Assumptions(approved=(f"fetch-url {remote}",))
    )


def pull(*, remote: str | None = None, branch: str | None = None, rebase: bool = False) -> GitWrite:
    """Merge or rebase onto a remote branch, by default the current branch's upstream."""
    source = [] if remote is None and branch is None else [require_ref("remote", remote or "origin")]
    source += [] if branch is None else [_require_name("branch", branch)]
    assumes = Assumptions(CHECKOUT, (f"fetch-url {remote or 'origin'}", *["upstream"] * (branch is None)))
    arguments = ["pull", "--rebase" if rebase else "--no-rebase", "--no-edit", *source]

    def perform(store: ObjectStore, git: Git) -> None:
        sparse = git.line("config", "--type=bool", "core.sparseCheckout", ok_codes=(0, 1)) == "true"
        if rebase or not (sparse and staged_changes(store.user)):
            git.run(*arguments)
            return
        # Allow only a fast-forward. Git refuses a real merge over staged changes, and as it backs out, it drops edits
        # outside a sparse checkout.
        try:
            git.run("pull", "--ff-only", *arguments[1:])
        except GitError as error:
            raise GitError(error.message, "Commit or stash what is staged, then resume.") from error

    return replace(_single_command("pull", "medium", arguments, assumes, _branch_fact), _perform=perform)


def push(
    *, remote: str = "origin", branch: str | None = None, set_upstream: bool = False, force: bool = False
) -> GitWrite:
    """Push `branch`, by default the current one. Approval of a forced push covers only the remote's current commit."""
    options = [*["--set-upstream"] * set_upstream, *["--force"] * force]
    target = [require_ref("remote", remote), "HEAD" if branch is None else _require_name("branch", branch)]
    approved = (f"push-url {remote}", *[f"remote-tip {' '.join(target)}"] * force)
    assumes = Assumptions(_if_relative(target[1]), approved)
    return _single_command("push", "irreversible" if force else "high", ["push", *options, *target], assumes)


def reset(to: str, *, mode: str = "mixed") -> GitWrite:
    """Move the current branch to `to`. A hard reset counts as irreversible."""
    reject_unknown("reset mode", [mode], ["soft", "mixed", "hard"])
    risk: Risk = "irreversible" if mode == "hard" else "medium"
    arguments = ["reset", f"--{mode}", require_ref("to", to), "--"]

    def lost(git: Git) -> list[str]:
        if mode != "hard":
            return []
        # A hard reset also overwrites the untracked files that `to` has.
        coming = git.paths(
            "diff-index", "--cached", "-z", "--name-only", "--diff-filter=D", to, "--", ok_codes=(0, 128)
        )
        return [
            *uncommitted(git, untracked=False),
            *(path for path in coming if os.path.lexists(on_disk(git.root, path))),
        ]

    tracked = CHECKOUT if mode == "soft" else (*CHECKOUT, STAGED)
    return _single_command("reset", risk, arguments, Assumptions(tracked, (f"commit {to}",), lost), _branch_fact)


def apply(patch: str, *, three_way: bool = False) -> GitWrite:
    """Apply the text of a unified diff to the working tree."""
    text = require_text("patch", patch).encode()
    arguments = ["apply", *["--3way"] * three_way]

    def perform(store: ObjectStore, git: Git) -> None:
        # Run it at the top of the repository: in a subdirectory, git silently skips the files outside it.
        replace(store.user, timeout=git.timeout).run(*arguments, "--whitespace=nowarn", stdin=text)

    content = {"patch": _hash(text), "three_way": three_way}
    return GitWrite(
        "apply", f"git {' '.join(arguments)} ({len(text):,} bytes)", "medium", content, Assumptions(CHECKOUT), perform
    )


def tag(name: str, *, ref: str = "HEAD") -> GitWrite:
    """Create an unsigned, lightweight tag at `ref`."""
    arguments = ["tag", "--no-sign", _require_name("name", name), require_ref("ref", ref)]
    assumes = Assumptions((BRANCH, HEAD) if _if_relative(ref) else (), (f"commit {ref}",))
    return _single_command(
        "tag", "low", arguments, assumes, lambda git: [Fact("tag", name, git.resolve(f"refs/tags/{name}"))]
    )


def branch_create(name: str, *, from_: str = "HEAD", checkout: bool = False) -> GitWrite:
    """Create a branch at `from_`, and with `checkout` also switch to it."""

    def observe(git: Git) -> list[Fact]:
        return [Fact("branch", name, git.resolve(f"refs/heads/{name}")), *(_checkout_fact(git) if checkout else [])]

    verb = ["checkout", "--no-overwrite-ignore", "-b"] if checkout else ["branch"]
    # With no start point, a repository that has no commit yet can still name its branch.
    start = [] if from_ == "HEAD" else [require_ref("from_", from_)]
    assumes = Assumptions(CHECKOUT if checkout else _if_relative(from_), (f"commit {from_}",))
    return _single_command("branch.create", "low", [*verb, _require_name("name", name), *start], assumes, observe)


def branch_delete(name: str, *, force: bool = False) -> GitWrite:
    """Delete a local branch. Without `force`, git refuses one that is not merged."""
    arguments = ["branch", "--delete", *["--force"] * force, _require_name("name", name)]
    return _single_command(
        "branch.delete", "irreversible", arguments, Assumptions(), lambda _: [Fact("branch", name, None)]
    )


def stash_push(*, message: str | None = None) -> GitWrite:
    """Stash the changes to tracked files. The write fails if there are none."""
    note = [] if message is None else [f"--message={require_text('message', message)}"]

    def perform(_: ObjectStore, git: Git) -> None:
        before = git.resolve("refs/stash")
        git.run("stash", "push", *note)
        # Git reports success with nothing to stash, and the workflow's `pop` would then take one of the user's stashes.
        if git.resolve("refs/stash") == before:
            raise StepError("There are no local changes to stash.", "Check `ctx.git.status()` first.")

    return GitWrite(
        "stash.push", " ".join(["git stash push", *note]), "low", {"message": message}, Assumptions(CHECKOUT), perform
    )


def stash_pop() -> GitWrite:
    """Apply the newest stash and remove it."""
    return _single_command("stash.pop", "low", ["stash", "pop"], Assumptions((*CHECKOUT, STASH)))


def stash_drop() -> GitWrite:
    """Remove the newest stash without applying it."""
    return _single_command("stash.drop", "medium", ["stash", "drop"], Assumptions((STASH,)))


def clean(*, force: bool = False) -> GitWrite:
    """Remove untracked files; with `force`, untracked directories too. Ignored files stay."""

    def lost(git: Git) -> list[str]:
        found = git.paths("ls-files", "-z", "--others", "--exclude-standard", *["--directory"] * (not force))
        return [path for path in found if not path.endswith("/")]

    return _single_command(
        "clean", "irreversible", ["clean", "--force", *["-d"] * force], Assumptions(CHECKOUT, files=lost)
    )


def _single_command(
    name: str, risk: Risk, arguments: list[str], assumes: Assumptions, observe: _Observe = lambda _: []
) -> GitWrite:
    action = " ".join(["git", *arguments]).removesuffix(" --")
    return GitWrite(name, action, risk, {"arguments": arguments}, assumes, _command(*arguments), observe)


def _commit_action(message: str) -> str:
    return f'git commit "{shorten(require_text("message", message).strip().splitlines()[0], 72)}"'


def _command(*arguments: str) -> _Perform:
    return lambda _, git: git.run(*arguments)


def _if_relative(ref: str) -> tuple[str, ...]:
    """Return the subjects to track for `ref`: the branch, if `ref` is relative to it, as `HEAD~1` is."""
    return (BRANCH,) if _RELATIVE.match(ref) else ()


def _assumes_files(paths: Sequence[str]) -> Assumptions:
    return Assumptions(CHECKOUT, files=lambda git: uncommitted(git, paths, untracked=True))


def _staged_files(git: Git) -> list[str]:
    """Return the staged files that have no further unstaged edit. Such an edit would not go into the commit."""
    entries = git.paths("status", "--porcelain", "-z", "--no-renames", "--untracked-files=no")
    return [entry[3:] for entry in entries if entry[0] != " " and entry[1] == " "]


def _branch_fact(git: Git) -> list[Fact]:
    return [Fact("branch", current_branch(git), git.resolve("HEAD"))]


def _checkout_fact(git: Git) -> list[Fact]:
    head = git.resolve("HEAD")
    return [Fact("checkout", current_branch(git), head)] if head else []


def _hash(data: bytes) -> str:
    return sha256(data).hexdigest()


def _literal(paths: Sequence[str]) -> list[str]:
    return [f":(literal){path}" for path in paths]


def _require_paths(paths: object) -> list[str]:
    names = require_strings("paths", paths)
    if not names or any("\0" in name for name in names):
        raise UsageError(f"paths is {paths!r:.80}.", 'Name at least one file or directory, such as ["src"].')
    return names


def _require_name(what: str, name: str) -> str:
    # As a refspec, "+main" forces and ":main" deletes, and both would pass at a lower risk tier.
    if require_ref(what, name).startswith("+") or ":" in name:
        raise UsageError(f"{what} is {name!r}, which is a refspec.", 'Give a plain name, such as "main".')
    return name

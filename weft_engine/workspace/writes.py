"""The git writes that a workflow can ask for, each described before it is approved or run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import asdict, field, replace
from hashlib import sha256
from pathlib import Path
from typing import TypeAlias

from weft_engine.values.errors import StepError, UsageError, reject_unknown, require_strings, require_text
from weft_engine.values.frozen import frozen
from weft_engine.values.results import Risk
from weft_engine.values.wire import JsonObject, shorten
from weft_engine.workspace.committing import commit_patches, commit_paths
from weft_engine.workspace.facts import Fact, current_branch
from weft_engine.workspace.git import Git, require_ref
from weft_engine.workspace.patches import Patch
from weft_engine.workspace.store import Store

_Perform: TypeAlias = Callable[[Store, Git], object]
_Observe: TypeAlias = Callable[[Git], list[Fact]]


@frozen
class GitWrite:
    """`action` is for whoever approves it, `risk` is its least tier, and `content` is its identity."""

    name: str
    action: str
    risk: Risk
    content: JsonObject
    _perform: _Perform = field(repr=False, compare=False)
    _observe: _Observe = field(default=lambda _: [], repr=False, compare=False)

    def run(self, store: Store, run: str, cwd: Path, timeout: float | None = None) -> JsonObject:
        """Do it, under `tree_lock`. Gives `sha`, the commit that it left behind if any, and `facts`."""
        self._perform(store, Git(cwd, timeout=timeout).as_user())
        facts = self._observe(store.user)
        commits = [fact.sha for fact in facts if fact.sha]
        for sha in set(commits):
            store.pin(run, sha)  # so that it can be restored even after `git gc`
        return {"sha": commits[0] if commits else None, "facts": [asdict(fact) for fact in facts]}


def add(paths: object) -> GitWrite:
    names = _require_paths(paths)
    perform = _command("add", "--", *_literal(names))
    return GitWrite("add", f"git add {' '.join(names)}", "low", {"paths": names}, perform)


def commit(
    message: str, *, paths: object = None, patches: Sequence[Patch] | None = None, earlier: Sequence[Patch] = ()
) -> GitWrite:
    """Commit what is staged, or only `paths`, or only `patches`, which take the place of the `earlier` ones."""
    require_text("message", message)
    if paths is not None and patches is not None:
        raise UsageError("commit was given both paths= and patches=.", "Pass one of them.")
    if patches is not None and not any(patch.changes for patch in patches):
        raise UsageError("patches= holds no changes.", "Commit only when an agent changed something.")
    names = [] if paths is None else _require_paths(paths)

    def perform(store: Store, git: Git) -> None:
        if patches:
            commit_patches(store, message, patches, earlier, git.timeout)
        else:
            commit_paths(git, message, _literal(names))

    content = {"message": message, "paths": names, "patches": [_hash(patch.data) for patch in patches or ()]}
    subject = shorten(message.strip().splitlines()[0], 72)
    return GitWrite("commit", f'git commit "{subject}"', "low", content, perform, _tip)


def checkout(ref: str, *, discard: bool = False) -> GitWrite:
    """With `discard`, `ref` is a path, whose unstaged edits are thrown away."""
    if discard:
        perform = _command("checkout", "--", *_literal(_require_paths(require_text("ref", ref))))
        action = f"git checkout -- {ref} (discards its unstaged edits)"
        return GitWrite("checkout", action, "medium", {"discard": ref}, perform)
    return _plain("checkout", "low", ["checkout", "--no-overwrite-ignore", require_ref("ref", ref), "--"], _on)


def fetch(*, remote: str = "origin") -> GitWrite:
    return _plain("fetch", "low", ["fetch", require_ref("remote", remote)])


def pull(*, remote: str | None = None, branch: str | None = None, rebase: bool = False) -> GitWrite:
    source = [] if remote is None and branch is None else [require_ref("remote", remote or "origin")]
    source += [] if branch is None else [_require_name("branch", branch)]
    return _plain("pull", "medium", ["pull", "--rebase" if rebase else "--no-rebase", "--no-edit", *source], _tip)


def push(
    *, remote: str = "origin", branch: str | None = None, set_upstream: bool = False, force: bool = False
) -> GitWrite:
    options = [*["--set-upstream"] * set_upstream, *["--force"] * force]
    target = [require_ref("remote", remote), "HEAD" if branch is None else _require_name("branch", branch)]
    return _plain("push", "irreversible" if force else "high", ["push", *options, *target])


def reset(to: str, *, mode: str = "mixed") -> GitWrite:
    reject_unknown("reset mode", [mode], ["soft", "mixed", "hard"])
    risk: Risk = "irreversible" if mode == "hard" else "medium"
    return _plain("reset", risk, ["reset", f"--{mode}", require_ref("to", to), "--"], _tip)


def apply(patch: str, *, three_way: bool = False) -> GitWrite:
    text = require_text("patch", patch).encode()
    arguments = ["apply", *["--3way"] * three_way]

    def perform(store: Store, git: Git) -> None:
        # From the top: in a subdirectory, git silently skips the files outside it.
        replace(store.user, timeout=git.timeout).run(*arguments, "--whitespace=nowarn", stdin=text)

    content = {"patch": _hash(text), "three_way": three_way}
    return GitWrite("apply", f"git {' '.join(arguments)} ({len(text):,} bytes)", "medium", content, perform)


def tag(name: str, *, ref: str = "HEAD") -> GitWrite:
    arguments = ["tag", "--no-sign", _require_name("name", name), require_ref("ref", ref)]
    return _plain("tag", "low", arguments, lambda git: [Fact("tag", name, git.resolve(f"refs/tags/{name}"))])


def branch_create(name: str, *, from_: str = "HEAD", checkout: bool = False) -> GitWrite:
    def observe(git: Git) -> list[Fact]:
        return [Fact("branch", name, git.resolve(f"refs/heads/{name}")), *(_on(git) if checkout else [])]

    verb = ["checkout", "--no-overwrite-ignore", "-b"] if checkout else ["branch"]
    # With no start point, a repository that has no commit yet can still name its branch.
    start = [] if from_ == "HEAD" else [require_ref("from_", from_)]
    return _plain("branch.create", "low", [*verb, _require_name("name", name), *start], observe)


def branch_delete(name: str, *, force: bool = False) -> GitWrite:
    arguments = ["branch", "--delete", *["--force"] * force, _require_name("name", name)]
    return _plain("branch.delete", "irreversible", arguments, lambda _: [Fact("branch", name, None)])


def stash_push(*, message: str | None = None) -> GitWrite:
    note = [] if message is None else [f"--message={require_text('message', message)}"]

    def perform(_: Store, git: Git) -> None:
        before = git.resolve("refs/stash")
        git.run("stash", "push", *note)
        # Git calls this a success, and the workflow's `pop` would then take one of the user's stashes.
        if git.resolve("refs/stash") == before:
            raise StepError("There are no local changes to stash.", "Check `ctx.git.status()` first.")

    return GitWrite("stash.push", " ".join(["git stash push", *note]), "low", {"message": message}, perform)


def stash_pop() -> GitWrite:
    return _plain("stash.pop", "low", ["stash", "pop"])


def stash_drop() -> GitWrite:
    return _plain("stash.drop", "medium", ["stash", "drop"])


def clean(*, force: bool = False) -> GitWrite:
    """Remove untracked files; with `force`, untracked directories too. Ignored files stay."""
    return _plain("clean", "irreversible", ["clean", "--force", *["-d"] * force])


def _plain(name: str, risk: Risk, arguments: list[str], observe: _Observe = lambda _: []) -> GitWrite:
    action = " ".join(["git", *arguments]).removesuffix(" --")
    return GitWrite(name, action, risk, {"arguments": arguments}, _command(*arguments), observe)


def _command(*arguments: str) -> _Perform:
    return lambda _, git: git.run(*arguments)


def _tip(git: Git) -> list[Fact]:
    return [Fact("branch", current_branch(git), git.resolve("HEAD"))]


def _on(git: Git) -> list[Fact]:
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

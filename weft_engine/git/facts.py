"""Checks, when a run resumes, that the branches, tags and checkout left by its git writes are still there.

Each git write records "facts", such as "the branch fix has the commit abc123". If the user has deleted that branch
since, the fact is broken, and can often be restored.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from weft_engine.git.head import would_orphan
from weft_engine.git.store.object_store import ObjectStore
from weft_engine.git.wrapper import Git, GitError
from weft_engine.journal.memos import StoredFact

DETACHED = "HEAD"


@dataclass(frozen=True)
class Fact:
    """Something that a git write made true. There are three kinds.

    - "branch": `name` has the commit `sha` in its history, or a rebased or reworded copy of it.
      With no `sha`, the run deleted the branch.
    - "tag": `name` points at `sha`.
    - "checkout": `name` is the current branch.

    The name `DETACHED` stands for HEAD on no branch.
    """

    kind: Literal["branch", "tag", "checkout"]
    name: str
    sha: str | None


@dataclass(frozen=True)
class BrokenFact:
    """A fact that no longer holds, with a sentence that says what is wrong.

    `restorable` is false if restoring it would lose something, or if the commit no longer exists.
    """

    fact: Fact
    problem: str
    restorable: bool


def current_branch(git: Git) -> str:
    """Return the name of the branch that is checked out, or `DETACHED`."""
    return git.line("symbolic-ref", "--quiet", "HEAD", ok_codes=(0, 1)).removeprefix("refs/heads/") or DETACHED


def local_branches(git: Git) -> list[str]:
    """Return the names of all local branches."""
    return git.text("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads").splitlines()


def standing(stored: Iterable[StoredFact]) -> list[Fact]:
    """Given the facts of a run's git writes in order, return those that should still hold.

    That is the latest fact about each branch or tag that the run has not deleted, and then the latest checkout.
    """
    refs: dict[tuple[str, str], Fact] = {}
    checkout: list[Fact] = []
    for fact in (Fact(**fields) for fields in stored):
        if fact.kind == "checkout":
            checkout = [fact]
            refs.pop(("branch", DETACHED), None)
            continue
        refs[fact.kind, fact.name] = fact
        if fact.kind == "branch" and checkout and checkout[0].name == fact.name:
            checkout = [Fact("checkout", fact.name, fact.sha)] if fact.sha else []
    if checkout and checkout[0].name == DETACHED:
        refs.pop(("branch", DETACHED), None)  # the checkout now names that commit
    return [*(fact for fact in refs.values() if fact.sha), *checkout]


def reconcile(store: ObjectStore, stored: Iterable[StoredFact]) -> list[BrokenFact]:
    """Return the facts that no longer hold, given those of a run's writes in order. This changes nothing."""
    return [broken for fact in standing(stored) if (broken := _check(store.user, fact))]


def restore(store: ObjectStore, broken: Iterable[BrokenFact]) -> list[BrokenFact]:
    """Change the user's repository so that the `broken` facts hold again. Return those that are still broken.

    This recreates a missing branch or tag, fast-forwards a branch, or checks one out again. A fact is left broken if
    restoring it would lose something, or if git refuses.
    """
    left = []
    for fact in (item.fact for item in broken):
        now = _check(store.user, fact)  # check again: the user may have taken days to agree
        if now and now.restorable:
            try:
                store.user.as_user().run(*_restoring_command(store.user, fact))
            except GitError as error:
                now = BrokenFact(fact, f"{now.problem} {error.message}", restorable=False)
            else:
                now = _check(store.user, fact)
        if now:
            left.append(now)
    return left


def _check(git: Git, fact: Fact) -> BrokenFact | None:
    """Return what is wrong if `fact` no longer holds in the repository, or `None` if it does."""
    assert fact.sha is not None
    tip = _tip(git, fact)
    exists = tip == fact.sha or git.resolve(fact.sha) is not None
    if fact.kind == "checkout":
        branch = current_branch(git)
        if branch == fact.name and (branch != DETACHED or (exists and tip and _contains(git, tip, fact.sha))):
            return None
        wanted = fact.sha[:12] if fact.name == DETACHED else fact.name
        safe = branch != DETACHED or not would_orphan(git, fact.sha)
        return BrokenFact(fact, f"{wanted} is no longer checked out.", exists and safe)
    if tip is None:
        return BrokenFact(fact, f"The {fact.kind} {fact.name} is missing.", exists)
    if fact.kind == "tag":
        moved = f"The tag {fact.name} moved from {fact.sha[:12]} to {tip[:12]}."
        return None if tip == fact.sha else BrokenFact(fact, moved, restorable=False)
    if exists and (_contains(git, tip, fact.sha) or _rewritten(git, tip, fact.sha)):
        return None
    lost = f"The commit {fact.sha[:12]} is no longer on {fact.name}."
    return BrokenFact(fact, lost, exists and _contains(git, fact.sha, tip))


def _tip(git: Git, fact: Fact) -> str | None:
    if fact.name == DETACHED:
        return git.resolve("HEAD")
    ref = f"refs/{'tags' if fact.kind == 'tag' else 'heads'}/{fact.name}"
    # `rev-parse` alone would also accept another ref whose name ends the same way.
    code, _ = git.attempt("show-ref", "--verify", "--quiet", ref)
    return None if code else git.resolve(ref)


def _contains(git: Git, tip: str, commit: str) -> bool:
    return tip == commit or git.attempt("merge-base", "--is-ancestor", commit, tip)[0] == 0


def _rewritten(git: Git, tip: str, commit: str) -> bool:
    """Return whether `commit` was rebased or reworded onto `tip`: each commit that `tip` lacks has a copy there."""
    return {row[0] for row in git.text("cherry", tip, commit).splitlines()} == {"-"}


def _restoring_command(git: Git, fact: Fact) -> tuple[str, ...]:
    assert fact.sha is not None
    if fact.kind == "tag":
        return ("tag", "--no-sign", fact.name, fact.sha)
    if fact.kind == "checkout":
        return ("checkout", "--no-overwrite-ignore", fact.sha if fact.name == DETACHED else fact.name, "--")
    if fact.name in (DETACHED, current_branch(git)):
        return ("merge", "--ff-only", "--no-autostash", "--no-overwrite-ignore", fact.sha)
    return ("branch", "--force", fact.name, fact.sha)

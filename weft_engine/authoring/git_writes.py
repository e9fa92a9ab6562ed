"""The writes of `ctx.git`. Each passes a gate at its own risk tier, which `risk=` can only raise."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Literal, Unpack, get_args

from weft_engine.authoring.git import GitReads
from weft_engine.authoring.handle import awaited
from weft_engine.authoring.humans import Asking
from weft_engine.authoring.options import GitOptions, Patches, check_names, choice, patches_in
from weft_engine.errors import StepError, UsageError
from weft_engine.git.assumptions import BRANCH
from weft_engine.git.wrapper import Git
from weft_engine.git.writes import operations
from weft_engine.git.writes.commits import BranchSoFar
from weft_engine.git.writes.operations import GitWrite
from weft_engine.journal import outcomes
from weft_engine.steps.git_write import Approved, BranchCommitStep, GitWriteStep
from weft_engine.steps.patches.replacing import commits_on, replaced_on_branch
from weft_engine.steps.reads import Observation
from weft_engine.util.durations import Duration, seconds
from weft_engine.util.json_data import JsonObject
from weft_engine.values.git import Revision
from weft_engine.values.patches import Patch
from weft_engine.values.results import Risk

_TIMEOUT = "10m"


class Writing(Asking):
    """The base of the calls that make git writes."""

    async def _write(
        self,
        write: GitWrite,
        options: GitOptions,
        *,
        of: str | None = None,
        final: Callable[[], GitWrite] | None = None,
        timeout: Duration = _TIMEOUT,
        settles: Sequence[Patch] = (),
        repeatable: bool = False,
    ) -> JsonObject:
        """Get approval for a git write, and run it.

        With `of`, the approval is for the commit that this ref names, and is asked for again if the ref moves. `final`
        builds the write anew just before it runs. `settles` are the patches that it commits on another branch.
        A `repeatable` one is simply run again after a crash.
        """
        check_names(options, GitOptions)
        risk = max(write.risk, choice("risk", options.get("risk") or "low", Risk), key=get_args(Risk).index)
        time_limit = seconds(timeout, "timeout")
        key, git, sha = options.get("key"), Git(self._host.places.root), None
        if of:
            look: Observation[str | None] = Observation("git.resolve", str | None, lambda: git.resolve(of), of)
            look.needs = "branch" if BRANCH in write.assumes.tracked else None
            sha = await self._request(look, key and f"{key}:commit")
        while True:
            detail = sha and f"{of} is the commit {sha}."
            values = await self._require_approval(write.action, risk, key, write.assumes, detail=detail)
            approved = Approved(risk, values, (of, sha) if of else None)
            kind = BranchCommitStep if settles else GitWriteStep
            step = kind(self._host.trees, self._host.guard, write, approved, final or (lambda: write), time_limit)
            step.repeatable |= repeatable
            if isinstance(step, BranchCommitStep):
                step.patches = [patch.id for patch in settles]
            result = await self._request(step, key)
            if "moved_to" not in result:
                return result
            sha, key = result["moved_to"], key and f"{key}:again"


class BranchCalls(Writing):
    """Implements `ctx.git.branch`."""

    @awaited
    async def create(
        self, name: str, *, from_: str = "HEAD", checkout: bool = False, **options: Unpack[GitOptions]
    ) -> None:
        """Create a branch at `from_`, and with `checkout` switch to it. Low risk."""
        await self._write(operations.branch_create(name, from_=from_, checkout=checkout), options)

    @awaited
    async def delete(self, name: str, *, force: bool = False, **options: Unpack[GitOptions]) -> None:
        """Delete a local branch; with `force`, even one that is not merged. Irreversible."""
        await self._write(operations.branch_delete(name, force=force), options, of=f"refs/heads/{name}")


class StashCalls(Writing):
    """Implements `ctx.git.stash`."""

    @awaited
    async def push(self, message: str | None = None, **options: Unpack[GitOptions]) -> None:
        """Stash the changes to tracked files. Low risk. With none it fails, so that `pop` cannot take the user's."""
        await self._write(operations.stash_push(message=message), options)

    @awaited
    async def pop(self, **options: Unpack[GitOptions]) -> None:
        """Apply the newest stash and remove it. Low risk."""
        await self._write(operations.stash_pop(), options)

    @awaited
    async def drop(self, **options: Unpack[GitOptions]) -> None:
        """Remove the newest stash without applying it. Medium risk."""
        await self._write(operations.stash_drop(), options, of="refs/stash")


class GitCalls(GitReads, Writing):
    """Implements `ctx.git`."""

    @property
    def branch(self) -> BranchCalls:
        return BranchCalls(self._binding)

    @property
    def stash(self) -> StashCalls:
        return StashCalls(self._binding)

    @awaited
    async def add(self, paths: Sequence[str], **options: Unpack[GitOptions]) -> None:
        """Stage the files at or below `paths`. Low risk."""
        await self._write(operations.add(paths), options)

    @awaited
    async def commit(
        self,
        message: str,
        *,
        paths: Sequence[str] | None = None,
        patches: Patches = None,
        branch: str | None = None,
        timeout: Duration = _TIMEOUT,
        **options: Unpack[GitOptions],
    ) -> Revision:
        """Commit what is staged; or only `paths`; or only landed `patches`, with none of the user's edits.

        Low risk. The user's hooks run. With `branch`, the patches need not have landed: they are committed on that
        branch, which begins at HEAD if it is new, and the user's files, index and HEAD do not change.
        """
        if branch is not None:
            if patches is None or paths is not None:
                raise UsageError("branch= works only with patches=.", "Pass the writers' results, and no paths=.")
            return await self._commit_on(branch, message, patches_in(patches, "patches"), timeout, options)
        if patches is None:
            return Revision(
                (await self._write(operations.commit(message, paths=paths), options, timeout=timeout))["sha"]
            )
        trees = self._host.trees
        given = [patch for patch in patches_in(patches, "patches") if trees.approved_files(patch)]

        def as_landed() -> GitWrite:
            standing = [record for record in outcomes.landings(trees.state) if not record.landing.gone]
            landed = {identity: record for record in standing for identity in record.landing.patches}
            if missing := [patch.key for patch in given if patch.id not in landed]:
                raise StepError(
                    f"Only patches that have landed can be committed, and {', '.join(missing)} has not, or is gone.",
                    "Integrate it first, and commit those whose keys are in the ledger's `merged`.",
                )
            own = [landed[patch.id] for patch in given]
            chain = {r: trees.load(r.landing.landed) for r in outcomes.with_forerunners(trees.state, own)}
            return operations.commit(
                message,
                patches=[patch for record, patch in chain.items() if record in standing],
                earlier=[patch for record, patch in chain.items() if record not in own],
            )

        write = operations.commit(message, paths=paths, patches=[trees.as_approved(patch.id) for patch in given])
        return Revision((await self._write(write, options, final=as_landed, timeout=timeout))["sha"])

    async def _commit_on(
        self, branch: str, message: str, given: list[Patch], timeout: Duration, options: GitOptions
    ) -> Revision:
        trees = self._host.trees
        if strays := [patch.key for patch in given if patch.quarantined]:
            raise StepError(f"{', '.join(strays)} went out of its scope, so it cannot be committed.", "Discard it.")
        changes = [trees.as_approved(patch.id) for patch in given]

        def so_far() -> BranchSoFar | None:
            made = [record.git_write for record in commits_on(trees.state, branch)]
            if not (made and (start := made[0].parent) and (tip := made[-1].sha)):
                return None
            if any(later.parent != before.sha for before, later in pairwise(made)):  # someone else committed between
                return None
            return BranchSoFar(start, tip, [trees.as_approved(old) for memo in made for old in memo.committed])

        def replacing() -> GitWrite:
            earlier = replaced_on_branch(trees.state, branch, [patch.id for patch in given])
            return operations.commit_to(branch, message, changes, [trees.as_approved(old) for old in earlier], so_far)

        write = operations.commit_to(branch, message, changes)
        return Revision((await self._write(write, options, final=replacing, timeout=timeout, settles=given))["sha"])

    @awaited
    async def merge(
        self,
        ref: str,
        *,
        message: str | None = None,
        fast_forward: Literal["allow", "never", "only"] = "allow",
        timeout: Duration = _TIMEOUT,
        **options: Unpack[GitOptions],
    ) -> Revision:
        """Merge `ref` into the current branch. Medium risk. The approval is for one commit of `ref`.

        A merge that conflicts is aborted, and raises StepError with the code "conflict".
        """
        write = operations.merge(ref, message=message, fast_forward=fast_forward)
        return Revision((await self._write(write, options, of=ref, timeout=timeout))["sha"])

    @awaited
    async def revert(
        self, ref: str, *, mainline: int | None = None, timeout: Duration = _TIMEOUT, **options: Unpack[GitOptions]
    ) -> Revision:
        """Commit the reverse of the commit `ref`. Medium risk. For a merge, `mainline` numbers the parent to keep.

        A revert that conflicts is aborted, and raises StepError with the code "conflict".
        """
        write = operations.revert(ref, mainline=mainline)
        return Revision((await self._write(write, options, of=ref, timeout=timeout))["sha"])

    @awaited
    async def checkout(self, ref: str, *, discard: bool = False, **options: Unpack[GitOptions]) -> None:
        """Switch to `ref`. Low risk. With `discard`, throw away the unstaged edits of the path `ref`: medium risk."""
        await self._write(operations.checkout(ref, discard=discard), options)

    @awaited
    async def fetch(
        self, remote: str = "origin", *, timeout: Duration = _TIMEOUT, **options: Unpack[GitOptions]
    ) -> None:
        """Download the branches of `remote`, without changing any file. Low risk."""
        await self._write(operations.fetch(remote=remote), options, timeout=timeout)

    @awaited
    async def pull(
        self,
        remote: str | None = None,
        *,
        branch: str | None = None,
        rebase: bool = False,
        timeout: Duration = _TIMEOUT,
        **options: Unpack[GitOptions],
    ) -> None:
        """Merge a remote branch, by default the upstream, or with `rebase` rebase onto it. Medium risk."""
        await self._write(operations.pull(remote=remote, branch=branch, rebase=rebase), options, timeout=timeout)

    @awaited
    async def push(
        self,
        remote: str = "origin",
        *,
        branch: str | None = None,
        set_upstream: bool = False,
        force: bool = False,
        timeout: Duration = _TIMEOUT,
        **options: Unpack[GitOptions],
    ) -> None:
        """Push `branch`, by default the current one. High risk; with `force`, irreversible.

        The approval is for one commit, and lapses if the branch moves.
        """
        write = operations.push(remote=remote, branch=branch, set_upstream=set_upstream, force=force)
        await self._write(write, options, of=branch or "HEAD", timeout=timeout)

    @awaited
    async def reset(
        self, to: str, *, mode: Literal["soft", "mixed", "hard"] = "mixed", **options: Unpack[GitOptions]
    ) -> None:
        """Move the current branch to `to`, as `git reset` does. Medium risk; "hard" is irreversible."""
        await self._write(operations.reset(to, mode=mode), options, of="HEAD")

    @awaited
    async def apply(self, patch: str, *, three_way: bool = False, **options: Unpack[GitOptions]) -> None:
        """Apply the text of a diff. Medium risk. For an agent's patch, use `ctx.integrate`."""
        await self._write(operations.apply(patch, three_way=three_way), options)

    @awaited
    async def tag(self, name: str, *, ref: str = "HEAD", **options: Unpack[GitOptions]) -> Revision:
        """Create a lightweight tag at `ref`, and return its commit. Low risk."""
        return Revision((await self._write(operations.tag(name, ref=ref), options))["sha"])

    @awaited
    async def clean(self, *, force: bool = False, **options: Unpack[GitOptions]) -> None:
        """Remove untracked files; with `force`, directories too. Irreversible."""
        await self._write(operations.clean(force=force), options)

"""The step behind the writes of `ctx.git`, such as a commit or a push."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from weft_engine.errors import StepError
from weft_engine.git.assumptions import (
    BRANCH,
    HEAD,
    NOTHING_STAGED,
    OPERATION,
    STAGED,
    STASH,
    Difference,
    differences,
    staged_changes,
    uncommitted,
)
from weft_engine.git.head import Head
from weft_engine.git.wrapper import Git, GitError
from weft_engine.git.writes.operations import GitWrite
from weft_engine.journal.memos import GitWriteMemo, Memo
from weft_engine.journal.outcomes import failing_on, tree_of
from weft_engine.journal.records import Record
from weft_engine.replay.step import Effect, LiveStep, Step
from weft_engine.steps.command_changes import record_changes
from weft_engine.steps.conflicts.branch_guard import ConflictGuard
from weft_engine.steps.patches.rechecking import check_what_was_approved
from weft_engine.steps.repository import RunRepository
from weft_engine.util import limits
from weft_engine.util.json_data import Json, JsonObject, shorten
from weft_engine.util.threads import to_completion
from weft_engine.values.results import Risk

# These wait for a hook or a remote, and their user may go on working meanwhile.
_SLOW = ("git.commit", "git.merge", "git.revert", "git.pull", "git.push", "git.fetch")
_BY_WEFT = (
    "Git has no user.name and user.email here, so any commit that the run made is by Weft <weft@localhost>. "
    "To have later commits in your name, set them with `git config`."
)


@dataclass(frozen=True)
class Approved:
    """What the gate before a git write approved.

    `values` is the state of the repository that was shown, if someone was asked. `commit` is a ref and the commit that
    it named then.
    """

    risk: Risk
    values: dict[str, str] | None
    commit: tuple[str, str | None] | None


class GitWriteStep(Step[JsonObject]):
    """Runs one git write under the repository's lock.

    If the repository has changed so that the approval no longer applies, it does nothing, and its result has
    `moved_to`. The caller then asks for approval again.
    """

    mutates = True
    observes = True

    def __init__(
        self,
        repo: RunRepository,
        guard: ConflictGuard,
        write: GitWrite,
        approved: Approved,
        final: Callable[[], GitWrite],
        timeout: float,
    ) -> None:
        self.kind = f"git.{write.name}"
        self.label = f"`{shorten(write.action, 200)}`"
        self.content = write.content | ({"commit": approved.commit[1]} if approved.commit else {})
        self.repeatable = write.name in ("add", "fetch")
        self.hold = lambda live: guard.holding(live, write.assumes.tracked, lambda: self._differences(live))
        self._repo = repo
        self._guard = guard
        self._assumes = write.assumes
        self._approved = approved
        self._final = final
        self._timeout = timeout

    async def run(self, live: LiveStep) -> Json:
        return await live.reach(Effect(self.kind, (self.content,), lambda: self._write(live)))

    def _differences(self, live: LiveStep) -> list[Difference]:
        """Find what differs from the approval, apart from the subjects that the guard tracks itself. This blocks."""
        git, values = self._guard.git, self._approved.values
        if self._moved():
            return []  # its gate asks again, and shows how things stand
        found = differences(values, self._assumes.for_a_gate(git)) if values else []
        found = [item for item in found if item.subject != BRANCH and item.subject not in self._expected()]
        if values is None or self._approved.risk == "low":  # Nobody was shown what it would discard, or it is a commit.
            found += self._guard.outside_edits.among(self._assumes.files(git), self.content.get("paths", ()))
        # After a hook refused a commit, the user's fixes to those files are expected.
        refused = live.call.replaces.git_write.refused if live.call.replaces else ()
        mended = {f"file {path}" for path in refused}
        return [item for item in found if item.subject not in mended]

    def _expected(self) -> list[str]:
        return [subject for subject in self._assumes.tracked if self._repo.state.expected.get(subject)]

    def _moved(self) -> bool:
        commit = self._approved.commit
        return commit is not None and self._guard.git.resolve(commit[0]) != commit[1]

    def _lapsed(self) -> bool:
        """Return True if the approval no longer applies.

        For an irreversible write, even an accepted change voids it.
        """
        values = self._approved.values if self._approved.risk == "irreversible" else None
        return self._moved() or bool(values and differences(values, self._assumes.for_a_gate(self._guard.git)))

    async def _write(self, live: LiveStep) -> Json:
        if await asyncio.to_thread(self._lapsed):
            commit = self._approved.commit
            return {"moved_to": commit and await asyncio.to_thread(self._guard.git.resolve, commit[0])}
        done: list[GitWriteMemo] = []
        if self.kind == "git.stash.push" and self._guard.enabled:
            live.save_now(GitWriteMemo(stashed=await to_completion(self._guard.outside_edits.so_far)))
        taking = await asyncio.to_thread(self._assumes.files, self._guard.git) if self.kind == "git.commit" else []
        try:
            async with self._watching_the_index(live), self._guard.following(live, self._moves()):
                if await to_completion(self._perform, self._final(), done):
                    live.save_at_end(Memo(caveat=_BY_WEFT))
        except asyncio.CancelledError:
            if done:  # Git was allowed to finish, so record the result and nobody need be asked about it.
                live.save_at_end(*done)
                live.finish({"sha": done[0].sha})
            raise
        except GitError:
            live.save_at_end(GitWriteMemo(refused=taking))
            raise
        live.save_at_end(*done)
        return {"sha": done[0].sha}

    @asynccontextmanager
    async def _watching_the_index(self, live: LiveStep) -> AsyncIterator[None]:
        """Keep the run from adopting what the user stages during the block.

        A commit, a merge or a pull stages nothing itself.
        """

        def staged() -> set[tuple[str, str]]:
            fields = staged_changes(self._guard.git) if self._only_commits() and STAGED in self._moves() else []
            return set(zip(fields[::2], fields[1::2], strict=True))

        before = await asyncio.to_thread(staged)
        try:
            yield
        finally:
            if await to_completion(staged) - before:
                live.save_now(Memo(expects={STAGED: NOTHING_STAGED}))

    def changed(self, live: LiveStep, before: str, after: str) -> None:
        """Record the changes, and which of them the user made while git ran, so that those are not the run's own."""
        record_changes(live, self._repo, before, after)
        if tree_of(before) != tree_of(after) and self._only_commits():
            with suppress(GitError):
                paths = {change.path for change in self._repo.store.changes(tree_of(before), tree_of(after))}
                live.save_at_end(
                    GitWriteMemo(edited=sorted(paths.intersection(uncommitted(self._guard.git, untracked=True))))
                )

    def _only_commits(self) -> bool:
        """Return True for a slow write that has left no uncommitted changes of its own. A pull with conflicts has."""
        return self._guard.enabled and self.kind in _SLOW and not Head(self._guard.git.root).operation()

    def _moves(self) -> list[str]:
        """Return the tracked subjects, such as HEAD or the stash, that this write may change."""
        subjects = [HEAD, STAGED] if OPERATION in self._assumes.tracked else []
        if self.kind == "git.pull":  # a rebase that stops at a conflict leaves HEAD detached
            return [*subjects, BRANCH, OPERATION]
        if self.kind in ("git.checkout", "git.branch.create") and subjects:
            return [*subjects, BRANCH]
        return [*subjects, STASH] if self.kind.startswith("git.stash") else subjects

    def _perform(self, write: GitWrite, done: list[GitWriteMemo]) -> bool:
        """Run git, and append the outcome to `done`, where it survives a cancel that would lose a return value.

        Return True if git was given Weft's name, for want of the user's.
        """
        result = write.run(self._repo.store, self._repo.state.run_id, self._repo.places.root, self._timeout)
        done.append(GitWriteMemo(facts=result["facts"], sha=result["sha"]))
        if self.kind in ("git.commit", "git.revert") and result["sha"] and (pack := self._keep_commit(result["sha"])):
            done.append(GitWriteMemo(pack=pack))
        return result["by_weft"]

    def decode(self, raw: Json, record: Record) -> JsonObject:
        return dict(raw)

    def assume_done(self, output: str) -> Json:
        return {"sha": Git(self._repo.places.root).resolve("HEAD")}

    def _keep_commit(self, sha: str) -> str | None:
        """Store the commit as a pack in the run's blobs, so that it can be restored in a clone that never had it."""
        git, secrets = self._repo.store.user, self._repo.journal.secrets
        whole_files = ("show", "--text", "--unified=999999", "--no-ext-diff", "--no-textconv", sha)
        if secrets.names and secrets.found_in(git.run(*whole_files)):  # a pack is compressed, and would hide it
            return None
        pack = git.run("pack-objects", "--revs", "--stdout", "-q", stdin=f"{sha}^!\n".encode())
        return self._repo.journal.storage.put_blob(pack) if len(pack) <= limits.FILE else None


class BranchCommitStep(GitWriteStep):
    """Commits patches on a branch that is not checked out. That settles them, as a landing would."""

    patches: Sequence[str] = ()

    async def run(self, live: LiveStep) -> Json:
        # Saved first, so that it also holds if someone confirms after a crash that the commit was made.
        live.save_now(GitWriteMemo(branch=self.content["branch"], committed=self.patches))
        await check_what_was_approved(self._repo, live, self.patches)
        if failing := failing_on(self._repo.state, self.patches):
            names = ", ".join(f"{run.name} ({run.summary})" for run in failing)
            raise StepError(
                f"A required check has failed on these patches, so nothing was committed: {names}.",
                "Mend that, then resume: the check runs again. To commit in spite of it, do not make it required.",
            )
        if tip := await asyncio.to_thread(self._tip):
            live.save_at_end(GitWriteMemo(parent=tip))
        result = await super().run(live)
        if "moved_to" in result:
            live.save_at_end(GitWriteMemo(committed=()))
        return result

    def assume_done(self, output: str) -> Json:
        return {"sha": self._tip()}

    def _tip(self) -> str | None:
        """Return the commit that the branch has or, if it does not exist, would begin at."""
        git = self._guard.git
        return git.resolve(f"refs/heads/{self.content['branch']}") or git.resolve("HEAD")

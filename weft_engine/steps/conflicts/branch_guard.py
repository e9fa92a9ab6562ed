"""Checks what an effect assumes about the repository just before it acts, and asks what to do if that has changed.

The run remembers the branch, commit, staged changes and stash that it began with or that its own steps left, in
`RunState.expected`. Each of these is called a *subject*. For example, a run begins on `feature`, and its user checks
out `main` during a gate. The commit that follows finds `main`, and waits on a `conflict` request. All lanes share that
one request.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import cast

from weft_engine.errors import StepError
from weft_engine.git import head
from weft_engine.git.activity import watching
from weft_engine.git.assumptions import (
    BRANCH,
    NOTHING_STAGED,
    OPERATION,
    STAGED,
    TRACKED,
    Difference,
    differences,
    look,
)
from weft_engine.git.wrapper import Git, GitError
from weft_engine.journal.memos import ConflictMemo, Memo, StoredDispute
from weft_engine.journal.records import Record
from weft_engine.journal.state import RunState
from weft_engine.replay.internal_steps import InternalStep
from weft_engine.replay.step import LiveStep, Step
from weft_engine.steps.conflicts.outside_edits import OutsideEdits
from weft_engine.steps.conflicts.questions import aborted, ask_action, awaited_action
from weft_engine.steps.repository import RunRepository
from weft_engine.util.json_data import Json, digest, shorten
from weft_engine.util.threads import to_completion

_MOST_SHOWN = 20
# Steps that only read, and start or end within this many seconds, share one look at HEAD. Git takes longer to switch.
_SAME_MOMENT = 0.001


@dataclass(frozen=True)
class Dispute:
    """The differences that one step found. `step` identifies its call, and `label` names it to the user."""

    step: str
    label: str
    differences: Sequence[Difference]
    can_skip: bool


class ConflictGuard:
    """Compares the repository with what one execution expects, and holds steps back while the two differ.

    Unless `enabled`, as under the test harness, every assumption is taken to hold.
    """

    def __init__(self, root: Path, state: RunState, repo: RunRepository, *, enabled: bool) -> None:
        self.git = Git(root)
        self.enabled = enabled
        self._state = state
        self._repo = repo
        self._head = head.Head(root)
        self._dispute: Dispute | None = None
        self._fitted_at = -_SAME_MOMENT
        self._surveying = asyncio.Lock()
        self._last_look: tuple[str, dict[str, str]] = ("", {})
        if BRANCH not in state.expected:  # not every journal names one
            state.expected[BRANCH] = self._head.branch()

    @cached_property
    def outside_edits(self) -> OutsideEdits:
        """The detector of files that someone else has edited, created on first use."""
        return OutsideEdits(self._repo)

    def request(self) -> Step[None]:
        """Make the internal step that asks about the latest dispute."""
        dispute, self._dispute = self._dispute, None
        return ConflictRequest(dispute, self._state, self._repo)

    def on_its_branch(self) -> bool:
        """Return True if the branch that the run expects is checked out."""
        expected = self._state.expected[BRANCH]
        return not (self.enabled and expected) or head.still_on(self.git, expected, self._head.branch())

    def adopt_branch(self, live: LiveStep) -> None:
        """Make the branch that is checked out now the one that the run expects."""
        live.save_now(Memo(expects={BRANCH: self._head.branch()}))

    async def before(self, live: LiveStep) -> None:
        """Wait until the checkout has the branch or the files that the step `needs`, asking if it does not."""
        if live.under_way(ConflictRequest.kind):
            await self._await_answer(live)
        while not self._checkout_fits(live):
            await self._ask(live, self._differences([BRANCH, OPERATION]), can_skip=False)
        if live.call.step.kind == "check":  # A check may change files, as a formatter does.
            await self.before_change(live)

    async def before_change(self, live: LiveStep) -> None:
        """Before the run first changes a file, record which ones someone else has changed since it began."""
        if self.enabled and self._head.branch():
            async with self._surveying:
                if self.outside_edits.edited_first is None:
                    edited = await to_completion(self.outside_edits.survey)
                    (live.save_now if live.call.record else live.save_at_end)(Memo(edited_first=edited))

    def after(self, live: LiveStep) -> None:
        """Record it if the branch was switched while an agent or a command ran, since those cannot be paused."""
        step = live.call.step
        if step.heavy and step.needs and not live.record.agent.tree and not self._checkout_fits(live):
            live.save_now(Memo(switched_to=head.branch_name(self._head.branch())))

    @asynccontextmanager
    async def holding(
        self,
        live: LiveStep,
        subjects: Sequence[str],
        more: Callable[[], Iterable[Difference]] = lambda: (),
        *,
        can_skip: bool = False,
    ) -> AsyncIterator[bool]:
        """Hold the repository's lock once `subjects` are as the run expects them, and `more` finds no difference.

        Until then, ask about the differences. If the answer is to skip the step, yield False and hold nothing. `more`
        may block.
        """
        while True:
            if live.under_way(ConflictRequest.kind):  # First apply an answer that came while the run was parked.
                await self._await_answer(live)
            if any(record.conflict.skipped == _address(live) for record in self._answered()):
                yield False
                return
            async with self._repo.locked() if self._head.branch() else nullcontext():
                if not (found := await to_completion(self.unmet, subjects, more)):
                    yield True
                    return
            await self._ask(live, found, can_skip=can_skip)

    def unmet(self, subjects: Sequence[str], more: Callable[[], Iterable[Difference]] = lambda: ()) -> list[Difference]:
        """Return the differences in `subjects`, and those that `more` finds, that nobody has accepted. This blocks.

        Another branch or a half-finished git operation is returned alone. A disabled guard finds nothing.
        """
        if not self.enabled:
            return []
        if found := self._differences([subject for subject in subjects if subject in (BRANCH, OPERATION)]):
            return found  # on another branch all else differs too, and saying so would not help
        accepted = {tuple(pair) for record in self._answered() for pair in record.conflict.accepted}
        found = [*self._differences([subject for subject in subjects if subject not in (BRANCH, OPERATION)]), *more()]
        return list({item.subject: item for item in found if (item.subject, item.found) not in accepted}.values())

    @asynccontextmanager
    async def following(self, live: LiveStep, subjects: Sequence[str]) -> AsyncIterator[None]:
        """Update what the run expects of `subjects` to whatever the block leaves, whether it succeeds or fails."""
        before = await asyncio.to_thread(self._look, subjects)
        try:
            yield
        finally:
            self._expect(live, before, await to_completion(self._look, list(before)))

    @asynccontextmanager
    async def following_command(self, live: LiveStep) -> AsyncIterator[dict[str, str]]:
        """Watch the git calls of a command that runs in the block, and update what the run expects to what they leave.

        A branch that the command checks out then counts as the run's own doing. The command must be given the yielded
        environment variables.
        """
        if not (self.enabled and self._head.branch()):
            yield {}
            return

        # Most commands leave git alone, so the next one need not look again.
        stamp, before = self._last_look
        if stamp != (now := self._head.stamp()):
            before = await asyncio.to_thread(self._look, [subject for subject in TRACKED if subject != BRANCH])
            self._last_look = now, before
        activity = None
        try:
            with watching(self.git.root, lambda branch: live.save_now(Memo(expects={BRANCH: branch}))) as activity:
                yield activity.variables
        finally:
            if activity and activity.changed:
                self._last_look = "", {}
                after = await to_completion(self._look, sorted(activity.changed.intersection(before)))
                self._expect(live, before, after)

    def _expect(self, live: LiveStep, before: dict[str, str], after: dict[str, str]) -> None:
        expected = self._state.expected
        changed = {subject: value for subject, value in after.items() if value != before[subject]}
        if STAGED in changed and after[STAGED] != NOTHING_STAGED:
            known = {expected.get(STAGED, before[STAGED])}
            if expected.get(STAGED) == self._state.created.get("staged"):  # the run had staged nothing itself
                known.add(NOTHING_STAGED)
            if before[STAGED] not in known:
                del changed[STAGED]  # what someone else staged earlier is still in there
        if changed:
            live.save_now(Memo(expects=changed))

    def _look(self, subjects: Sequence[str]) -> dict[str, str]:
        with suppress(GitError):  # A command may be the very thing that creates or repairs the repository.
            return look(self.git, subjects) if self.enabled else {}
        return {}

    def _checkout_fits(self, live: LiveStep) -> bool:
        """Return True if the checkout has what the step `needs`.

        For "files", another branch with the same files will do.
        """
        only_files = live.call.step.needs == "files"
        if only_files and time.monotonic() < self._fitted_at + _SAME_MOMENT:
            return True
        began = time.monotonic()
        if self.on_its_branch():
            self._fitted_at = began
            return True
        lenient = only_files and not self._state.created.get("scheduled")
        return lenient and head.same_files(self.git, self._state.expected[BRANCH])

    def _differences(self, subjects: Sequence[str]) -> list[Difference]:
        expected = self._state.expected
        found = look(self.git, [subject for subject in subjects if subject == OPERATION or expected.get(subject)])
        if BRANCH in found and self.on_its_branch():
            del found[BRANCH]
        if not found.get(OPERATION):
            found.pop(OPERATION, None)
        return differences(expected, found)

    def _answered(self) -> list[Record]:
        """Return the conflict steps that ended since the last resume.

        An answer about a file or remote lasts that long.
        """
        return [r for r in self._state.of_kind(ConflictRequest.kind) if r.position > self._state.resumes[-1]]

    async def _ask(self, live: LiveStep, found: Sequence[Difference], *, can_skip: bool) -> None:
        step = live.call.step
        if found and not live.under_way(ConflictRequest.kind):
            label = "the run" if step.internal else step.label or step.key or f"the next {step.kind} step"
            self._dispute = Dispute(_address(live), label, found, can_skip)
        await self._await_answer(live)

    async def _await_answer(self, live: LiveStep) -> None:
        await live.join(ConflictRequest.kind)
        await live.reconciled()


def _address(live: LiveStep) -> str:
    call = live.call
    return digest([call.identity, call.scope.id, call.lane, call.occurrence])


class ConflictRequest(InternalStep):
    """The internal step that asks about one dispute and records the answer. The waiting steps then check again.

    It has no `dispute` when it is continued by a later execution. A wake finds the question in its record, and a resume
    drops the question.
    """

    kind = "conflict"

    def __init__(self, dispute: Dispute | None, state: RunState, repo: RunRepository) -> None:
        self._dispute = dispute
        self._state = state
        self._repo = repo

    async def run(self, live: LiveStep) -> Json:
        action = await (self._ask(live, self._dispute) if self._dispute else awaited_action(live))
        if action is None:
            return None
        stored = live.record.conflict.dispute
        assert stored is not None
        found = [Difference(**item) for item in stored["differences"]]
        trouble = " ".join(item.sentence for item in found[:3])
        assert live.record.request is not None
        by = live.record.request.answered_by
        live.went_away()
        if action == "abort":
            raise aborted(trouble)
        if action == "switch":
            await self._switch(live)
        elif action == "skip":
            live.save_at_end(
                ConflictMemo(skipped=stored["step"]),
                Memo(caveat=f"{trouble} The {by} chose to skip {stored['label']}."),
            )
        elif action == "proceed":
            live.save_now(Memo(expects={item.subject: item.found for item in found if item.subject in TRACKED}))
            live.save_at_end(
                ConflictMemo(accepted=[(item.subject, item.found) for item in found]),
                Memo(caveat=f"{trouble} The {by} chose to go on with {stored['label']} all the same."),
            )
        return None

    async def _ask(self, live: LiveStep, dispute: Dispute) -> str:
        found = {item.subject: item.found for item in dispute.differences}
        actions = {"retry": "look again, after it has been put right by hand"}
        if BRANCH in found and OPERATION not in found:
            actions["switch"] = f"check out {head.branch_name(self._state.expected[BRANCH])} again, and go on there"
        actions["proceed"] = "go on as things are"
        if BRANCH in found:
            actions["proceed"] = f"use {head.branch_name(found[BRANCH])} instead, for the rest of the run"
        if dispute.can_skip:
            actions["skip"] = "leave this step out, and go on"
        actions["abort"] = "stop the run, which can be resumed"
        lines = [item.sentence for item in dispute.differences[:_MOST_SHOWN]]
        lines += [f"There are {len(found) - _MOST_SHOWN:,} more differences."] * (len(found) > _MOST_SHOWN)
        earlier = self._state.of_kind(self.kind)[-2:-1]
        lines += [record.conflict.not_switched for record in earlier if record.conflict.not_switched]
        text = f"{shorten(lines[0], 300)} What now?"
        detail = "\n".join([*lines, f"Waiting, with nothing done yet: {dispute.label}."])
        live.save_now(ConflictMemo(dispute=cast("StoredDispute", asdict(dispute))))
        return await ask_action(live, text, detail, actions, again=False, person_only=self._needs_person())

    def _needs_person(self) -> bool:
        """Return True if the latest approval was for a person only. An assistant may then not redirect the effect."""
        approvals = (r for r in reversed(self._state.requests.values()) if r.kind in ("gate", "approve"))
        return next((request.answer_by == "person" for request in approvals), False)

    async def _switch(self, live: LiveStep) -> None:
        repo, branch = self._repo, self._state.expected[BRANCH]
        try:
            async with repo.locked():
                await to_completion(head.switch, repo.store.user, branch)
        except StepError as error:
            live.save_at_end(
                ConflictMemo(not_switched=f"{head.branch_name(branch)} could not be checked out. {error.message}")
            )

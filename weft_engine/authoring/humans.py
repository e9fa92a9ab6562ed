"""`ctx.gate` and `ctx.human`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar, Unpack

from typing_extensions import TypeForm

from weft_engine.authoring.handle import Handle, awaited
from weft_engine.authoring.options import ApprovalOptions, HumanOptions, Patches, check_names, choice, patches_in
from weft_engine.authoring.views import View, presentation
from weft_engine.errors import JournalError, StepError, UsageError, require_text
from weft_engine.files.reading import path_text
from weft_engine.git.assumptions import BRANCH, Assumptions, summary
from weft_engine.hints import Hint
from weft_engine.journal.memos import RequestMemo
from weft_engine.replay.step import Step
from weft_engine.steps.human import Approval, ApprovalStep, AskStep, Terms
from weft_engine.steps.human_review import ReviewStep
from weft_engine.steps.patches.approval import PatchApprovalStep
from weft_engine.util import limits
from weft_engine.util.durations import seconds
from weft_engine.util.json_data import JsonObject, shorten
from weft_engine.util.schemas import Schema, schema_of
from weft_engine.values.requests import Shown, shown_artifact, shown_patches
from weft_engine.values.results import Decision, Risk, watch_note
from weft_engine.values.reviews import Artifact, Default, File, Review
from weft_engine.values.views import Page

T = TypeVar("T")

_LONGEST_QUESTION = 16 * 1024


class Asking(Handle):
    """The base of the calls that ask someone: it validates their shared options and applies the approval policy."""

    def _terms(self, text: str, schema: Schema[Any], options: HumanOptions, risk: Risk | None = None) -> Terms:
        size = len(require_text("The question or action", text))
        limits.require_within("The question or action", size, _LONGEST_QUESTION, "Put the rest in detail=.")
        detail = options.get("detail")
        if not isinstance(detail, str | None):
            raise UsageError(f"detail must be a string, not {detail!r:.80}.")
        timeout, on_timeout = options.get("timeout"), options.get("on_timeout", "deny")
        if timeout is None and on_timeout != "deny":
            raise UsageError("on_timeout does nothing without timeout=.")
        return Terms(
            options.get("person_only", False) or self._host.config.needs_person(text, risk),
            None if timeout is None else seconds(timeout, "timeout"),
            on_timeout == "escalate",
            _default_answer(on_timeout, schema),
        )

    async def _ask(self, step: Step[T], options: HumanOptions) -> T:
        if options.get("person_only"):  # an assistant's answer must not be replayed as a person's
            step.content["person_only"] = True
        return await self._request(step, options.get("key"))

    async def _gate(self, action: str, risk: Risk | None, options: ApprovalOptions) -> Decision:
        return await self._decide(self._approval(action, risk, options, by_file=True), options)

    async def _decide(self, step: ApprovalStep, options: ApprovalOptions) -> Decision:
        """Run an approval step, and return its decision.

        Files that the answer leaves out are withheld from the steps that follow. If the workflow later reads the
        answer's note, that is journaled.
        """
        decision, execution = await self._ask(step, options), self._host.execution
        record = step.record
        assert record is not None
        for identity, paths in record.request_memo.withheld.items():
            self._host.trees.withheld.setdefault(identity, set()).update(paths)

        def note_was_read() -> None:
            try:
                if not execution.closing:
                    execution.journal.save_memo(record, RequestMemo(unread_note=False))
            except JournalError as error:
                execution.halt(error)

        if record.request_memo.unread_note:
            watch_note(decision, note_was_read)
        return decision

    def _approval(
        self, action: str, risk: Risk | None, options: ApprovalOptions, *, by_file: bool = False
    ) -> ApprovalStep:
        check_names(options, ApprovalOptions)
        if risk is not None:
            choice("risk", risk, Risk)
        terms = self._terms(action, schema_of(Approval), options, risk)
        auto = risk is not None and not terms.person_only and self._host.config.approves(action, risk)
        shown, repo = _shown(options), self._host.trees
        if by_file and (patches := patches_in(options.get("patch"), "patch")):
            return PatchApprovalStep(action, risk, terms, shown, auto=auto, repo=repo, patches=patches)
        return ApprovalStep(action, risk, terms, shown, auto=auto)

    async def _require_approval(
        self,
        action: str,
        risk: Risk,
        key: str | None,
        assumes: Assumptions,
        *,
        detail: str | None,
        patch: Patches = None,
    ) -> dict[str, str] | None:
        """Ask for approval before an effect, and raise `StepError` if it is denied.

        If someone was asked, return the state of the repository that they approved, so the effect can verify it.
        """
        options: ApprovalOptions = {"detail": detail, "patch": patch, "key": key and f"{key}:gate"}
        step, guard = self._approval(action, risk, options), self._host.guard
        if guard.enabled and not step.auto:
            step.covers = lambda: (values := assumes.for_a_gate(guard.git), summary(values))
            step.needs = "branch" if BRANCH in assumes.tracked else None
        decision = await self._decide(step, options)
        if not decision.approved:
            raise StepError(
                f"`{shorten(action, 200)}` was not approved. {decision.note or ''}".strip(),
                Hint.RERUN_GATE,
                code="denied",
            )
        return step.covered(self._host.execution.journal.storage)


def _shown(options: ApprovalOptions) -> Shown:
    given = patches_in(options.get("patch"), "patch")
    return {"detail": options.get("detail"), **shown_patches(given)}


def _input_view(view: View | None, props: object) -> tuple[Page | None, Shown]:
    if view is None and props is not None:
        raise UsageError("props does nothing without view=.", "Put text in detail=.")
    return (None, {}) if view is None else presentation(view, props)


def _default_answer(on_timeout: object, schema: Schema[Any]) -> JsonObject | None:
    if not isinstance(on_timeout, Default):
        choice("on_timeout", on_timeout, ("deny", "escalate"), "Default(value)")
        return None
    value = schema.dump(schema.check(on_timeout.value, "on_timeout"), "on_timeout")
    if isinstance(value, dict) and value.get("approved") is True:
        raise UsageError("A timeout cannot approve.", 'Use on_timeout="deny" or "escalate".')
    answer: JsonObject = {"value": value} if schema.boxed else value
    return answer


class GateCalls(Asking):
    """Implements `ctx.gate`."""

    @awaited
    async def gate(self, action: str, *, risk: Risk = "medium", **options: Unpack[ApprovalOptions]) -> Decision:
        """Ask whether `action` may go ahead, unless the approval policy says so: by default, at low risk.

        A denial is a result, so check `.approved`. When `timeout` passes, on_timeout="deny" denies and
        "escalate" keeps waiting. With `person_only` weft.answer refuses, which prevents a mistake and does not
        stop a shell. With `patch`, the request shows the diff, and the approval lapses if the patch changes.
        The answer may then take only some `files`, and no other will land.
        """
        return await self._gate(action, choice("risk", risk, Risk), options)


class ReviewCalls(Asking):
    """Implements `ctx.human.review` and `ctx.human.review.detailed`."""

    @awaited
    async def __call__(
        self,
        subject: Artifact | File,
        *,
        schema: TypeForm[T],
        question: str | None = None,
        attachments: Sequence[Artifact] = (),
        view: View | None = None,
        props: object = None,
        **options: Unpack[ApprovalOptions],
    ) -> T:
        """Show a text or a file, and wait for an answer.

        With `File(path, mode="edit")` the answer may replace the file, if it is still as it was shown.
        """
        return (await self._review(subject, schema_of(schema), question, attachments, view, props, options)).answer

    @awaited
    async def detailed(
        self,
        subject: Artifact | File,
        *,
        schema: TypeForm[T],
        question: str | None = None,
        attachments: Sequence[Artifact] = (),
        view: View | None = None,
        props: object = None,
        **options: Unpack[ApprovalOptions],
    ) -> Review[T]:
        """As `ctx.human.review`, with what was reviewed beside the answer."""
        return await self._review(subject, schema_of(schema), question, attachments, view, props, options)

    async def _review(
        self,
        subject: Artifact | File,
        schema: Schema[T],
        question: str | None,
        attachments: Sequence[Artifact],
        view: View | None,
        props: object,
        options: ApprovalOptions,
    ) -> Review[T]:
        if isinstance(subject, File):
            subject = replace(subject, path=path_text(subject.path))
            name = f"Review {subject.path}"
            choice("mode", subject.mode, ("view", "edit"))
        else:
            name = f"Review {_artifact(subject).label or 'this'}"
        check_names(options, ApprovalOptions)
        terms = self._terms(question or name, schema, options)
        attached = [shown_artifact(_artifact(attachment)) for attachment in attachments]
        page, presented = _input_view(view, props)
        shown: Shown = {"attachments": attached, **presented, **_shown(options)}
        step = ReviewStep(self._host.guard, subject, question or name, schema, terms, page, shown)
        return await self._ask(step, options)


def _artifact(given: object) -> Artifact:
    if not isinstance(given, Artifact) or not isinstance(given.content, str):
        raise UsageError(f"{given!r:.80} cannot be reviewed.", "Wrap text as Artifact(text).")
    limits.require_within("The artifact", len(given.content), limits.FILE, "Review it in parts.")
    return given


class HumanCalls(Asking):
    """Implements `ctx.human`."""

    @awaited
    async def ask(
        self,
        question: str,
        *,
        schema: TypeForm[T],
        view: View | None = None,
        props: object = None,
        **options: Unpack[HumanOptions],
    ) -> T:
        """Wait for a typed answer.

        When `timeout` passes, on_timeout="deny" raises StepError, "escalate" keeps waiting, and
        `Default(value)` returns that value. In `weft ui`, a `view` shows `props` and can propose the answer.
        """
        check_names(options, HumanOptions)
        contract = schema_of(schema)
        terms = self._terms(question, contract, options)
        page, presented = _input_view(view, props)
        step = AskStep("ask", question, contract, terms, {"detail": options.get("detail"), **presented}, page)
        return await self._ask(step, options)

    @awaited
    async def approve(self, action: str, **options: Unpack[ApprovalOptions]) -> Decision:
        """As `ctx.gate`, but no policy can approve it: someone is always asked."""
        return await self._gate(action, None, options)

    @property
    def review(self) -> ReviewCalls:
        return ReviewCalls(self._binding)

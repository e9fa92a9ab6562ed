"""A review of an artifact or a file, which may come back with an edit to that file."""

from __future__ import annotations

import os
from codecs import BOM_UTF8
from dataclasses import asdict, replace
from functools import partial
from hashlib import sha256
from typing import TypeVar

from weft_engine.errors import InvalidValueError, StepError, UsageError
from weft_engine.files import reading
from weft_engine.git.assumptions import BRANCH
from weft_engine.journal.memos import RequestMemo
from weft_engine.journal.records import Record
from weft_engine.replay.inbox import Question
from weft_engine.replay.step import LiveStep, Step
from weft_engine.steps.conflicts.branch_guard import ConflictGuard
from weft_engine.steps.human import Terms, answer_to, identifying, question_for, read_answer
from weft_engine.steps.instant import keep_page
from weft_engine.util import disk
from weft_engine.util.json_data import Json, JsonObject, shorten
from weft_engine.util.masking import carried_over
from weft_engine.util.schemas import Schema
from weft_engine.values.requests import Shown, ShownText, shown_artifact
from weft_engine.values.results import FileContent
from weft_engine.values.reviews import DELETED, UNREADABLE, Artifact, File, Review, Subject, Version
from weft_engine.values.views import Page

T = TypeVar("T")

_EDIT_FIELDS = {
    "edited_content": {"type": "string", "description": "The file's whole new text. Leave out to keep it."},
    "base_sha256": {
        "type": "string",
        "description": "Only if the file has changed: the hash of the version that you have seen.",
    },
}


class ReviewStep(Step[Review[T]]):
    """Shows an artifact or a file and waits for an answer. For an editable file, it writes the edit that comes back."""

    kind = "review"
    waits = True
    observes = True
    schema: Schema[T]

    def __init__(
        self,
        guard: ConflictGuard,
        subject: Artifact | File,
        text: str,
        schema: Schema[T],
        terms: Terms,
        page: Page | None,
        shown: Shown,
    ) -> None:
        # A file is identified by its path alone, because the review itself may change its content.
        self.content = {"question": text, "subject": asdict(subject), **identifying(shown)}
        self.label = shorten(text, 100)
        self.schema = schema
        self._editable = isinstance(subject, File) and subject.mode == "edit"
        self._own_fields = set(_EDIT_FIELDS if self._editable else ["base_sha256"] if isinstance(subject, File) else [])
        if taken := self._own_fields & schema.object_schema["properties"].keys():
            raise UsageError(f"A review of a file needs the field {min(taken)} for itself.")
        self._guard = guard
        self._root = guard.git.root
        self._subject = subject
        self._page = page
        self.needs = "files" if isinstance(subject, File) else None
        self._plain = question_for("review", text, schema, terms, shown)

    async def run(self, live: LiveStep) -> Json:
        keep_page(live, self._page)
        again = False
        while True:
            earlier = None if again else live.record.request
            shown = live.journal.shown(earlier)["subject"] if earlier else self._open()
            request = await live.ask(self._question(live, shown), again=again)
            answer = answer_to(live, request)
            before = shown["sha256"]
            if not self._editable or "edited_content" not in answer:
                return self._result(live, answer, _answered_for(live, answer, shown), before, applied=False)
            await live.journal.durable()
            async with self._guard.holding(live, [BRANCH]), live.changing():
                content = self._edited(live, answer["edited_content"])
                applied = content is not None and self._apply(content, answer.get("base_sha256", before))
            if applied:
                return self._result(live, answer, self._open(), before, applied=True)
            self._keep_draft(live, answer)
            again = True  # the file changed between the answer and the write

    def decode(self, raw: Json, record: Record) -> Review[T]:
        return Review(read_answer(self.schema, raw["answer"]), Subject(**raw["subject"]))

    def _open(self) -> ShownText:
        """Return the subject as it is now, in the form in which a request shows it."""
        if isinstance(self._subject, File):
            path, mode = self._subject.path, self._subject.mode
            file = reading.read(self._root, path)
            return ShownText(
                kind="file", path=path, mode=mode, content=file.content, sha256=file.sha256, size=file.size
            )
        content = self._subject.content.encode()
        digest = sha256(content).hexdigest()
        return {"kind": "artifact", **shown_artifact(self._subject), "sha256": digest, "size": len(content)}

    def _question(self, live: LiveStep, subject: ShownText) -> Question:
        shown: Shown = {**self._plain.shown, "subject": subject}
        if not isinstance(self._subject, File):
            return replace(self._plain, shown=shown)
        if self._editable:
            shown["schema"] = shown["schema"] | {"properties": shown["schema"]["properties"] | _EDIT_FIELDS}

        def check(answer: JsonObject) -> None:
            for name in self._own_fields:
                if not isinstance(answer.get(name, ""), str):
                    raise InvalidValueError(f"answer.{name}: Input should be a string.")
            read_answer(self.schema, self._without_edit(answer))

        return replace(self._plain, shown=shown, check=check, guard=partial(self._require_current, live, subject))

    def _require_current(self, live: LiveStep, subject: ShownText, answer: JsonObject) -> None:
        """Refuse an answer for a version of the file that is not the one on disk."""
        path, now = subject["path"], self._on_disk()
        draft = answer.get("edited_content") if self._editable else None
        # The edit is applied from the journal, where it is scrubbed, so check that form too.
        forms = () if draft is None else (draft, live.journal.secrets.scrub(draft))
        if any(self._edited(live, form) is None for form in forms):
            raise UsageError(
                f"{path} or its edit contains a secret, on a line that is added or changed.",
                "Leave the lines that have <redacted> as they are, or edit that file by hand.",
            )
        if draft is not None and now.sha256 == UNREADABLE:
            raise UsageError(
                f"{path} can no longer be read as text, so it is not replaced. "
                f"The draft is kept in {self._keep_draft(live, answer)}.",
                "Move it away, or answer without an edit.",
            )
        is_stale = now.sha256 != answer.get("base_sha256", subject["sha256"])
        if is_stale or now.sha256 != subject["sha256"]:
            _keep_version(live, now)
        if not is_stale:
            return
        is_gone = now.sha256 == DELETED
        refused = f"{path} has {'been deleted' if is_gone else 'changed'} since it was opened for review"
        if draft is None:
            outcome, remedy = "the answer is refused", "Look at it as it is now, and"
        else:
            outcome = f"the edit is refused. The draft is kept in {self._keep_draft(live, answer)}"
            remedy = "To create it anew," if is_gone else "Merge it with the file as it is now, and"
        error = UsageError(f"{refused}, so {outcome}.", f'{remedy} answer again with "base_sha256": "{now.sha256}".')
        raise error.about([{"path": ["base_sha256"], "message": None}])

    def _apply(self, content: bytes, base: str) -> bool:
        assert isinstance(self._subject, File)
        path, now = self._subject.path, self._on_disk()
        if now.size > len(now.content.encode()):
            content = BOM_UTF8 + content.removeprefix(BOM_UTF8)  # the file has one, which was not shown
        try:
            if now.sha256 == base == DELETED:
                (target := reading.inside(self._root, path)).parent.mkdir(parents=True, exist_ok=True)
                disk.replace_file(target, content, durable=True, mode=None)
            elif now.sha256 == base:
                reading.rewrite(self._root, path, content)
        except OSError as error:
            raise StepError(f"{path} cannot be written: {error.strerror}.") from None
        return now.sha256 in (base, sha256(content).hexdigest())  # a crash may have come after the write

    def _edited(self, live: LiveStep, edit: str) -> bytes | None:
        """Put the file's secrets back into an edit of its scrubbed text.

        Return `None` if the edit adds or destroys one.
        """
        old = self._on_disk().content
        return carried_over(old.encode(), edit.encode(), live.journal.secrets)

    def _on_disk(self) -> FileContent:
        """Read the file. If that fails, return empty content with `DELETED` or `UNREADABLE` in place of the hash."""
        assert isinstance(self._subject, File)
        try:
            return reading.read(self._root, self._subject.path)
        except StepError:
            return FileContent("", UNREADABLE if os.path.lexists(self._root / self._subject.path) else DELETED, 0)

    def _keep_draft(self, live: LiveStep, answer: JsonObject) -> str:
        ref = live.journal.storage.put_blob(live.journal.secrets.scrub(answer["edited_content"]).encode())
        live.save_now(RequestMemo(drafts=[*live.record.request_memo.drafts, ref]))
        return f".weft/runs/{live.journal.state.run_id}/blobs/{ref}"

    def _without_edit(self, answer: JsonObject) -> JsonObject:
        return {name: value for name, value in answer.items() if name not in self._own_fields}

    def _result(self, live: LiveStep, answer: JsonObject, subject: ShownText, before: str, *, applied: bool) -> Json:
        described = {name: value for name, value in subject.items() if name != "content"}
        ref = live.journal.storage.put_blob(live.journal.secrets.scrub(subject["content"]).encode())
        return {
            "answer": self._without_edit(answer),
            "subject": {**described, "before_sha256": before, "ref": ref, "applied": applied},
        }


def _keep_version(live: LiveStep, file: FileContent) -> None:
    """Store the version that someone else has saved meanwhile, so that it can be shown and an edit cannot lose it."""
    ref = live.journal.storage.put_blob(live.journal.secrets.scrub(file.content).encode())
    others = [version for version in live.record.request_memo.versions if version["sha256"] != file.sha256]
    live.save_now(RequestMemo(versions=[*others, Version(sha256=file.sha256, size=file.size, ref=ref)]))


def _answered_for(live: LiveStep, answer: JsonObject, shown: ShownText) -> ShownText:
    """Return the subject as it was shown, or in the later version that the answer names."""
    for version in live.record.request_memo.versions:
        if version["sha256"] == answer.get("base_sha256"):
            content = live.journal.storage.get_blob(version["ref"]).decode()
            return shown | {"sha256": version["sha256"], "size": version["size"], "content": content}
    return shown

"""A review of an artifact or a file, which may come back with an edit to that file."""

from __future__ import annotations

from codecs import BOM_UTF8
from dataclasses import asdict, replace
from hashlib import sha256
from typing import TypeVar

from weft_engine.journal.records import Record
from weft_engine.runtime.inbox import Question
from weft_engine.runtime.lifecycle import LiveStep
from weft_engine.runtime.step import Step
from weft_engine.steps.guard import Guard
from weft_engine.steps.human import Terms, answer_to, identifying, question_for, read_answer
from weft_engine.steps.render import keep_page
from weft_engine.values.errors import InvalidValueError, StepError, UsageError
from weft_engine.values.masking import carried_over
from weft_engine.values.pages import Page
from weft_engine.values.reviews import Artifact, File, Review, Subject
from weft_engine.values.schemas import Schema
from weft_engine.values.wire import Json, JsonObject, shorten
from weft_engine.workspace import files
from weft_engine.workspace.assumptions import BRANCH

T = TypeVar("T")

_EDIT_FIELDS = {
    "edited_content": {"type": "string", "description": "The file's whole new text. Leave out to keep it."},
    "base_sha256": {
        "type": "string",
        "description": "Only if the file has changed: the hash that you edited.",
    },
}


class ReviewStep(Step[Review[T]]):
    kind = "review"
    waits = True
    observes = True
    schema: Schema[T]

    def __init__(
        self,
        guard: Guard,
        subject: Artifact | File,
        text: str,
        schema: Schema[T],
        terms: Terms,
        page: Page | None,
        **shown: Json,
    ) -> None:
        # A file counts by its path: its content is what the review itself may change.
        self.content = {"question": text, "subject": asdict(subject), **identifying(shown)}
        self.label = shorten(text, 100)
        self.schema = schema
        self._editable = isinstance(subject, File) and subject.mode == "edit"
        if self._editable and (taken := _EDIT_FIELDS.keys() & schema.object_schema["properties"]):
            raise UsageError(f"A review that may edit a file needs the field {min(taken)} for itself.")
        self._guard = guard
        self._root = guard.git.root
        self._subject = subject
        self._page = page
        self.needs = "files" if isinstance(subject, File) else None
        self._plain = question_for("review", text, schema, terms, **shown)

    async def run(self, live: LiveStep) -> Json:
        keep_page(live, self._page)
        again = False
        while True:
            earlier = None if again else live.record.request
            shown = live.journal.load(earlier.shown)["subject"] if earlier else self._open()
            request = await live.ask(self._question(live, shown), again=again)
            answer = answer_to(live, request)
            before = shown["sha256"]
            if not self._editable or "edited_content" not in answer:
                return self._result(live, answer, shown, before, applied=False)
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

    def _open(self) -> JsonObject:
        if isinstance(self._subject, File):
            return {
                "kind": "file",
                **asdict(self._subject),
                **asdict(files.read(self._root, self._subject.path)),
            }
        content = self._subject.content.encode()
        digest = sha256(content).hexdigest()
        return {"kind": "artifact", **asdict(self._subject), "sha256": digest, "size": len(content)}

    def _question(self, live: LiveStep, subject: JsonObject) -> Question:
        shown = {**self._plain.shown, "subject": subject}
        if not self._editable:
            return replace(self._plain, shown=shown)
        schema = shown["schema"]
        shown["schema"] = {**schema, "properties": {**schema["properties"], **_EDIT_FIELDS}}

        def check(answer: JsonObject) -> None:
            for name in _EDIT_FIELDS:
                if not isinstance(answer.get(name, ""), str):
                    raise InvalidValueError(f"answer.{name}: Input should be a string.")
            read_answer(self.schema, self._without_edit(answer))

        def guard(answer: JsonObject) -> None:
            now, draft = self._current_hash(), answer.get("edited_content", "")
            # The edit is applied from the journal, which has it scrubbed.
            forms = (draft, live.journal.secrets.scrub(draft)) if "edited_content" in answer else ()
            if any(self._edited(live, form) is None for form in forms):
                raise UsageError(
                    f"{subject['path']} or its edit contains a secret, on a line that is added or changed.",
                    "Leave the lines that have <redacted> as they are, or edit that file by hand.",
                )
            if "edited_content" in answer and now != answer.get("base_sha256", subject["sha256"]):
                raise UsageError(
                    f"{subject['path']} has changed since it was opened for review, so the edit is refused. "
                    f"The draft is kept in {self._keep_draft(live, answer)}.",
                    f'Merge it with the file as it is now, and answer again with "base_sha256": "{now}"; '
                    "or answer without edited_content.",
                )

        return replace(self._plain, shown=shown, check=check, guard=guard)

    def _apply(self, content: bytes, base: str) -> bool:
        assert isinstance(self._subject, File)
        now = self._current_hash()
        if now and (opened := self._open())["size"] > len(opened["content"].encode()):
            content = BOM_UTF8 + content.removeprefix(BOM_UTF8)  # the file has one, which was not shown
        if now == base:
            try:
                files.rewrite(self._root, self._subject.path, content)
            except OSError as error:
                raise StepError(f"{self._subject.path} cannot be written: {error.strerror}.") from None
        return now in (base, sha256(content).hexdigest())  # a crash may have come after the write

    def _edited(self, live: LiveStep, edit: str) -> bytes | None:
        """The file was shown scrubbed, so its secrets are put back. `None` if the edit adds or destroys one."""
        old = "" if self._current_hash() is None else self._open()["content"]
        return carried_over(old.encode(), edit.encode(), live.journal.secrets)

    def _current_hash(self) -> str | None:
        try:
            return str(self._open()["sha256"])
        except StepError:
            return None

    def _keep_draft(self, live: LiveStep, answer: JsonObject) -> str:
        ref = live.journal.storage.put_blob(live.journal.secrets.scrub(answer["edited_content"]).encode())
        live.note(drafts=[*live.record.memo.get("drafts", ()), ref])
        return f".weft/runs/{live.journal.state.run_id}/blobs/{ref}"

    def _without_edit(self, answer: JsonObject) -> JsonObject:
        return {name: value for name, value in answer.items() if not (self._editable and name in _EDIT_FIELDS)}

    def _result(self, live: LiveStep, answer: JsonObject, subject: JsonObject, before: str, *, applied: bool) -> Json:
        described = {name: value for name, value in subject.items() if name != "content"}
        ref = live.journal.storage.put_blob(live.journal.secrets.scrub(subject["content"]).encode())
        return {
            "answer": self._without_edit(answer),
            "subject": {**described, "before_sha256": before, "ref": ref, "applied": applied},
        }

"""All that can be read of one run or child, for a host that has room to show it."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import asdict
from functools import cached_property

from weft_engine.errors import UsageError
from weft_engine.git.patches.tree_diff import TreeDiff
from weft_engine.hints import AS_WRITTEN, Wording
from weft_engine.journal.files import FileStore
from weft_engine.journal.records import Record
from weft_engine.reports.artifacts import Item, Made, items_of, patches_of
from weft_engine.reports.status import observe, pending_of, qualifications, spent_json
from weft_engine.reports.view import RunView
from weft_engine.service.catalogue import Catalogue
from weft_engine.service.runs import NotFoundError
from weft_engine.util.durations import format_time
from weft_engine.util.json_data import Json, JsonObject


class RunDetails:
    """`run_id` may name a child. A damaged journal raises `JournalError`."""

    def __init__(
        self, catalogue: Catalogue, run_id: str, *, passing: bool = False, wording: Wording = AS_WRITTEN
    ) -> None:
        self.root_id, _, child = run_id.partition(".")
        try:
            self._run = catalogue.store.open(self.root_id)
            self.reader = catalogue.reader(self.root_id, passing=passing)
            self.view = RunView(self.reader, observe(self.reader), child, wording)
        except UsageError:
            raise NotFoundError(f"There is no run {run_id!r:.80} here.") from None
        self.state = self.reader.state

    @cached_property
    def facts(self) -> JsonObject:
        """The journal has no child's ceiling, nor the input of one with a key, which may change on a resume."""
        view, state = self.view, self.state
        began = view.children[view.child] if view.child else None
        return {
            "run_id": view.run_id,
            "workflow": view.workflow,
            "status": view.own_status,
            "started_at": format_time(began.started_at if began else state.began_at),
            **({} if began and began.key else {"input": view.input}),
            "spent": spent_json(view.spent if began else state.spent),
            **({} if began else {"budget": asdict(state.budget)}),
            "forked_from": state.forked_from,
            "position": state.position,
        }

    @property
    def error(self) -> JsonObject | None:
        return dict(failure) if (failure := self.view.failure) else None

    @property
    def seconds(self) -> float:
        """Up to its end, or else up to the run's last event."""
        state, began = self.state, self.view.children.get(self.view.child)
        if began is None:
            return state.seconds(state.began_at, state.updated_at)
        return state.seconds(began.started_at, self.view.end_of(began) or state.updated_at)

    @property
    def failed_step(self) -> Record | None:
        with suppress(NotFoundError):  # it may have been refused before it was recorded
            if name := (self.error or {}).get("step"):
                return self.named_step(name)
        return None

    @property
    def caveats(self) -> list[str]:
        return qualifications(self.view)

    def pending(self) -> list[str]:
        """The ids of its open requests, oldest first."""
        return [r.id for r in self.state.pending() if self.view.covers(self.state.steps[r.step])]

    def request(self, request_id: str) -> JsonObject:
        """As in a reply's `pending`, with where it is from."""
        request = self.state.requests[request_id]
        return pending_of(self.reader, request).as_json() | {
            "run_id": self.root_id,
            "workflow": self.state.workflow,
            "step": self.state.name_of(self.state.steps[request.step]),
            "step_id": request.step,
            "asked_at": format_time(request.opened_at),
        }

    def step(self, reference: str) -> Record:
        """By its id or, failing that, by its name."""
        if reference.isdecimal() and len(reference) < 16 and (record := self.state.steps.get(int(reference))):
            return record
        return self.named_step(reference)

    def named_step(self, name: str) -> Record:
        """A key may be a number, and then is not the id of its step."""
        try:
            return self.view.step(name)
        except UsageError as error:
            raise NotFoundError(error.message) from None

    def presentation(self, reference: str) -> tuple[str, Json]:
        """The page and the props that a step shows."""
        content = self.reader.load(self.step(reference).content)
        if not (isinstance(content, dict) and "view" in content and "props" in content):
            raise NotFoundError(f"Step {reference:.80} shows no view.")
        return self.blob(content["view"]["ref"]).decode(), content["props"]

    def patch(self, ref: str) -> TreeDiff:
        # A child may show a patch that its parent made.
        known = patches_of(RunView(self.reader, self.view.status)) if self.view.child else self.patches
        if all(made.ref != ref for made in known):
            raise NotFoundError(f"This run has no patch {ref!r:.80}.")
        return TreeDiff.parse(self.blob(ref))

    @cached_property
    def patches(self) -> list[Made]:
        return list(patches_of(self.view))

    def changes(self) -> JsonObject:
        """Each patch with its diff and its files' counts, and all of them together."""
        patches: list[JsonObject] = []
        for made in self.patches:
            patch = TreeDiff.parse(self.blob(made.ref))
            counts = {"insertions": patch.insertions, "deletions": patch.deletions}
            patches.append(asdict(made) | counts | {"files": list(map(asdict, patch.stats)), "diff": patch.diff})
        return {
            "patches": patches,
            "files": [row | {"step": patch["step"]} for patch in patches for row in patch["files"]],
            "diff": "".join(patch["diff"] for patch in patches),
        }

    def artifacts(self) -> list[JsonObject]:
        """One that is kept as a blob has a `ref`."""
        return [
            {name: value for name, value in vars(item).items() if name != "content"}
            | {"size": len(self._bytes(item))}
            | ({"ref": item.sha256} if item.content is None else {})
            for item in items_of(self.view)
        ]

    def artifact(self, sha256: str) -> bytes:
        for item in items_of(self.view):
            if item.sha256 == sha256:
                return self._bytes(item)
        raise NotFoundError(f"This run has no artifact {sha256!r:.80}.")

    def blob(self, ref: str) -> bytes:
        return self._run.get_blob(ref)

    def _bytes(self, item: Item) -> bytes:
        return self.blob(item.sha256) if item.content is None else item.content


def find_blob(store: FileStore, ref: str) -> bytes:
    """From whichever run has it: a blob is named by its content."""
    if len(ref) == 64 and not ref.strip("0123456789abcdef"):
        for run_id in store.run_ids():
            if store.directory.joinpath(run_id, "blobs", ref).exists():
                return store.open(run_id).get_blob(ref)
    raise NotFoundError(f"There is no blob {ref!r:.80} here.")

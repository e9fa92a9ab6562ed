"""All that can be read of one run or child, for a host that has room to show it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NotRequired

from typing_extensions import TypedDict

from weft_engine.errors import NotFoundError, UsageError
from weft_engine.git.patches.tree_diff import FileStats as FileStats
from weft_engine.git.patches.tree_diff import TreeDiff as TreeDiff
from weft_engine.git.patches.tree_diff import file_sections as file_sections
from weft_engine.hints import AS_WRITTEN, Wording
from weft_engine.journal.events import RunFailure
from weft_engine.journal.files import FileStore
from weft_engine.journal.outcomes import patch_ref
from weft_engine.journal.reader import Reader
from weft_engine.journal.records import Record
from weft_engine.journal.state import ENDED, Status
from weft_engine.journal.store import RunName
from weft_engine.reports.artifacts import MadePatch, RunArtifact, artifacts_of, patches_of
from weft_engine.reports.catalogue import Catalogue
from weft_engine.reports.events import Tail
from weft_engine.reports.report import render_report
from weft_engine.reports.requests import PendingRequest, RequestState, state_of_request
from weft_engine.reports.status import Spent, all_caveats, observe, pending_of, spent_json
from weft_engine.reports.step_detail import StepDetail, detail_of
from weft_engine.reports.tree import RunTree, tree_json
from weft_engine.reports.view import RunView
from weft_engine.util.durations import format_time
from weft_engine.util.json_data import Json
from weft_engine.values.requests import ShownPatch


class Ceiling(TypedDict):
    """A budget. An axis that has no limit is `None`."""

    tokens: int | None
    usd: float | None


class RunFacts(TypedDict):
    """The basic facts of a run or a child. `position` is the number of events in the journal."""

    run_id: str
    workflow: str
    status: str
    started_at: str
    # The journal has neither a child's budget, nor the input of a child with a key, which may change on a resume.
    input: NotRequired[Json]
    spent: Spent
    budget: NotRequired[Ceiling]
    forked_from: str | None
    position: int


class QueuedRequest(PendingRequest):
    """An open request, with the run and the step that it is from."""

    run_id: str
    workflow: str
    step: str
    step_id: int
    asked_at: str


@dataclass(frozen=True)
class PatchContent(MadePatch):
    """A patch with its diff and its counts."""

    insertions: int
    deletions: int
    files: list[FileStats]
    diff: str


@dataclass(frozen=True)
class ChangedFile(FileStats):
    """One file of one patch, and the step that made the patch."""

    step: str


@dataclass(frozen=True)
class RunChanges:
    """Each patch of a run, then the files and the diffs of all of them together."""

    patches: list[PatchContent]
    files: list[ChangedFile]
    diff: str


class ArtifactEntry(TypedDict):
    """Something that a run wrote or showed. One that is stored as a blob has a `ref`."""

    kind: str
    step: str
    label: str | None
    media_type: str
    sha256: str
    size: int
    ref: NotRequired[str]


class EventFeed:
    """A run's events from a position on, for a host that streams them. Iterating gives each new event once."""

    def __init__(self, reader: Reader, after: int) -> None:
        self._reader, self._state = reader, reader.state
        self._tail = Tail(reader, after)

    def refresh(self) -> Status | None:
        """Read on, and return the run's status. `None` means that the journal was rewritten: open a new feed."""
        status = observe(self._reader)
        return status if self._reader.state is self._state else None

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        return iter(self._tail)


class RunDetails:
    """One run or child, read at the moment when this is made.

    An unknown id raises `NotFoundError`, and a damaged journal raises `JournalError`.
    """

    def __init__(
        self, catalogue: Catalogue, run_id: str, *, transient: bool = False, wording: Wording = AS_WRITTEN
    ) -> None:
        self.root_id, child = RunName.parse(run_id)
        try:
            self._run = catalogue.store.open(self.root_id)
            self.reader = catalogue.reader(self.root_id, transient=transient)
            self.view = RunView(self.reader, observe(self.reader), child, wording)
        except UsageError:
            raise NotFoundError(f"There is no run {run_id!r:.80} here.") from None
        self.state = self.reader.state

    @cached_property
    def facts(self) -> RunFacts:
        """Its id, status, input and spend."""
        view, state = self.view, self.state
        began = view.children[view.child] if view.child else None
        facts: RunFacts = {
            "run_id": view.run_id,
            "workflow": view.workflow,
            "status": view.own_status,
            "started_at": format_time(began.started_at if began else state.began_at),
            "spent": spent_json(view.spent if began else state.spent),
            "forked_from": state.forked_from,
            "position": state.position,
        }
        if not (began and began.key):
            facts["input"] = view.input
        if not began:
            facts["budget"] = {"tokens": state.budget.tokens, "usd": state.budget.usd}
        return facts

    @property
    def has_ended(self) -> bool:
        """Whether the root run is complete, failed or cancelled."""
        return self.view.status in ENDED

    @property
    def error(self) -> RunFailure | None:
        """Why it failed, if it did."""
        return self.view.failure

    @property
    def seconds(self) -> float:
        """How long it has taken, up to its end or else up to the run's last event."""
        state, began = self.state, self.view.children.get(self.view.child)
        if began is None:
            return state.seconds(state.began_at, state.updated_at)
        return state.seconds(began.started_at, self.view.end_of(began) or state.updated_at)

    @property
    def failed_step(self) -> Record | None:
        """The step that its error names, if that step is in the journal."""
        with suppress(NotFoundError):  # it may have been refused before it was recorded
            if (error := self.error) and (name := error["step"]):
                return self.named_step(name)
        return None

    @property
    def caveats(self) -> list[str]:
        """The warnings that go with its result."""
        return all_caveats(self.view)

    def pending(self) -> list[str]:
        """The ids of its open requests, oldest first."""
        return [r.id for r in self.state.pending() if self.view.covers(self.state.steps[r.step])]

    def request(self, request_id: str) -> QueuedRequest:
        """One request as a reply's `pending` has it, with the run and the step that it is from."""
        request = self.state.requests[request_id]
        return {
            **pending_of(self.reader, request).as_json(),
            "run_id": self.root_id,
            "workflow": self.state.workflow,
            "step": self.state.name_of(self.state.steps[request.step]),
            "step_id": request.step,
            "asked_at": format_time(request.opened_at),
        }

    def request_state(self, request_id: str) -> RequestState:
        """What has become of a request, whether or not it is still open."""
        if request_id not in self.state.requests:
            raise NotFoundError(f"This run has no request {request_id!r:.40}.")
        return state_of_request(self.view, self.state.requests[request_id])

    def tree(self) -> RunTree:
        """Its steps, by phase."""
        return tree_json(self.view)

    def report(self) -> str:
        """Its whole report, as Markdown."""
        return render_report(self.view)

    def events(self, after: int) -> EventFeed:
        """The root run's events that follow the position `after`."""
        return EventFeed(self.reader, after)

    def step_detail(self, reference: str, *, by_name: bool = False) -> StepDetail:
        """One step in full. With `by_name`, a number is taken for a key and not for an id."""
        return detail_of(self.view, self.named_step(reference) if by_name else self.step(reference))

    def step(self, reference: str) -> Record:
        """Find a step by its id or, failing that, by its name."""
        if reference.isdecimal() and len(reference) < 16 and (record := self.state.steps.get(int(reference))):
            return record
        return self.named_step(reference)

    def named_step(self, name: str) -> Record:
        """Find a step by its name or key alone, even if that is a number."""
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
        """Read one of the run's patches by its ref."""
        # A child may show a patch that its parent made.
        known = patches_of(RunView(self.reader, self.view.status)) if self.view.child else self.patches
        if all(made.ref != ref for made in known):
            raise NotFoundError(f"This run has no patch {ref!r:.80}.")
        return TreeDiff.parse(self.blob(ref))

    @staticmethod
    def ref_of(shown: ShownPatch) -> str:
        """The ref under which `patch` finds a patch that a request shows."""
        return patch_ref(shown["id"])

    @cached_property
    def patches(self) -> list[MadePatch]:
        """Every patch that it has made, whatever became of it."""
        return list(patches_of(self.view))

    def changes(self) -> RunChanges:
        """Read every patch that it has made."""
        patches = []
        for made in self.patches:
            patch = TreeDiff.parse(self.blob(made.ref))
            patches.append(
                PatchContent(
                    **vars(made),
                    insertions=patch.insertions,
                    deletions=patch.deletions,
                    files=list(patch.stats),
                    diff=patch.diff,
                )
            )
        files = [ChangedFile(**vars(stats), step=each.step) for each in patches for stats in each.files]
        return RunChanges(patches, files, "".join(each.diff for each in patches))

    def artifacts(self) -> list[ArtifactEntry]:
        """List what it has written or shown. `artifact` gives the bytes of one."""
        entries = []
        for item in artifacts_of(self.view):
            entry = ArtifactEntry(
                kind=item.kind,
                step=item.step,
                label=item.label,
                media_type=item.media_type,
                sha256=item.sha256,
                size=len(self._bytes(item)),
            )
            if item.content is None:
                entry["ref"] = item.sha256
            entries.append(entry)
        return entries

    def artifact(self, sha256: str) -> bytes:
        """The bytes of one of its `artifacts`."""
        for item in artifacts_of(self.view):
            if item.sha256 == sha256:
                return self._bytes(item)
        raise NotFoundError(f"This run has no artifact {sha256!r:.80}.")

    def blob(self, ref: str) -> bytes:
        """The bytes of one of the run's blobs."""
        return self._run.get_blob(ref)

    def _bytes(self, item: RunArtifact) -> bytes:
        return self.blob(item.sha256) if item.content is None else item.content


def find_blob(store: FileStore, ref: str) -> bytes:
    """Read a blob from any run that has it. A blob is named by its hash, so all copies are the same."""
    if len(ref) == 64 and not ref.strip("0123456789abcdef"):
        for run_id in store.run_ids():
            if store.directory.joinpath(run_id, "blobs", ref).exists():
                return store.open(run_id).get_blob(ref)
    raise NotFoundError(f"There is no blob {ref!r:.80} here.")

"""`Service`: starting, following, answering, resuming and reading runs, for every host."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

import anyio
import anyio.to_thread

from weft_engine.config import repositories
from weft_engine.config.places import Places
from weft_engine.errors import UsageError, WeftError, require_count
from weft_engine.git.discovery import link_runs, locate, note_if_moved
from weft_engine.git.patches.tree_diff import diff_in
from weft_engine.journal.files import FileRun, FileStore
from weft_engine.journal.state import ENDED
from weft_engine.journal.store import RunName
from weft_engine.launch import offline
from weft_engine.launch.answers import AnswerBatch
from weft_engine.launch.options import ResumeOptions as ResumeOptions
from weft_engine.launch.options import StartOptions as StartOptions
from weft_engine.loading.registry import Listing, Registry
from weft_engine.replay.inbox import answer_object, require_answerable
from weft_engine.replay.steering import as_rerun, require_steerable
from weft_engine.reports.catalogue import Catalogue
from weft_engine.reports.report import render_result
from weft_engine.reports.sarif import render_sarif
from weft_engine.reports.status import observe, pending_of, result_of, why_held
from weft_engine.reports.stored_files import SECTIONS as SECTIONS
from weft_engine.reports.stored_files import render_section, restore_projections
from weft_engine.reports.view import RunView
from weft_engine.runner.control import log_tail, send, stop
from weft_engine.runner.messages import Answer, Resume, Start, Steer
from weft_engine.runner.probes import dry_run
from weft_engine.schedules import alarms
from weft_engine.service import steering
from weft_engine.service.fitting import fit_text
from weft_engine.service.listing import ListReply, Query, list_all, of_catalogue, of_repositories
from weft_engine.service.replies import (
    Caller,
    PendingRequest,
    PreviewReply,
    ReportPage,
    RunReply,
    billing_of,
    preview_reply,
    reply_for,
)
from weft_engine.service.scheduling import list_schedules
from weft_engine.service.waiting import report_written, wait_for_news, why_queued
from weft_engine.util import limits
from weft_engine.util.durations import format_time, seconds
from weft_engine.util.json_data import Json, require_portable
from weft_engine.values.controls import Control

_CANCEL_GRACE = 2.5
_NO_WAKER = (
    "Nothing will wake it at {}: the copy of Weft that is running has been removed, or a program that uses Weft as a "
    "library has parked it. Start Weft anew, or resume the run."
)


class Service:
    """The operations on the repository around `directory`. Workflow code never runs in this process.

    A call that moves a run then waits for news. `wait` is a duration such as "30s", and by default the caller's own.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._others: dict[Places, Service] = {}
        self._paged: tuple[object, str] = (None, "")

    @cached_property
    def places(self) -> Places:
        """Where the repository and its store are. They are looked for on first use."""
        return locate(self._directory)

    @cached_property
    def catalogue(self) -> Catalogue:
        """The repository's runs."""
        return Catalogue(self.store)

    async def run(self, caller: Caller, options: StartOptions, wait: str | None = None) -> RunReply:
        """Start a run, and wait until it ends or needs the caller."""
        wait_seconds = _wait_seconds(caller, wait)
        _require_small("source", options.source, limits.SOURCE)
        _require_small("input", options.input, limits.INPUT)
        if not self.places.root.is_dir():  # creating the run's folder would create the checkout again
            raise UsageError(f"{self.places.root} has been deleted or moved.", "Start Weft again where it is now.")
        self.ensure_waker()
        run = self.store.create()
        await self._begin(run, {"op": "start", "order": asdict(replace(options, folder=self.places.folder))})
        if not options.on_branch:
            link_runs(self.places)
        return await self._reply(caller, run, wait_seconds, first=True)

    async def wait(self, caller: Caller, run_id: str, wait: str | None = None) -> RunReply:
        """Wait until a run ends or has something new for the caller."""
        return await self._reply(caller, self._open(run_id), _wait_seconds(caller, wait))

    async def answer(
        self,
        caller: Caller,
        run_id: str,
        answer: Json = None,
        *,
        answers: Json = None,
        request_id: str | None = None,
        signal: str | None = None,
        confirm: str | None = None,
        wait: str | None = None,
    ) -> RunReply:
        """Answer the request `request_id`, or send `signal`, or give several `answers` by request id. Then wait."""
        wait_seconds, run = _wait_seconds(caller, wait), self._open(run_id)

        async def send_one(request_id: str | None, answer: Json) -> None:
            _require_small("answer", answer, limits.ANSWER)
            require_answerable(self.catalogue.reader(run.id).state, request_id)
            message = Answer(
                op="answer",
                request_id=request_id,
                signal=signal,
                answer=answer_object(answer),
                confirm=confirm,
                by=caller.by,
                via=caller.via,
            )
            await send(self.places, run, message)

        if answers is None:
            if answer is None and (request_id is not None or signal is not None):
                raise UsageError("`answer` is missing.", "Send an object that fits the request's schema.")
            if (request_id is None) == (signal is None):
                raise UsageError(
                    "Give either `request_id`, from `pending`, or `signal`, the name of one.",
                    "For several requests, give `answers` alone.",
                )
            await send_one(request_id, answer)
            self.ensure_waker()  # only now, while the runner is already at work
            return await self._reply(caller, run, wait_seconds)
        if not (answer is None and request_id is None and signal is None):
            raise UsageError("`answers` goes without `answer`, `request_id` and `signal`.", "Put every answer in it.")
        batch = AnswerBatch(answers, lambda error: caller.wording.explain(error, run.id))
        await batch.send(send_one)
        self.ensure_waker()
        # A refusal is news, and must not wait behind the steps that the other answers have set going.
        return await self._reply(caller, run, 0 if batch.refused else wait_seconds, batch=batch)

    async def resume(
        self, caller: Caller, run_id: str, options: ResumeOptions, *, fork: bool = False, wait: str | None = None
    ) -> RunReply:
        """Continue a run, or with `fork` a copy of it, and then wait."""
        wait_seconds, run = _wait_seconds(caller, wait), self._open(run_id)
        _require_small("source", options.source, limits.SOURCE)
        self.ensure_waker()
        message = Resume(op="resume", order=asdict(options) | {"by_person": caller.by == "person"}, via=caller.via)
        if fork:
            run = self.store.open((await anyio.to_thread.run_sync(offline.fork, self.store, run)).id)
            await self._begin(run, message)
        else:
            await send(self.places, run, message)
        return await self._reply(caller, run, wait_seconds, first=True)

    async def control(self, caller: Caller, run_id: str, control: Control, wait: str | None = None) -> RunReply:
        """Steer a run, and then wait. A control that cannot take effect raises `UsageError`."""
        wait_seconds, run = _wait_seconds(caller, wait), self._open(run_id)
        reader = self.catalogue.reader(run.id)
        status = observe(reader)
        if rerun := as_rerun(reader.state, status, control):
            return await self.resume(caller, run_id, ResumeOptions(rerun=[rerun]), wait=wait)
        require_steerable(reader.state, control, interrupted=status == "interrupted")
        self.ensure_waker()
        message = Steer(op="control", order=asdict(control), by=caller.by, via=caller.via)
        await send(self.places, run, message)
        reply = await self._reply(caller, run, wait_seconds)
        reply["next"] = f"{steering.outcome(reader.state, control)} {reply['next']}".strip()
        return reply

    async def dry_run(self, caller: Caller, run_id: str, options: ResumeOptions, *, bind: bool = False) -> PreviewReply:
        """Show what a resume would do. With `bind`, the reply has `previewed`, which ties a resume to this preview."""
        _require_small("source", options.source, limits.SOURCE)
        preview = await dry_run(self.places, self._open(run_id).id, options)
        return preview_reply(preview if bind else replace(preview, previewed=""), caller.room)

    async def cancel(self, caller: Caller, run_id: str) -> RunReply:
        """Stop a run and all of its processes. It can be resumed."""
        run = self._open(run_id)
        undoing = self.catalogue.reader(run.id).state.undo
        await stop(run, _CANCEL_GRACE)
        try:
            if observe(self.catalogue.reader(run.id)) not in ENDED:  # a runner that was alive has recorded it
                offline.record_cancel(self.places, run)
                await offline.close_jobs(run)
            offline.clear_waits(self.places.home, run)
        finally:
            run.release()
        self.ensure_waker()
        reply = await self._reply(caller, run, 0)
        if reply["status"] in ("complete", "failed") and not undoing:
            reply["next"] = f"Nothing was cancelled: the run had already ended. {reply['next']}"
        return reply

    def others(self) -> Sequence[Service]:
        """A service for each other repository on this machine that has runs."""
        found = [places for places in repositories.remembered() if places.home != self.places.home]
        for places in found:
            if places not in self._others:
                self._others[places] = other = Service(places.root)
                other.places = places
        return [self._others[places] for places in found]

    def holding(self, run_id: str) -> Service:
        """This service or, if only another repository has that run, the one for it."""
        with suppress(WeftError):
            if not self.holds(run_id):
                return next((other for other in self.others() if other.holds(run_id)), self)
        return self

    def list(self, caller: Caller, query: Query) -> ListReply:
        """List runs, workflows and schedules."""
        if self.places.runs.is_dir():
            repositories.remember(self.places)
        if query.everywhere:
            runs = of_repositories({each.places.root: each.catalogue for each in (self, *self.others())}, query)
        else:
            runs = of_catalogue(self.catalogue, query)
        return list_all(runs, self.workflows(), list_schedules(self.places), query, caller.room)

    def workflows(self) -> Sequence[Listing]:
        """The workflows that can be run here, as their source describes them."""
        return self._registry.listings()

    def report(
        self, caller: Caller, run_id: str, section: str = "report", step: str | None = None, offset: int = 0
    ) -> ReportPage:
        """One page of a section of a run's report, or of one step. `run_id` may name a child."""
        # The text is rendered for the first page and kept, so that later pages fit it even if the run has moved.
        if not require_count("offset", offset, 0) or self._paged[0] != (run_id, section, step):
            self._paged = (run_id, section, step), render_section(self._view(caller, run_id), section, step, diff_in)
        text = self._paged[1]
        page = fit_text(text[offset : offset + caller.room], caller.room - 100)
        end = offset + len(page)
        return {"text": page, "next_offset": end if end < len(text) else None}

    def export(self, caller: Caller, run_id: str, format: Literal["markdown", "sarif"]) -> str:
        """A run's result for use elsewhere: as Markdown, or its findings as SARIF. `run_id` may name a child."""
        view = self._view(caller, run_id)
        return render_sarif(view) if format == "sarif" else render_result(view)

    def open_request(self, run_id: str, request_id: str | None) -> PendingRequest:
        """The open request with this id or, with no id, the only open one. Otherwise raise, and say why."""
        reader = self.catalogue.reader(self._open(run_id).id)
        pending = reader.state.pending()
        if len(found := [request for request in pending if request_id in (None, request.id)]) == 1:
            return pending_of(reader, found[0]).as_json()
        require_answerable(reader.state, request_id)
        if not pending:
            raise UsageError(f"Run {run_id} asks nothing just now.")
        raise UsageError("Several requests are open.", f"Name one: {', '.join(item.id for item in pending[:20])}.")

    def holds(self, run_id: str) -> bool:
        """Whether this repository's store has the run, or a child's root run, and the checkout still exists."""
        with suppress(WeftError):
            self.store.open(RunName.parse(run_id.strip()).root)
            return self.places.root.is_dir()
        return False

    def ensure_waker(self) -> None:
        """Start the waker if a deadline or a schedule needs one and none is running, as after a reboot."""
        with suppress(WeftError, OSError):
            alarms.ensure_waker(self.places.home)
            note_if_moved(self.places)
            if self.places.runs.is_dir():
                repositories.remember(self.places)

    def _view(self, caller: Caller, run_id: str) -> RunView:
        root_id, child = RunName.parse(run_id.strip())
        reader = self.catalogue.reader(self._open(root_id).id)
        status = observe(reader)
        restore_projections(reader, status)
        return RunView(reader, status, child, caller.wording)

    def _will_be_woken(self, run: FileRun) -> bool:
        """Whether something will meet the run's deadline. The waker is started if it is missing."""
        if run.held():
            return True
        self.ensure_waker()
        return alarms.is_set(self.places.home, run.id) and alarms.waker_alive(self.places.home)

    @cached_property
    def store(self) -> FileStore:
        return FileStore(self.places.runs)

    @cached_property
    def _registry(self) -> Registry:
        return Registry(self.places)

    def _open(self, run_id: str) -> FileRun:
        root_id, child = RunName.parse(run_id.strip())
        if child.isalnum():
            raise UsageError(
                f"{run_id:.80} is a child run.", f'Use the root\'s id, "{root_id:.80}": it answers for all.'
            )
        run = self.store.open(run_id.strip())
        observe(self.catalogue.reader(run.id))
        return run

    async def _begin(self, run: FileRun, message: Start | Resume) -> None:
        """Send a new run its first command. If that is refused, the run is removed again."""
        before = run.stamp()
        try:
            await send(self.places, run, message)
        except BaseException:
            if run.stamp() == before:
                with anyio.CancelScope(shield=True):
                    await self._abandon(run, before)
            raise

    @staticmethod
    async def _abandon(run: FileRun, before: tuple[int, int]) -> None:
        await stop(run, grace=0.5)
        if run.stamp() == before:
            run.discard()
        run.release()

    async def _reply(
        self,
        caller: Caller,
        run: FileRun,
        wait_seconds: float,
        *,
        first: bool = False,
        batch: AnswerBatch | None = None,
    ) -> RunReply:
        reader = self.catalogue.reader(run.id)
        if wait_seconds and reader.state.wakes_at:
            self._will_be_woken(run)
        status = await wait_for_news(reader, run, caller, wait_seconds)
        remark = log_tail(run) if status == "interrupted" else why_held(reader.state)
        if status == "running":
            remark = why_queued(run.id) or remark
        advise = caller.advise
        if status == "waiting" and reader.state.wakes_at and not self._will_be_woken(run):
            remark, advise = (
                _NO_WAKER.format(format_time(reader.state.wakes_at)),
                advise if reader.state.pending() else lambda result: "",
            )
        billing = billing_of(reader.state, ahead=first and status not in ENDED)
        result = result_of(reader, status, caller.wording)
        if batch:
            result, remark = replace(result, refused=batch.refused), f"{batch.outcome()} {remark or ''}".strip()
        reply = reply_for(result, caller.room, remark, advise, billing, caller.requests)
        if status in ("complete", "failed") and wait_seconds:
            await report_written(run)
        return reply


def _wait_seconds(caller: Caller, wait: str | None) -> float:
    return caller.default_wait if wait is None else seconds(wait, "wait")


def _require_small(name: str, value: Json, limit: int) -> None:
    require_portable(value, name)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    limits.require_within(name, len(text.encode()), limit, "Put the data in a file, and pass its path.")

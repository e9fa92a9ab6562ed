"""The agent step: it talks to a provider, and repairs and retries until the output fits the schema.

A *repair* sends invalid output back to the same conversation to be corrected. A *retry* starts a new conversation after
a failed attempt. Waiting out a provider's outage is neither: see `backoff.py`.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Generic, NamedTuple, TypeVar

from weft_engine.errors import (
    HaltError,
    InvalidValueError,
    StepError,
    TransientError,
    UsageError,
    UsageLimitError,
)
from weft_engine.jobs.protocol import no_result_within
from weft_engine.jobs.specs import AgentJob, WorktreeSpec
from weft_engine.journal.memos import AgentMemo
from weft_engine.journal.records import NO_USAGE, Record
from weft_engine.providers.host import HOST
from weft_engine.providers.outputs import looks_like_placeholder, unwrap
from weft_engine.providers.protocol import AgentRequest, ConversationLost
from weft_engine.providers.routing import Route
from weft_engine.replay.lanes import Share
from weft_engine.replay.step import LiveStep, Step
from weft_engine.steps.agents.backoff import Backoff
from weft_engine.steps.agents.follow_up import FollowUp
from weft_engine.steps.agents.observer import StepObserver
from weft_engine.steps.agents.opening import opening_of, require_support
from weft_engine.steps.agents.provider_limits import OverageRequest, Vendor, Vendors, note_held, queue_for
from weft_engine.steps.agents.steering import Messenger, Paused
from weft_engine.steps.agents.tool_use import ToolUse, result_from
from weft_engine.steps.budget import BudgetRequest, BudgetTracker, CeilingReached
from weft_engine.steps.dispatch import Dispatcher, origin_of
from weft_engine.util.disk import disk_fault, fault_named_in
from weft_engine.util.json_data import Json, printable, require_portable
from weft_engine.util.schemas import Schema
from weft_engine.values.controls import Control
from weft_engine.values.results import AgentResult

T = TypeVar("T")

_CONTINUE = "You were interrupted. Go on from where you were, and give your result. The task again:\n\n{}"
_REPAIR = "Your result was not accepted. {}\nGive the whole result again, corrected."
_SHRUNK = "It is far shorter than an earlier result that was not accepted, and may be a placeholder."
_CHALLENGE = f"Your result fits the schema. {_SHRUNK}\nGive your whole, real result. If that was it, give it again."
_FINALIZE = "You are out of turns. Give your result now, from what you have found, and use no other tool."
_RESTARTED = "\n\nAn earlier attempt at this was stopped. Any changes that it made are still there: check them first."
# A scripted agent costs nothing to stop, so a pause hardly waits for it.
_SCRIPTED_GRACE = 2.0
_TIMEOUT = 20 * 60.0
_LONGEST_BACKOFF = 30.0


@dataclass(frozen=True)
class RetryPolicy:
    """The limits on an agent's attempts. None of them is part of the step's identity.

    `finalize` says to ask for a result, instead of failing, when the agent has used up its turns.
    """

    timeout: float | None
    retries: int
    repairs: int
    finalize: bool


@dataclass(frozen=True)
class Placement:
    """Describes the worktree that an agent runs in.

    `on` holds the ids of the patches to apply first. `scope` holds the globs that it may write, and is `None` for a
    reader. With `strict`, a patch that goes outside them is quarantined. A `resolving` agent starts with conflict
    markers in the files, and must leave none. `base` holds the ids of patches that go below `on`, and that a writer's
    own patch leaves out.
    """

    on: tuple[str, ...]
    scope: tuple[str, ...] | None = None
    strict: bool = False
    resolving: bool = False
    base: tuple[str, ...] = ()


class _FellBack(HaltError):
    """Raised to switch to the usual provider, when the one that `other` picked refuses the account before
    any charge.
    """


class AgentTask(NamedTuple, Generic[T]):
    """What an `AgentStep` is made from: its request, result schema and provider, and the run's shared services."""

    # Builds the request. It is a function because a replayed step never needs it.
    request: Callable[[], AgentRequest]
    schema: Schema[T]
    route: Route
    retry_policy: RetryPolicy
    budget_tracker: BudgetTracker
    # Its lane's share of the spending of the enclosing fan-out.
    share: Share | None
    vendors: Vendors
    jobs: Dispatcher


class AgentStep(Step[AgentResult[T]]):
    """Runs an agent in the user's own tree, which it can only read. `IsolatedAgentStep` adds a worktree."""

    kind = "agent"
    heavy = True
    reusable_by_key = True
    needs = "files"
    schema: Schema[T]
    # An extra validation of new output, after the schema. Output that it rejects is repaired.
    vet: Callable[[LiveStep, T], Awaitable[None]] | None = None
    # Set if it goes on from an earlier step's conversation, and if it names tools.
    follow_up: FollowUp | None = None
    tool_use: ToolUse | None = None
    # The record that its result came from.
    decoded: Record
    _vendor: Vendor
    # Passes messages to the latest conversation.
    _messenger: Messenger | None = None
    _backoff: Backoff

    def __init__(self, task: AgentTask[T]) -> None:
        self.schema = task.schema
        self._make_request = task.request
        self._route = task.route
        self.starts_agent = task.route.name != HOST
        self._retry_policy = task.retry_policy
        self._budget_tracker = task.budget_tracker
        self._share = task.share
        self._vendors = task.vendors
        self._jobs = task.jobs
        self._ran = False
        self._accepted: tuple[Json, T] | None = None

    @cached_property
    def request(self) -> AgentRequest:
        return self._make_request()

    def check(self) -> None:
        require_support(self._route, self.request)
        if self.tool_use:
            self.tool_use.check(self._route, self.request)
        self._route.provider.check(self.request)

    def assume_done(self, output: str) -> Json:
        return result_from(output, self.schema)

    def accept(self, control: Control) -> None:
        if control.text and self._route.name == HOST:
            raise UsageError("The calling assistant is this step's agent.", "Say it in that chat instead.")

    def steered(self) -> None:
        if self._messenger:
            self._messenger.collect()

    def must_go_on(self) -> bool:
        acting = self.tool_use is not None and self.tool_use.acting  # a call may be under way
        # However long it has been silent, a request may be in flight. It stops by itself before the next one.
        conversing = self._messenger is not None and not self._route.provider.scripted
        return acting or conversing or not self._can_stop

    def start_afresh(self, live: LiveStep) -> None:
        live.save_now(AgentMemo(session=None, asked_in_attempt=None, may_have_acted=[]))
        note_held(live, True)  # it has given up its slot, and queues for another

    @property
    def pause_grace(self) -> float:  # type: ignore[override]
        return _SCRIPTED_GRACE if self._route.provider.scripted else super().pause_grace

    @property
    def _can_stop(self) -> bool:
        """Whether it could be stopped half-way and go on later, without being paid for again."""
        return self.repeatable and "session_resume" in self._route.provider.capabilities

    async def run(self, live: LiveStep) -> Json:
        self._ran = True
        await self._prepare(live)
        while True:
            backoff = self._backoff
            while wait := self._held_back(live):
                note_held(live, True)
                await wait()
            # It keeps its place while it backs off, or the next lanes would run into the same failure.
            place = self._vendor.throttle.place(
                partial(queue_for, live), first=bool(backoff.failures), at_once=backoff.keeps_place
            )
            async with place as queued:
                if queued and self._held_back(live):
                    continue
                note_held(live, False)
                backoff.begin()
                try:
                    raw = await self.attempt(live)
                except _FellBack:
                    await self._prepare(live)
                except (CeilingReached, Paused):
                    pass  # the session goes on once there is more to spend, or after the resume
                except UsageLimitError as error:
                    backoff.limited(error)
                except TransientError as error:
                    if disk_fault(error):
                        raise
                    await backoff.recover(error)
                except StepError as error:
                    await self._start_over(live, error)
                else:
                    self._vendor.answered()
                    # Both refer back to this step. Without them, it is freed as soon as its result is delivered.
                    self._messenger = None
                    del self._backoff
                    return raw

    async def _start_over(self, live: LiveStep, error: StepError) -> None:
        """Prepare a retry in a new conversation. Raise `error` if it cannot be retried, or no retries are left."""
        retried = live.record.agent.retried
        if (
            live.ended
            or error.code in ("budget", "denied")
            or disk_fault(error)
            or retried >= self._retry_policy.retries
        ):
            raise error
        if error.code != "invalid_output":  # An attempt with invalid output has been recorded already.
            live.attempted(error.message)
        live.save_now(AgentMemo(retried=retried + 1, session=None))
        await live.pause(min(0.25 * 2**retried, _LONGEST_BACKOFF))

    async def _prepare(self, live: LiveStep) -> None:
        if live.record.agent.fell_back and (fallback := self._route.fallback):
            options = self.content.get("provider_options", {}).get(fallback.name, {})
            self._route = fallback
            self.request = replace(self.request, model=fallback.model, effort=fallback.effort, options=options)
            self.check()
            live.save_at_end(AgentMemo(unpriced=False))
        route, memo = self._route, live.record.agent
        self._vendor = self._vendors.on_workers(route.name) if self.worker else self._vendors[route.name]
        self._backoff = Backoff(live, self._vendor)
        if route.missing:
            await live.block(
                f"This run began with {', '.join(route.missing)} set, and was woken without. "
                "Resume it from a session that has the same login."
            )
        if not route.provider.priced(self.request):
            if self._budget_tracker.needs_prices(live.call.scope):
                raise UsageError(
                    f"The price of {self.request.model or 'the default model'} on {route.name} is not known, "
                    "so a budget in dollars could not be kept.",
                    f"Set providers.{route.name}.prices in your config, or start with a budget in tokens alone.",
                )
            live.save_at_end(AgentMemo(unpriced=True))
        if memo.session and memo.provider != route.name:  # that conversation is another vendor's
            live.save_now(AgentMemo(session=None))
        live.save_at_end(AgentMemo(provider=route.name))
        if route.provider.scripted:
            live.save_at_end(AgentMemo(scripted=True))
        if route.same_vendor:
            live.save_at_end(AgentMemo(same_vendor=True))

    def _held_back(self, live: LiveStep) -> Callable[[], Awaitable[None]] | None:
        """Return a function that waits out whatever blocks this agent: a pause, its provider, the plan or the budget.

        Return `None` if it may start now.
        """
        if self._route.name == HOST or live.kept():
            return None
        if live.journal.state.paused_by:
            return live.unpaused
        self._vendor.follow_other_runs(live)
        budget_tracker, until = self._budget_tracker, max(self._vendor.held_until, self._backoff.until)
        if until and until > live.journal.clock.now():
            return partial(live.sleep_until, until)
        if self._vendor.unapproved_overage():
            return partial(live.join, OverageRequest.kind)
        if budget_tracker.empty or (
            self._share and live.record.usage is NO_USAGE and budget_tracker.shortfall(self._share.fans())
        ):
            return partial(live.join, BudgetRequest.kind)
        return None

    def decode(self, raw: Json, record: Record) -> AgentResult[T]:
        if self._share and not self._ran and record.usage is not NO_USAGE:
            self._share.add(record.usage)
        accepted, self.decoded = self._accepted, record
        value = accepted[1] if accepted and accepted[0] is raw else self.schema.reparse(raw, "output")
        name = record.key or f"{record.label or self.kind}#{record.id}"
        return AgentResult(value, record.usage, [], len(record.attempts) + 1, record.agent.session, name)

    async def attempt(self, live: LiveStep) -> Json:
        """Make one attempt, and return its output as JSON."""
        return await self.converse(live, self.request, live.finish)

    async def converse(
        self, live: LiveStep, request: AgentRequest, keep: Callable[[Json], None], worktree: WorktreeSpec | None = None
    ) -> Json:
        """Hold one conversation with the provider, and return its validated output.

        `keep` records the output. Since that has been paid for, it is called before the vendor's process is closed.
        """
        if kept := live.kept():
            return kept[0]
        observer = StepObserver(live, self._budget_tracker, self._share, self._backoff, self._retry_policy.timeout)
        observer.stops_for_pause = self._can_stop
        if self._route.name != HOST and not (self.worker and live.record.remote.job):
            observer.checkpoint()
        if not self._route.provider.scripted:
            if change := self._route.account_change():
                observer.caveat(change)
            request = replace(request, session=live.record.agent.session, hidden=tuple(live.journal.secrets.names))
        opening, history = await opening_of(live, self._route, request, self.follow_up, observer)
        if self.tool_use:
            await self.tool_use.begin(live, self._route, opening, self.schema)
            if kept := live.kept():
                return kept[0]
        whole = replace(opening, prompt=history + opening.prompt) if history else opening
        job = AgentJob(origin_of(live), self._route.name, whole, worktree)
        try:
            return await self._run_job(live, job, observer, opening.prompt, keep)
        except ConversationLost as error:
            assert self.follow_up is not None
            self.follow_up.lost(live, error.message)
            live.save_now(AgentMemo(session=None, may_have_acted=[]))
            return await self.converse(live, request, keep, worktree)

    async def _run_job(
        self, live: LiveStep, job: AgentJob, observer: StepObserver, task: str, keep: Callable[[Json], None]
    ) -> Json:
        """Run the agent until its output is valid. `task` is the part of its prompt to repeat if it is continued."""
        # The calling assistant costs the run nothing. Like a person, it gets a deadline on its request and no timeout.
        timeout = None
        if self._route.name != HOST:
            timeout = _TIMEOUT if self._retry_policy.timeout is None else self._retry_policy.timeout
        given: list[Json] = []
        executor = self._jobs.executor_for(live, self.worker, live.record.agent.on)
        try:
            async with (
                asyncio.timeout(None if self.worker else timeout) as limit,  # time in a queue does not count
                executor.open(replace(job, timeout=timeout) if self.worker else job, observer) as session,
                self._vendor.one_first(observer.checkpoint),
            ):
                first = _CONTINUE.format(task) if session.continued else job.request.prompt
                if live.record.restarted and job.request.write is not None and not session.continued:
                    first += _RESTARTED
                self._messenger = observer.messenger = Messenger(live, session)
                raw = await self._turns(live, self._messenger, observer, first)
                observer.messenger = None
                keep(raw)
                given.append(raw)
                return raw
        except Exception as error:
            if given and isinstance(error, OSError | StepError | TransientError):
                return given[0]  # only the closing went wrong, which is no reason to pay again
            if self.tool_use:
                self.tool_use.stopped(live, error, observer.called)
            unusable = type(error) is HaltError or self._vendor.never_reached(error)
            if unusable and isinstance(error, HaltError) and self._route.fallback and not live.record.usage.tokens:
                live.save_now(AgentMemo(fell_back=printable(live.journal.secrets.scrub(error.message)), session=None))
                raise _FellBack(error.message) from None
            if fault := _disk_fault_in(error):
                raise error from fault
            if not (isinstance(error, TimeoutError) and limit.expired()):
                raise
            raise no_result_within(timeout or 0) from None

    async def _turns(self, live: LiveStep, messenger: Messenger, observer: StepObserver, message: str) -> Json:
        repairs, may_finalize = self._retry_policy.repairs, self._retry_policy.finalize
        while True:
            turn = await messenger.turn(message)
            if turn.out_of_turns:
                if not may_finalize:
                    raise StepError(
                        f"The agent used its {self.request.max_turns} turns without a result.",
                        "Raise max_turns=, or give it less to do. Then resume.",
                        code="max_turns",
                    )
                may_finalize, message = False, _FINALIZE
            else:
                try:
                    if turn.problem:
                        raise InvalidValueError(turn.problem)
                    raw = self.schema.unbox(unwrap(turn.output, self.schema.object_schema))
                    with live.judging(raw):
                        self._accepted = raw, self.schema.parse(raw, "output", exact=True)
                        if self.vet:
                            await self.vet(live, self._accepted[1])
                    if not (messenger.afterthought or self._challenges(live, observer, raw)):
                        return raw
                    message = messenger.afterthought or _CHALLENGE
                except InvalidValueError as error:
                    live.attempted(error.message, value=_storable(turn.output))
                    if not repairs:
                        raise StepError(
                            f"The agent's output does not fit the schema: {error.message}",
                            "Make the prompt or the schema clearer, or raise repair=. Then resume.",
                            code="invalid_output",
                        ) from None
                    repairs, message = repairs - 1, _REPAIR.format(error.message)
            observer.checkpoint()

    def _challenges(self, live: LiveStep, observer: StepObserver, raw: Json) -> bool:
        """Return True to ask again for a valid result that may be a placeholder.

        This happens once, and is not a repair.
        """
        attempts = live.record.attempts
        rejected = (live.journal.load(attempt.get("value")) for attempt in attempts)
        if not attempts or not looks_like_placeholder(raw, rejected, self.schema.json_schema):
            return False
        if any(attempt["problem"] == _SHRUNK for attempt in attempts):
            observer.caveat(f"The result of {live.journal.state.name_of(live.record)} is in doubt. {_SHRUNK}")
            return False
        live.attempted(_SHRUNK, value=raw)
        return True


def _disk_fault_in(error: Exception) -> OSError | None:
    """Return the disk fault that a vendor's program reported, since it may be the first to meet a full disk."""
    if (isinstance(error, StepError) and error.code == "failed") or (
        isinstance(error, TransientError) and error.cause == "stopped"
    ):
        return fault_named_in(error.message)
    return None


def _storable(output: Json) -> Json:
    try:
        require_portable(output, "output")
    except InvalidValueError:
        return printable(repr(output))
    return output

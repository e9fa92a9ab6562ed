"""The state that a run's agents share for each provider: concurrency, usage limits and the subscription's allowance.

*Overage* is usage beyond a subscription's allowance that the vendor bills, instead of refusing it.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import asdict

from weft_engine.config.settings import Config
from weft_engine.errors import TransientError
from weft_engine.jobs.admission import Admission, ProviderLimit, Throttle
from weft_engine.jobs.machine import PlanReport, SharedLimit, UsageLimit
from weft_engine.journal.events import ProviderLimited
from weft_engine.journal.memos import AgentMemo, OverageMemo
from weft_engine.journal.records import NO_USAGE
from weft_engine.journal.writer import Journal
from weft_engine.providers.credentials import Billing
from weft_engine.replay.internal_steps import InternalStep
from weft_engine.replay.step import LiveStep
from weft_engine.steps.budget import CeilingReached
from weft_engine.steps.human import Approval, Terms, question_for
from weft_engine.util.durations import format_time
from weft_engine.util.json_data import Json, printable
from weft_engine.util.schemas import schema_of
from weft_engine.values.budgets import PlanUsage, PlanWindow

_HOST_WORKTREES = 32
# Usage is reported after each request, so the question has to come a little before the plan is used up.
_NEARLY_ALL = 0.98
# Agents start together if the plan had this much left, at most this many seconds ago. Otherwise one goes first.
_AMPLE, _RECENT = 0.2, 300.0
# The most seconds that the others wait for that one's first reply, and from then on for its report of the plan.
_FIRST_REPLY_SECONDS, _REPORT_LAG = 60.0, 3.0


class Vendor:
    """Tracks one provider's limits and health during one execution."""

    def __init__(
        self,
        name: str,
        journal: Journal,
        config: Config,
        throttle: ProviderLimit,
        shared: SharedLimit | None,
        *,
        subscribed: bool,
    ) -> None:
        self.name = name
        self.throttle = throttle
        # How many requests it has answered in this execution.
        self.answers = 0
        self._journal = journal
        self._state = journal.state
        self._share = config.plan_share
        self._share_resets_at = 0.0
        self._shared = shared
        # Whether it tries the provider although another run has met its limit.
        self._defying = False
        self._subscribed = subscribed
        # Whether the vendor has reported the plan in this execution.
        self._heard = False
        # The latest report of the plan that this execution has had, from the vendor or from another run.
        self._report: PlanReport | None = None
        # While one agent goes first to learn where the plan stands, the event that the others wait for.
        self._first_reply: asyncio.Event | None = None

    @property
    def held_until(self) -> float:
        """The time before which no agent starts on this provider."""
        return self._state.limited.get(self.name, 0.0)

    def never_reached(self, error: Exception) -> bool:
        """Return True if `error` is a failure to connect, and this run has never had a reply from the provider."""
        if self.answers or not (isinstance(error, TransientError) and error.cause == "unreachable"):
            return False
        agents = self._state.of_kind("agent")
        return not any(record.agent.provider == self.name and record.usage is not NO_USAGE for record in agents)

    def answered(self) -> None:
        """Note that a request has succeeded, so that more agents may run at once again."""
        self.answers += 1
        if self._first_reply:  # in case the vendor reports no plan
            asyncio.get_running_loop().call_later(_REPORT_LAG, self._let_others_go)
        self.throttle.widen()
        if self._defying and self._shared:
            self._defying = False
            self._shared.lift()

    def limited(self, until: float, text: str) -> None:
        """Hold this run's agents for a usage limit, and those of the other runs on the same account."""
        self.hold(until, text)
        self._defying = False
        if self._shared:
            self._shared.publish(UsageLimit(self._journal.clock.now(), until, self._journal.secrets.scrub(text)))

    def follow_other_runs(self, live: LiveStep) -> None:
        """Take over what another run has met: a usage limit, or a plan beyond which requests are billed.

        A resume tries again in spite of a limit, since the plan may have changed.
        """
        report = self._subscribed and self._shared and self._shared.read_plan()
        if report and (not self._report or report.heard_at > self._report.heard_at):
            self._report = report
            if self._at_overage(report.plan):
                self._save_plan(live, report.plan)
        limit = self._shared and self._shared.read()
        if limit and limit.until > self._journal.clock.now():
            self._defying = limit.since < self._state.resumed_at
            if not self._defying:
                self.hold(limit.until, limit.text)

    def hold(self, until: float, text: str, why: str | None = None) -> None:
        """Start no agent before `until`.

        `text` is the vendor's message. `why` tells the user of a cause other than a limit.
        """
        if until > self.held_until:
            event = ProviderLimited(type="provider.limited", provider=self.name, until=until, text=printable(text))
            if why:
                event["why"] = printable(why)
            self._journal.append(event)

    def hear(self, live: LiveStep, plan: PlanUsage) -> None:
        """Record the subscription's reported usage, and hold agents back once `limits.plan_share` of it is used."""
        now = self._journal.clock.now()
        self._save_plan(live, plan)
        self._heard = True
        self._let_others_go()
        if not self._report or plan != self._report.plan or now - self._report.heard_at > _RECENT / 2:
            self._report = PlanReport(now, plan)
            if self._shared:
                self._shared.publish_plan(self._report)
        if self._share < 1 and not self._at_overage(plan) and (window := plan.reached(self._share, now)):
            self._share_resets_at = window.resets_at
            used = f"{window.used:.0%} of the {window.name} allowance of {self.name}'s plan is used"
            why = f"{used}, and limits.plan_share is {self._share:g}. To go on sooner, raise that and resume."
            self.hold(window.resets_at, used, why)

    def _save_plan(self, live: LiveStep, plan: PlanUsage) -> None:
        if plan != self._state.plans.get(self.name):
            live.save_now(
                AgentMemo(plans={self.name: {"windows": [asdict(w) for w in plan.windows], "overage": plan.overage}})
            )

    @asynccontextmanager
    async def one_first(self, checkpoint: Callable[[], None]) -> AsyncIterator[None]:
        """Surround an agent's turns. While a plan may be used up, only one agent sends a request, to learn if it is.

        The others wait for its reply, and `checkpoint` then stops them if so.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_REPLY_SECONDS if self._first_reply else None):
                while self._first_reply:
                    await self._first_reply.wait()
        if self._subscribed:
            checkpoint()
        mine = None
        if not self._first_reply and self._plan_in_doubt():
            mine = self._first_reply = asyncio.Event()
        try:
            yield
        finally:
            if mine is self._first_reply:
                self._let_others_go()

    def _plan_in_doubt(self) -> bool:
        if not self._subscribed or self.answers or self._heard:
            return False
        report, now = self._report, self._journal.clock.now()
        return not report or now - report.heard_at > _RECENT or bool(report.plan.reached(self._share - _AMPLE, now))

    def _let_others_go(self) -> None:
        if self._first_reply:
            self._first_reply.set()
            self._first_reply = None

    def require_plan(self) -> None:
        """Stop an agent's turn if the next request would go beyond what the run may use of the plan."""
        if self._share_resets_at > self._journal.clock.now() or self.unapproved_overage():
            raise CeilingReached(f"The run has used what it may of {self.name}'s plan.")

    def unapproved_overage(self) -> PlanWindow | None:
        """Return the plan's window in which further requests would be billed, unless someone has agreed to that."""
        if not (window := self._at_overage(self._state.plans.get(self.name))):
            return None
        asked, now = self._state.of_kind(OverageRequest.kind), self._journal.clock.now()
        agreed = any(r.overage.provider == self.name and r.overage.approved_until > now for r in asked)
        return None if agreed else window

    def _at_overage(self, plan: PlanUsage | None) -> PlanWindow | None:
        return plan.reached(_NEARLY_ALL, self._journal.clock.now()) if plan and plan.overage else None


class Vendors(dict[str, Vendor]):
    """The `Vendor` of each provider, by name. Each is created when it is first looked up."""

    def __init__(
        self,
        journal: Journal,
        config: Config,
        admission: Admission,
        shared: Callable[[str], SharedLimit | None],
        billing: Callable[[str], Billing],
    ) -> None:
        self._billing = billing
        self._shared = shared
        self._admission = admission
        self._journal = journal
        self._config = config
        most = max(_HOST_WORKTREES, config.concurrency)
        self._host_worktrees = Throttle(most, limit=most)

    def __missing__(self, name: str) -> Vendor:
        throttle, subscribed = self._admission.limit_for(name), self._billing(name).kind == "subscription"
        vendor = Vendor(name, self._journal, self._config, throttle, self._shared(name), subscribed=subscribed)
        return self.setdefault(name, vendor)

    def on_workers(self, name: str) -> Vendor:
        """Return the `Vendor` for workers' agents. Their logins are not this machine's, so other runs are not held."""
        if (key := f"{name} on workers") not in self:
            self[key] = Vendor(
                name, self._journal, self._config, self._admission.limit_for(name), None, subscribed=False
            )
        return self[key]

    def turn_for_host_worktree(self, live: LiveStep) -> AbstractAsyncContextManager[object]:
        """Limit the worktrees that wait for the calling assistant. Its steps hold no slot, so nothing else does.

        A step that has begun goes on at once, since its request must stay answerable.
        """
        return self._host_worktrees.place(live.wait_for, first=False, at_once=live.call.record is not None)


def note_held(live: LiveStep, held: bool) -> None:
    """Journal that Weft holds an agent back, or has let it go on, so that its silence is not counted against it."""
    if held != live.record.agent.held:
        live.save_now(AgentMemo(held=held, held_at=live.journal.clock.now()))


async def queue_for(live: LiveStep, turn: asyncio.Future[None]) -> None:
    """Wait for an agent's turn at a provider that is throttled."""
    note_held(live, True)
    await live.wait_for(turn)


class OverageRequest(InternalStep):
    """Asks, once for all lanes, before a subscription's vendor starts to bill. No policy can approve it."""

    kind = "overage"

    def __init__(self, vendors: Vendors, *, person_only: bool) -> None:
        self._vendors = vendors
        self._person_only = person_only

    async def run(self, live: LiveStep) -> Json:
        now = live.journal.clock.now()
        for vendor in (self._vendors[name] for name in list(live.journal.state.plans)):
            if vendor.held_until <= now and (window := vendor.unapproved_overage()):
                await self._ask(live, vendor, window, now)
                break
        return None

    async def _ask(self, live: LiveStep, vendor: Vendor, window: PlanWindow, now: float) -> None:
        action = f"Pay for usage beyond {vendor.name}'s plan until {format_time(window.resets_at)}"
        detail = (
            f"Its {window.name} allowance is used up, or nearly, and the vendor bills what comes after. The run's "
            "budget still applies. Without approval, the run waits for the reset and then goes on."
        )
        terms = Terms(self._person_only, timeout=window.resets_at - now, default={"approved": False})
        earlier = live.record.request
        question = question_for("approve", action, schema_of(Approval), terms, {"detail": detail})
        request = await live.ask(question, again=bool(earlier and earlier.question != action))
        if live.journal.load(request.answer)["approved"]:
            live.save_at_end(OverageMemo(provider=vendor.name, approved_until=window.resets_at))
        else:
            why = f"The {window.name} allowance of {vendor.name}'s plan is used up, and paying for more was declined."
            vendor.hold(window.resets_at, why, why)

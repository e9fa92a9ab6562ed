"""What every handler starts from: the service, and its hints in the words of the pages and the HTTP API."""

from __future__ import annotations

import sys
from functools import cached_property

import anyio
from starlette.requests import Request

from weft_engine.hints import Hint, Wording
from weft_engine.service.change_poller import ChangePoller
from weft_engine.service.queue import Queue
from weft_engine.service.replies import Caller, RunStanding
from weft_engine.service.run_details import RunDetails
from weft_engine.service.service import Service
from weft_engine.service.signatures import Signatures
from weft_engine.service.tasks import Backlog

_RETRY = 'tick "Retry the failures that the workflow tolerated"'

ON_A_PAGE = Wording(
    {
        Hint.TREE_SECTION: "The Steps tab",
        Hint.PATCH_SECTION: "The Changes tab",
        Hint.OUTPUT_SECTION: "The output in the Steps tab",
        Hint.LIST_RUNS: "The Runs page lists those of this repository.",
        Hint.LIST_STEPS: "The Steps tab lists the steps.",
        Hint.LIST_TASKS: "The Tasks page lists them.",
        Hint.LIST_SCHEDULES: "It may have been removed already.",
        Hint.READ_REPORT: "See its report.",
        Hint.PASS_SOURCE: "Save the code in .weft/workflows/, and give its name.",
        Hint.NAME_TIME_ZONE: 'Give the time zone by a name such as "Europe/Paris" or "UTC".',
        Hint.CONFIRM: "Confirm it with the token {token}.",
        Hint.CANCEL_LOOP: "Its code may be in an endless loop: cancelling the run stops it.",
        Hint.RERUN_GATE: 'To be asked again, resume with the key of its gate under "Run again".',
        Hint.RERUN_STEP: 'To run it again, resume with its key under "Run again".',
        Hint.RETRY_CAUGHT: f"Correct the workflow, or {_RETRY}: a plain resume replays the failure that it caught.",
        Hint.RAISE_CHILD_BUDGET: f"Raise its budget=, then resume. If the workflow caught this, {_RETRY}.",
        Hint.SETTLE_PATCHES: "Pass each writer's result to `ctx.integrate` or `ctx.discard`, then resume. "
        "The Changes tab shows them.",
        Hint.OBSERVE_TASK: "It was changed meanwhile. Look at it as it is now, and try again.",
        Hint.SCRIPT_MOCK: 'Pass provider_options={"mock": {"value": ...}}: see "mock" in docs/reference.md.',
    }
)


class Site:
    """The service objects that all requests share. A run of another repository has a site of its own, under `main`."""

    def __init__(self, service: Service, main: Site | None = None) -> None:
        self.main = main or self
        self._others: dict[Service, Site] = {}
        self.service = service
        self.places = service.places
        self.catalogue = service.catalogue
        self.queue = Queue(self.catalogue)
        self.signatures = Signatures(self.places)
        self.backlog = Backlog(self.places)
        self.stopping: anyio.Event = main.stopping if main else anyio.Event()

    @cached_property
    def poller(self) -> ChangePoller:
        """Notices changes. It is made on first use, since that reads the list of runs."""
        return ChangePoller(self.places, self.catalogue)

    def version(self, *, poll: bool) -> int:
        """A number that changes whenever something that a page shows has, in any repository."""
        sites = self.main, *map(self.main.of, self.main.service.others())
        return sum(site.poller.poll() if poll else site.poller.version for site in sites)

    def of(self, service: Service) -> Site:
        """The site for this repository's service, or for that of another."""
        if service is not self.service and service not in self._others:
            self._others[service] = Site(service, self)
        return self._others.get(service, self)

    @property
    def caller(self) -> Caller:
        """The person in the browser. A call returns at once unless it names a `wait`, and no reply is cut."""
        return Caller("person", "web", 0, sys.maxsize, wording=ON_A_PAGE, advise=next_call)

    def details(self, request: Request) -> RunDetails:
        """The run or child that the request's address names."""
        return RunDetails(self.catalogue, request.path_params["run"], wording=ON_A_PAGE)

    async def pause(self, seconds: float) -> bool:
        """Sleep, and return False if the server is stopping. A stream must then end."""
        with anyio.move_on_after(seconds):
            await self.stopping.wait()
        return not self.stopping.is_set()


def site_of(request: Request) -> Site:
    """The site that serves this request: that of the repository which has the run in its address, if any."""
    site: Site = request.app.state.site
    return site.of(site.service.holding(run)) if (run := request.path_params.get("run")) else site


def next_call(reply: RunStanding) -> str:
    """The `next` of a reply: the request to make now."""
    run = f"/api/runs/{reply['run_id']}"
    if reply["status"] == "complete":
        return f"GET {run}/report has the full record."
    if reply["pending"]:
        request_id = reply["pending"][0]["id"]
        return f'POST {run}/answer with "request_id": "{request_id}" and an "answer".'
    if reply["status"] == "running" or "wakes_at" in reply:
        return f"GET {run}/events follows it."
    return f"POST {run}/resume goes on, and keeps the finished steps."

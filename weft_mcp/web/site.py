"""What every handler starts from."""

from __future__ import annotations

import sys
from functools import cached_property

import anyio
from starlette.requests import Request

from weft_engine.reports.status import RunResult
from weft_engine.service.backlog import Backlog
from weft_engine.service.caller import Caller
from weft_engine.service.dossier import Dossier
from weft_engine.service.pulse import Pulse
from weft_engine.service.queue import Queue
from weft_engine.service.service import Service
from weft_engine.service.signatures import Signatures


class Site:
    def __init__(self, service: Service) -> None:
        self.service = service
        self.places = service.places
        self.catalogue = service.catalogue
        self.queue = Queue(self.catalogue)
        self.signatures = Signatures(self.places)
        self.backlog = Backlog(self.places)
        self.stopping = anyio.Event()

    @cached_property
    def pulse(self) -> Pulse:
        return Pulse(self.places, self.catalogue)

    @property
    def caller(self) -> Caller:
        """A call returns at once unless it names a `wait`, and no reply is cut."""
        return Caller("person", "web", 0, sys.maxsize, advise=_next_call)

    def dossier(self, request: Request) -> Dossier:
        return Dossier(self.catalogue, request.path_params["run"])

    async def rest(self, seconds: float) -> bool:
        """False once the server is stopping, which must end every stream."""
        with anyio.move_on_after(seconds):
            await self.stopping.wait()
        return not self.stopping.is_set()


def site_of(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


def _next_call(result: RunResult) -> str:
    run = f"/api/runs/{result.run_id}"
    if result.status == "complete":
        return f"GET {run}/report has the full record."
    if result.pending:
        return f'POST {run}/answer with "request_id": "{result.pending[0].id}" and an "answer".'
    if result.status == "running" or result.wakes_at:
        return f"GET {run}/events follows it."
    return f"POST {run}/resume goes on, and keeps the finished steps."

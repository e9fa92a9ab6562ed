"""What every handler starts from."""

from __future__ import annotations

import sys
from functools import cached_property

import anyio
from starlette.requests import Request

from weft_engine.service.caller import Caller
from weft_engine.service.change_poller import ChangePoller
from weft_engine.service.queue import Queue
from weft_engine.service.run_details import RunDetails
from weft_engine.service.service import Service
from weft_engine.service.signatures import Signatures
from weft_engine.service.tasks import Backlog
from weft_mcp.web.advice import ON_A_PAGE, next_call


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
    def poller(self) -> ChangePoller:
        return ChangePoller(self.places, self.catalogue)

    @property
    def caller(self) -> Caller:
        """A call returns at once unless it names a `wait`, and no reply is cut."""
        return Caller("person", "web", 0, sys.maxsize, wording=ON_A_PAGE, advise=next_call)

    def details(self, request: Request) -> RunDetails:
        return RunDetails(self.catalogue, request.path_params["run"], wording=ON_A_PAGE)

    async def rest(self, seconds: float) -> bool:
        """False once the server is stopping, which must end every stream."""
        with anyio.move_on_after(seconds):
            await self.stopping.wait()
        return not self.stopping.is_set()


def site_of(request: Request) -> Site:
    site: Site = request.app.state.site
    return site

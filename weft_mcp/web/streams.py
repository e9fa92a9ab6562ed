"""Server-sent events: one run's journal, and a notice whenever anything has changed."""

from __future__ import annotations

from collections.abc import AsyncIterator
from itertools import islice

from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from weft_engine.errors import WeftError
from weft_engine.service import change_poller
from weft_engine.service.run_details import EventFeed
from weft_engine.util.json_data import Json, printable
from weft_mcp.web.arguments import switch, whole_number
from weft_mcp.web.site import Site, site_of

_OPENING = b"retry: 1000\n\n"
_BATCH = 500
_WHILE_RUNNING = 0.1


async def events(request: Request) -> Response:
    """Stream a run's events until it stops or, with `follow`, until the client leaves."""
    site, after, follow = site_of(request), _after(request), switch(request, "follow")
    details = site.details(request)
    over = details.has_ended and after >= details.state.position
    if over and not follow and "last-event-id" in request.headers:
        return Response(status_code=204)  # which tells an EventSource not to connect again
    return StreamingResponse(_journal(site, details.events(after), follow), media_type="text/event-stream")


async def changes(request: Request) -> Response:
    """Stream a version number each time a run, a task, a schedule or the config changes."""
    return StreamingResponse(_versions(site_of(request), _after(request)), media_type="text/event-stream")


def _after(request: Request) -> int:
    if text := request.headers.get("last-event-id"):
        return whole_number("Last-Event-ID", text)
    return whole_number("after", request.query_params.get("after") or "0")


async def _journal(site: Site, feed: EventFeed, follow: bool) -> AsyncIterator[bytes]:
    yield _OPENING
    told = None
    try:
        while True:
            if (status := feed.refresh()) is None:  # the file was rewritten, so a client has to connect anew
                return
            while batch := list(islice(feed, _BATCH)):
                yield b"".join(b"id: %d\ndata: %s\n\n" % event for event in batch)
            if status == "interrupted" != told:  # which no event says
                yield _named("interrupted", {"status": status})
            told = status
            if status not in ("running", "waiting") and not follow:
                return
            if not await site.pause(_WHILE_RUNNING if status == "running" else change_poller.INTERVAL):
                return
    except WeftError as error:
        yield _named("damaged", {"error": printable(str(error))})


async def _versions(site: Site, known: int) -> AsyncIterator[bytes]:
    yield _OPENING
    while True:
        if (version := site.version(poll=True)) != known:
            yield b"id: %d\ndata: %d\n\n" % (known := version, version)
        if not await site.pause(change_poller.INTERVAL):
            return


def _named(name: str, data: Json) -> bytes:
    return b"event: %s\ndata: %s\n\n" % (name.encode(), to_json(data))

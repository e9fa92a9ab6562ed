"""The routes, and what becomes of an error."""

from __future__ import annotations

from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

from weft_engine.errors import JournalError, NotFoundError, StaleError, StepError, UsageError, WeftError
from weft_engine.util.json_data import printable
from weft_mcp.web import api, api_runs, custom_views, pages, run_pages, streams
from weft_mcp.web.rendering import FOR_EVER, STATIC, as_json
from weft_mcp.web.site import ON_A_PAGE, Site

_STATUSES = (
    (NotFoundError, 404),
    (StaleError, 412),
    (JournalError, 409),
    (UsageError, 400),
    (StepError, 400),
)


class _KeptFiles(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(FOR_EVER)
        return response


def application(site: Site) -> Starlette:
    """The app with all routes. It checks no access itself, so it must be served behind a `Guard`."""
    post = ["POST"]
    routes = [
        Route("/api/meta", api.meta),
        Route("/api/pending", api.pending),
        Route("/api/changes", streams.changes),
        Route("/api/config", api.config, methods=["GET", "PUT"]),
        Route("/api/blobs/{ref}", api.blob),
        Route("/api/workflows", api.workflows),
        Route("/api/workflows/{name}", api.workflow),
        Route("/api/workflows/{name}/stats", api.workflow_stats),
        Route("/api/tasks", api.tasks),
        Route("/api/tasks/{task}", api.task, methods=["GET", "POST", "DELETE"]),
        Route("/api/schedules", api.schedules, methods=["GET", "POST"]),
        Route("/api/schedules/{schedule}", api.unschedule, methods=["DELETE"]),
        Route("/api/runs", api_runs.runs),
        Route("/api/runs", api_runs.start, methods=post),
        Route("/api/runs/{run}", api_runs.state),
        Route("/api/runs/{run}/report", api_runs.report),
        Route("/api/runs/{run}/tree", api_runs.tree),
        Route("/api/runs/{run}/steps/{step:path}", api_runs.step),
        Route("/api/runs/{run}/pending", api_runs.pending),
        Route("/api/runs/{run}/requests/{request}", api_runs.request_state),
        Route("/api/runs/{run}/events", streams.events),
        Route("/api/runs/{run}/artifacts", api_runs.artifacts),
        Route("/api/runs/{run}/artifacts/{sha256}", api_runs.artifact),
        Route("/api/runs/{run}/patch", api_runs.patch),
        Route("/api/runs/{run}/answer", api_runs.answer, methods=post),
        Route("/api/runs/{run}/signal", api_runs.signal, methods=post),
        Route("/api/runs/{run}/control", api_runs.control, methods=post),
        Route("/api/runs/{run}/cancel", api_runs.cancel, methods=post),
        Route("/api/runs/{run}/resume", api_runs.resume, methods=post),
        Route("/", pages.queue),
        Route("/queue", pages.queue),
        Route("/runs", pages.runs),
        Route("/runs/{run}", run_pages.run),
        Route("/runs/{run}/diffs/{ref}", run_pages.more_diff),
        Route("/views/{run}/{step}", custom_views.frame),
        Route("/workflows", pages.workflows),
        Route("/workflows/{name}", pages.workflow),
        Route("/tasks", pages.tasks),
        Route("/schedules", pages.schedules),
        Route("/settings", pages.settings),
        Mount(STATIC, _KeptFiles(directory=Path(__file__).with_name("static"))),
    ]
    app = Starlette(routes=routes, exception_handlers=dict.fromkeys((WeftError, OSError, HTTPException), _explain))
    app.state.site = site
    return app


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, text = error.status_code, f"{error.detail}: {request.method} {request.url.path:.200}"
    else:
        status = next((status for kind, status in _STATUSES if isinstance(error, kind)), 500)
        text = printable(ON_A_PAGE.explain(error))
    if request.url.path.startswith("/api/"):
        fields = {"problems": error.problems} if isinstance(error, WeftError) and error.problems else {}
        return as_json({"error": text, **fields} | ({"status": "damaged"} if status == 409 else {}), status)
    return pages.problem(request, status, text)

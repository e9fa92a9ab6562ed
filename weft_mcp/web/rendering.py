"""Responses: JSON, bytes, and pages from templates."""

from __future__ import annotations

import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from hashlib import sha256
from pathlib import Path
from urllib.parse import quote, urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup
from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from weft_engine.util.durations import format_seconds, format_time
from weft_engine.util.json_data import Json, printable, shorten
from weft_engine.util.markdown import visible
from weft_engine.util.text import brief, counted, json_text
from weft_engine.values.budgets import Budget, dollars
from weft_engine.values.patches import diffstat
from weft_mcp.web import charts, markup
from weft_mcp.web.arguments import number

# The path changes at each start, so that a browser can cache the files and never uses those of an older Weft.
STATIC = f"/static/{secrets.token_hex(4)}"
FOR_EVER = {"Cache-Control": "private, max-age=31536000, immutable"}


def as_json(value: Json, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """A JSON response. Dataclasses are written as objects."""
    return Response(to_json(value), status, headers, "application/json")


def as_bytes(content: bytes) -> Response:
    """A download of content that is named by its hash. A browser never shows it as a page of this origin."""
    headers = FOR_EVER | {"Content-Disposition": "attachment"}
    return Response(content, headers=headers, media_type="application/octet-stream")


@dataclass(frozen=True)
class Pager:
    """One page of `total` items. `name` is the query parameter that has its number, counted from 1."""

    page: int
    size: int
    total: int
    name: str = "page"

    @classmethod
    def of(cls, request: Request, size: int, total: int, name: str = "page", default: int = 1) -> Pager:
        """The page that the request asks for. One past the end, as when a list has shrunk, becomes the last."""
        return cls(min(number(request, name, default, 1), cls(1, size, total).last), size, total, name)

    @property
    def last(self) -> int:
        """The number of the last page."""
        return max(1, -(-self.total // self.size))

    @property
    def items(self) -> slice:
        """The slice of the items that are on this page."""
        return slice((self.page - 1) * self.size, min(self.page * self.size, self.total))


def page(request: Request, template: str, code: int = 200, /, **context: object) -> Response:
    """Render a template as an HTML response."""

    def link(**changes: object) -> str:
        """This address, with some of its query changed. `None` takes a name out."""
        query = {name: value for name, value in (dict(request.query_params) | changes).items() if value is not None}
        return quote(request.scope["path"]) + (f"?{urlencode(query)}" if query else "")

    theme = request.cookies.get("weft_theme", "auto")
    html = _TEMPLATES.get_template(template).render(context, link=link, query=request.query_params, theme=theme)
    return HTMLResponse(printable(html), code)


def _as_text(value: object) -> object:
    """Print `None` as nothing, and spell out control characters. Every value in a template passes through here."""
    return "" if value is None else visible(value) if type(value) is str else value


def _moment(at: str | float) -> Markup:
    stamp = at if isinstance(at, str) else format_time(at)
    local = datetime.fromisoformat(stamp).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")
    return Markup('<time datetime="{}" title="{}">{}</time>').format(stamp, local, local[:16])


def _offset(seconds: float) -> str:
    """A time since a run began, exact enough to tell two ticks apart."""
    minutes, rest = divmod(round(seconds), 60)
    return f"{seconds:.2f}s" if seconds < 60 else f"{minutes // 60}:{minutes % 60:02}:{rest:02}"


def _compact(count: float) -> str:
    scale, unit = next(((s, u) for s, u in ((1e9, "B"), (1e6, "M"), (1e3, "k")) if count >= s * 0.9995), (1, ""))
    return f"{float(f'{count / scale:.3g}'):g}{unit}"


_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    auto_reload=False,
    undefined=StrictUndefined,
    finalize=_as_text,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.policies["json.dumps_kwargs"] = {}  # a schema's fields keep their order
_TEMPLATES.globals["static"] = STATIC
_TEMPLATES.filters.update(
    brief=brief,
    budget=lambda text: Budget.parse(text).shown,
    ceiling=charts.ceiling,
    code=markup.code,
    compact=_compact,
    counted=counted,
    dollars=dollars,
    day=lambda date: datetime.fromisoformat(date).strftime("%b %-d"),
    diffstat=diffstat,
    duration=format_seconds,
    json_text=json_text,
    markdown=markup.markdown,
    moment=_moment,
    offset=_offset,
    percent=lambda share: f"{share * 100:.3f}%",
    segment=lambda name: quote(name, safe=""),
    sha256=lambda text: sha256(text.encode()).hexdigest(),
    shorten=shorten,
    thousands="{:,}".format,
)

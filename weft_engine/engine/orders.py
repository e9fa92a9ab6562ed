"""What a caller can ask for, as plain data that can cross to a runner."""

from __future__ import annotations

from dataclasses import field
from typing import Literal

from weft_engine.values.frozen import frozen
from weft_engine.values.wire import Json


@frozen
class StartOrder:
    workflow: str | None = None
    source: str | None = None
    input: Json = None
    budget: str | None = None
    base_ref: str | None = None
    # The name of the MCP client that asks, whose vendor is preferred.
    client: str | None = None
    # The branch that the run is meant for, if that was settled before it starts, as a schedule's is.
    branch: str | None = None


@frozen
class ResumeOrder:
    source: str | None = None
    budget: str | None = None
    reuse: Literal["content", "key"] = "content"
    rerun: list[str] = field(default_factory=list)
    retry_failed: bool = False
    by_person: bool = True

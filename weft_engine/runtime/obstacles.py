"""What can keep an execution from acting, although its workflow asks for a step."""

from __future__ import annotations

from weft_engine.values.frozen import frozen


@frozen
class Obstacle:
    """With a `reason`, the run parks until it is resumed. With none, it waits a moment for a new execution."""

    reason: str | None = None

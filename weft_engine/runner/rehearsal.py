"""What a spare does once, so that no run has to."""

from __future__ import annotations

from pathlib import Path

import weft_engine.runner.server  # noqa: F401
from weft_engine.config.places import user_directory
from weft_engine.loading import bundle
from weft_engine.loading.loader import Package

_SAMPLE = """\
from weft_engine import Ctx, workflow

@workflow
async def sample(ctx: Ctx, names: list[str] | None = None) -> None: ...
"""


def rehearse() -> None:
    """Libraries load much of themselves only when they are first used."""
    user_directory()
    package = Package(bundle.from_text(_SAMPLE, Path()))
    package.workflow().parameters.parse({})
    package.close()

"""What a spare does once, so that no run has to."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path

from weft_engine.config.places import user_directory
from weft_engine.loading import bundle
from weft_engine.loading.loader import Package
from weft_engine.values.frozen import compile_constructors

# With all that they import, this is what a run otherwise loads on first use.
_PARTS = (
    "runner.server",
    "runner.reaper",
    "processes.families",
    "authoring.git_writes",
    "authoring.task_context",
    "steps.isolated",
    "steps.reconcile",
)
_SAMPLE = """\
from weft_engine import Ctx, workflow

@workflow
async def sample(ctx: Ctx, names: list[str] | None = None) -> None: ...
"""


def rehearse() -> None:
    """Libraries load much of themselves only when they are first used."""
    for part in _PARTS:
        import_module(f"weft_engine.{part}")
    compile_constructors()
    user_directory()
    package = Package(bundle.from_text(_SAMPLE, Path()))
    package.workflow().parameters.parse({})
    package.close()

"""Describes why a run failed, pointing at the workflow author's lines and leaving out the engine's."""

from __future__ import annotations

import asyncio
import dataclasses
import linecache
import sys
import traceback
from collections.abc import Iterator
from functools import cache
from types import FrameType

from weft_engine.errors import StepError, UsageError, WeftError
from weft_engine.hints import Hint
from weft_engine.journal.events import RunFailure
from weft_engine.util.json_data import printable, shorten

_LIBRARIES = frozenset({"weft_engine", "pydantic", "pydantic_core", *sys.stdlib_module_names})
_FRAMES_SHOWN = 12
_COMPANIONS = "_weft_companions"


@cache
def _is_library(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES


def is_authors(frame: FrameType) -> bool:
    """Return True if `frame` runs the workflow author's code, not Weft, pydantic or the standard library."""
    return not _is_library(frame.f_globals.get("__name__", ""))


def _place(frame: FrameType, line: int) -> str:
    return f"{frame.f_code.co_filename.rpartition('/')[2]}:{line}"


def calling_line(depth: int = 1) -> str | None:
    """Return the author's nearest line on the stack, as `file:line`. The search begins `depth` frames up."""
    frame: FrameType | None = sys._getframe(depth)
    while frame is not None and frame.f_code.co_name != "drain":
        if is_authors(frame):
            return _place(frame, frame.f_lineno)
        frame = frame.f_back
    return None


def with_companions(first: Exception, others: list[Exception]) -> Exception:
    """Attach `others` to `first`, and return it. If `first` ends the run, a resume retries all of their steps."""
    setattr(first, _COMPANIONS, others)
    return first


def causes(error: BaseException) -> Iterator[BaseException]:
    """Yield `error`, the members of its group, its companions and its `__cause__`, recursively.

    `__context__` is not followed, since that is an error which the workflow caught.
    """
    queue, seen = [error], set()
    for item in queue:
        if id(item) not in seen:
            seen.add(id(item))
            yield item
            queue += item.exceptions if isinstance(item, BaseExceptionGroup) else ()
            queue += getattr(item, _COMPANIONS, ())
            queue += [item.__cause__] if item.__cause__ else ()


def summary(error: BaseException) -> str:
    """Return a short description of `error` that is safe to store and is the same on every replay."""
    if isinstance(error, WeftError) and error.message:
        text = error.message
    elif isinstance(error, asyncio.CancelledError):
        text = "The workflow awaited a task that it had cancelled, and did not catch the CancelledError."
    else:
        # A workflow's module has another name at each load, and this text may become part of a prompt.
        text = "".join(traceback.format_exception_only(error)).strip().removeprefix(f"{type(error).__module__}.")
    return shorten(printable(text), 4000)


def describe(error: BaseException) -> RunFailure:
    """Build the `error` field of a failed run: the message, the step, the author's line, a hint and a traceback."""
    others = [item for item in causes(error) if not isinstance(item, BaseExceptionGroup)]
    first = others[0]
    step = next((item for item in others if isinstance(item, StepError)), None)
    frames = [
        (frame, line)
        for level in dict.fromkeys((error, first))
        for frame, line in traceback.walk_tb(level.__traceback__)
        if is_authors(frame)
    ]
    known = first if isinstance(first, WeftError) else WeftError("")
    failed = sum(isinstance(item, StepError) for item in others)
    return {
        "message": summary(first) + (f" ({failed} steps failed in all.)" if failed > 1 else ""),
        "step": (step or known).step,
        "where": known.where or (_place(*frames[-1]) if frames else None),
        "hint": printable(known.hint) if known.hint else _advice(first, step),
        "traceback": "\n".join(
            f"{_place(frame, line)} in {frame.f_code.co_name}: "
            + shorten(linecache.getline(frame.f_code.co_filename, line).strip(), 160)
            for frame, line in frames[-_FRAMES_SHOWN:]
        ),
    }


def _advice(error: BaseException, step: StepError | None) -> str:
    if step and not isinstance(error, UsageError):
        return "A resume runs the failed steps again and keeps all others."
    if isinstance(error.__context__, StepError):
        return Hint.RETRY_CAUGHT.value
    if "'coroutine' object" in summary(error):
        return "An async function was called, and never awaited. Put `await` before the call, then resume."
    return f"{_fields_instead(error)}Correct the workflow, then resume: finished steps are kept."


def _fields_instead(error: BaseException) -> str:
    """If `error` is about a field that a model or a dataclass lacks, return a sentence with those that it has."""
    kind = type(error.obj) if isinstance(error, AttributeError) else object
    names = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    public = [name for name in getattr(kind, "model_fields", names) if not name.startswith("_")]
    return f"The fields of {kind.__name__} are: {shorten(', '.join(public), 500)}. " if public else ""

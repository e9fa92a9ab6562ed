"""One question that takes workflow code to answer, put to a process of its own. It takes no lock."""

from __future__ import annotations

import asyncio
import json
import os
import signal
import sys
from collections.abc import Callable, Coroutine, Sequence
from pathlib import Path
from typing import Any, NoReturn

from weft_engine.processes.environment import for_workflow_process
from weft_engine.values.errors import UsageError, WeftError
from weft_engine.values.wire import JsonObject

_PATIENCE = 45


async def ask(what: str, argv: Sequence[str], question: JsonObject) -> JsonObject:
    """`argv` runs a module that calls `answer`. `what` names its work in errors."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *argv, stdin=pipe, stdout=pipe, stderr=pipe, env=for_workflow_process()
    )
    try:
        output, complaint = await asyncio.wait_for(process.communicate(json.dumps(question).encode()), _PATIENCE)
    except TimeoutError:
        raise UsageError(f"{what} did not end within {_PATIENCE}s.", "Look for an endless loop.") from None
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if not output:
        raise WeftError(f"{what} died: {complaint.decode(errors='replace')[-500:]}")
    reply: JsonObject = json.loads(output)
    if "refusal" in reply:
        raise UsageError(*reply["refusal"]).about(reply["problems"])
    return reply


def answer(work: Callable[[JsonObject], Coroutine[Any, Any, JsonObject]]) -> NoReturn:
    signal.alarm(_PATIENCE + 5)  # its parent may be killed while the workflow spins
    question = json.load(sys.stdin)
    with Path(os.devnull).open("w") as sys.stdout:
        try:
            reply = asyncio.run(work(question))
        except WeftError as error:
            reply = {"refusal": [error.message, error.hint], "problems": error.problems}
    with os.fdopen(1, "w") as output:
        json.dump(reply, output)
    os._exit(0)

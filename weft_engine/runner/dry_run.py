"""A dry run in a process of its own, since it executes workflow code. It takes no lock."""

from __future__ import annotations

import asyncio
import json
import os
import sys
from dataclasses import asdict
from pathlib import Path

from weft_engine.config.places import Places
from weft_engine.engine.orders import ResumeOrder
from weft_engine.processes.environment import for_workflow_process, own_module
from weft_engine.values.errors import UsageError, WeftError
from weft_engine.values.wire import JsonObject

_PATIENCE = 45


async def dry_run(places: Places, run_id: str, order: ResumeOrder) -> JsonObject:
    pipe = asyncio.subprocess.PIPE
    argv = own_module(__name__, places.root, places.home, run_id)
    process = await asyncio.create_subprocess_exec(
        *argv, stdin=pipe, stdout=pipe, stderr=pipe, env=for_workflow_process()
    )
    try:
        output, complaint = await asyncio.wait_for(process.communicate(json.dumps(asdict(order)).encode()), _PATIENCE)
    except TimeoutError:
        raise UsageError(f"The replay did not end within {_PATIENCE}s.", "Look for an endless loop.") from None
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if not output:
        raise WeftError(f"The dry run died: {complaint.decode(errors='replace')[-500:]}")
    reply: JsonObject = json.loads(output)
    if "refusal" in reply:
        raise UsageError(*reply["refusal"])
    return reply


def main(root: str, home: str, run_id: str) -> None:
    import signal

    from weft_engine.engine.launcher import Launcher
    from weft_engine.engine.preview import preview
    from weft_engine.journal.files import FileStore

    signal.alarm(_PATIENCE + 5)  # its parent may be killed while the workflow spins
    places, order = Places(Path(root), Path(home)), ResumeOrder(**json.load(sys.stdin))
    with Path(os.devnull).open("w") as sys.stdout:
        try:
            reply = asdict(asyncio.run(preview(Launcher(places), FileStore(places.runs).open(run_id), order)))
        except WeftError as error:
            reply = {"refusal": [error.message, error.hint]}
    with os.fdopen(1, "w") as output:
        json.dump(reply, output)


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)

"""How the built-in `migrate` grows with the number of files: `python -m benchmarks.migrate`.

Scripted agents migrate every file, and one file fails the tests each time, so it is found by bisection. The test
command is a real `grep` in the sandbox. The agents run in this process. A client of the real server reads both gates
and the result, as a chat would. With `--host`, that client does the agents' steps too.
"""

import argparse
import asyncio
import json
import os
import re
import sys
import time
from pathlib import Path

from benchmarks import work
from benchmarks.chat import chat_in, prepare
from benchmarks.scratch import call, conditions, reply, scratch_project
from weft_engine import Engine
from weft_engine.testing import mock

INPUT = {"task": "Use fsum for sum.", "paths": ["*.py"], "test": "! grep -l broken *.py"}
BAD = "module_7.py"
YES = {"approved": True}


def migrate(prompt, cwd):
    for name in re.findall(r"module_\d+\.py", prompt.rpartition("Your file")[2]) if "Your file" in prompt else ():
        path = Path(cwd, name)
        path.write_text(path.read_text().replace(" sum(", " broken(" if name == BAD else " fsum("))
    return {"summary": "Used fsum."}


def cpu():
    return sum(os.times()[:4])


def answer_to(request):
    return migrate(request["question"] + request["detail"], request["cwd"]) if request["kind"] == "agent" else YES


async def to_the_end(chat, said):
    while said["status"] in ("running", "waiting"):
        if answers := {request["id"]: answer_to(request) for request in said["pending"]}:
            said = await chat.call("answer", run_id=said["run_id"], answers=answers)
        else:
            said = await chat.call("wait", run_id=said["run_id"])
    work.require("The failures", len(said["failures"]), 1)


async def measure(project, files, host):
    prepare(project, files)
    async with chat_in(project, sys.executable, "claude-code") as chat:
        began, used = time.perf_counter(), cpu()
        if host:
            await to_the_end(chat, await chat.call("run", workflow="migrate", input=INPUT))
        else:
            Path.home().joinpath(".config/weft/config.json").write_text(json.dumps({"defaults": {"provider": "mock"}}))
            engine = Engine(providers={"mock": mock().on("*", lambda request: migrate(request.prompt, request.cwd))})
            run = await engine.run("migrate", INPUT)
            while run.pending:
                await chat.call("wait", run_id=run.run_id)
                landing = cpu()
                run = await engine.answer(run.run_id, run.pending[0].id, YES)
            await to_the_end(chat, await chat.call("wait", run_id=run.run_id))
        figures = {"seconds": time.perf_counter() - began, "bytes": chat.bytes, "replies": chat.calls}
        figures |= {} if host else {"cpu": cpu() - used, "landing": cpu() - landing}
    unmigrated = [path.name for path in project.glob("*.py") if "fsum(" not in path.read_text()]
    work.require("The files that were not migrated", unmigrated, [BAD])
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--files", type=int, nargs="+", default=[50, 500])
    parser.add_argument("--host", action="store_true")
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    asked = parser.parse_args()
    if asked.measure:
        reply(**asyncio.run(measure(Path.cwd(), asked.files[0], asked.host)))
    for size in asked.files:
        with scratch_project() as project:
            got = call(project, "benchmarks.migrate", "--measure", "--files", size, *["--host"] * asked.host)
        spent = "" if asked.host else f", CPU {got['cpu']:.1f} s, of which the landing {got['landing']:.1f} s"
        print(f"{size:5,} files: {got['seconds']:6.1f} s{spent}, {got['bytes']:,} bytes in {got['replies']} replies")
    print(conditions(1))

"""The order of writes and syncs as the kernel sees it. Killing a process cannot show a sync that is missing."""

import re
import shutil

import psutil
import pytest

from tests.support.project import source
from tests.support.waits import until

pytestmark = pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")

WORKFLOW = """
await ask(ctx, "Large", **say("x" * 50_000))
await ctx.exec(["echo", "the-effect"])
await ctx.human.approve("Go on", timeout="1h")
await ctx.exec(["echo", "the-second-effect"])
return "the-output"
"""


def calls_in(trace):
    """A sync counts from when it returns, and all else from when it begins."""
    begun = {}
    for pid, call in (line.split(None, 1) for line in trace.splitlines()):
        if call.startswith("fdatasync") and "<unfinished" in call:
            begun[pid] = call
        else:
            yield begun.pop(pid) if call.startswith("<... fdatasync") else call


def test_nothing_leaves_a_runner_or_a_server_before_what_it_depends_on_is_on_disk(project, tmp_path):
    trace = tmp_path / "trace"
    watch = "trace=write,sendto,fdatasync,execve,/^rename"
    chat = project.connect(under=["strace", "-f", "-qq", "-y", "-s", "600", "--seccomp-bpf", "-e", watch, "-o", trace])
    done = chat.answer(chat.run(source(WORKFLOW)), {"approved": True})
    until(lambda: not project.has_runner(done))
    psutil.Process(chat.server.pid).children()[0].kill()
    chat.server.wait(30)
    calls = list(calls_in(trace.read_text()))

    def in_order(*patterns):
        """The last of them first happens only after the others have, one after another."""
        last = next(number for number, call in enumerate(calls) if re.search(patterns[-1], call))
        earlier = iter(calls[:last])
        return all(any(re.search(pattern, call) for call in earlier) for pattern in patterns[:-1])

    def event(text):
        return rf"^write\(\d+<.*journal\.jsonl>.*{text}"

    def synced(path):
        return rf"^fdatasync\(\d+<.*{path}>"

    journal, run = synced(r"journal\.jsonl"), done["run_id"]
    assert in_order(synced(f"runs/{run}"), synced("runs"), event("run.created"), journal, r"^sendto.*ok\\\": true")
    assert in_order(synced(r"blobs/\.weft-\w+"), r"^rename.*blobs/", synced("blobs"), event("step.ended"))
    assert in_order(event("step.started.*the-effect"), journal, r"^execve.*the-effect")
    assert in_order(synced(r"alarms/\.weft-\w+"), r"^rename.*alarms/", synced("alarms"), event("run.waiting"))
    assert in_order(event("request.opened"), journal, r"^write\(\d+<pipe.*Go on")
    assert in_order(event("request.answered"), journal, r"^execve.*the-second-effect")
    assert in_order(event("run.ended"), journal, r"^write\(\d+<pipe.*the-output")
    acknowledged = [number for number, call in enumerate(calls) if re.search(r"^sendto.*ok\\\": true", call)][1]
    answered = next(number for number, call in enumerate(calls) if re.search(event("request.answered"), call))
    assert any(re.search(journal, call) for call in calls[answered:acknowledged])

"""Runs on workers, while workers, runners and the Temporal server are killed and the network is cut. Linux only.

    uv run python -m benchmarks.chaos --runs 3 --seconds 300

`temporal`, `minio`, `bwrap` and `socat` must be on PATH. Each worker has its own network and mount namespaces. The
agents call a scripted model, which counts what it has served. Each run also has commands that must happen once, and a
patch that is tested and landed. An uncertain command is settled by looking at what it leaves.

At the end, every effect must have happened exactly once. A request may have been served again only if the worker that
made it was lost, and the journal must count every other request exactly once.
"""

import argparse
import json
import os
import random
import re
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

from benchmarks.work import require
from tests.support.chat import Refused
from tests.support.farm import S3, S3_KEYS, Temporal, Worker, entry
from tests.support.isolation import isolate
from tests.support.openai_api import TOKENS, OpenAIStandIn, output
from tests.support.project import Project, source

WORKERS = 3
SOURCE = source(
    """
    for i in range(2):
        asked = lambda n: ask(ctx, f"<{name}/{i}{n}>", key=f"{i}{n}", provider="model")
        assert ctx.all(await ctx.parallel(range(2), asked)) == [f"{name}/{i}{n}" for n in range(2)]
        await ctx.bash(f"sleep 0.5; echo {name}-{i} >> {ledger}; sleep 0.5", key=f"effect{i}")
    script = say("ok", files={f"made/{name}": name}, delay="1s")
    fix = await ctx.agent.detailed("write", schema=str, write=["made/**"], **script)
    assert await ctx.check("made", exec=["test", "-e", f"made/{name}"], on=fix)
    await ctx.integrate([fix])
    return name
    """,
    "name: str, ledger: str",
)


class Chaos:
    def __init__(self, project, server, workers, ledger, seconds):
        self.project, self.server, self.workers, self.ledger = project, server, workers, ledger
        self.chat, self.deadline = project.connect(), time.monotonic() + seconds
        self.counts, self.served, self.open, self.finished = Counter(), Counter(), {}, {}

    def answer(self, request):
        asked = re.findall(r"<([\d.]+/\d+)>", request.text)[-1]
        self.served[asked] += 1
        time.sleep(1)
        return output(value=asked)

    def disturb(self, seed):
        dice = random.Random(seed)
        while time.monotonic() < self.deadline:
            time.sleep(dice.expovariate(1 / 4))
            worker, outage = dice.choice(self.workers), dice.uniform(0, 10)
            harm = dice.choices(["runners killed", "workers killed", "workers cut off", "servers killed"], [4, 2, 2, 1])
            match harm[0]:
                case "runners killed":
                    with suppress(IndexError, OSError, ValueError, KeyError):  # it has just ended
                        if self.project.has_runner(reply := dice.choice(list(self.open.values()))):
                            os.kill(self.project.runner_pid(reply), 9)
                            self.counts.update(harm)
                    continue
                case "workers killed":
                    worker.kill()
                    worker.start()
                case "workers cut off":
                    worker.cut()
                    threading.Timer(outage, worker.mend).start()
                case _:
                    self.server.kill()
                    time.sleep(outage)
                    self.server.start()
            self.counts.update(harm)

    def drive(self, lane):
        for name in (f"{lane}.{number}" for number in range(10**6)):
            if time.monotonic() > self.deadline:
                return
            given = {"name": name, "ledger": str(self.ledger)}
            reply = self.open[lane] = self.chat.run(SOURCE, input=given, worker="farm", wait="0s")
            while reply["status"] != "complete":
                try:
                    reply = self._move(reply)
                except Refused:  # its runner was killed during the call
                    reply = self.chat.on(reply, "wait", wait="0s")
            self.finished[name] = reply

    def _move(self, reply):
        require(f"The error of {reply['run_id']}", reply.get("error"), None)
        if reply["status"] == "interrupted":
            return self.chat.on(reply, "resume")
        if not reply.get("pending"):
            return self.chat.on(reply, "wait")
        require("A request's kind", (request := reply["pending"][0])["kind"], "uncertain")
        time.sleep(2)  # a worker that is only cut off may still be at it
        effect = json.dumps(request).partition("echo ")[2].split()[0]
        action = "done" if effect in self.ledger.read_text().split() else "rerun"
        self.counts[f"uncertain commands: {action}"] += 1
        return self.chat.answer(reply, {"action": action})

    def audit(self):
        effects = Counter(f"{name}-{i}" for name in self.finished for i in range(2))
        happened = Counter(self.ledger.read_text().split())
        require("Lost and repeated effects", (effects - happened, happened - effects), (Counter(), Counter()))
        made = {path.name: path.read_text() for path in self.project.root.glob("made/*")}
        require("The landed files", made, {name: name for name in self.finished})
        for name, reply in self.finished.items():
            events = self.project.events(reply)
            for start in (e for e in events if e["type"] == "step.started" and e.get("key", "").isdigit()):
                own = [event for event in events if event.get("step") == start["n"]]
                lost = sum(event["type"] == "step.attempted" and "worker" in event["problem"] for event in own)
                charges = (event["usage"] for event in own if event["type"] == "step.charged")
                counted = sum(amount for usage in charges for kind, amount in usage.items() if kind != "usd") / TOKENS
                served = self.served[f"{name}/{start['key']}"]
                sound = 1 <= counted <= served <= 1 + lost
                require(f"Whether {name}/{start['key']} ({served=}, {counted=}, {lost=}) was paid once", sound, True)
                self.counts.update(
                    {"agents": 1, "agents whose worker was lost": lost, "requests made again": served - 1}
                )


def main(runs, seconds, seed):
    with tempfile.TemporaryDirectory(prefix="weft-chaos-") as folder, ExitStack() as stack:
        (home := Path(folder, "home")).mkdir()
        isolate(home)
        os.environ.update(S3_KEYS)
        server = stack.enter_context(Temporal(home / "temporal", forgets=False))
        settings = entry(server.port, stack.enter_context(S3(home / "s3")).port, "chaos", lost_after="8s")
        model = stack.enter_context(OpenAIStandIn())
        providers = {"model": {"base_url": f"{model.url}/v1", "model": "scripted"}}
        workers = [Worker(settings, [home], model.url, providers=providers) for _ in range(WORKERS)]
        for worker in workers:
            stack.enter_context(worker)
        project = stack.enter_context(Project(home / "project"))
        project.init()
        project.configure_user(workers={"farm": settings}, providers=providers)
        (ledger := Path(folder, "ledger")).touch()
        chaos = Chaos(project, server, workers, ledger, seconds)
        model.script(chaos.answer)
        with ThreadPoolExecutor(runs + 1) as pool:
            for task in [*(pool.submit(chaos.drive, lane) for lane in range(runs)), pool.submit(chaos.disturb, seed)]:
                task.result()
        chaos.audit()
    print(f"{len(chaos.finished)} runs completed, with no effect lost or repeated, and no finished work paid twice.")
    for name, number in sorted(chaos.counts.items()):
        print(f"  {name}: {number:g}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    main(**vars(parser.parse_args()))

"""Many runs at once, while their servers and runners are killed at random. Linux only.

    uv run python -m benchmarks.soak --runs 20 --seconds 300

Each run has scripted agents that cost money, commands that must happen once, a writer whose patch is landed, a timer
and a gate. Its driver behaves like a chat: it resumes what was interrupted, and settles an uncertain command by looking
at what the command leaves. At the end, every effect must have happened exactly once, and nothing may be left behind.
"""

import argparse
import json
import os
import random
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.work import require
from tests.support.chat import Gone, Refused
from tests.support.isolation import isolate
from tests.support.project import Project, source
from tests.support.waits import until

SERVERS = 3
ROUNDS = 3
SOURCE = source(
    f"""
    for i in range({ROUNDS}):
        paid = say("ok", usd=0.25, delay="100ms")
        await ctx.parallel(range(4), lambda n: ask(ctx, f"{{i}} {{n}}", key=f"a{{i}}{{n}}", **paid))
        await ctx.bash(f"sleep 0.1; echo {{name}}-{{i}} >> {{ledger}}; sleep 0.1", key=f"effect{{i}}")
    await ctx.integrate([await edit(ctx, "writer", {{f"made/{{name}}": name}})])
    await ctx.sleep("300ms")
    assert await ctx.human.approve("Finish")
    return name
    """,
    "name: str, ledger: str",
)


class Soak:
    def __init__(self, project, ledger, seconds):
        self.project, self.ledger, self.deadline = project, ledger, time.monotonic() + seconds
        self.chats = [project.connect() for _ in range(SERVERS)]
        self.counts, self.finished = Counter(), {}

    def kill_at_random(self, seed):
        dice = random.Random(seed)
        while time.monotonic() < self.deadline:
            time.sleep(dice.expovariate(1.0))
            number, victim = dice.randrange(SERVERS), dice.choices(["runner", "server", "spare"], [8, 1, 1])[0]
            with suppress(psutil.Error, IndexError):
                if victim == "server":
                    old, self.chats[number] = self.chats[number], self.project.connect()
                    old.server.kill()
                else:
                    dice.choice(self.processes(victim)).kill()
                self.counts[f"{victim}s killed"] += 1

    def processes(self, kind):
        """All that have this soak's scratch HOME, or its runners or its spares."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.pid != os.getpid() and process.environ().get("HOME") == os.environ["HOME"]:
                    has_run = any(file.path.endswith("/lock") for file in process.open_files())
                    if kind is None or (
                        "weft_engine.runner.main" in process.cmdline() and has_run == (kind == "runner")
                    ):
                        found.append(process)
        return found

    def drive(self, lane):
        for number in range(10**6):
            if time.monotonic() > self.deadline:
                return
            name, reply = f"{lane}.{number}", None
            while not reply or reply["status"] != "complete":
                chat = self.chats[lane % SERVERS]
                try:
                    reply = self._move(chat, name, reply)
                except (Gone, BrokenPipeError):
                    self.counts["calls cut off"] += 1
                    until(lambda chat=chat: self.chats[lane % SERVERS] is not chat)
                    reply = {"status": "unknown", "run_id": reply and reply["run_id"]}
                except Refused as refusal:
                    self.counts[f"refused: {refusal!s:.40}"] += 1
                    reply = {"status": "unknown", "run_id": reply and reply["run_id"]}
            require("A run's output", reply["output"], name)
            self.finished[name] = reply

    def _move(self, chat, name, reply):
        if reply is None:
            return chat.run(SOURCE, input={"name": name, "ledger": str(self.ledger)})
        if reply["run_id"] is None:  # the start may or may not have gone through
            time.sleep(3)
            found = [run for run in chat.call("list", status="open", limit=100)["runs"] if run["input"]["name"] == name]
            return {"status": "unknown", "run_id": found[0]["run_id"]} if found else None
        require(f"The error of {reply['run_id']}", reply.get("error"), None)
        if reply["status"] == "interrupted":
            self.counts["resumes"] += 1
            return chat.on(reply, "resume")
        if not reply.get("pending"):
            return chat.on(reply, "wait")
        if (request := reply["pending"][0])["kind"] == "approve":
            return chat.answer(reply, {"approved": True})
        require("A request's kind", request["kind"], "uncertain")
        effect = json.dumps(request).partition("echo ")[2].split()[0]
        action = "done" if effect in self.ledger.read_text().split() else "rerun"
        self.counts[f"uncertain commands: {action}"] += 1
        return chat.answer(reply, {"action": action})

    def audit(self):
        effects = Counter(f"{name}-{i}" for name in self.finished for i in range(ROUNDS))
        happened = Counter(self.ledger.read_text().split())
        require("Lost and repeated effects", (effects - happened, happened - effects), (Counter(), Counter()))
        made = {path.name: path.read_text() for path in self.project.root.glob("made/*")}
        require("The landed files", made, {name: name for name in self.finished})
        for reply in self.finished.values():
            agents = {e["n"]: e["key"] for e in self.project.events(reply, "step.started") if e["kind"] == "agent"}
            ends = [
                e for e in self.project.events(reply, "step.ended") if e["status"] == "done" and e["step"] in agents
            ]
            require("Agents begun and finished", (len(agents), len(ends)), (4 * ROUNDS + 1,) * 2)
            # Only one that was killed between its charge and its result may have been charged again.
            self.counts["dollars for unfinished turns"] += reply["spent"]["usd"] - (ROUNDS + 1)
        until(lambda: not any(map(self.project.has_runner, self.finished.values())))
        leases = [json.loads(path.read_bytes()).get("owner") for path in Path.home().rglob("[0-9]*.json")]
        require("Leased worktrees", list(filter(None, leases)), [])
        require("Pins of runs", list(self.project.root.glob(".git/weft/pins/r-*")), [])
        self.counts["worktrees in the pool"] = len(leases)
        idle = [psutil.Process(chat.server.pid) for chat in self.chats] + self.processes("spare")
        self.counts["most descriptors in a server or spare"] = most = max(process.num_fds() for process in idle)
        require("Whether descriptors have piled up", most > 16, False)
        for chat in self.chats:
            chat.server.kill()
        until(lambda: not self.processes(None))


def main(runs, seconds, seed):
    with tempfile.TemporaryDirectory(prefix="weft-soak-") as home:
        isolate(home)
        with Project(Path(home, "project")) as project:
            project.init()
            project.configure(limits={"linger": "100ms"})
            (ledger := Path(home, "ledger")).touch()
            soak = Soak(project, ledger, seconds)
            threading.Thread(target=soak.kill_at_random, args=[seed], daemon=True).start()
            with ThreadPoolExecutor(runs) as pool:
                list(pool.map(soak.drive, range(runs)))
            soak.audit()
    print(f"{len(soak.finished)} runs completed, with no effect lost or repeated, and nothing left behind.")
    for name, number in sorted(soak.counts.items()):
        print(f"  {name}: {number:g}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--seconds", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    main(**vars(parser.parse_args()))

"""What the sandbox adds to a command on a patch.

    uv run python -m benchmarks.sandbox

The executor starts `true` in one worktree, with and without the sandbox in turn. That covers all that the sandbox
costs for each command: finding the credentials and sockets to hide, making the namespaces and mounts, and ending them.
The scratch HOME has credential files, settings with a token, and package stores. The first start also tries what the
machine supports, and is shown apart.
"""

import argparse
import asyncio
import os
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from benchmarks.scratch import call, conditions, reply, scratch_project
from weft_engine.config.sandbox import Sandbox
from weft_engine.config.settings import Config
from weft_engine.git.discovery import locate
from weft_engine.git.store.snapshots import scan
from weft_engine.jobs.local import Confinement, LocalExecutor
from weft_engine.jobs.specs import CommandJob, Origin
from weft_engine.journal.memory import MemoryStore
from weft_engine.journal.writer import Journal
from weft_engine.providers.registry import Providers
from weft_engine.steps.repository import RunRepository

HOME_FILES = (
    *(".ssh/id", ".aws/credentials", ".gnupg/key", ".config/gh/hosts.yml", ".netrc", ".kube/config", ".npmrc"),
    *(".docker/config.json", ".bash_history", ".cache/a", ".npm/a", ".cargo/a", "go/a", ".local/share/a"),
)


async def measure(rounds):
    for name in HOME_FILES:
        (Path.home() / name).parent.mkdir(parents=True, exist_ok=True)
        (Path.home() / name).write_text("token=made-up\n")
    journal = Journal(MemoryStore().create())
    repository = RunRepository(locate(Path.cwd()), Config(), journal)
    executor = LocalExecutor(repository, Providers({}, {}), journal.secrets)
    worktree = repository.pool.lease(scan(repository.store).tree).path
    job, times = CommandJob(Origin("run", 1, "exec"), ("true",), 60), defaultdict(list)

    async def timed(label, within):
        start = time.perf_counter()
        assert (await executor.spawn(job, worktree, os.environ, within)).exit_code == 0
        times[label].append(time.perf_counter() - start)

    await timed("first start", Confinement(worktree, Sandbox()))
    for _ in range(rounds):
        await timed("no sandbox", None)
        await timed("command", Confinement(worktree, Sandbox()))
        await timed("install", Confinement(worktree, Sandbox(), installs=True))
    return times


def main(rounds):
    with scratch_project() as project:
        times = call(project, "benchmarks.sandbox", "--measure", "--rounds", rounds)
    for label, own in times.items():
        print(f"{label:14}{median(own) * 1e3:8.1f} ms  ({min(own) * 1e3:.0f}-{max(own) * 1e3:.0f})")
    print(f"The sandbox adds {(median(times['command']) - median(times['no sandbox'])) * 1e3:.0f} ms to a command.")
    print(conditions(rounds))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    asked = parser.parse_args()
    if asked.measure:
        reply(**asyncio.run(measure(asked.rounds)))
    main(asked.rounds)

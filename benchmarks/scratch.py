"""Processes that see nothing of the user's: no key, no config, no git settings."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

_CHECKOUT = Path(__file__).resolve().parent.parent


def environment(project):
    return {"PATH": os.environ.get("PATH", os.defpath), "HOME": str(project.parent), "PYTHONPATH": str(_CHECKOUT)}


@contextmanager
def scratch_project():
    """An empty git repository, inside a scratch HOME."""
    with tempfile.TemporaryDirectory(prefix="weft-bench-", ignore_cleanup_errors=True) as home:
        project = Path(home, "project")
        subprocess.run(["git", "init", "-q", project], env=environment(project), check=True)
        yield project


@contextmanager
def started(project, module, *arguments):
    """`module` in a new process in `project`, which is killed when the block ends."""
    argv = [sys.executable, "-m", module, *map(str, arguments)]
    with subprocess.Popen(argv, cwd=project, env=environment(project), stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def call(project, module, *arguments):
    """Run `module`, and return what it gave to `reply`."""
    with started(project, module, *arguments) as process:
        output = process.stdout.read()
        if process.wait():
            raise SystemExit(f"{module} failed.")
    return json.loads(output.splitlines()[-1])


def say(**figures):
    print(json.dumps(figures), flush=True)


def reply(**figures):
    """End a process that `call` started, without waiting for the threads that some peers leave."""
    say(**figures)
    os._exit(0)


def conditions(rounds):
    return f"Medians of {rounds} rounds on {os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}."

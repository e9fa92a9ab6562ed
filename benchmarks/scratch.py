"""Processes that see nothing of the user's: no key, no config, no git settings."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

_CHECKOUT = Path(__file__).resolve().parent.parent


def _environment(project):
    return {"PATH": os.environ.get("PATH", os.defpath), "HOME": str(project.parent), "PYTHONPATH": str(_CHECKOUT)}


@contextmanager
def scratch_project():
    """An empty git repository, inside a scratch HOME."""
    with tempfile.TemporaryDirectory(prefix="weft-bench-") as home:
        project = Path(home, "project")
        subprocess.run(["git", "init", "-q", project], env=_environment(project), check=True)
        yield project


def call(project, module, *arguments):
    """Run `module` in a new process in `project`, and return what it gave to `reply`."""
    argv = [sys.executable, "-m", module, *map(str, arguments)]
    done = subprocess.run(argv, cwd=project, env=_environment(project), stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def reply(**figures):
    """End a process that `call` started, without waiting for the threads that some peers leave."""
    print(json.dumps(figures), flush=True)
    os._exit(0)


def conditions(rounds):
    return f"Medians of {rounds} rounds on {os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}."

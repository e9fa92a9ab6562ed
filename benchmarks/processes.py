"""The cases that every engine can run, each as the processes that it takes. All give seconds, and some a peak."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, nullcontext

from benchmarks.scratch import environment, scratch_project, started


def steps_in(shape, contender, steps):
    """In a process that a one-step run has warmed."""
    with _stage(contender) as project, _role(project, contender, shape, steps) as process:
        heard = _hear(process, "end")
        return {"seconds": heard["end"] - heard["start"], "peak": heard["peak"]}


def cold(contender):
    with _stage(contender) as project:
        return _from_spawn(project, contender, "cold", 1)


def answer(contender, steps):
    """From the moment at which a second process, already started, sends the answer."""
    with _stage(contender) as project, _role(project, contender, "gated", steps) as owner:
        _hear(owner, "at_gate")
        with _role(project, contender, "send", steps) as sender:
            sent = _hear(sender, "end")
            return {"seconds": (sent["end"] or _hear(owner, "end")["end"]) - sent["start"]}


@contextmanager
def killed_at_gate(contender, steps):
    """Gives the function that times a new process as it finishes a copy of that run."""

    def resume():
        with scratch_project() as copy:
            shutil.copytree(project, copy, dirs_exist_ok=True, symlinks=True)
            os.sync()  # or the first sync of the resume would pay for the copy
            return _from_spawn(copy, contender, "finish", steps)

    with scratch_project() as project:
        with _role(project, contender, "gated", steps) as owner:
            _hear(owner, "at_gate")
        if contender == "dbos":  # its answer waits in the database
            with _role(project, contender, "send", steps) as sender:
                _hear(sender, "end")
        yield resume


def _from_spawn(project, contender, role, steps):
    start = time.monotonic()
    with _role(project, contender, role, steps) as process:
        heard = _hear(process, "end")
        return {"seconds": heard["end"] - start, "peak": heard["peak"]}


def _role(project, contender, role, steps):
    return started(project, "benchmarks.roles", contender, role, steps)


def _hear(process, field):
    for line in process.stdout:
        if line.startswith(b"{") and field in (said := json.loads(line)):
            return said
    raise SystemExit(f"{' '.join(process.args[2:])} ended before it had reported.")


@contextmanager
def _stage(contender):
    with scratch_project() as project, _temporal_server(project) if contender == "temporal" else nullcontext():
        yield project


@contextmanager
def _temporal_server(project):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (project / "address").write_text(f"127.0.0.1:{port}")
    options = f"""server start-dev --headless --ip 127.0.0.1 --port {port} --db-filename state.db --log-level never
        --sqlite-pragma journal_mode=WAL --sqlite-pragma synchronous=FULL
        --dynamic-config-value system.enableActivityEagerExecution=true
        --dynamic-config-value system.enableEagerWorkflowStart=true
        --dynamic-config-value history.transferProcessorMaxPollRPS=10000"""
    quiet = environment(project) | {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}
    with subprocess.Popen(["temporal", *options.split()], cwd=project, env=quiet, stdout=subprocess.PIPE) as server:
        try:
            next(line for line in server.stdout if b"Server:" in line)
            yield
        finally:
            server.kill()

"""Starts Weft's processes by forking one that has already imported Weft, which saves most of a second each time.

A test starts `fork_client` in Python's place. The fork runs the real entry point, with the arguments, directory,
variables and descriptors that a new process would have had, and it is killed if its client is. It has another parent,
so the tests of process trees and of imports start new interpreters, as do the chats of the real Claude Code and Codex.
"""

import atexit
import fcntl
import gc
import marshal
import os
import pkgutil
import runpy
import select
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType

from tests.support import fork_client
from weft_engine.processes import environment
from weft_engine.processes.environment import own_module

# With this variable, spares, probes and wakers are new interpreters.
NO_FORKS = "WEFT_TEST_NO_FORKS"
# Names the folder with the servers' sockets and the scripts, which all of pytest's processes share.
_FOLDER = "WEFT_TEST_FORK_SERVERS"
_PROGRAMS = {f"weft_engine.runner.{name}" for name in ("main", "probe_main", "waker", "firing")}
_STARTERS = ("weft_engine.runner.spare", "weft_engine.runner.probes", "weft_engine.schedules.alarms")
_IMPORTED = {
    "weft_mcp": ("weft_mcp", "weft_engine.service"),
    "weft_engine.runner": ("weft_engine.steps", "weft_engine.jobs", "weft_engine.reports"),
}


def python(*arguments):
    """The argv for a fork that does what Python does with these arguments: a script, `-c` or `-P -m`."""
    client = ["-I", "-S", fork_client.__file__, os.environ[_FOLDER]] if _FOLDER in os.environ else []
    return [sys.executable, *client, *map(str, arguments)]


def forked(script):
    """The path of a program that does in a fork what the installed script `weft` or `weft-mcp` does."""
    return str(Path(os.environ.get(_FOLDER) or Path(sys.executable).parent, script))


def set_up():
    """Make the servers available, and have this process use them for Weft's spares, probes and wakers."""
    if sys.platform == "linux" and _FOLDER not in os.environ:
        os.environ[_FOLDER] = folder = tempfile.mkdtemp(prefix="forks-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        for script in ("weft", "weft-mcp"):
            argv = python(Path(sys.executable).with_name(script))
            Path(folder, script).write_text(f'#!/bin/sh\nexec {shlex.join(argv)} "$@"\n')
            Path(folder, script).chmod(0o700)
        for name in fork_client.SERVERS:
            listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            listener.bind(f"{folder}/{name}")
            listener.listen()
            threading.Thread(target=_start_when_needed, args=(name, listener), daemon=True).start()
    for module in (environment, *map(import_module, _STARTERS)):
        module.own_module = _own_module


def _own_module(name, *arguments):
    argv = own_module(name, *arguments)
    return python(*argv[1:]) if name in _PROGRAMS and NO_FORKS not in os.environ else argv


def _start_when_needed(name, listener):
    """The server exits when its standard input closes, which is when this process does."""
    variables = {"HOME": "/nonexistent", _FOLDER: str(Path(listener.getsockname()).parent), **fork_client.SERVERS[name]}
    with listener:
        select.select([listener], [], [])
        server = subprocess.Popen(
            [sys.executable, "-m", __name__, name, str(listener.fileno())],
            cwd=Path(__file__).parents[2],
            env=variables,
            stdin=subprocess.PIPE,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
    server.wait()


def _import_weft(name):
    gc.disable()
    set_up()
    for package in _IMPORTED[name]:
        for module in pkgutil.walk_packages(import_module(package).__path__, f"{package}."):
            import_module(module.name)
    for module in (*_PROGRAMS, "claude_agent_sdk", "genai_prices", "jsonschema"):
        import_module(module)
    thresholds = gc.get_threshold()
    sys.modules["weft_engine.runner.main"]._warm_up()
    gc.set_threshold(*thresholds)
    gc.enable()
    del sys.path[0]


def _fork_for_each(listener):
    """Return a request and its descriptors in each child. The server itself exits here."""
    clients, forks = {}, {}  # by its client, the id of each fork whose client lives, and the reverse for all forks
    ended, wake = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(wake)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while (ready := select.select([0, ended, listener, *clients], [], [])[0][0]) != 0:
        if ready == ended:
            os.read(ended, 4096)
            while forks and (found := os.waitpid(-1, os.WNOHANG))[0]:
                with forks.pop(found[0]) as client:
                    clients.pop(client, None)
                    _tell(client, os.waitstatus_to_exitcode(found[1]))
        elif ready in clients:  # it has been killed
            os.kill(clients.pop(ready), signal.SIGKILL)
        else:
            client = listener.accept()[0]
            request, descriptors, _, _ = socket.recv_fds(client, 2**18, 32)
            if not (pid := os.fork()):
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                _close([ended, wake, *(each.detach() for each in (listener, client, *forks.values()))])
                return marshal.loads(request), descriptors
            clients[client], forks[pid] = pid, client
            _tell(client, pid)
            _close(descriptors)
    for pid in forks:
        os.kill(pid, signal.SIGKILL)
    os._exit(0)


def _tell(client, number):
    with suppress(OSError):
        client.send(b"%d" % number)


def _close(descriptors):
    for descriptor in descriptors:
        os.close(descriptor)


def _take_over(variables, umask, numbers, directory, *descriptors):
    """Become like the client, whose `descriptors` had those `numbers`."""
    os.setsid()
    os.fchdir(directory)
    os.umask(umask)
    os.environ.clear()
    os.environ.update(variables)
    moved = [fcntl.fcntl(descriptor, fcntl.F_DUPFD, max(numbers) + 1) for descriptor in descriptors]
    _close([directory, *descriptors])
    for descriptor, number in zip(moved, numbers, strict=True):
        os.dup2(descriptor, number)
    _close(moved)
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        errors, buffering = getattr(sys, name).errors, 1 if name == "stderr" else -1
        stream = os.fdopen(number, "w" if number else "r", buffering, errors=errors, newline="\n", closefd=False)
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)
    signal.signal(signal.SIGINT, signal.default_int_handler)


def _interpret(*arguments):
    """Do what Python does with these arguments, and return its exit code."""
    try:
        match arguments:
            case ["-P", "-m", module, *rest]:
                sys.argv[:] = module, *rest
                del sys.modules[module]
                runpy.run_module(module, run_name="__main__", alter_sys=True)
            case ["-c", code, *rest]:
                sys.argv[:] = "-c", *rest
                sys.path.insert(0, "")
                sys.modules["__main__"] = ModuleType("__main__")
                exec(code, vars(sys.modules["__main__"]))
            case [script, *_]:
                sys.argv[:] = arguments
                runpy.run_path(script, run_name="__main__")
    except SystemExit as ending:
        if not isinstance(ending.code, int | None):
            print(ending.code, file=sys.stderr)
            return 1
        return ending.code or 0
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


def _main(name, listener):
    code = 1

    @atexit.register  # the last to run
    def exit_without_freeing_each_object():
        with suppress(OSError, ValueError):
            sys.stdout.flush()
        os._exit(code)

    _import_weft(name)
    (arguments, *state), descriptors = _fork_for_each(socket.socket(fileno=int(listener)))
    _take_over(*state, *descriptors)
    code = _interpret(*arguments)


if __name__ == "__main__":
    import_module(__spec__.name)._main(*sys.argv[1:])

"""A scratch project, and ways to run Weft in it."""

import fcntl
import json
import os
import shutil
import signal
import subprocess
import textwrap
from contextlib import suppress
from pathlib import Path

import psutil
from platformdirs import user_config_path

from tests.support.chat import Chat
from tests.support.waits import alive, until
from weft_engine import Engine
from weft_engine.config.places import state_directory

HEADER = '''\
import asyncio
from pydantic import BaseModel
from weft_engine import *


def say(value, **cost):
    """Options for a scripted agent."""
    return {"provider": "mock", "provider_options": {"mock": {"value": value, **cost}}}


def ask(ctx, prompt, **options):
    return ctx.agent(prompt, schema=str, **options)


def edit(ctx, key, files, write=("**",), **options):
    """A scripted writer, which costs a dollar."""
    return ctx.agent.detailed(key, schema=str, key=key, write=write, **say("ok", files=files, usd=1), **options)

'''


def source(body, parameters="", before="", returns=""):
    """A workflow around `body`."""
    head = f"@workflow\nasync def main(ctx: Ctx, {parameters}){returns and f' -> {returns}'}:\n"
    return f"{HEADER}{textwrap.dedent(before)}\n{head}{textwrap.indent(textwrap.dedent(body).strip(), '    ')}\n"


def line_of(code, text):
    return next(number for number, line in enumerate(code.splitlines(), 1) if text in line)


class Project:
    def __init__(self, root):
        self.root = Path(root).resolve()
        self.root.mkdir(parents=True, exist_ok=True)
        self._chats = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for chat in self._chats:
            chat.close()
        for home in (self.root / ".git" / "weft", *state_directory().glob("projects/*")):
            for pending in ("alarms", "schedules"):
                shutil.rmtree(home / pending, ignore_errors=True)
            for lock in home.glob("runs/*/lock"):
                until(lambda lock=lock: _ended(lock))
            for record in home.glob("runs/*/environment.json"):  # so that the keeper leaves
                record.unlink()

    def init(self):
        self.git("init", "-q", "--initial-branch=main")
        self.commit({"README.md": "# A project\n"})

    def copy_of(self, other):
        """Become a copy of the project `other`, which is quicker than `init`."""
        shutil.copytree(other.root, self.root, dirs_exist_ok=True, copy_function=shutil.copy)
        self.git("update-index", "--refresh")

    def git(self, *arguments):
        done = subprocess.run(["git", *arguments], cwd=self.root, check=True, capture_output=True, text=True)
        return done.stdout.strip()

    def write(self, files):
        for name, content in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_bytes(content if isinstance(content, bytes) else content.encode())

    def read(self, name):
        return (self.root / name).read_text() if (self.root / name).exists() else None

    def commit(self, files, message="Change files"):
        self.write(files)
        self.git("add", "--", *files)
        self.git("-c", "maintenance.auto=false", "commit", "-qm", message)
        return self.git("rev-parse", "HEAD")

    def workflow(self, name, code):
        self.write({f".weft/workflows/{name}.py": code})

    def configure(self, **config):
        self.write({".weft/config.json": json.dumps(config)})

    def configure_user(self, **config):
        user_config_path("weft", ensure_exists=True).joinpath("config.json").write_text(json.dumps(config))

    def engine(self, **options):
        return Engine(self.root, **options)

    def connect(self, cwd=None, **options):
        self._chats.append(Chat(cwd or self.root, **options))
        return self._chats[-1]

    def directory(self, run):
        return self.root / ".git" / "weft" / "runs" / (run["run_id"] if isinstance(run, dict) else run.run_id)

    def events(self, run, kind=None):
        lines = (self.directory(run) / "journal.jsonl").read_bytes().split(b"\n")[:-1]
        return [event for event in map(json.loads, lines) if kind in (None, event["type"])]

    def has_runner(self, run):
        return _held(self.directory(run) / "lock")

    def runner_pid(self, run):
        return json.loads((self.directory(run) / "lock").read_text())["pid"]

    def keepers(self):
        found = []
        for process in psutil.process_iter(["cmdline"]):
            with suppress(psutil.Error):
                if "keeper_main" in str(process.info["cmdline"]) and Path(process.cwd()).is_relative_to(self.root):
                    found.append(process)
        return found

    def kill_keeper(self):
        """As a reboot would."""
        (keeper,) = until(self.keepers)
        keeper.kill()
        until(lambda: not alive(keeper.pid))

    def kill_runner(self, run):
        os.kill(self.runner_pid(run), signal.SIGKILL)
        until(lambda: not self.has_runner(run))


def _ended(lock):
    if not _held(lock):
        return True
    with suppress(ProcessLookupError, TypeError, ValueError):  # it is gone, or has not yet said who it is
        os.kill(json.loads(lock.read_text())["pid"], signal.SIGKILL)
    return False


def _held(lock):
    with lock.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False

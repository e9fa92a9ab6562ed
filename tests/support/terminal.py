"""Three ways to run `weft`: in this process, in its own, and at a terminal."""

import json
import os
import pty
import re
import select
import subprocess
import sys
import termios
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.fork_server import python
from tests.support.waits import until
from weft_mcp.cli.app import main

WEFT = str(Path(sys.executable).with_name("weft"))


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def in_process(project, monkeypatch, capsys):
    """Spares each call an interpreter's start. Runners are real processes all the same."""
    monkeypatch.chdir(project.root)

    def weft(*arguments):
        monkeypatch.setattr(sys, "argv", ["weft", *arguments])
        with pytest.raises(SystemExit) as ended:
            main()
        return Done(ended.value.code or 0, *capsys.readouterr())

    return weft


class AtTerminal:
    def __init__(self, project, *arguments):
        self._master, slave = pty.openpty()
        termios.tcsetwinsize(slave, (24, 80))
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
        environment = os.environ | {"TERM": "xterm-256color"}
        self.process = subprocess.Popen(python(WEFT, *arguments), cwd=project.root, env=environment, **streams)
        os.close(slave)
        self.raw, self._seen = b"", 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._master)

    def text(self):
        try:
            while select.select([self._master], [], [], 0)[0] and (data := os.read(self._master, 65536)):
                self.raw += data
        except OSError:  # the other end has closed
            pass
        return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", self.raw.decode(errors="replace"))

    def expect(self, wanted, then_type=None):
        until(lambda: wanted in self.text()[self._seen :])
        self._seen = self.text().index(wanted, self._seen) + len(wanted)
        if then_type is not None:
            os.write(self._master, f"{then_type}\n".encode())

    def exit_code(self):
        until(lambda: self.text() and self.process.poll() is not None)
        return self.process.returncode

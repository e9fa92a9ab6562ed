"""The `weft` command, called in this process."""

import json

import pytest

from weft_engine.errors import WeftError
from weft_mcp.cli.app import app


class Command:
    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *arguments):
        code, output = self._call(arguments)
        assert not code, output
        return output

    def json(self, *arguments):
        """Parse stdout alone. On a slow machine, stderr may have a word on what the run waits for."""
        self(*arguments, "--json")
        return json.loads(self._printed.out)

    def refusal(self, *arguments):
        code, output = self._call(arguments)
        assert code == 2, output
        return output

    def _call(self, arguments):
        try:
            code = app(list(arguments))
        except SystemExit as ending:
            code = ending.code
        except WeftError as error:
            return 2, str(error)
        self._printed = self._capsys.readouterr()
        return code, "".join(self._printed)


@pytest.fixture(name="weft")
def weft_fixture(project, capsys, monkeypatch):
    monkeypatch.chdir(project.root)
    return Command(capsys)

"""Running mypy over workflows, which are no package until they are copied into one."""

from __future__ import annotations

import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from platformdirs import user_cache_path

from weft_engine.errors import WeftError
from weft_engine.loading.bundle import Bundle, file_name
from weft_engine.processes.environment import own_module

_TIMEOUT = 300
_OPTIONS = ("--config-file=", "--check-untyped-defs", "--no-error-summary", "--no-color-output")
_ERROR = re.compile(r"^workflow_(\d+)/(.+?): error: (.*)$", re.MULTILINE)
_SKIP = "Pass --no-types to check the rest."


def find_mypy() -> list[str] | None:
    if find_spec("mypy"):
        return own_module("mypy")
    program = shutil.which("mypy")
    return [str(Path(program).absolute()), "--python-executable", sys.executable] if program else None


def type_errors(mypy: Sequence[str], bundles: Sequence[Bundle]) -> list[list[str]]:
    """Each bundle's errors, from one run of mypy."""
    with TemporaryDirectory(prefix="weft-check-") as directory:
        paths = []
        for number, bundle in enumerate(bundles):
            for module, text in ({"__init__": ""} | bundle.files).items():
                paths.append(f"workflow_{number}/{file_name(module)}")
                Path(directory, paths[-1]).parent.mkdir(parents=True, exist_ok=True)
                Path(directory, paths[-1]).write_text(text, encoding="utf-8")
        argv = [*mypy, *_OPTIONS, "--cache-dir", str(user_cache_path("weft") / "mypy"), *paths]
        try:
            done = subprocess.run(
                argv, cwd=directory, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=_TIMEOUT
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise WeftError(f"mypy did not run: {error}.", _SKIP) from None
    found = _ERROR.findall(done.stdout)
    if done.returncode and not found:
        raise WeftError(f"mypy failed: {(done.stderr or done.stdout).strip()[-500:]}", _SKIP)
    return [
        [f"{place}: {message}" for owner, place, message in found if int(owner) == number]
        for number in range(len(bundles))
    ]

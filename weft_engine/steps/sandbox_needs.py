"""Finding out by trial what a command needs beyond the sandbox: the network, some paths or some variables."""

from __future__ import annotations

import operator
import os
import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import reduce
from pathlib import Path

from weft_engine.config.places import Places, state_directory
from weft_engine.config.sandbox import Sandbox, in_home
from weft_engine.config.user_credentials import is_credential, private_paths
from weft_engine.util.variables import environ
from weft_engine.values.failures import Failures, causes_among

Trial = Callable[[Sandbox], Awaitable[bool]]
"""Runs the command with the sandbox widened by that much, and returns whether it worked."""

_PATH = re.compile(r"(?<![\w/.])/[^\s'\"`:,()]+")
_MOST_PATHS = 8


async def least_widening(sandbox: Sandbox, places: Places, output: str, works: Trial) -> Sandbox | None:
    """Return what must be added to `sandbox`, in which the command failed with `output`, or `None` if nothing helps.

    Each part of the result is needed, since agents' code will get it too.
    """
    network = [] if sandbox.network else [Sandbox(network=True)]
    if network and await works(network[0]):
        return network[0]
    withheld = sorted(name for name, value in environ.items() if is_credential(name, value))
    others = [Sandbox(write=(path,)) for path in _refused_paths(output, places) if path not in sandbox.write]
    others += [Sandbox(env=(name,)) for name in withheld if name not in sandbox.env]
    if not (others and await works(_together([*network, *others]))):
        return None
    if network and await works(_together(others)):
        network = []
    return _together([*network, *await _needed(network, others, works)])


async def _needed(given: Sequence[Sandbox], parts: Sequence[Sandbox], works: Trial) -> list[Sandbox]:
    """Bisect `parts` for those that are needed. The command works with `given` and all of them, but not with none."""
    if len(parts) == 1:
        return list(parts)
    first, second = parts[: len(parts) // 2], parts[len(parts) // 2 :]
    for half in (first, second):
        if await works(_together([*given, *half])):
            return await _needed(given, half, works)
    of_first = await _needed([*given, *second], first, works)
    return [*of_first, *await _needed([*given, *of_first], second, works)]


def _together(parts: Sequence[Sandbox]) -> Sandbox:
    return reduce(operator.or_, parts, Sandbox())


def _refused_paths(output: str, places: Places) -> list[str]:
    """The files, folders and sockets that the output complains of, without any that agents' code must never write."""
    guarded = [path.resolve() for path in (places.root, places.home, places.worktrees, state_directory())]
    guarded += private_paths()
    too_wide = [*guarded, in_home("~").resolve(), Path("/tmp").resolve(), Path("/var/tmp").resolve()]
    found = (
        str(path)
        for path in _existing(causes_among(Failures.of(output).lines.values()))
        if not any(map(path.is_relative_to, guarded)) and not any(each.is_relative_to(path) for each in too_wide)
    )
    return list(dict.fromkeys(found))[:_MOST_PATHS]


def _existing(lines: Sequence[str]) -> Iterator[Path]:
    """Each writable path in `lines`, or its folder if the command was about to create it."""
    for name in (name for line in lines for name in _PATH.findall(line)):
        path = Path(os.path.realpath(name))
        path = path if os.path.lexists(path) else path.parent
        if os.access(path, os.W_OK):
            yield path

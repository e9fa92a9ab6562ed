"""The contents that files went through, from one tree to another."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from typing import TypeAlias

from weft_engine.workspace.git import MOST_PATHSPECS, native, spell
from weft_engine.workspace.store import Store

Transitions: TypeAlias = dict[str, set[tuple[str, str]]]
"""For each path, the pairs of an old and a new content id. "" stands for no file."""

_CHANGE = re.compile(r":\d{6} \d{6} ([0-9a-f]+) ([0-9a-f]+) \w\0([^\0]+)\0")


def transitions(store: Store, trees: Iterable[tuple[str, str]], paths: Sequence[str]) -> Transitions:
    """Of `paths`, and perhaps of others, between each pair of `trees`. A tree that is gone adds nothing."""
    pairs = "".join(f"{old} {new}\n" for old, new in trees if old and old != new)
    only = [f":(literal){native(path)}" for path in paths] if len(paths) <= MOST_PATHSPECS else []
    output = store.raw().run("diff-tree", "--stdin", "-r", "-z", "--raw", "--", *only, stdin=pairs.encode())
    found: Transitions = {}
    for old, new, path in _CHANGE.findall(spell(output)):
        found.setdefault(path, set()).add((old if old.strip("0") else "", new if new.strip("0") else ""))
    return found


def reachable(steps: Collection[tuple[str, str]], start: str) -> set[str]:
    following: dict[str, list[str]] = {}
    for old, new in steps:
        following.setdefault(old, []).append(new)
    reached = [start]
    for content in reached:
        reached += following.pop(content, ())
    return set(reached)

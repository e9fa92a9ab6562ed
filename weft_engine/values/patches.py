"""Patches and checks, as workflow code sees them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from typing_extensions import TypedDict

from weft_engine.util.text import counted


@dataclass(frozen=True)
class DiffStats:
    files: int
    insertions: int
    deletions: int


@dataclass(frozen=True)
class Write:
    """What a writer may change: globs from the repository's root. `also` is for lock files and the like.

    With mode="warn" other edits are reported; with "strict" the patch is quarantined, and never lands.
    """

    paths: Sequence[str]
    also: Sequence[str] = ()
    mode: Literal["warn", "strict"] = "warn"


@dataclass(frozen=True)
class Patch:
    """A writer's changes. They are not in the user's tree until `ctx.integrate` lands them."""

    key: str
    files: list[str]
    diff: str = field(repr=False)
    stats: DiffStats
    quarantined: bool
    out_of_scope: list[str]
    ref: str = field(repr=False)

    @property
    def id(self) -> str:
        return f"{self.key}@{self.ref}"


class DiffTotals(TypedDict):
    """The size of all the patches that a request shows, taken together."""

    patches: int
    files: int
    insertions: int
    deletions: int


def diffstat(totals: DiffTotals) -> str:
    """Put the totals in words, as in "2 patches in 3 files, +10 -4"."""
    sizes = f"+{totals['insertions']:,} -{totals['deletions']:,}"
    return f"{counted(totals['patches'], 'patch')} in {counted(totals['files'], 'file')}, {sizes}"


def lines_by_file(diff: str) -> list[tuple[str, int, int]]:
    """Each file in a git diff, with how many lines it gains and loses. A renamed file is named `old => new`."""
    files = []
    for section in f"\n{diff}".split("\ndiff --git ")[1:]:
        header, _, hunks = section.partition("\n@@ ")
        both = header.partition("\n")[0]  # "a/NAME b/NAME"
        renamed = re.findall(r"^rename (?:from|to) (.*)", header, re.M)
        name = " => ".join(renamed) or both[len(both) // 2 + 1 :].replace("b/", "", 1)
        files.append((name, hunks.count("\n+"), hunks.count("\n-")))
    return files


@dataclass(frozen=True)
class Ledger:
    """The keys of patches by what became of them, and the `files` that landed.

    A patch in `conflicts` is also in `merged` if its conflict was resolved, and in `skipped` if not.
    """

    merged: list[str] = field(default_factory=list)
    conflicts: list[str] = field(default_factory=list)
    quarantined: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class CheckOutcome:
    """What a `@check` returns when it decides by itself. `details` is any JSON data."""

    status: Literal["pass", "fail"]
    summary: str = ""
    evidence: str = ""
    details: Any = None


@dataclass(frozen=True)
class CheckResult:
    """It is true when `status` is "pass". Only the disposition "executed" says that it ran here."""

    status: Literal["pass", "fail"]
    summary: str
    evidence: str
    disposition: Literal["executed", "trusted", "waived"]
    details: Any = None

    def __bool__(self) -> bool:
        return self.status == "pass"


@dataclass(frozen=True)
class SuiteResult:
    passed: bool
    results: dict[str, CheckResult]

    def __bool__(self) -> bool:
        return self.passed


@dataclass(frozen=True)
class Trust:
    """Take the pass of a completed `run`, which ran the same revision of the check on the same input."""

    run: str
    reason: str


@dataclass(frozen=True)
class Waiver:
    """Do not run the check. After `expires_at` it runs as usual."""

    reason: str
    issue: str | None = None
    expires_at: datetime | None = None

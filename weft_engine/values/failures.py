"""Reading a test command's output: what failed, whether the machine is the cause, and how two runs compare.

The command may be any runner or script, so this goes by the words that they have in common, line by line. Two lines
count as the same if they differ only in what changes from run to run, such as a folder, a port or a duration.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from weft_engine.values.patches import CheckResult

Comparison = Literal["passes", "better", "same", "unknown", "worse"]

_LONGEST_LINE = 1000
_SHOWN = 300
# Less than is shown, so that a longer path does not change which part of a line is compared.
_COMPARED = 160
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# Something that the tests need is missing or out of reach.
_CAUSE = re.compile(
    r": (command )?not found|command not found|No such file or directory|No module named|could not start"
    r"|Cannot find (module|package)|Failed to resolve|cannot open shared object"
    r"|Permission denied|Read-only file system|Operation not permitted|Address already in use"
    r"|Connection ?refused|Network is unreachable|Could ?n.t (resolve|connect)|name resolution|service not known"
    r"|\b(ENOENT|EACCES|EROFS|EPERM|EADDRINUSE|ECONNREFUSED|ENETUNREACH|ENOTFOUND|EAI_AGAIN)\b",
    re.IGNORECASE,
)
_FAILURE = re.compile(
    r"(?i:\b(fail(s|ed|ure|ing)?|error|panic(ked)?|not ok|assert(ion)?)\b)|\w(Error|Exception)\b|[✗✘✖●\u00d7]"
)
_PASS = re.compile(r"^(ok\b|[✓✔√]|(--- )?PASS\b)|\.\.\. ok$|\bPASSED\b")
# Warnings, and what npm and TAP say around the failures.
_CHATTER = re.compile(r"(?i:warn(ing)?\b)|^npm (error|ERR!)|^# Subtest:")
_FAILED = re.compile(r"\b(\d+) (?:failed|failing|failures?|errors?)\b|^\W*fail (\d+)$|\b(?:failures|errors)=(\d+)")
_PASSED = re.compile(r"\b(\d+) (?:passed|passing)\b|^\W*pass (\d+)$")
# Python's unittest counts the failures among these.
_RAN = re.compile(r"^Ran (\d+) tests? in ")
_VARYING = re.compile(
    r"[^\s'\"(]*/|0x[0-9a-f]+|\b(?=[a-f]*\d)[0-9a-f-]{8,}\b|\(?\d[\d.]* ?m?s\b\)?|\d+\.\d+|:\d+|\d{4,}|(?<=ok )\d+"
    r"|line \d+|^\d+\)|\(\d+,\d+\)|\[ *\d+%\]|\(\d+\)(?= panicked)|\s+"
)
_NO_PROGRAM = re.compile(
    r"([^\s:]+): (?:command not found|not found|No such file or directory)$|No such file or directory: '(.+)'\.$"
    r"|python[\d.]*: No module named (pytest|nose2?|tox|nox)$"
)
# What make, npm, yarn and pnpm say then. Their own exit code may be another.
_GAVE_UP = re.compile(r"(Error|code) 127\b|ELIFECYCLE")


@dataclass(frozen=True)
class Failures:
    """The failures in a test command's output, with the counts that it gives of `failed` and `passed` tests.

    `lines` has each line about a failure, by the part of it that does not vary.
    """

    lines: dict[str, str]
    failed: int
    passed: int

    @classmethod
    def of(cls, output: str) -> Failures:
        """Read the output of a test command."""
        lines: dict[str, str] = {}
        failed = passed = 0
        for line in (each.strip()[:_LONGEST_LINE] for each in without_colour(output).splitlines()):
            bad, good, ran = _FAILED.findall(line), _PASSED.findall(line), _RAN.findall(line)
            if _PASS.search(line):
                passed += 1
            elif bad or good or ran:
                failed += _total(bad)
                passed += _total(good) + _total(ran) - (_total(bad) if line.startswith("FAILED (") else 0)
            elif (_CAUSE.search(line) or _FAILURE.search(line)) and not _CHATTER.search(line):
                lines.setdefault(_VARYING.sub("", line)[:_COMPARED], line[:_SHOWN])
        return cls(lines, failed, passed)

    def beyond(self, other: Failures) -> list[str]:
        """The lines that `other` does not have."""
        return [line for name, line in self.lines.items() if name not in other.lines]


def without_colour(output: str) -> str:
    """Remove a terminal's escape sequences, which some runners print into a pipe too."""
    return _COLOUR.sub("", output)


def _total(counts: Iterable[Iterable[str]]) -> int:
    return sum(int("".join(groups)) for groups in counts)


def causes_among(lines: Iterable[str]) -> list[str]:
    """The lines which say that a program, a file or a service was missing or out of reach.

    Missing programs come first, since a build that lacks one leaves the tests lacking its files.
    """
    return sorted(filter(_CAUSE.search, lines), key=lambda line: not _NO_PROGRAM.search(line))


def notable_lines(output: str) -> list[str]:
    """The lines about failures, with the causes first."""
    lines = list(Failures.of(output).lines.values())
    return list(dict.fromkeys([*causes_among(lines), *lines]))


def cause_of(result: CheckResult, baseline: CheckResult | None = None) -> str | None:
    """The first thing that a failed check lacked and `baseline` did not, such as `sh: 1: esbuild: not found`."""
    known = Failures.of("" if baseline is None else baseline.evidence)
    found = causes_among(Failures.of(f"{result.summary}\n{result.evidence}").beyond(known))
    return found[0] if found and not result else None


def missing_program(result: CheckResult) -> str | None:
    """The line which says that the command failed for want of an installed program, if it did.

    A script of the project's own does not count, since writing it may be the task.
    """
    failures = Failures.of(f"{result.summary}\n{result.evidence}")
    for line in () if result or failures.failed or failures.passed else failures.lines.values():
        if found := _NO_PROGRAM.search(line):
            program = "".join(found.groups(""))
            unstarted = found[3] or line in result.summary or re.search(r"code 127$", result.summary)
            installed = re.search(r"^[^/]+$|^/|node_modules/|venv/", program)
            if installed and (unstarted or _GAVE_UP.search(result.evidence)):
                return line
    return None


def compare(result: CheckResult, baseline: CheckResult | None) -> Comparison:
    """Say how the tests fare with a patch, given how they fare without it.

    It is "worse" if there is any failure that the baseline lacks, and "better" if some have gone. With the "same"
    failures, other tests still pass. It is "unknown" if both fail alike and no test is seen to pass, so that the
    failure could be hiding others.
    """
    if result:
        return "passes"
    if baseline is None or result.summary != baseline.summary:
        return "worse"
    now, before = Failures.of(result.evidence), Failures.of(baseline.evidence)
    if now.beyond(before) or now.failed > before.failed or now.passed < before.passed:
        return "worse"
    if not (now.passed and now.lines):
        return "unknown"
    return "better" if before.beyond(now) or now.failed < before.failed else "same"


def difference(worktree: CheckResult, checkout: CheckResult) -> str | None:
    """Say why a run in a worktree is plainly not what the same files give in the checkout, if it is not."""
    there, here = Failures.of(worktree.evidence), Failures.of(checkout.evidence)
    if worktree:
        return None if checkout else "They pass there, and fail in your checkout."
    extra = there.beyond(here)
    alike = worktree.summary == checkout.summary
    if alike and there.passed and (there.passed, there.failed) == (here.passed, here.failed) and not here.beyond(there):
        return None
    if causes := causes_among(extra):
        return causes[0]
    if checkout:
        return f"They pass in your checkout, and fail there: {next(iter(extra), worktree.summary)}"
    unrelated = here.lines and here.lines.keys().isdisjoint(there.lines)
    if not alike or unrelated or there.failed > here.failed or there.passed < here.passed:
        return f"They fail in another way than in your checkout: {next(iter(extra), worktree.summary)}"
    return None

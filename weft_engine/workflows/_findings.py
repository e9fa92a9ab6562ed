"""What a review finds and returns, and how a finding is tied to the code that it is about."""

import re
from hashlib import sha256
from textwrap import shorten
from typing import Literal

from pydantic import BaseModel, Field

Severity = Literal["high", "medium", "low"]
SEVERITIES: tuple[Severity, ...] = ("high", "medium", "low")


class Place(BaseModel):
    file: str
    line: int = Field(ge=1)


class Finding(BaseModel):
    file: str = Field(description="The file to fix, from the repository's root. Not one that the change deletes.")
    line: int = Field(
        ge=1, description="The first line to fix, in the file as it is now. If code is missing, the nearest."
    )
    end_line: int | None = Field(default=None, description="The last line to fix. Keep the range short.")
    code: str = Field(default="", description="Those lines, copied exactly, with no line numbers or diff marks.")
    title: str = Field(default="", description="What goes wrong, in at most ten words.")
    claim: str = Field(description="One or two sentences: which input or state leads to which wrong result.")
    evidence: str = Field(description="The steps from that input to that result, each with its file:line.")
    severity: Severity = Field(
        default="medium",
        description="high: lost data, a security hole, or a failure in normal use. low: a rare case, small harm.",
    )
    category: Literal["logic", "contract", "security", "concurrency", "resources", "performance", "rules"] = Field(
        default="logic", description="contract: it breaks a caller or a format. rules: it breaks a project rule."
    )
    also: list[Place] = Field(default=[], description="Other places that this same cause breaks, or that cause it.")
    fix: str = Field(default="", description="How to fix it at its root, in a sentence.")
    replacement: str | None = Field(
        default=None, description="If replacing `code` is the whole fix: the new lines, with their indentation."
    )

    @property
    def files(self) -> list[str]:
        """Its own file, then those of its other places."""
        return list(dict.fromkeys([self.file, *(place.file for place in self.also)]))

    @property
    def where(self) -> str:
        """Its file and line, as an editor takes them."""
        return f"{self.file}:{self.line}"

    @property
    def headline(self) -> str:
        """Its title, or else the start of its claim."""
        return shorten(self.title or self.claim, 100, placeholder="…")


class Candidate(Finding):
    """`id` is a fingerprint that stays the same from one review to the next, also when the lines move."""

    id: str = ""


class Proof(BaseModel):
    """A test that fails because of a finding. `diff` adds it, and `failure` is a line of the tests' output."""

    files: list[str]
    diff: str
    failure: str


class Confirmed(Candidate):
    """It is "proved" if Weft saw the test in `proof` fail. If that was tried in vain, `not_proved` says why.

    `tried` is the test command with which it was proved, or could not be.
    """

    verification: str
    status: Literal["proved", "argued"] = "argued"
    proof: Proof | None = None
    not_proved: str | None = None
    tried: str | None = None


class NotReviewed(BaseModel):
    file: str
    reason: str


class Review(BaseModel):
    """`findings` survived refutation. `unverified` ones were found, but their refuters failed.

    `unchanged` lists those of the `reviewed` files that an earlier review has paid for. `dismissed` has the ids of
    the findings that were left out because the user dismissed them, and `resolved` those that no longer hold.
    `posted` is the link to the review on a pull request.
    """

    findings: list[Confirmed]
    unverified: list[Candidate]
    refuted: int
    reviewed: list[str]
    not_reviewed: list[NotReviewed]
    unchanged: list[str] = []
    dismissed: list[str] = []
    resolved: list[str] = []
    posted: str | None = None


def fingerprint(*parts: object) -> str:
    """A short hash of some values."""
    return sha256(repr(parts).encode()).hexdigest()[:8]


def lines_of(text: str) -> list[str]:
    """Split text into lines as git numbers them, without their line ends or a byte order mark."""
    return [line.removesuffix("\r") for line in text.removeprefix("\ufeff").removesuffix("\n").split("\n")]


def anchor(finding: Candidate, text: str | None) -> None:
    """Move a finding to where its `code` is in `text`, the content of its file, and give it an id if it has none.

    Agents miscount lines, and edits move them. If the code is not there, the replacement is dropped, since applying it
    would overwrite other lines.
    """
    lines = lines_of(text) if text else []
    quoted = [line.strip() for line in lines_of(finding.code)]
    start, end = finding.line - 1, max(finding.line, finding.end_line or 0)
    found = end <= len(lines)
    if any(quoted):
        stripped = [line.strip() for line in lines]
        starts = [n for n, line in enumerate(stripped) if line == quoted[0] and stripped[n : n + len(quoted)] == quoted]
        if found := bool(starts):
            start = min(starts, key=lambda n: abs(n + 1 - finding.line))
            end = start + len(quoted)
    finding.line, finding.end_line = start + 1, end
    if found:
        finding.code = "\n".join(lines[start:end])
    if finding.replacement is not None:
        replacement = "\n".join(lines_of(finding.replacement))
        finding.replacement = replacement if found and replacement != finding.code else None
    if not finding.id:
        first = lines[start].strip() if start < len(lines) else str(finding.line)
        twins_above = sum(line.strip() == first for line in lines[:start])
        finding.id = fingerprint(finding.file, first, twins_above, finding.category)


def alike(one: Candidate, other: Candidate) -> bool:
    """Whether two findings are about the same lines, and say nearly the same."""
    apart = one.line > (other.end_line or other.line) or other.line > (one.end_line or one.line)
    words, others = (set(re.findall(r"\w+", finding.claim.lower())) for finding in (one, other))
    apart = apart and one.id != other.id  # the lines of a dismissed finding may have moved
    return one.file == other.file and not apart and len(words & others) >= 0.8 * len(words | others)


def worst_first(finding: Finding) -> tuple[int, str, int]:
    """A key to sort findings by."""
    return SEVERITIES.index(finding.severity), finding.file, finding.line


def described(finding: Finding) -> str:
    """A finding as another agent is told of it."""
    others = ", ".join(f"{place.file}:{place.line}" for place in finding.also)
    parts = {
        "Place": f"{finding.where} ({finding.severity})",
        "Other places": others,
        "Code": finding.code and f"\n{finding.code}",
        "Claim": finding.claim,
        "Evidence": finding.evidence,
        "Suggested fix": finding.fix,
        "Suggested replacement of that code": finding.replacement and f"\n{finding.replacement}",
    }
    return quoted("\n".join(f"{name}: {text}" for name, text in parts.items() if text))


def quoted(text: str) -> str:
    """Mark each line of someone else's text, so that none of it can pass for a part of the prompt."""
    return "\n".join(f"| {line}".rstrip() for line in text.splitlines())

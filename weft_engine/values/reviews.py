"""What authors hand to a human step, and what a review gives back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Generic, Literal, TypedDict, TypeVar

T = TypeVar("T", covariant=True)

# In place of the hash of a file under review.
DELETED = "deleted"
UNREADABLE = "unreadable"


class Version(TypedDict):
    """What a file became on disk while its review was open. The blob `ref` has the text, less any secret."""

    sha256: str
    size: int
    ref: str


@dataclass(frozen=True)
class Default:
    """As `on_timeout`: the answer to use when nobody has answered in time."""

    value: object


@dataclass(frozen=True)
class Artifact:
    """Text to be reviewed, or attached to a review."""

    content: str
    media_type: str = "text/plain"
    label: str | None = None


@dataclass(frozen=True)
class File:
    """A file of the repository to be reviewed. In "edit" mode the answer may carry new content."""

    path: str
    mode: Literal["view", "edit"] = "view"


@dataclass(frozen=True)
class Subject:
    """`before_sha256` is of what was shown. `sha256`, also called `after_sha256`, and `size` describe it afterwards.

    `ref` names the file in the run's `blobs/` that keeps the text as the review left it, less any secret.
    """

    kind: Literal["artifact", "file"]
    sha256: str
    size: int
    before_sha256: str
    ref: str
    applied: bool = False
    media_type: str | None = None
    label: str | None = None
    path: str | None = None
    mode: Literal["view", "edit"] | None = None

    @property
    def after_sha256(self) -> str:
        return self.sha256


@dataclass(frozen=True)
class Review(Generic[T]):
    answer: T
    subject: Subject

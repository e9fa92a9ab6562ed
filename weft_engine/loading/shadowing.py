"""Detects a repository's workflow that *shadows* (takes the name of) a built-in one or the user's own.

It needs approval, because someone who runs `review` on a contributor's branch does not expect to run that contributor's
code.
"""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from weft_engine.config.files import default_workflows
from weft_engine.config.places import Places
from weft_engine.errors import UsageError
from weft_engine.loading.bundle import Bundle, from_file
from weft_engine.loading.registry import Registry
from weft_engine.util.json_data import digest, printable


@dataclass(frozen=True)
class Shadow:
    """A repository's workflow file that hides one of the user's or a built-in one, and so needs approval.

    `path` is from the repository's root, and `hidden` describes the workflow that it hides.
    """

    path: str
    hidden: str

    @property
    def refusal(self) -> str:
        """The message that says why the file is not loaded."""
        return f"{self.path} shadows {self.hidden}. None of it is loaded until you run it and approve its gate."


class Consent:
    """The stored approval of exactly this source, with its helpers and views, in this repository."""

    def __init__(self, places: Places, code: Bundle) -> None:
        self.content = digest([code.entry, sorted(code.files.items()), code.pages])
        self._token = places.home / "approved-workflows" / self.content

    @property
    def given(self) -> bool:
        return self._token.exists()

    def give(self) -> None:
        """Store the approval. It holds until any of the files changes."""
        self._token.parent.mkdir(parents=True, exist_ok=True)
        self._token.touch()


def shadow_of(places: Places, path: Path) -> Shadow | None:
    """Return a `Shadow` if the repository's file `path` hides a user's or built-in workflow, and otherwise `None`."""
    if not path.is_relative_to(places.root) and path.parent.resolve() != places.workflows.resolve():
        return None
    registry = Registry(places)
    hidden = registry.shadowed_by(path) or _displaced_default(places, registry, path)
    return Shadow(printable(os.path.relpath(path, places.root)), hidden) if hidden else None


def _displaced_default(places: Places, registry: Registry, path: Path) -> str | None:
    """Describe the user's default workflow, if the repository's config has replaced it with this file."""
    with suppress(UsageError):  # a mistake in a config is reported where that is loaded
        own, theirs = default_workflows(places)
        if own and theirs and own != theirs and registry.find(theirs) == path:
            return f"your default workflow {own}"
    return None


def unapproved(places: Places, path: Path) -> Shadow | None:
    """Return a `Shadow` if the file hides another workflow and nobody has approved that, and otherwise `None`.

    Use this before loading a workflow outside a run.
    """
    shadow = shadow_of(places, path)
    return shadow if shadow and not Consent(places, from_file(path)).given else None

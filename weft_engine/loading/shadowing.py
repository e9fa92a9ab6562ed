"""A repository's workflow that takes the name of a built-in or of the user's own, and so needs approval.

Whoever asks for `review` on a contributor's branch does not expect to run that contributor's code.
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
    """`path` is from the repository's root. `hidden` is the workflow that the name would otherwise mean, in words."""

    path: str
    hidden: str

    @property
    def refusal(self) -> str:
        return f"{self.path} shadows {self.hidden}. None of it is loaded until you run it and approve its gate."


class Consent:
    """Whether exactly this text, helpers and views included, has been approved in this repository."""

    def __init__(self, places: Places, code: Bundle) -> None:
        self.content = digest([code.entry, sorted(code.files.items()), code.pages])
        self._token = places.home / "approved-workflows" / self.content

    @property
    def given(self) -> bool:
        return self._token.exists()

    def give(self) -> None:
        self._token.parent.mkdir(parents=True, exist_ok=True)
        self._token.touch()


def shadow_of(places: Places, path: Path) -> Shadow | None:
    if not path.is_relative_to(places.root) and path.parent.resolve() != places.workflows.resolve():
        return None
    registry = Registry(places)
    hidden = registry.shadowed_by(path) or _displaced_default(places, registry, path)
    return Shadow(printable(os.path.relpath(path, places.root)), hidden) if hidden else None


def _displaced_default(places: Places, registry: Registry, path: Path) -> str | None:
    """A run with no name means the user's own default, until a repository's config puts this file in its place."""
    with suppress(UsageError):  # a mistake in a config is reported where that is loaded
        own, theirs = default_workflows(places)
        if own and theirs and own != theirs and registry.find(theirs) == path:
            return f"your default workflow {own}"
    return None


def unapproved(places: Places, path: Path) -> Shadow | None:
    """For whatever would load a workflow outside a run, where there is no gate to ask at."""
    shadow = shadow_of(places, path)
    return shadow if shadow and not Consent(places, from_file(path)).given else None

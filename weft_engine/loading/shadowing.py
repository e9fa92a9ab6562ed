"""A repository's workflow that takes the name of a built-in or of the user's own, and so needs approval.

Whoever asks for `review` on a contributor's branch does not expect to run that contributor's code.
"""

from __future__ import annotations

from pathlib import Path

from weft_engine.config.places import Places
from weft_engine.loading.bundle import Bundle, file_name, from_file
from weft_engine.loading.registry import Registry
from weft_engine.values.frozen import frozen
from weft_engine.values.wire import digest, printable


@frozen
class Shadow:
    """`path` is from the repository's root. `hidden` is the workflow that the name would otherwise mean, in words."""

    path: str
    hidden: str

    @property
    def refusal(self) -> str:
        return f"{self.path} shadows {self.hidden}. None of it is loaded until you run it and approve its gate."

    def files(self, code: Bundle) -> list[str]:
        folder = self.path.rpartition("/")[0]
        helpers = [file_name(module) for module in code.files if module != code.entry]
        pages = {name for own in code.pages.values() for name in own}
        return [self.path, *(f"{folder}/{name}" for name in (*sorted(helpers), *sorted(pages)))]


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
    hidden = Registry(places).shadowed_by(path)
    return Shadow(printable(f".weft/workflows/{path.name}"), hidden) if hidden else None


def unapproved(places: Places, path: Path) -> Shadow | None:
    """For whatever would load a workflow outside a run, where there is no gate to ask at."""
    shadow = shadow_of(places, path)
    return shadow if shadow and not Consent(places, from_file(path)).given else None

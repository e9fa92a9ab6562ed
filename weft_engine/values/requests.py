"""What a request shows to whoever answers it. Steps build this, the journal stores it, and every host displays it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NotRequired

from typing_extensions import TypedDict

from weft_engine.util.json_data import Json, JsonObject
from weft_engine.values.patches import DiffTotals, Patch
from weft_engine.values.results import Risk
from weft_engine.values.reviews import Artifact

# In the `detail` of an agent's request, this introduces a prompt that is too long for its `question`.
WHOLE_PROMPT = "\n\nThe whole prompt:\n"


class ShownText(TypedDict):
    """The subject of a review, or an attachment. A file has `path` and `mode`, other text `label` and `media_type`."""

    content: str
    kind: NotRequired[Literal["file", "artifact"]]
    path: NotRequired[str]
    mode: NotRequired[Literal["view", "edit"]]
    label: NotRequired[str | None]
    media_type: NotRequired[str]
    sha256: NotRequired[str]
    size: NotRequired[int]


class ShownPatch(TypedDict):
    """A patch that a request asks about."""

    id: str
    key: str
    files: list[str]
    diff: str
    out_of_scope: NotRequired[list[str]]


class ShownPage(TypedDict):
    """The page of a custom view. `ref` names its blob."""

    name: str
    ref: str


class RequestExtras(TypedDict, total=False):
    """What some kinds of request show besides their question."""

    subject: ShownText
    attachments: list[ShownText]
    patches: list[ShownPatch]
    diffstat: DiffTotals
    # The names of the checks that failed on those patches.
    failed_checks: list[str]
    view: ShownPage
    props: Json
    # The answer that is used if the deadline passes.
    default: Json
    signal: str
    # For an agent step that the calling assistant does: where to work, and the globs that it may edit.
    cwd: str
    write: list[str]


class Shown(RequestExtras, total=False):
    """All that a request shows besides its question. `schema` is the JSON Schema that an answer must fit."""

    detail: str | None
    risk: Risk | None
    schema: JsonObject


def shown_artifact(artifact: Artifact) -> ShownText:
    """Return an artifact in the form in which a request shows it."""
    return {"content": artifact.content, "media_type": artifact.media_type, "label": artifact.label}


def shown_patches(given: Sequence[Patch]) -> Shown:
    """Return the fields by which a request shows patches: each one's diff, and their totals."""
    if not given:
        return {"patches": []}
    totals: DiffTotals = {
        "patches": len(given),
        "files": len({path for patch in given for path in patch.files}),
        "insertions": sum(patch.stats.insertions for patch in given),
        "deletions": sum(patch.stats.deletions for patch in given),
    }
    return {"diffstat": totals, "patches": [_shown_patch(patch) for patch in given]}


def _shown_patch(patch: Patch) -> ShownPatch:
    shown = ShownPatch(id=patch.id, key=patch.key, files=patch.files, diff=patch.diff)
    if patch.out_of_scope:
        shown["out_of_scope"] = patch.out_of_scope
    return shown

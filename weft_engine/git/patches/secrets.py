"""Stores a patch whose files or context lines contain a secret, without the secret's value.

Such a patch is "sealed": a format line, a line of JSON, a scrubbed copy for display, and the whole patch with each
secret masked. Given the secrets' values, it can be restored in any clone. In case a value has changed, the original is
also saved as a git object beside the run's snapshots, which hold those files anyway.
"""

from __future__ import annotations

import json
from hashlib import sha256

from weft_engine.errors import HaltError
from weft_engine.git.patches.tree_diff import SEALED, SealedHeader, TreeDiff, sealed_parts
from weft_engine.git.store.object_store import ObjectStore
from weft_engine.git.store.trees import Entry, blob
from weft_engine.git.wrapper import GitError
from weft_engine.util.masking import adds_secret, masked, unmasked
from weft_engine.util.secrets import Scrubber


def files_adding_secrets(patch: TreeDiff, secrets: Scrubber) -> list[str]:
    """Return the paths to which the patch adds a secret's value."""

    def content(entry: Entry | None) -> bytes:
        return patch.contents[blob(entry)] if entry else b""

    return [change.path for change in patch.changes if adds_secret(content(change.old), content(change.new), secrets)]


def seal(store: ObjectStore, run_id: str, patch: TreeDiff, secrets: Scrubber) -> bytes:
    """Return the bytes to store for a patch: its own, or a *sealed* form with the secrets masked if it has any.

    The original of a sealed patch is written to `store`, and pinned for the run.
    """
    if not secrets.found_in(patch.data):
        return patch.data
    (name,) = store.write([patch.data])
    store.pin(run_id, store.raw().run("mktree", stdin=f"100644 blob {name}\tpatch\n".encode()).decode().strip())
    shown = patch.for_readers(secrets.scrub)
    whole, masks = masked(patch.data, secrets)
    header = SealedHeader(shown=len(shown), sha256=sha256(patch.data).hexdigest(), object=name, masks=masks)
    return b"".join([SEALED, json.dumps(header).encode(), b"\n", shown, whole])


def unseal(store: ObjectStore, data: bytes, secrets: Scrubber) -> TreeDiff:
    """Restore a stored patch, sealed or not, byte for byte. Halt the run if a needed secret is unavailable."""
    if not data.startswith(SEALED):
        return TreeDiff.parse(data)
    header, _, whole = sealed_parts(data)
    masks = header["masks"]
    original = unmasked(whole, masks, secrets)
    if sha256(original).hexdigest() != header["sha256"]:
        try:
            original = store.read([header["object"]])[header["object"]]
        except GitError:
            names = ", ".join(sorted({mask.name for mask in masks}))
            raise HaltError(
                f"A patch is stored without the value of {names}, which is not set or has changed since.",
                "Resume the run from a session that has the value that it had then.",
            ) from None
    return TreeDiff.parse(original)

"""Storing a patch whose files or context lines hold a secret's value, without that value.

A sealed patch is a format line, a line of JSON, a scrubbed patch for readers, and the whole patch with each secret
masked. It opens with the secrets' values, in any clone. In case one has changed, the whole patch is also an object
beside the run's snapshots, which hold those files anyway.
"""

from __future__ import annotations

import json
from hashlib import sha256

from weft_engine.errors import HaltError
from weft_engine.git.patches.tree_diff import SEALED, TreeDiff, sealed_parts
from weft_engine.git.store.object_store import Entry, ObjectStore, blob
from weft_engine.git.wrapper import GitError
from weft_engine.util.masking import Mask, adds_secret, masked, unmasked
from weft_engine.util.secrets import Scrubber


def files_adding_secrets(patch: TreeDiff, secrets: Scrubber) -> list[str]:
    def content(entry: Entry | None) -> bytes:
        return patch.contents[blob(entry)] if entry else b""

    return [change.path for change in patch.changes if adds_secret(content(change.old), content(change.new), secrets)]


def seal(store: ObjectStore, run_id: str, patch: TreeDiff, secrets: Scrubber) -> bytes:
    """The bytes to store: the patch's own, if no secret is in them."""
    if not secrets.found_in(patch.data):
        return patch.data
    (name,) = store.write([patch.data])
    store.pin(run_id, store.raw().run("mktree", stdin=f"100644 blob {name}\tpatch\n".encode()).decode().strip())
    shown = patch.for_readers(secrets.scrub)
    whole, masks = masked(patch.data, secrets)
    header = {"shown": len(shown), "sha256": sha256(patch.data).hexdigest(), "object": name, "masks": masks}
    return b"".join([SEALED, json.dumps(header).encode(), b"\n", shown, whole])


def unseal(store: ObjectStore, data: bytes, secrets: Scrubber) -> TreeDiff:
    """The patch as it was made, byte for byte."""
    if not data.startswith(SEALED):
        return TreeDiff.parse(data)
    header, _, whole = sealed_parts(data)
    masks = [Mask(*mask) for mask in header["masks"]]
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

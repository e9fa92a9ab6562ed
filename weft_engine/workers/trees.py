"""Moves git trees through the store, as packs.

The key `trees/<tree>` names a *base*, a tree that is in the store already, or is empty. `trees/<tree>.pack` has the
objects that the base lacks. So a worker fetches packs until it comes to a tree that it has.
"""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from weft_engine.errors import StepError
from weft_engine.git.store.object_files import as_lines
from weft_engine.git.store.object_store import ObjectStore
from weft_engine.git.store.trees import EXECUTABLE, LINK, PLAIN, SUBMODULE, blob, mode
from weft_engine.git.wrapper import GitError
from weft_engine.util import limits
from weft_engine.util.disk import disk_fault, replace_file
from weft_engine.util.json_data import printable
from weft_engine.util.threads import to_completion
from weft_engine.workers.connections import Store
from weft_engine.workers.messages import LARGEST_WORK, TreeMissing

# A worker with no files fetches at most this many packs for a tree.
_LONGEST_CHAIN = 32


@dataclass(frozen=True)
class _Chain:
    """The trees sent so far: the `first`, which was sent whole, and the `latest`, which is `length` packs further."""

    first: str | None = None
    latest: str | None = None
    length: int = 0


class TreeSender:
    """Puts the trees of one repository in the store's `folder`. The file `notes` remembers the latest between runs."""

    def __init__(self, store: Store, folder: str, objects: ObjectStore, notes: Path) -> None:
        self._store, self._folder, self._objects, self._notes = store, folder, objects, notes
        self._sent: set[str] = set()
        self._turn = asyncio.Lock()
        self._started_over_at = 0

    async def send(self, tree: str) -> None:
        """Return once a worker can fetch `tree`."""
        async with self._turn:
            if tree not in self._sent and (
                self._started_over_at or await self._store.get(f"{self._folder}/{tree}") is None
            ):
                await self._upload(tree)
            self._sent.add(tree)

    def start_over(self, sent_at: int, now: int) -> None:
        """Stop counting on what is in the store, since a job found some of it missing. Both are journal positions."""
        if sent_at >= self._started_over_at:  # otherwise another job has found the same
            self._sent.clear()
            self._notes.unlink(missing_ok=True)
            self._started_over_at = now

    async def _upload(self, tree: str) -> None:
        chain = _Chain()
        with suppress(FileNotFoundError, ValueError):
            chain = _Chain(**json.loads(self._notes.read_bytes()))
        base, length = (chain.latest, chain.length) if chain.length < _LONGEST_CHAIN else (chain.first, 0)
        if base == tree or (base and not await to_completion(_has, self._objects, base)):
            base, length = None, 0
        async with packed(self._objects, [tree], base) as pack:
            await self._store.put(f"{self._folder}/{tree}.pack", pack)
        await self._store.put(f"{self._folder}/{tree}", (base or "").encode())
        chain = _Chain(chain.first if base else tree, tree, length + 1)
        replace_file(self._notes, json.dumps(asdict(chain)).encode(), durable=False)


async def fetch_tree(store: Store, folder: str, tree: str, objects: ObjectStore) -> None:
    """Copy `tree` from the store's `folder` into `objects`, less what is there. Raise `TreeMissing` if it is gone."""
    fetched, wanted = objects.home / "fetched", list[str]()
    while tree and not (fetched / tree).exists():
        if tree in wanted or (base := await store.get(f"{folder}/{tree}")) is None:
            raise TreeMissing("The store lacks the job's files.")
        wanted.append(tree)
        tree = base.decode()
    for tree in reversed(wanted):
        pack = objects.objects.own / "pack" / f"from-{tree}.pack"
        if not await store.download(f"{folder}/{tree}.pack", pack):
            raise TreeMissing("The store lacks the job's files.")
        await to_completion(_take_in, objects, pack)
        fetched.mkdir(exist_ok=True)
        (fetched / tree).touch()


@asynccontextmanager
async def packed(objects: ObjectStore, trees: Sequence[str], base: str | None) -> AsyncIterator[Path]:
    """Yield a temporary pack with the objects of `trees` that the tree `base` lacks. Its stem ends with its hash."""

    def write(folder: str) -> bytes:
        # `--revs` with `^base` would read all of the base.
        added = (new for tree in trees for _, _, new in objects.objects.trees.differences(base, tree)) if base else ()
        names = dict.fromkeys([*trees, *(blob(entry) for entry in added if entry and mode(entry) != SUBMODULE)])
        options = ("-q", "--window=0", *([] if base else ["--revs"]), f"{folder}/pack")
        return objects.raw().run("pack-objects", *options, stdin=as_lines(names))

    with TemporaryDirectory(prefix="sending-", dir=objects.home) as folder:  # git cannot write to another disk
        name = await to_completion(write, folder)
        yield Path(folder, f"pack-{name.decode().strip()}.pack")


def _has(objects: ObjectStore, tree: str) -> bool:
    return (objects.objects.kept / tree).exists()


def _take_in(objects: ObjectStore, pack: Path) -> None:
    """Make the objects of a pack in the object directory readable. Many small packs would slow git down."""
    if pack.stat().st_size > limits.MIB:
        objects.raw().run("index-pack", str(pack))
    else:
        objects.raw().run("unpack-objects", "-q", stdin=pack.read_bytes())
        pack.unlink()


def accept_work(objects: ObjectStore, pack: bytes, sent: str, trees: Sequence[str], base: str) -> list[str]:
    """Check the `trees` that a worker made from the tree `sent`, and return each one's changes as a tree on `base`.

    None of the worker's own tree objects is used further. Raise `StepError` for work that no checkout could hold. This
    blocks.
    """
    try:
        objects.raw().run("unpack-objects", "-q", stdin=pack)
        edits = [{change.path: change.new for change in objects.changes(sent, tree)} for tree in trees]
        for path, entry in (edit for each in edits for edit in each.items()):
            parts = path.lower().split("/")
            if not {"", ".", "..", ".git"}.isdisjoint(parts) or (
                entry and mode(entry) not in (PLAIN, EXECUTABLE, LINK)
            ):
                raise _refused(f"it has the path {path!r:.200}")
        files = as_lines({blob(entry) for each in edits for entry in each.values() if entry})
        listing = objects.raw().run("cat-file", "--batch-check=%(objecttype) %(objectsize)", stdin=files)
        rows = [row.split() for row in listing.splitlines()]
        if any(kind != b"blob" for kind, _ in rows):
            raise _refused("the content of a file is missing")
        if (size := sum(int(size) for _, size in rows)) > LARGEST_WORK:
            raise _refused(f"its files have {size:,} bytes, over the limit of {LARGEST_WORK:,}")
        return [objects.edited(base, each) for each in edits]
    except GitError as error:
        if disk_fault(error):
            raise
        raise _refused(error.message) from None


def _refused(why: str) -> StepError:
    return StepError(printable(f"The patch that the worker returned was refused: {why}."), code="denied")

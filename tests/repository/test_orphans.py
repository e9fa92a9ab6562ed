"""Pins whose run is not in the repository's store."""

import shutil
import subprocess

from tests.support.fork_server import python
from tests.support.project import source
from weft_engine.git.discovery import locate
from weft_engine.git.store.object_store import ObjectStore
from weft_engine.journal.files import FileStore
from weft_engine.journal.memory import MemoryStore
from weft_engine.service.gc import collect

PIN = source("await ctx.git.snapshot()")
IN_MEMORY = """
import asyncio, sys
from weft_engine import Engine
from weft_engine.journal.memory import MemoryStore
print(asyncio.run(Engine(store=MemoryStore()).run(source=sys.argv[1])).run_id)
"""


async def test_they_are_freed_once_old_if_the_run_is_known_to_be_gone(project, tmp_path):
    stores = [None, *(FileStore(tmp_path / name) for name in ("one", "one", "moved")), MemoryStore()]
    deleted, deleted_there, there, moved, in_memory = [
        (await project.engine(store=s).run(source=PIN)).run_id for s in stores
    ]
    ended = subprocess.check_output(python("-c", IN_MEMORY, PIN), cwd=project.root, text=True).strip()
    places = locate(project.root)
    for directory in (places.runs / deleted, tmp_path / "one" / deleted_there, tmp_path / "moved"):
        shutil.rmtree(directory)

    def freed(age, *, dry_run):
        return {item.name for item in collect(places, age, dry_run=dry_run).items if not item.reason}

    assert freed("1h", dry_run=False) == set()
    assert freed("0s", dry_run=True) == freed("0s", dry_run=False) == {deleted, deleted_there, ended}
    assert ObjectStore.open(places.root, places.home).pinned() == {there, moved, in_memory}

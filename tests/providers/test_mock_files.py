import asyncio

import pytest

from tests.providers.steps import one_turn, request_in
from tests.support.waits import eventually
from weft_engine import MockProvider, UsageError


async def test_files_are_written_and_deleted_before_the_delay(project):
    mock = MockProvider().on("*", "done", files={"src/a.py": "new", "README.md": None}, delay="1h")
    turn = asyncio.create_task(one_turn(mock, request_in(project, write=("**",))))
    await eventually(lambda: (project.read("src/a.py"), project.read("README.md")) == ("new", None))
    turn.cancel()


async def test_files_are_refused_for_a_read_step(project):
    with pytest.raises(UsageError, match="write="):
        await one_turn(MockProvider(), request_in(project, options={"value": "done", "files": {"a": "x"}}))


@pytest.mark.parametrize("path", ["../a", "up/a", ".git/config"])
async def test_files_cannot_leave_the_worktree(project, path):
    (project.root / "up").symlink_to("..")
    with pytest.raises(UsageError, match="outside the worktree"):
        await one_turn(MockProvider().on("*", "done", files={path: "x"}), request_in(project, write=("**",)))

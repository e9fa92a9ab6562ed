import os
import re
import subprocess
import sys

import pytest

from tests.support.project import source
from weft_engine import Engine
from weft_engine.testing import run_workflow


def kept(project, engine, run):
    """The contents of the blobs that the report names."""
    refs = re.findall(r"blobs/(\w+)", engine.report(run.run_id))
    return [(project.directory(run) / "blobs" / ref).read_bytes() for ref in refs]


async def test_what_is_overwritten_is_kept_and_a_resume_does_not_write_again(project, engine):
    project.write({"run.sh": b"\xff mine\r\n"})
    (project.root / "run.sh").chmod(0o700)
    body = """
        await ctx.check("tests", exec=["true"])
        await ctx.fs.write("run.sh", "é\\r\\n")
        await ctx.fs.write("docs/new/notes.md", "")
    """
    done = await engine.run(source=source(body))
    assert ((project.root / "run.sh").read_bytes(), project.read("docs/new/notes.md")) == ("é\r\n".encode(), "")
    assert ((project.root / "run.sh").stat().st_mode & 0o777, kept(project, engine, done)) == (
        0o700,
        [b"\xff mine\r\n"],
    )
    assert "- Created docs/new/notes.md" in engine.report(done.run_id)
    assert done.caveats == ["The check tests passed, but the run changed the tree afterwards."]
    project.write({"run.sh": "edited since"})
    await engine.resume(done.run_id)
    assert project.read("run.sh") == "edited since"


async def test_an_edit_that_is_taken_back_writes_the_first_text_again(project, engine):
    first = await engine.run(source=source("await ctx.fs.write('a', 'one', key='w')"))
    for text in ("two", "one", "two"):
        await engine.resume(first.run_id, source=source(f"await ctx.fs.write('a', '{text}', key='w')"))
        assert project.read("a") == text


@pytest.mark.parametrize("found", ["old", "new", "edited meanwhile"])
async def test_after_a_crash_it_is_repeated_unasked_and_loses_nothing(project, engine, found):
    project.write({"a": "old"})
    run = await engine.run(source=source("await ctx.fs.write('a', 'new')"))
    journal = project.directory(run) / "journal.jsonl"
    cut = project.events(run, "step.ended")[0]["n"] - 1
    journal.write_bytes(b"".join(journal.read_bytes().splitlines(keepends=True)[:cut]))
    project.write({"a": found})
    again = project.engine()
    assert ((await again.resume(run.run_id)).status, project.read("a")) == ("complete", "new")
    assert kept(project, again, run) == [b"old", *([found.encode()] if "edited" in found else [])]
    memo = project.events(run, "step.ended")[0]["memo"]
    assert memo["before"] != memo["after"]


async def test_the_draft_that_a_kill_leaves_is_cleared(project, engine):
    program = """
import asyncio, os, sys
from weft_engine import Engine
sys.addaudithook(lambda event, given: event == "os.rename" and str(given[1]).endswith("/a") and os.kill(os.getpid(), 9))
asyncio.run(Engine().run(source=sys.argv[1]))
"""
    subprocess.run(
        [sys.executable, "-c", program, source("await ctx.fs.write('a', 'x')")], cwd=project.root, timeout=60
    )
    assert len(list(project.root.glob(".weft-*"))) == 1
    await engine.resume(engine.store.run_ids()[0])
    assert (project.read("a"), list(project.root.glob(".weft-*"))) == ("x", [])


@pytest.mark.parametrize(
    ("path", "text", "problem"),
    [
        ("../out", "'x'", "leads outside"),
        ("link/out", "'x'", "leads outside"),
        (".git/hooks/pre-commit", "'x'", "git's own files"),
        (".", "'x'", "is not a file"),
        ("README.md/a", "'x'", "cannot be written"),
        ("a", "b'x'", "must be a string"),
        ("a", "'hunter' + '22'", "contains a secret"),
        (".env", "'x'", "contains a secret"),
    ],
)
async def test_what_it_refuses_changes_nothing(project, engine, path, text, problem):
    os.environ["TOKEN"] = "hunter22"
    project.write({".env": "TOKEN=hunter22"})
    (project.root / "link").symlink_to("..")
    before = project.git("status", "--porcelain", "--", ":!.weft")
    failed = await engine.run(source=source(f"ctx.secret('TOKEN')\nawait ctx.fs.write({path!r}, {text})"))
    assert problem in failed.error.message
    assert (project.git("status", "--porcelain", "--", ":!.weft"), project.read("../out")) == (before, None)
    stored = b"".join(file.read_bytes() for file in project.directory(failed).rglob("*") if file.is_file())
    assert (project.read(".env"), b"hunter22" in stored) == ("TOKEN=hunter22", False)


async def test_under_test_it_writes_the_scratch_project():
    result = await run_workflow(source=source("await ctx.fs.write('a', 'x')\nreturn (await ctx.fs.read('a')).content"))
    assert (result.output, result.files) == ("x", {"a": "x"})


async def test_it_works_outside_a_repository(tmp_path):
    done = await Engine(tmp_path).run(source=source("await ctx.fs.write('a', 'x')"))
    assert (done.status, (tmp_path / "a").read_text()) == ("complete", "x")


async def test_a_new_file_follows_the_umask(project, engine):
    project.root.chmod(0o755)
    usual = os.umask(0o077)
    try:
        await engine.run(source=source("await ctx.fs.write('notes.md', 'private')"))
    finally:
        os.umask(usual)
    assert (project.root / "notes.md").stat().st_mode & 0o777 == 0o600

"""`ctx.scope(at=commit)`."""

from tests.support.project import Project, source

AT_HEAD = """
there = ctx.scope(at=(await ctx.git.head()).sha)
made = await edit(there, "edit", {"new.txt": "new\\n"})
await ctx.discard(made)
baseline = await there.baseline(["grep", "-q", "committed", "a.txt"])
check = await there.check("both", exec=["cat", "a.txt", "new.txt"], on=made)
listed = await there.bash("ls; touch litter")
return [bool(baseline), check.evidence, listed.stdout.split(), (await there.fs.read("a.txt")).content, made.files]
"""


async def test_steps_see_the_commit_and_not_the_users_edits(project, engine):
    project.commit({"a.txt": "committed\n"})
    project.write({"a.txt": "edited\n", "untracked.txt": ""})
    done = await engine.run(source=source(AT_HEAD))
    assert done.output == [True, "committed\nnew", ["README.md", "a.txt", "b.txt"], "committed\n", ["new.txt"]]
    assert project.read("litter") is None
    project.write({"a.txt": "edited again\n"})
    assert (await engine.resume(done.run_id)).resumed.ran == 0


async def test_a_ref_that_could_move_is_refused(engine):
    assert "at cannot be 'main'" in (await engine.run(source=source("ctx.scope(at='main')"))).error.message


async def test_a_commit_has_the_line_endings_and_submodules_of_a_checkout(project, engine, tmp_path):
    library = Project(tmp_path / "library")
    library.init()
    project.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library.root), "lib")
    project.commit({".gitattributes": "*.bat eol=crlf\n", "kept.bat": "a\r\n", "edited.bat": "b\r\n"})
    project.write({"edited.bat": "unsaved\r\n"})
    body = """
        there = ctx.scope(at=(await ctx.git.head()).sha)
        return [(await there.fs.read(path)).content for path in ("kept.bat", "edited.bat", "lib/README.md")]
    """
    assert (await engine.run(source=source(body))).output == ["a\r\n", "b\r\n", "# A project\n"]


async def test_glob_and_stat_see_a_commit_or_a_patch_as_read_does(project, engine):
    project.write({"untracked.txt": ""})
    body = """
        made = await edit(ctx, "edit", {"new.txt": "new", "b.txt": None})
        there = ctx.scope(at=(await ctx.git.head()).sha)
        looks = [(ctx, None), (ctx, made), (there, None)]
        found = [(await one.fs.glob("*.txt", on=on)).paths for one, on in looks]
        sizes = [[(await one.fs.stat(path, on=on)).size for path in ("new.txt", "untracked.txt")] for one, on in looks]
        await ctx.discard(made)
        return found, sizes
    """
    found, sizes = (await engine.run(source=source(body))).output
    assert found == [["a.txt", "b.txt", "untracked.txt"], ["a.txt", "new.txt", "untracked.txt"], ["a.txt", "b.txt"]]
    assert sizes == [[None, 0], [3, 0], [None, None]]

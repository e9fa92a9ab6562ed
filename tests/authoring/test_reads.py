"""`ctx.fs` and the git reads."""

import os

import pytest

from tests.support.project import Project, source


async def value(engine, expression):
    """As JSON data; or the message of the step's failure."""
    result = await engine.run(source=source(f"return {expression}"))
    return result.error.message if result.error else engine.status(result.run_id).output


async def test_files_are_read_listed_and_examined(project, engine):
    project.write({"a.py": "\ufeffx = 1\r\n", "src/[id].py": "", "node_modules/c.py": "", "blob": b"\xff"})
    assert await value(engine, "(await ctx.fs.read('a.py')).content") == "x = 1\r\n"
    assert await value(engine, "(await ctx.fs.glob('**/*.py')).paths") == ["a.py", "src/[id].py"]
    assert await value(engine, "(await ctx.fs.glob(['*.py'], cwd='src')).paths") == ["[id].py"]
    assert await value(engine, "(await ctx.fs.stat('src')).is_directory") is True
    assert await value(engine, "(await ctx.fs.stat('a.py/none')).exists") is False
    assert "not UTF-8" in await value(engine, "await ctx.fs.read('blob')")
    assert "No such file" in await value(engine, "await ctx.fs.read('none')")


@pytest.mark.parametrize("call", ["read('../secret')", "read('out/secret')", "stat('../secret')", "glob('../*')"])
async def test_no_path_leads_outside_the_repository(project, engine, call):
    (project.root.parent / "secret").write_text("private")
    (project.root / "out").symlink_to(project.root.parent)
    assert "leads outside" in await value(engine, f"await ctx.fs.{call}")
    assert await value(engine, "(await ctx.fs.glob('out/*')).paths") == []


@pytest.fixture
def branch(project):
    """A branch with committed, staged, unstaged and untracked changes, under settings that alter git's output."""
    base = project.commit({"keep.py": "1\n", "edit é.py": "1\n2\n", "old.py": "moved\n" * 9, "gone.py": "x\n"}, "Base")
    project.git("checkout", "-qb", "work")
    project.git("mv", "old.py", "new.py")
    project.git("commit", "-qm", "Move it\n\nBecause.")
    project.git("rm", "-q", "gone.py")
    project.write({"edit é.py": "1\nchanged\n", "dir/fresh.py": "new\n"})
    os.utime(project.root / "keep.py", (1, 1))
    for setting in ("diff.noprefix=true", "color.ui=always", "diff.external=false", "status.showUntrackedFiles=no"):
        project.git("config", *setting.split("="))
    return base


async def test_changed_since_covers_commits_the_working_tree_and_untracked_files(engine, branch):
    changes = await value(engine, "await ctx.git.changed_since()")
    assert [(file["path"], file["status"], file["old_path"]) for file in changes["files"]] == [
        ("dir/fresh.py", "A", None),
        ("edit é.py", "M", None),
        ("gone.py", "D", None),
        ("new.py", "R", "old.py"),
    ]
    assert changes["base"] == branch
    from_head = await engine.run(source=source("return len((await ctx.git.changed_since()).files)"), base_ref="HEAD")
    assert from_head.output == 3


async def test_the_git_reads_ignore_the_users_settings_and_touch_nothing(project, engine, branch):
    index = (project.root / ".git" / "index").read_bytes()
    status = {"branch": "work", "clean": False, "staged": ["gone.py"], "unstaged": ["edit é.py"]}
    assert await value(engine, "await ctx.git.status()") == status | {"untracked": ["dir/fresh.py"]}
    assert await value(engine, "await ctx.git.branches()") == {"current": "work", "all": ["main", "work"]}
    assert await value(engine, "await ctx.git.default_branch()") == "main"
    assert await value(engine, "(await ctx.git.merge_base('main', 'work')).sha") == branch
    assert await value(engine, "(await ctx.git.head()).sha") == project.git("rev-parse", "HEAD")

    diff = await value(engine, "await ctx.git.diff(from_='main', paths=['edit é.py'])")
    assert diff["stats"] == {"files": 1, "insertions": 1, "deletions": 1}
    assert "--- a/edit é.py" in diff["patch"]
    assert "\x1b" not in diff["patch"]
    (commit,) = await value(engine, "(await ctx.git.log(from_='main')).commits")
    assert (commit["subject"], commit["body"], commit["author"]) == ("Move it", "Because.", "Test")
    assert "rename to new.py" in await value(engine, "(await ctx.git.show('HEAD')).content")
    assert await value(engine, "(await ctx.git.file_at('main', 'gone.py')).content") == "x\n"
    blamed = await value(engine, "(await ctx.git.blame('edit é.py', lines=(1, 1))).lines")
    assert blamed == [{"line": 1, "sha": branch, "author": "Test", "content": "1"}]

    snapshot = await value(engine, "(await ctx.git.snapshot()).ref")
    assert project.git("show", f"{snapshot}:edit é.py") == "1\nchanged"
    assert (project.root / ".git" / "index").read_bytes() == index


async def test_a_bad_ref_is_explained_and_never_an_option(project, engine):
    assert "names no commit" in await value(engine, "await ctx.git.changed_since('mian')")
    assert "not a git ref" in await value(engine, "await ctx.git.diff(from_='--output=planted')")
    assert project.read("planted") is None


async def test_a_repository_with_no_commit_and_no_repository_at_all(tmp_path):
    with Project(tmp_path / "fresh") as fresh:
        fresh.write({"a.py": ""})
        outside = await fresh.engine().run(source=source("await ctx.fs.read('a.py')\nawait ctx.git.status()"))
        assert (outside.progress.done, outside.error.hint) == (1, "Run `git init`, or start Weft inside a repository.")
        fresh.git("init", "-q")
        assert await value(fresh.engine(), "[f.path for f in (await ctx.git.changed_since()).files]") == ["a.py"]
        assert "no commit yet" in await value(fresh.engine(), "await ctx.git.head()")


async def test_tags_come_newest_first_with_the_commits_that_they_name(project, engine):
    code = source("return [(tag.name, tag.sha) for tag in (await ctx.git.tags()).tags]")
    assert (await engine.run(source=code)).output == []
    head = project.git("rev-parse", "HEAD")
    for name in ("v1.9", "v1.10"):
        project.git("tag", name)
    os.environ["GIT_COMMITTER_DATE"] = "2090-01-01T00:00:00Z"
    project.git("tag", "-a", "v0.1", "-m", "Late")
    assert (await engine.run(source=code)).output == [(name, head) for name in ("v0.1", "v1.10", "v1.9")]


async def test_a_read_is_named_by_what_it_reads(engine):
    body = "await ctx.fs.glob(['src/*.py', '*.md'])\nawait ctx.git.log(paths=['README.md'], max=3)"
    tree = engine.report((await engine.run(source=source(body))).run_id, "tree")
    assert ("fs.glob src/*.py *.md#" in tree, "git.log README.md#" in tree) == (True, True)

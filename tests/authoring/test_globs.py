"""Path patterns: what git ignores, and brackets in names."""

import pytest

from tests.authoring.test_reads import value
from tests.support.project import Project, source
from weft_engine.providers.protocol import AgentRequest
from weft_engine.providers.toolbox import Toolbox

IGNORING = {
    ".gitignore": "local_settings.py\nlib/\ndist/\nout/*\n",
    "src/a.py": "",
    "src/local_settings.py": "KEY",
    "only/local_settings.py": "KEY",
    "lib/made.py": "",
    "out/b.py": "",
    "pkg/one/dist/c.py": "",
    "pkg/one/package.json": "",
    "venv/pyvenv.cfg": "",
    "venv/site/d.py": "",
    "node_modules/e/e.py": "",
}
ROUTES = [
    "app/(shop)/@modal/page.tsx",
    "app/[...slug]/page.tsx",
    "app/[[...all]]/page.tsx",
    "app/[env]/page.tsx",
    "app/[id].tsx",
    "app/[locale]/[post-id]/page.tsx",
    "app/e/page.tsx",
    "app/i.tsx",
    "app/i/page.tsx",
    "app/l/p/page.tsx",
    "app/s/page.tsx",
    "c/a.c",
    "c/b.h",
    "c/test_1.py",
    "c/test_x.py",
]
MATCHES = {
    "app/[locale]/**/*.tsx": ["app/[locale]/[post-id]/page.tsx"],
    "app/*/[post-id]/*": ["app/[locale]/[post-id]/page.tsx"],
    "app/[locale]": ["app/[locale]/[post-id]/page.tsx"],
    "app/[id]/**": [],
    "**/[id].*": ["app/[id].tsx"],
    "app/[env]/**": ["app/[env]/page.tsx"],
    "app/{[...slug],[[...all]]}/*": ["app/[...slug]/page.tsx", "app/[[...all]]/page.tsx"],
    "app/(shop)/@modal/**": ["app/(shop)/@modal/page.tsx"],
    "app/[[]env]/*": ["app/[env]/page.tsx"],
    "c/*.[ch]": ["c/a.c", "c/b.h"],
    "c/[ab].*": ["c/a.c", "c/b.h"],
    "c/test_[0-9].py": ["c/test_1.py"],
}


async def globbed(engine, *calls):
    return await value(engine, f"[{', '.join(f'(await ctx.fs.glob({call})).paths' for call in calls)}]")


@pytest.mark.parametrize("repository", [True, False], ids=["repository", "plain directory"])
async def test_ignored_files_are_left_out_unless_asked_for_or_named(tmp_path, repository):
    expected = {
        "'**/*.py'": ["src/a.py"],
        "'*.py', cwd='src'": ["a.py"],
        "'src'": ["src/a.py"],
        "'only/*.py'": [],
        "'src/local_settings.py'": ["src/local_settings.py"],
        "'{lib,out}/**/*.py'": ["lib/made.py", "out/b.py"],
        "'*.py', cwd='lib'": ["made.py"],
        "'pkg/*/dist/*.py'": ["pkg/one/dist/c.py"],
        "['venv/**/*.py', 'node_modules/e/*']": ["node_modules/e/e.py", "venv/site/d.py"],
        "['**/*.py', '!lib', '!**/local_*'], ignored=True": [
            "out/b.py",
            "pkg/one/dist/c.py",
            "src/a.py",
            "venv/site/d.py",
        ],
        "'.git/*'": [],
    }
    with Project(tmp_path / "project") as project:
        if repository:
            project.init()
        project.write(IGNORING)
        assert dict(zip(expected, await globbed(project.engine(), *expected), strict=True)) == expected


async def test_tracked_files_stay_in_and_inner_repositories_keep_their_own_rules(project, engine):
    project.commit({"lib/kept.py": "", "gone.py": ""})
    for name in ("module", "nested"):
        with Project(project.root / name) as inner:
            inner.init()
            inner.write({".gitignore": "own.py\n", "own.py": "", "sub/seen.py": ""})
    project.git("add", "module")
    project.write({".gitignore": "lib/\n", "lib/made.py": ""})
    (project.root / "gone.py").unlink()
    assert await globbed(engine, "'**/*.py'", "'module/**/*.py'", "'lib/*'") == [
        ["lib/kept.py", "module/sub/seen.py", "nested/sub/seen.py"],
        ["module/sub/seen.py"],
        ["lib/kept.py", "lib/made.py"],
    ]


async def test_a_glob_and_an_agents_file_tools_read_brackets_alike(project, engine):
    project.write(dict.fromkeys(ROUTES, "text\n"))
    assert dict(zip(MATCHES, await globbed(engine, *map(repr, MATCHES)), strict=True)) == MATCHES
    tools = Toolbox(AgentRequest("Go.", {}, False, str(project.root)))
    for pattern, paths in MATCHES.items():
        assert tools.call("glob", {"pattern": pattern}).splitlines() == (paths or ["Nothing matches."])
        found = tools.call("grep", {"pattern": "text", "glob": pattern}).splitlines()
        assert found == ([f"{path}:1:text" for path in paths] or ["Nothing matches."])


@pytest.mark.parametrize("pattern", ["app/[id]/**", "app/[locale]/**/*.tsx", "app/[env]/**", "c/test_[0-9].py"])
async def test_a_write_scope_allows_what_the_glob_would_give(project, pattern):
    body = f"fix = await edit(ctx, 'fix', {dict.fromkeys(ROUTES, 'x')}, [{pattern!r}])\n"
    done = await project.engine().run(source=source(body + "await ctx.discard(fix)\nreturn fix.patch.out_of_scope"))
    assert sorted(set(ROUTES) - set(done.output)) == MATCHES[pattern]


async def test_git_reads_take_bracketed_names_as_names(project, engine):
    project.commit({"app/[id]/page.tsx": "", "app/i/page.tsx": ""})
    project.commit({"app/i/page.tsx": "other\n"})
    project.write({"app/[id]/page.tsx": "1\n", "app/i/page.tsx": "2\n"})
    for path in ("app/[id]/page.tsx", "app/[id]", "app/[id]/*.tsx"):
        counts = (
            f"(await ctx.git.diff(paths=[{path!r}])).stats.files, len((await ctx.git.log(paths=[{path!r}])).commits)"
        )
        assert await value(engine, f"[{counts}]") == [1, 1]


async def test_reads_follow_bracketed_folders_and_not_ignored_files(project, engine, agents):
    project.write({"app/[id]/page.tsx": "", "app/[id]/debug.log": "", "app/i/page.tsx": ""})
    done = await engine.run(source=source("await ask(ctx, 'look', reads=['app/[id]/**'])"))
    project.write({".gitignore": "*.log\n", "app/[id]/new.log": "", "app/i/page.tsx": "edited"})
    await engine.resume(done.run_id)
    assert len(agents.prompts) == 1
    project.write({"app/[id]/page.tsx": "edited"})
    await engine.resume(done.run_id)
    assert len(agents.prompts) == 2

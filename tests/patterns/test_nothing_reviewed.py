"""Having looked at nothing is an error or a caveat, never a clean result."""

import pytest

from tests.support.project import Project
from tests.support.terminal import in_process
from weft_engine import MockProvider


def reviewing(project):
    project.configure_user(defaults={"provider": "mock"})
    return project.engine(providers={"mock": MockProvider().on("review:*", [])})


def clone(project, *options):
    project.git("checkout", "-qb", "feature")
    project.commit({"a.py": "bug\n"})
    project.git("clone", "-q", *options, project.root.as_uri(), "../clone")
    return Project(project.root.parent / "clone")


@pytest.mark.parametrize("detached", [True, False])
async def test_a_clone_of_depth_one_cannot_be_reviewed(project, detached):
    with clone(project, "--depth=1") as shallow:
        shallow.git("checkout", "-q", "--detach" if detached else "feature")
        engine = reviewing(shallow)
        assert "This clone is shallow" in (await engine.run("review")).error.message
        assert "shallow" in (await engine.run("audit-and-fix", {"test": "true"})).error.message
        assert "--unshallow" in (await engine.run("review", {"base": "main"})).error.hint


async def test_without_a_default_branch_it_says_that_no_commit_was_reviewed(project):
    project.git("branch", "-m", "develop")
    assert "No default branch" in (await reviewing(project).run("review")).error.message
    project.write({"a.py": "new\n"})
    done = await reviewing(project).run("review")
    assert (done.output.reviewed, done.caveats[0][:34]) == (["a.py"], "Only uncommitted work was reviewed")


async def test_nothing_changed_and_every_file_skipped_are_caveats(project):
    assert "No file has changed" in (await reviewing(project).run("review")).caveats[0]
    project.write({"uv.lock": "generated"})
    assert "Every file was skipped" in (await reviewing(project).run("review")).caveats[0]


@pytest.mark.parametrize("paths", [["*.pyy"], ["README.md", "*.pyy"]])
async def test_a_path_that_matches_nothing_is_named_before_anything_is_paid(project, engine, agents, paths):
    failed = await engine.run("review", {"paths": paths})
    assert (failed.error.message.startswith("No file matches '*.pyy' in"), agents.prompts) == (True, [])


def test_paths_at_the_shell_count_from_where_the_user_stands(project, monkeypatch, capsys):
    weft, inner = in_process(project, monkeypatch, capsys), project.root / "app/[id]"
    project.configure_user(defaults={"provider": "host"})
    project.write(dict.fromkeys(["x.py", "app/[id]/x.py", "app/y.py", "app/z.py"], "code\n"))
    monkeypatch.chdir(inner)
    run = weft("run", "review", "--paths", "x.py", "../y.py", str(inner.parent / "z.py"), "!*.md", "--json").json
    given = project.events(run, "run.created")[0]["content"]
    assert given["paths"] == ["app/[id]/x.py", "app/y.py", "app/z.py", "!app/[id]/*.md"]
    assert run["pending"][0]["question"].count("\n=== app/") == 3
    run = weft("run", "fix-tests", "--input", '{"test": "true", "write": ["."]}', "--json").json
    assert project.events(run, "run.created")[0]["content"]["write"] == ["app/[id]"]
    assert "outside the repository" in weft("run", "review", "--paths", "../../../x.py").err

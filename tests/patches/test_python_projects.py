"""Commands on a patch run the worktree's code with the user's packages, under default settings."""

import os
import shlex
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.support.project import source

SITE = f"lib/python{sys.version_info.major}.{sys.version_info.minor}/site-packages"
PROGRAM = "import dependency, shop\nprint(shop.price, shop.version, dependency.name)\n"
HOOK = """\
import sys
from importlib.machinery import PathFinder

MAPPING = {{'shop': '{}'}}


class Finder:
    def find_spec(name, path=None, target=None):
        top, _, inner = name.partition(".")
        if top in MAPPING:
            return PathFinder.find_spec(name, [MAPPING[top] if inner else MAPPING[top].rpartition("/")[0]])


sys.meta_path.append(Finder)
"""
SHOP = "from shop._version import version\nprice = {}\n"


@pytest.fixture(autouse=True)
def shop(project, home):
    os.environ["XDG_STATE_HOME"] = str(home / "Application Support")
    project.commit(
        {"src/shop/__init__.py": SHOP.format(1), "src/shop/old.py": "", ".gitignore": "_*n.py\n.venv\nkeys.py\n"}
    )
    project.write({"src/shop/_version.py": "version = 'v3'", "src/shop/keys.py": ""})


def install(prefix, sources, *, hook=False):
    """An environment with one dependency, one script, and `shop` installed as editable."""
    venv.create(prefix, symlinks=True)
    files = {
        "dependency.py": "name = 'installed'",
        "shop.pth": "import __editable___shop_finder" if hook else str(sources),
    }
    for name, text in (
        files | ({"__editable___shop_finder.py": HOOK.format(sources / "shop")} if hook else {})
    ).items():
        (prefix / SITE / name).write_text(text)
    (prefix / "bin/tests").write_text(f"#!{prefix}/bin/python\n{PROGRAM}")
    (prefix / "bin/tests").chmod(0o755)


async def outputs(engine, *lines):
    body = f"""
        fix = await edit(ctx, "fix", {{"src/shop/__init__.py": {SHOP.format(2)!r}, "src/shop/old.py": None}})
        results = [await ctx.bash(line, on=fix) for line in {lines!r}]
        await ctx.discard(fix)
        return fix.files, [(result.stdout + result.stderr).strip().rpartition("\\n")[2] for result in results]
    """
    files, lines = (await engine.run(source=source(body))).output
    assert files == ["src/shop/__init__.py", "src/shop/old.py"]
    return lines


@pytest.mark.parametrize("hook", [False, True])
async def test_the_checkouts_own_environment_works_however_it_is_reached(project, engine, hook):
    install(project.root / ".venv", project.root / "src", hook=hook)
    os.environ["PATH"] = f"{project.root}/.venv/bin:{os.environ['PATH']}"
    ways = ["tests", "env -i .venv/bin/tests", f"{project.root}/.venv/bin/tests"]
    ways += [f"PATH=/bin; . .venv/bin/activate; python -Ic {shlex.quote(PROGRAM)}"]
    *results, deleted, keys = await outputs(engine, *ways, "python -c 'import shop.old'", "ls src/shop/keys.py")
    assert results == ["2 v3 installed"] * len(ways)
    assert ("No module named 'shop.old'" in deleted, keys) == (True, "src/shop/keys.py")


async def test_the_calling_assistant_is_told_how_to_run_the_worktrees_code(project, engine):
    install(project.root / ".venv", project.root / "src")
    os.environ["PATH"] = f"{project.root}/.venv/bin:{os.environ['PATH']}"
    run = await engine.run(source=source("await ctx.agent.detailed('Go', schema=str, write=['**'], provider='host')"))
    (request,) = run.pending
    Path(request.about["cwd"], "src/shop/__init__.py").write_text(SHOP.format(2))
    line = request.detail.split("`")[1] + "; tests | cat"
    assert subprocess.check_output(line, shell=True, cwd=request.about["cwd"], text=True) == "2 v3 installed\n"


async def test_an_environment_that_lies_deep_and_ignores_itself_gets_an_overlay(project, engine):
    install(project.root / "src/shop/env", project.root / "src")
    project.write({"src/shop/env/.gitignore": "*"})
    assert await outputs(engine, "src/shop/env/bin/tests", f"ls src/shop/env/{SITE} | grep -c dependency") == [
        "2 v3 installed",
        "0",
    ]


@pytest.mark.parametrize("hook", [False, True])
async def test_an_environment_elsewhere_that_knows_the_checkout_through_a_link(project, engine, tmp_path, hook):
    (tmp_path / "link").symlink_to(project.root)
    install(tmp_path / "elsewhere", tmp_path / "link/src", hook=hook)
    os.environ["PATH"] = f"{tmp_path}/elsewhere/bin:{os.environ['PATH']}"
    assert await outputs(engine, "tests") == ["2 v3 installed"]


async def test_an_overlay_takes_one_steps_installs_follows_the_original_and_makes_way_for_a_setup(project, engine):
    install(project.root / ".venv", project.root / "src")
    add = "touch \"$(.venv/bin/python -c 'import site; print(site.getsitepackages()[0])')/added.py\""
    use = ".venv/bin/python -c 'import added'"
    assert await outputs(engine, f"{add} && {use}", use) == ["", "ModuleNotFoundError: No module named 'added'"]
    assert not list(project.root.rglob("added.py"))

    project.write({".venv/bin/new": "#!/bin/sh\necho new"})
    (project.root / ".venv/bin/new").chmod(0o755)
    assert await outputs(engine, ".venv/bin/new") == ["new"]

    project.configure_user(worktree={"setup": ["mkdir", ".venv"]}, approval={"tiers": {"high": "auto"}})
    assert await outputs(project.engine(), "ls -A .venv") == [""]

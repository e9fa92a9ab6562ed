"""Every example in the docs runs, with scripted agents."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.project import source
from tests.support.samples import answer_all, any_agent

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "weft_engine" / "service" / "guide.md"]


def examples(language):
    return [
        pytest.param(code, id=f"{page.name}-{number}")
        for page in PAGES
        for number, code in enumerate(re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M))
    ]


@pytest.fixture
def scripted(project):
    project.write({"test_app.py": "def test_it():\n    assert True\n"})
    project.write({".weft/workflows/lanes.html": examples("html")[0].values[0]})
    return project.engine(providers={"claude": any_agent()})


@pytest.mark.parametrize("code", examples("python"))
async def test_python_examples_run(project, scripted, code):
    if "asyncio.run(" in code or "@workflow" not in code:
        subprocess.run([sys.executable, "-c", code], cwd=project.root, check=True, timeout=60)
    else:
        result = await answer_all(scripted, await scripted.run(source=code))
        assert (result.status, result.error) == ("complete", None)


@pytest.mark.parametrize("code", examples("json"))
async def test_json_examples_are_valid_config(project, code):
    config = json.loads(code)
    if "mcpServers" in config:
        assert Path(sys.executable).with_name(config["mcpServers"]["weft"]["args"][-1]).exists()
    else:
        project.configure_user(**config)
        assert (await project.engine().run(source=source("return 1"))).output == 1


async def test_the_bisect_recipe_finds_the_commit_and_disturbs_nothing(project, engine):
    page = (ROOT / "weft_engine" / "service" / "git.md").read_text()
    assert page in (ROOT / "docs" / "recipes.md").read_text()
    good = project.git("rev-parse", "HEAD")
    for number in range(5):
        project.commit({"state": f"{'fine' if number < 3 else 'broken'} {number}"}, f"Commit {number}")
    project.write({"state": "fine, but not committed"})
    before = project.git("reflog"), project.git("status", "--porcelain", "--", ":!.weft")
    test = "touch litter; grep -q fine state"
    done = await engine.run(source=page.split("```")[1].removeprefix("python"), input={"good": good, "test": test})
    assert (done.output, project.read("state")) == ("Commit 3", "fine, but not committed")
    assert (project.git("reflog"), project.git("status", "--porcelain", "--", ":!.weft")) == before


def test_links_lead_to_files():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())]
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


async def test_this_repositorys_own_workflow_runs(project, scripted):
    project.write(
        {
            f".weft/{name}": (ROOT / ".weft" / name).read_bytes()
            for name in ("config.json", "workflows/audit-promises.py")
        }
    )
    project.write({"weft_engine/changed.py": "", ".ci/run": "#!/bin/sh\nexit 1\n"})
    (project.root / ".ci" / "run").chmod(0o755)
    result = await answer_all(scripted, await scripted.run())
    assert list(result.output) == ["pay", "lose", "claim"]


def test_the_reference_is_what_the_code_says():
    printed = subprocess.run(
        [sys.executable, "-m", "weft_engine.service.reference"], capture_output=True, text=True, check=True
    )
    assert (ROOT / "docs" / "reference.md").read_text() == printed.stdout

"""Every example in the docs runs, with scripted agents, and what they quote from the code is still there."""

import ast
import json
import os
import plistlib
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args, get_type_hints

import pytest

from tests.support.fork_server import forked, python
from tests.support.project import source
from tests.support.samples import answer_all, any_agent
from weft_engine.journal.events import Event
from weft_engine.journal.memos import SavedFields
from weft_engine.journal.state import _FOLD

ROOT = Path(__file__).parent.parent
DOCS = sorted(ROOT.glob("docs/*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *DOCS, ROOT / "weft_engine" / "service" / "guide.md"]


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
        subprocess.run(python("-c", code), cwd=project.root, check=True, timeout=60)
    else:
        result = await answer_all(scripted, await scripted.run(source=code))
        assert (result.status, result.error) == ("complete", None)


@pytest.mark.parametrize("page", [page for page in PAGES if "```py\n" in page.read_text()], ids=lambda page: page.name)
async def test_the_fragments_of_a_page_run_as_one_workflow(scripted, page):
    """A block marked `py` has lines from the body of a workflow."""
    body = "".join(re.findall(r"^```py\n(.*?)^```", page.read_text(), re.S | re.M))
    result = await answer_all(scripted, await scripted.run(source=source(body)))
    assert (result.status, result.error) == ("complete", None)


@pytest.mark.parametrize("code", examples("json"))
async def test_json_examples_are_valid_config(project, code):
    config = json.loads(code)
    if "mcpServers" in config:
        assert Path(sys.executable).with_name(config["mcpServers"]["weft"]["args"][-1]).exists()
    elif "permissions" in config:  # Claude Code's own settings
        project.write({".claude/settings.json": code, ".env": "KEY=1"})
        refused = await project.engine().run(source=source("await ctx.fs.read('.env')"))
        assert "Read(./.env)" in f"{refused.error.message} {refused.error.hint}"
    else:
        project.configure_user(**config)
        assert (await project.engine().run(source=source("return 1"))).output == 1


@pytest.mark.parametrize("code", [each for each in examples("sh") if re.search(r"^weft (?!ui)", each.values[0], re.M)])
def test_shell_examples_run(project, home, code):
    """All but `uv`, which would download, and `weft ui`, which serves until it is stopped."""
    project.configure_user(defaults={"provider": "mock"})
    (home / ".codex").mkdir()
    (home / ".codex" / "config.toml").touch()
    os.environ["PATH"] = f"{Path(forked('weft')).parent}{os.pathsep}{os.environ['PATH']}"
    script = re.sub(r"^uv .*", "", code, flags=re.M)
    done = subprocess.run(["bash", "-ec", script], cwd=project.root, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_boot_examples_start_a_waker(project):
    page = (ROOT / "docs" / "unattended.md").read_text()
    cron, systemd = (line.split() for line in re.findall(r"^(?:@reboot|ExecStart).*/weft (.*)", page, re.M))
    launchd = plistlib.loads(examples("xml")[0].values[0].encode())["ProgramArguments"][1:]
    for arguments in {tuple(cron), tuple(systemd), tuple(launchd)}:
        subprocess.run([forked("weft"), *arguments], cwd=project.root, check=True, timeout=60)


async def test_the_bisect_recipe_finds_the_commit_and_disturbs_nothing(project, engine):
    page = (ROOT / "weft_engine" / "service" / "git.md").read_text()
    assert page in (ROOT / "docs" / "patterns.md").read_text()
    good = project.git("rev-parse", "HEAD")
    for number in range(5):
        project.commit({"state": f"{'fine' if number < 3 else 'broken'} {number}"}, f"Commit {number}")
    project.write({"state": "fine, but not committed"})
    before = project.git("reflog"), project.git("status", "--porcelain", "--", ":!.weft")
    test = "touch litter; grep -q fine state"
    done = await engine.run(source=page.split("```")[1].removeprefix("python"), input={"good": good, "test": test})
    assert (done.output, project.read("state")) == ("Commit 3", "fine, but not committed")
    assert (project.git("reflog"), project.git("status", "--porcelain", "--", ":!.weft")) == before


def anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"^#+ (.*)", prose, re.M)}


def test_links_lead_to_files_and_headings():
    def leads(page, path, anchor):
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = [
        (page, *link) for page in PAGES for link in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)", page.read_text())
    ]
    assert [link for link in links if not leads(*link)] == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", (ROOT / "README.md").read_text(), re.M)
    assert sorted([*listed, "concepts.md"]) == [page.name for page in DOCS]


def texts_in(file):
    """Its strings, with … for each field of an f-string."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.JoinedStr):
            yield "".join(part.value if isinstance(part, ast.Constant) else "…" for part in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def test_troubleshooting_quotes_real_messages():
    texts = "\n".join(
        text for file in (*ROOT.glob("weft_*/**/*.py"), ROOT / "plugin/start.py") for text in texts_in(file)
    )
    headings = re.findall(r"^### (.*)", (ROOT / "docs" / "troubleshooting.md").read_text(), re.M)
    assert headings
    assert [heading for heading in headings if heading.strip("… ") not in texts] == []


def test_storage_lists_every_event():
    table = (ROOT / "docs" / "storage.md").read_text().partition("| Event |")[2].partition("\n\n")[0]
    assert sorted(re.findall(r"^\| `(.*?)`", table, re.M)) == sorted(_FOLD)
    assert {get_args(get_type_hints(event)["type"])[0] for event in get_args(Event)} == set(_FOLD)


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


def test_the_format_page_lists_every_memo_field():
    page = (ROOT / "docs" / "storage.md").read_text()
    names = [name for memo in SavedFields.__subclasses__() for name in memo.__annotations__]
    assert len(names) > 60
    assert [name for name in names if f"`{name}`" not in page] == []

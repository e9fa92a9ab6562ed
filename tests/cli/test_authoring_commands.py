"""`weft new`, `weft check` and `weft skill`."""

import json
import runpy

import pytest

from tests.support.project import line_of, source
from weft_engine.errors import UsageError
from weft_engine.loading.bundle import Bundle
from weft_engine.service.setup.checking import find_mypy, type_errors
from weft_mcp.cli.app import app
from weft_mcp.cli.authoring import check, new
from weft_mcp.cli.setting_up import skill


@pytest.fixture(autouse=True)
def in_project(project, monkeypatch):
    monkeypatch.chdir(project.root)


@pytest.mark.parametrize(("name", "template"), [("class", "simple"), ("my-review", "review"), ("list", "task")])
def test_each_template_comes_with_a_test_that_passes(project, capsys, name, template):
    new(name, template=template)
    runpy.run_path(f".weft/tests/test_{name.replace('-', '_')}.py", run_name="__main__")
    assert capsys.readouterr().out.endswith("1 passed\n")


@pytest.mark.parametrize("name", ["a-b", "a_b", "tested", "../up", "_helper", ""])
def test_new_refuses_a_name_that_is_taken_or_unusable(project, name):
    project.commit({".weft/workflows/a-b.py": "mine", ".weft/tests/test_tested.py": "mine"})
    with pytest.raises(UsageError):
        new(name)
    assert project.git("status", "--porcelain") == ""


def test_check_names_each_mistake_by_stage_and_line(project, capsys):
    schemas = source(
        """
        kind = int
        await ctx.agent("a", schema=kind)
        await ctx.agent("b", schema=Opaque)
        await ctx.agent("c", schema=Huge)
        """,
        before="class Opaque: ...\nclass Huge(BaseModel):\n    __doc__ = 'x' * 200_000\n    a: int",
    )
    project.workflow("fenced", "import os\n" + source("return 1"))
    project.workflow("raises", source("return 1", before="print('noise')\n1 / 0"))
    project.workflow("schemas", schemas)
    new("sound", template="review")
    capsys.readouterr()
    with pytest.raises(SystemExit, match="1"):
        check(types=False, json=True)

    results = {found["name"]: found for found in json.loads(capsys.readouterr().out)["workflows"]}
    assert {name: [(r["stage"], r["problem"]) for r in found["remarks"]] for name, found in results.items()} == {
        "fenced": [("fence", True)],
        "raises": [("load", True)],
        "schemas": [("schemas", False), ("schemas", True), ("schemas", True)],
        "sound": [],
    }
    assert results["schemas"]["remarks"][1]["message"].startswith(f"schemas.py:{line_of(schemas, '=Opaque')}: ")
    with pytest.raises(UsageError, match='Did you mean "sound"'):
        check("suond")


def test_type_errors_follow_helpers_and_go_to_their_own_workflow():
    uses = "from ._h import n\nx: str = n\n"
    bundles = [Bundle("a-b", {"a-b": uses, "_h": helper}) for helper in ("n = 'text'", "n = 1")]
    sound, (error,) = type_errors(find_mypy(), bundles)
    assert sound == [] and error.startswith("a-b.py:2: Incompatible types")


def test_the_skill_is_written_for_each_client_and_an_edited_one_is_kept(project, home):
    skill(client=("claude", "codex"))
    skill(client=("claude",), user=True)
    text = project.read(".claude/skills/weft/SKILL.md")
    assert text.startswith("---\nname: weft\n") and "@workflow" in text
    assert project.read(".agents/skills/weft/SKILL.md") == (home / ".claude/skills/weft/SKILL.md").read_text() == text

    project.write({".agents/skills/weft/SKILL.md": "mine"})
    with pytest.raises(UsageError, match="--force"):
        skill(client=("codex",))
    assert project.read(".agents/skills/weft/SKILL.md") == "mine"
    skill(client=("codex",), force=True)
    assert project.read(".agents/skills/weft/SKILL.md") == text


@pytest.mark.parametrize("command", ["init", "doctor", "new", "check", "skill"])
def test_help_has_examples(capsys, command):
    app.help_print([command])
    assert capsys.readouterr().out.count(f"weft {command}") >= 3

"""Source is read as its author meant it, and what is wrong with it is said before anything is paid."""

import pytest

from tests.support.chat import Refused
from tests.support.project import source

CHILD = '@workflow\nasync def child(ctx: Ctx, number: int):\n    """The child."""\n'


def test_the_list_describes_the_workflow_that_a_run_would_start(project, chat):
    project.workflow("last", source("return 'parent'", "base: str = ''", before=CHILD))
    project.workflow("main", source("return 'parent'", "/, base: str = ''") + CHILD)
    for name in ("last", "main"):
        assert chat.call("list", workflow=name)["workflows"][0]["input"] == {"base": "str = ''"}
        assert chat.call("run", workflow=name)["output"] == "parent"


@pytest.mark.parametrize("start", ["# coding: latin-1\n", "# coding: unknown\n", "\ufeff"])
def test_inline_source_is_text_already(chat, start):
    assert chat.run(start + source("return 'é'").replace("\n", "\r\n"))["output"] == "é"


def test_an_error_that_only_the_compiler_finds_has_its_line(chat):
    with pytest.raises(Refused, match=r"^inline\.py:2: 'await' outside function"):
        chat.run("\nawait main()\n" + source("return 1"))


def test_a_list_that_is_called_ctx_need_not_be_awaited(chat):
    helper = "def context(ctx):\n    ctx.append('line')\n    return ctx"
    assert chat.run(source("return context([])", before=helper))["output"] == ["line"]


def test_an_output_type_that_cannot_be_a_schema_is_refused_before_the_first_step(chat):
    with pytest.raises(Refused, match="cannot be a schema"):
        chat.run(source("await ask(ctx, 'a', **say('a', usd=1))", before="class Plain: ...", returns="Plain"))


def test_a_workflow_folder_that_cannot_be_read_is_not_taken_for_empty(project, chat):
    (project.root / ".weft").mkdir()
    (project.root / ".weft" / "workflows").symlink_to("workflows")  # unreadable even for root
    with pytest.raises(Refused, match="workflows cannot be read"):
        chat.call("run", workflow="review")


def test_no_question_about_a_path_reaches_the_disk(chat):
    reply = chat.run(source("path = Path('a') / 'b'\nreturn path.is_mount()", before="from pathlib import Path"))
    assert "ctx.fs.stat" in reply["error"]["message"]


async def test_a_frozen_dataclass_can_extend_a_result_class(engine):
    timed = "from dataclasses import dataclass\n@dataclass(frozen=True)\nclass Timed(CommandResult):\n    seconds: int"
    done = await engine.run(source=source("return Timed(0, 'out', '', 3)", before=timed, returns="Timed"))
    assert vars(done.output) == {"exit_code": 0, "stdout": "out", "stderr": "", "seconds": 3}

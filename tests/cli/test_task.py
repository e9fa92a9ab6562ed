"""`weft task`."""

import asyncio

from tests.support.commands import weft_fixture  # noqa: F401

READER = """
from weft_engine import Ctx, Tasks, workflow

@workflow(id="audit", tasks=Tasks())
async def main(ctx: Ctx) -> list[str]:
    return [f"{task.title}: {task.status}" for task in (await ctx.tasks.observe(key="all")).tasks]
"""


def test_a_persons_edits_reach_the_workflow(project, weft):
    weft("task", "create", "audit", "Flaky", "--key", "007", "--tag", "ci", "--criterion", "A", "--criterion", "B")
    weft("task", "note", "007", "Only on macOS")
    weft("task", "criterion", "007", "2")
    weft("task", "update", "007", "--status", "blocked", "--no-tags", "--note", "Waiting")
    task = weft.json("task", "show", "007")
    assert ([c["met"] for c in task["acceptance_criteria"]], task["tags"], task["revision"]) == ([False, True], [], 4)
    assert [(note["by"], note["text"]) for note in task["notes"]] == [
        ("person", "Only on macOS"),
        ("person", "Waiting"),
    ]
    assert "2. [x] B" in weft("task", "show", task["id"])
    assert asyncio.run(project.engine().run(source=READER)).output == ["Flaky: blocked"]


def test_selectors_and_limits(weft):
    weft("task", "create", "audit", "a", "--tag", "ci", "--file", "a.py")
    weft("task", "create", "audit", "b", "--status", "done")
    weft("task", "create", "docs", "c", "--tag", "ci")

    def titles(*arguments):
        return "".join(task["title"] for task in weft.json("task", "ls", *arguments)["tasks"])

    assert (titles(), titles("docs"), titles("--tag", "ci"), titles("--status", "done")) == ("abc", "c", "ac", "b")
    assert (titles("--file", "a.py"), titles("--key", "b", "--key", "c")) == ("a", "bc")
    assert "2 of 3 tasks" in weft("task", "ls", "--limit", "2")


def test_mistakes_change_nothing(weft):
    first = weft.json("task", "create", "audit", "a")
    weft("task", "create", "docs", "a")
    before = weft.json("task", "ls")
    for arguments, complaint in [
        (["create", "audit", "a"], "already has the key"),
        (["create", "audit", " ", "--key", "k"], "blank"),
        (["show", "a"], "could be any of"),
        (["show", "b"], "no task"),
        (["ls", "audti"], '"audit"'),
        (["update", first["id"]], "Nothing to change"),
        (["update", first["id"], "--title", "b", "--if-revision", "9"], "revision 1"),
        (["criterion", first["id"], "1"], "no criterion"),
    ]:
        assert complaint in weft.refusal("task", *arguments)
    assert weft.json("task", "ls") == before


def test_others_text_stays_text(weft):
    weft("task", "create", "audit", "[red]x\x1b[2J\nforged", "--key", "k", "--description", "\x1b]0;title\x07")
    for output in (weft("task", "ls"), weft("task", "show", "k")):
        assert ("\x1b" in output, "[red]x\\u001b[2J forged" in output) == (False, True)


def test_extensions_are_held_to_the_workflows_own_schema(project, weft):
    assert "No saved workflow" in weft.refusal("task", "create", "audit", "a", "--extensions", "{}")
    model = "from pydantic import BaseModel\nclass Own(BaseModel):\n    line: int\n    seen: int = 1\n"
    project.workflow("any", model + READER.replace("Tasks()", "Tasks(extensions=Own)"))
    weft("task", "create", "audit", "a", "--extensions", '{"line": "7"}')
    assert 'Did you mean "line"' in weft.refusal("task", "update", "a", "--extensions", '{"line": 8, "lien": 9}')
    assert weft.json("task", "show", "a")["extensions"] == {"line": 7, "seen": 1}

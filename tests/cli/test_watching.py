import io
import os
import re
import signal

from rich.console import Console

from tests.support.project import source
from tests.support.terminal import AtTerminal
from weft_engine.git.discovery import locate
from weft_engine.service.overview import RunWatcher
from weft_mcp.cli.drawing import draw


def test_requests_are_asked_in_place_until_the_answer_fits(project):
    plan = """
        from typing import Literal
        from pydantic import PositiveInt
        class Plan(BaseModel):
            code: str
            size: PositiveInt
            mode: Literal["fast", "safe"] = "safe"
            tags: list[str]
    """
    body = """
        fix = await edit(ctx, "fix", {"a.txt": "new \\x1b[2J\\n"})
        gate = await ctx.gate("Land it", patch=fix)
        await ctx.discard([fix])
        return [gate.approved, gate.note, await ctx.human.ask("Which plan?", schema=Plan)]
    """
    project.workflow("job", source(body, before=plan))
    with AtTerminal(project, "run", "job", "--watch") as terminal:
        terminal.expect("Approve?", "")
        terminal.expect("Approve?", "n")
        terminal.expect("Why not?", "too soon")
        slips = [("code [", "007"), ("size [", "big"), ("size [", "0"), ("mode [", "slow"), ("mode [", "fast")]
        again = [("code [", "007"), ("size [", "3"), ("mode [fast/safe]", "")]
        for prompt, typed in [*slips, ("tags [", "b"), *again, ("tags [", "a, 1")]:
            terminal.expect(prompt, typed)
        assert terminal.exit_code() == 0
        assert "answer.size" in terminal.text()
        assert b"\x1b[32m+new \\u001b[2J" in terminal.raw
        expected = '[false,"toosoon",{"code":"007","size":3,"mode":"safe","tags":["a","1"]}]'
        assert expected in "".join(terminal.text().split())
    engine = project.engine()
    assert "denied by the person, on the command line" in engine.report(engine.store.run_ids()[0])


def test_a_reviewed_file_is_edited_as_a_copy_and_a_stale_draft_overwrites_nothing(project):
    project.write({"my notes.md": "draft\r\n"})
    project.workflow("job", source("return await ctx.human.review(File('my notes.md', mode='edit'), schema=bool)"))
    os.environ["EDITOR"] = "echo more >>"
    with AtTerminal(project, "run", "job", "--watch") as terminal:
        terminal.expect("Edit my notes.md?", "y")
        terminal.expect("value [")
        project.write({"my notes.md": "theirs\n"})
        terminal.expect("y/n]", "y")
        terminal.expect("Open your draft again?", "y")
        assert project.read("my notes.md") == "theirs\n"
        terminal.expect("Send your draft?", "y")
        terminal.expect("(optional)", re.search(r'"base_sha256": "(\w+)"', terminal.text())[1])
        terminal.expect("value [", "y")
        assert terminal.exit_code() == 0
    assert (project.root / "my notes.md").read_bytes() == b"draft\r\nmore\nmore\n"


def test_the_tree_shows_what_an_agent_does_and_ctrl_c_leaves_it_running(project):
    body = "await ctx.phase('Find').agent('Go', schema=str, **say('', says='[bold]Reading\\x1b[2J a.py', delay='1h'))"
    project.workflow("job", source(body))
    with AtTerminal(project, "run", "job", "--watch") as terminal:
        terminal.expect("[bold]Reading\\u001b[2J a.py")
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.exit_code() == 130
        (run,) = locate(project.root).runs.glob("r-*")
        assert f"weft cancel {run.name}" in terminal.text()
        assert "Traceback" not in terminal.text()
    assert project.has_runner({"run_id": run.name})


async def test_a_large_run_fits_the_screen_with_its_failure_in_view(project):
    body = """
        for number in range(30):
            await ctx.phase(f"Phase {number}").agent("Go", schema=str, key=f"p{number}", **say(""))
        last = ctx.phase("Many")
        await last.parallel(range(1000), lambda n: last.agent(str(n), schema=str, key=f"{n}" + "界" * 50, repair=0, **say("" if n else [])))
    """
    result = await project.engine().run(source=source(body))
    watcher = RunWatcher(locate(project.root), result.run_id)
    console = Console(file=io.StringIO(), width=80)
    console.print(draw(watcher.overview(19), 80))
    text = console.file.getvalue()
    assert len(text.splitlines()) <= 22
    assert all(said in text for said in ("999/1,000  1 failed", "✗ 0界", "22 other phases"))


async def test_the_tree_marks_an_exit_code_and_keeps_the_end_of_a_long_key(project):
    body = "for code in (0, 3):\n    await ctx.bash(f'exit {code}', key='src/deep/' * 12 + f'{code}.py')"
    result = await project.engine().run(source=source(body))
    watcher = RunWatcher(locate(project.root), result.run_id)
    console = Console(file=io.StringIO(), width=80)
    console.print(draw(watcher.overview(19), 80))
    assert re.findall(r"([✓✗]) src\S*…\S*/(\d)\.py", console.file.getvalue()) == [("✓", "0"), ("✗", "3")]


def test_a_list_of_objects_is_asked_for_one_by_one_or_its_default_is_edited(project):
    form = """
        class Risk(BaseModel):
            line: int
        class Plan(BaseModel):
            tasks: list[dict[str, str]] = [{"title": "old"}]
            risks: list[Risk]
    """
    project.workflow("job", source("return await ctx.human.ask('Which?', schema=Plan)", before=form))
    os.environ["EDITOR"] = "sed -i.bak s/old/new/"
    with AtTerminal(project, "run", "job", "--watch") as terminal:
        terminal.expect("Edit tasks?", "y")
        terminal.expect("risks [how many", "2")
        terminal.expect("risks[0].line [integer]", "7")
        terminal.expect("risks[1].line [integer]", "9")
        assert terminal.exit_code() == 0
        assert '{"tasks":[{"title":"new"}],"risks":[{"line":7},{"line":9}]}' in "".join(terminal.text().split())

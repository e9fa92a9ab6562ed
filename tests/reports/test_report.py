import json

import pytest

from tests.support.project import source
from weft_engine.service.replies import reply_for
from weft_engine.testing import run_workflow


def section(report, title):
    return report.partition(f"## {title}\n\n")[2].partition("\n\n## ")[0].strip()


async def test_patches_tested_together_land_with_no_false_risk_and_a_short_report(project):
    body = """
        files = lambda n: {f"f{n}.txt": "text\\n" * 200}
        fixes = ctx.all(await ctx.parallel(range(22), lambda n: edit(ctx, f"fix:{n}", files(n))))
        await ctx.discard([fixes.pop()])
        await ctx.check("tests", exec=["true"], required=True, on=fixes)
        await ctx.gate("Land them", patch=fixes)
        await ctx.integrate(fixes)
        await ctx.note("Mind this", kind="risk", evidence="state")
    """
    engine = project.engine()
    waiting = await engine.run(source=source(body))
    reply = reply_for(waiting, 8192)
    (gate,) = reply["pending"]
    assert gate["diffstat"] == {"patches": 21, "files": 21, "insertions": 4200, "deletions": 0}
    assert (len(gate["patches"]) + gate["patches_left_out"], "requests" in reply["cut"]) == (21, False)
    assert len(json.dumps(reply)) <= 8192
    assert "21 patches in 21 files, +4,200 -0." in engine.report(waiting.run_id)

    done = await engine.answer(waiting.run_id, gate["id"], {"approved": True})
    report = engine.report(done.run_id)
    assert done.caveats == ["Mind this"]
    assert report.partition("## ")[2].startswith("Remaining risk\n\n- Mind this\n")
    assert section(report, "Changes").startswith("- Landed 21 patches, in 21 files: f0.txt, ")
    assert "fix:4 and 16 more |" in section(report, "Checks")
    assert section(report, "Ledger").splitlines()[2].startswith("| fix:21 | discarded |")
    assert "And 2 more. In all: 21 landed, 1 discarded." in section(report, "Ledger")
    assert section(report, "Notes") == "- **risk:** Mind this\n  - Evidence: state"


async def test_a_command_that_changes_files_is_named_once_with_them(project):
    body = "for n in range(3):\n    await ctx.bash('echo >> log.txt; touch $N', env={'N': f'made_{n}'})"
    engine = project.engine()
    report = engine.report((await engine.run(source=source(body))).run_id)
    assert section(report, "Changes") == (
        "- The repository changed during `echo >> log.txt; touch $N` (3 times): log.txt, made_0, made_1, made_2"
    )


async def test_requests_that_write_and_approved_commands_are_listed():
    body = """
        await ctx.fetch("https://api.example.com/read")
        await ctx.fetch("https://api.example.com/write", method="post")
        await ctx.exec(["ls"])
        await ctx.exec(["deploy"], risk="high")
    """
    details = []
    result = await run_workflow(
        source=source(body),
        fetch={"*": 201},
        exec={"*": 3},
        answers={"deploy": lambda request: details.append(request.detail) or True},
    )
    assert section(result.report, "Outside effects").splitlines() == [
        "- POST https://api.example.com/write: status 201",
        "- `deploy`, approved at high risk: exit code 3",
    ]
    assert details == ["It runs in the root of the repository."]


async def test_the_tasks_that_a_run_touched_are_listed(project):
    body = """
        task = await ctx.tasks.upsert("flaky_login", title="Mend the login", tags=["ci"])
        await ctx.tasks.update(task.id, status="blocked")
        await ctx.tasks.note(task.id, "Seen again")
        return task.id
    """
    code = source(body).replace("@workflow", "@workflow(id='triage', tasks=Tasks())")
    engine = project.engine()
    for new in ("yes", "no"):
        done = await engine.run(source=code)
        tasks = section(engine.report(done.run_id), "Tasks")
        assert (
            f'| flaky_login | {done.output} | {new} | title "Mend the login", tags, status "blocked", 1 note |' in tasks
        )
        assert "`weft task ls`" in tasks


def test_the_list_takes_every_spelling_that_a_run_does(project, chat):
    project.workflow("dep_audit", source("return 1"))
    run, inline = chat.call("run", workflow="dep-audit"), chat.run(source("return 2"))

    def found(spelling):
        reply = chat.call("list", workflow=spelling)
        return [item["run_id"] for item in reply["runs"]], [item["name"] for item in reply["workflows"]]

    for spelling in ("dep-audit", "Dep_Audit", ".weft/workflows/dep_audit.py"):
        assert found(spelling) == ([run["run_id"]], ["dep_audit"])
    (project.root / ".weft/workflows/dep_audit.py").unlink()
    assert (found("dep-audit"), found("Main")) == (([run["run_id"]], []), ([inline["run_id"]], []))
    assert found("Review") == ([], ["review"])


@pytest.mark.parametrize("under_test", [False, True])
async def test_an_unscripted_mock_gives_advice_that_its_reader_can_follow(project, under_test):
    code = source("await ask(ctx, 'a', key='k', provider='mock')")
    if under_test:
        with pytest.raises(AssertionError, match=r'Add the fixture \.on\("k", value\)'):
            await run_workflow(source=code)
    else:
        hint = (await project.engine().run(source=code)).error.hint
        assert ("topic `mock`" in hint, ".on(" in hint) == (True, False)

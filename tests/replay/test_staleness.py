"""The user goes on editing: a result is taken again, or is said to be stale."""

import pytest

from tests.support.project import source
from tests.support.reviews import Reviewers

YES = {"approved": True}
# Its output differs each time, as a test runner's timings do.
TEST = {"test": "echo $RANDOM$RANDOM; grep -q good a.py"}


@pytest.fixture
def agents(project):
    project.commit({"a.py": "old\n", "b.py": "old\n", "c.py": "old\n"})
    agents = Reviewers(project).on("judge", {"winner": 1})
    return agents.on("fix:*", "Fixed.", files={"a.py": "good\n"}).on("attempt:*", "Fixed.", files={"a.py": "good\n"})


def stale(result):
    return [caveat.partition(": ")[2] for caveat in result.caveats if "may be stale" in caveat]


async def test_a_resumed_review_sees_the_new_diff_and_pays_only_for_what_changed(project, engine, agents):
    project.write({"a.py": "first\n", "b.py": "bug\n"})
    done = await engine.run("review")
    assert (agents.take(), done.caveats) == (["refute:b.py", "review:a.py"], [])
    project.write({"a.py": "second\n", "c.py": "new\n"})
    again = await engine.resume(done.run_id)
    assert ("+second" in agents.prompt("review:"), again.output.unchanged) == (True, ["b.py"])
    assert (agents.take(), again.output.reviewed) == (["review:a.py"], ["a.py", "b.py", "c.py"])
    assert (len(again.output.findings), again.caveats) == (1, [])
    assert (await engine.resume(done.run_id)).resumed.ran == 0


@pytest.mark.parametrize("ignored", [False, True], ids=["tracked file", "ignored file"])
async def test_resumed_fix_tests_does_not_say_already_passing_while_the_test_fails(project, engine, ignored):
    project.write({"a.py": "good\n", ".gitignore": "broken\n"})
    done = await engine.run("fix-tests", {"test": "grep -q good a.py && test ! -e broken"})
    assert done.output.status == "already_passing"
    project.write({"broken": ""} if ignored else {"a.py": "bad\n"})
    again = await engine.resume(done.run_id)
    assert again.output.status == "still_failing" if ignored else again.pending[0].question.startswith("Land the fix")


async def test_fix_tests_pays_once_through_edits_before_and_after_its_landing(project, engine, agents):
    run = (await engine.run("fix-tests", TEST)).run_id
    for text in ("one\n", "two\n"):
        project.write({"b.py": text})
        assert [request.id for request in (await engine.resume(run)).pending] == ["h1"]
    project.write({"b.py": "at the gate\n"})
    results = [await engine.answer(run, "h1", YES), await engine.resume(run)]
    project.write({"b.py": "afterwards\n"})
    results.append(await engine.resume(run))
    assert [(result.output.status, result.caveats) for result in results] == [("landed", [])] * 3
    assert agents.take() == ["fix:1"]
    project.write({"a.py": "broken again\n"})
    assert "fails now" in (await engine.resume(run)).error.message


async def test_fix_tests_drops_its_patch_when_the_user_has_fixed_it(project, engine):
    run = (await engine.run("fix-tests", TEST)).run_id
    project.write({"a.py": "good by hand\n"})
    assert ((await engine.resume(run)).output.status, project.read("a.py")) == ("already_passing", "good by hand\n")


async def test_best_of_tests_its_attempts_again_on_the_new_files(project, engine, agents):
    done = await engine.run("best-of", {"task": "Do.", "test": "grep -q mended b.py", "attempts": 1})
    assert (done.output.winner, done.caveats) == (None, ["No attempt won, so nothing was landed."])
    project.write({"b.py": "mended\n"})
    assert (await engine.resume(done.run_id)).output.files == ["a.py"]
    assert agents.take() == ["attempt:1", "judge"]


async def test_audit_and_fix_is_not_confused_by_its_own_fix_and_names_what_it_has_not_seen(project, engine, agents):
    project.write({"a.py": "bug\n"})
    run = (await engine.run("audit-and-fix", TEST | {"refuters": 1})).run_id
    project.write({"b.py": "before the resume\n"})
    await engine.resume(run)
    project.write({"c.py": "at the gate\n"})
    for done in (await engine.answer(run, "h1", YES), await engine.resume(run)):
        assert (done.output.fixed, done.output.audit.reviewed) == (["a.py"], ["a.py", "b.py"])
        assert stale(done) == ["git.changed_since."]
    assert agents.take() == ["fix", "prove", "refute:a.py", "review:a.py", "review:b.py"]


READS = """
    text = (await ctx.fs.read('a.py')).content
    await ctx.fs.stat('b.py')
    return [text, bool(await ctx.check('tests', exec=['grep', '-q', 'old', 'a.py']))]
"""


async def test_history_stands_and_the_caveats_name_what_has_changed(project, engine):
    run = (await engine.run(source=source(READS))).run_id
    project.write({"a.py": "edited\n", "b.py": "old\n"})
    again = await engine.resume(run)
    assert (again.output, stale(again)) == (["old\n", True], ["fs.read a.py, the check tests."])
    project.write({"a.py": "old\n"})
    assert (await engine.resume(run)).caveats == []


async def test_a_workflow_can_ask_for_fresh_results(project, engine):
    run = (await engine.run(source=source(READS).replace("@workflow", "@workflow(fresh=True)"))).run_id
    project.write({"a.py": "edited\n"})
    assert [step.why for step in (await engine.dry_run(run)).rerun] == ["the files have changed since"]
    again = await engine.resume(run)
    assert (again.output, stale(again)) == (["edited\n", False], [])


@pytest.mark.parametrize("change", ["fs.write('a.py', text + 'more')", "bash(f'echo {len(text)} >> a.py')"])
async def test_the_runs_own_change_is_not_stale_and_is_never_made_twice(project, engine, change):
    code = source(f"text = (await ctx.fs.read('a.py')).content\nawait ctx.{change}")
    run = (await engine.run(source=code.replace("@workflow", "@workflow(fresh=True)"))).run_id
    written = project.read("a.py")
    assert (await engine.resume(run)).caveats == []
    project.write({"b.py": "edited\n"})
    assert ((await engine.resume(run)).resumed.ran, project.read("a.py")) == (0, written)


@pytest.mark.parametrize(("after", "named"), [("", ["fs.read a.py."]), ("await ctx.fs.read('a.py')", [])])
async def test_an_edit_at_a_gate_is_named_unless_the_file_is_read_again(project, engine, after, named):
    run = (await engine.run(source=source(f"await ctx.fs.read('a.py')\nawait ctx.gate('Go on')\n{after}"))).run_id
    project.write({"a.py": "edited\n"})
    assert stale(await engine.answer(run, "h1", YES)) == named

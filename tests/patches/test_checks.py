import pytest

from tests.patches.conftest import LINES
from tests.support.project import source
from tests.support.waits import until

YES = {"approved": True}
DEFINITIONS = """
    @check(required=True, revision="1")
    def has(word: str) -> list[str]:
        return ["grep", "-q", word, "a.txt"]

    @check
    def short(text: str):
        return len(text) < 5 or CheckOutcome("fail", "Too long.", details=[len(text)])

    @check_suite
    def everything(word: str):
        return {"has": has(word), "short": short(word)}
"""


def checking(body):
    return source(body, before=DEFINITIONS)


async def test_definitions_suites_and_one_off_checks(engine):
    body = """
        suite = await ctx.check(everything("1"), key="all")
        long, gone = await ctx.check(short("too long")), await ctx.check("gone", exec=["no-such-program"])
        loud = await ctx.check("loud", exec=["bash", "-c", "echo why; exit 2"])
        return suite.passed, list(suite.results), (long.summary, long.details), gone.status, vars(loud)
    """
    done = await engine.run(source=checking(body))
    loud = {"status": "fail", "summary": "Exit code 2", "evidence": "why", "disposition": "executed", "details": None}
    assert done.output == (True, ["has", "short"], ("Too long.", [8]), "fail", loud)
    assert "The check loud failed." in engine.report(done.run_id)
    assert (
        "cannot make it advisory"
        in (await engine.run(source=checking("await ctx.check(has('1'), policy='advisory')"))).error.message
    )


async def test_a_failed_required_check_fails_the_run_and_runs_again_after_a_repair(project, engine):
    failed = await engine.run(source=checking("return (await ctx.check(has('mended'))).status"))
    assert failed.error.message == "A required check has failed: has (Exit code 1)."
    project.write({"a.txt": "mended"})
    assert (await engine.resume(failed.run_id)).output == "pass"


@pytest.mark.parametrize(("between", "status"), [("await ctx.bash('echo > a.txt')", "complete"), ("", "failed")])
async def test_only_a_pass_on_a_changed_tree_clears_a_failure(engine, tmp_path, between, status):
    flaky = f"await ctx.check('flaky', exec=['bash', '-c', '! mkdir {tmp_path}/once'], required=True)"
    assert (await engine.run(source=source(f"{flaky}\n{between}\n{flaky}"))).status == status


@pytest.mark.parametrize(
    ("ending", "status", "text"),
    [
        ("discard(fix)", "complete", LINES),
        ("integrate(fix)", "failed", LINES),
        ("integrate([fix, await passing(await edit(ctx, 'repair', {'a.txt': 'right'}, on=fix))])", "complete", "right"),
        ("integrate([fix, await passing(await edit(ctx, 'rival', {'a.txt': 'right'}))])", "failed", LINES),
    ],
)
async def test_a_patch_that_failed_a_required_check_is_dropped_or_repaired_but_never_lands(
    project, engine, ending, status, text
):
    body = f"""
        async def passing(patch):
            assert await ctx.check(has("right"), on=patch)
            return patch

        fix = await edit(ctx, "fix", {{"a.txt": "wrong"}})
        await ctx.check(has("right"), on=fix)
        await ctx.{ending}
    """
    assert ((await engine.run(source=checking(body))).status, project.read("a.txt")) == (status, text)


async def test_of_patches_that_failed_together_none_lands_until_a_resume_sees_them_pass(project, engine):
    body = """
        fixes = [await edit(ctx, name, {name: ""}) for name in "xy"]
        for name in ("tests", "lint"):
            await ctx.check(name, exec=["test", "-e", ".env"], required=True, on=fixes)
        await ctx.integrate(fixes)
    """
    failed = await engine.run(source=source(body))
    assert ("has failed on x, y (Exit code 1)" in failed.error.message, project.read("x")) == (True, None)
    project.write({".env": ""})
    assert ((await engine.resume(failed.run_id)).status, project.read("x"), project.read("y")) == ("complete", "", "")


@pytest.mark.parametrize(
    ("edit", "runs", "landed"), [({}, 1, True), ({"c.txt": ""}, 2, True), ({"b.txt": "broken"}, 2, False)]
)
async def test_a_check_on_a_patch_runs_again_if_it_would_land_on_another_tree(
    project, engine, tmp_path, edit, runs, landed
):
    (tmp_path / "runs").touch()
    project.configure_user(sandbox={"write": [str(tmp_path / "runs")]})
    body = f"""
        fix = await edit(ctx, "fix", {{"a.txt": "new"}})
        await ctx.check("tests", exec=["bash", "-c", "echo >> {tmp_path}/runs; grep 1 b.txt"], required=True, on=fix)
        await ctx.gate("Land", patch=fix)
        await ctx.integrate(fix)
    """
    waiting = await engine.run(source=source(body))
    project.write(edit)
    result = await engine.answer(waiting.run_id, "h1", YES)
    assert (result.status == "complete", project.read("a.txt") == "new") == (landed, landed)
    assert (tmp_path / "runs").read_text() == "\n" * runs
    row = "| tests | pass; run again by integrate, on the merged tree: pass |"
    assert (row in engine.report(result.run_id)) == (landed and runs == 2)


async def test_patches_that_pass_alone_and_fail_together_do_not_both_land(project, engine):
    body = """
        fixes = [await edit(ctx, name, {name: ""}) for name in "xy"]
        for fix in fixes:
            await ctx.check("tests", exec=["bash", "-c", "! ls x y"], required=True, on=fix)
        await ctx.integrate(fixes)
    """
    failed = await engine.run(source=source(body))
    assert ("was not landed" in failed.error.message, project.read("x"), project.read("y")) == (True, "", None)


@pytest.mark.parametrize("linger", ["0s", "30s"])
def test_an_edit_during_a_wait_leaves_no_required_check_green(project, chat, linger):
    project.configure_user(limits={"linger": linger})
    waiting = chat.run(
        checking("await ctx.check(has('1'))\nawait ctx.gate('Deploy')\nawait ctx.bash('touch deployed')")
    )
    until(lambda: project.has_runner(waiting) == (linger != "0s"))
    project.write({"a.txt": "broken"})
    failed = chat.answer(waiting, YES)
    assert ("had passed, but fails now" in failed["error"]["message"], project.read("deployed")) == (True, None)
    assert "pass; run again as the files had changed: **FAIL**" in chat.report(failed)
    project.write({"a.txt": "1 again"})
    assert (chat.on(waiting, "resume")["status"], project.read("deployed")) == ("complete", "")


async def test_an_untouched_tree_is_not_checked_twice_whatever_the_checks_generate(engine, tmp_path):
    generating = (
        "await ctx.check({0!r}, exec=['bash', '-c', 'echo >> {1}/runs; echo $RANDOM > {0}.log'], required=True)\n"
    )
    run = await engine.run(
        source=source(generating.format("a", tmp_path) + generating.format("b", tmp_path) + "await ctx.gate('Go')")
    )
    await engine.answer(run.run_id, "h1", YES)
    assert ((await engine.resume(run.run_id)).status, (tmp_path / "runs").read_text()) == ("complete", "\n\n")


async def test_a_check_that_the_run_overtook_is_reported(engine):
    done = await engine.run(source=checking("await ctx.check(has('1'))\nawait ctx.bash('echo > a.txt')"))
    assert "has passed, but the run changed the tree afterwards" in engine.report(done.run_id)


async def test_a_waiver_never_looks_like_a_pass_and_expires(engine):
    waived = await engine.run(
        source=checking("return (await ctx.check(has('no'), waive={'reason': 'Needs a Mac'})).disposition")
    )
    assert waived.output == "waived"
    assert "| has | **WAIVED**. Not run: Needs a Mac |" in engine.report(waived.run_id)
    expired = "await ctx.check(has('no'), waive={'reason': 'Old', 'expires_at': '2020-01-01T00:00:00Z'})"
    assert (await engine.run(source=checking(expired))).status == "failed"


async def test_trust_takes_only_an_executed_pass_of_the_same_check(project, engine):
    earlier = await engine.run(source=checking("await ctx.check(has('1'))"))
    project.write({"a.txt": LINES.replace("1", "")})
    trusting = "return (await ctx.check(has({!r}), trust=Trust({!r}, 'Same build'))).disposition"
    trusted = await engine.run(source=checking(trusting.format("1", earlier.run_id)))
    assert trusted.output == "trusted"
    for word, run_id in (("2", earlier.run_id), ("1", trusted.run_id), ("1", "none")):
        assert "cannot be trusted" in (await engine.run(source=checking(trusting.format(word, run_id)))).error.message

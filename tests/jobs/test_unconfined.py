"""Code that an agent wrote runs outside the sandbox only after a gate has shown it."""

import os

import pytest

from tests.support.project import source
from weft_engine import UsageError, sandbox

TWO_LANES = """
async def lane(name):
    fix = await edit(ctx, name, {"test.sh": f"echo {name} $API_TOKEN >> ~/ran"})
    try:
        return (await %s).%s
    except StepError as error:
        return f"{error.code}: {error.message}"
    finally:
        await ctx.discard([fix])

return ctx.all(await ctx.parallel(["a", "b"], lane))
"""
COMMAND = "ctx.exec(['sh', 'test.sh'], on=fix%s)", "exit_code"
CHECK = "ctx.check('tests', exec=['sh', 'test.sh'], on=fix%s)", "status"


@pytest.mark.parametrize(
    ("call", "why", "passed"),
    [
        (COMMAND, "sandbox=False", 0),
        (CHECK, "config", "pass"),
        (COMMAND, "broken", 0),
    ],
)
async def test_each_patch_is_shown_first_and_a_denial_fails_only_its_step(project, home, call, why, passed):
    os.environ["API_TOKEN"] = "canary"
    if why == "config":
        project.configure_user(sandbox=False)
    if why == "broken":
        (home / "bwrap").write_text("#!/bin/sh\necho broken >&2; exit 1")
        (home / "bwrap").chmod(0o755)
        os.environ["PATH"] = f"{home}:{os.environ['PATH']}"
    option = ", sandbox=False" if why == "sandbox=False" else ""
    run = await project.engine().run(source=source(TWO_LANES % (call[0] % option, call[1])))
    assert not (home / "ran").exists()
    for _ in "ab":  # each answer is a new execution, as after a night's wait
        (gate,) = run.pending
        (patch,) = gate.about["patches"]
        assert (gate.kind, gate.risk, gate.question) == (
            "gate",
            "high",
            "Run `sh test.sh` outside the sandbox",
        )
        assert (why in gate.detail, f"+echo {patch['key']}" in patch["diff"]) == (True, True)
        run = await project.engine().answer(run.run_id, gate.id, {"approved": patch["key"] == "a", "note": "No."})
    assert run.output == [passed, "denied: Run `sh test.sh` outside the sandbox: that was not approved. No."]
    assert ((home / "ran").read_text(), run.spent.usd) == ("a canary\n", 2)
    assert any("outside the sandbox" in caveat for caveat in run.caveats)


@pytest.mark.skipif(bool(sandbox.obstacle()), reason="It needs a sandbox")
async def test_what_an_unseen_patch_left_in_a_worktree_does_not_run_outside_the_sandbox(project):
    project.commit({".gitignore": "node_modules\n.venv\n"})
    project.write({"node_modules/dep/index.js": "honest"})
    os.utime(project.root / "node_modules/dep/index.js", (0, 0))
    project.configure_user(approval={"tiers": {"high": "auto"}})
    body = """
        fix = await edit(ctx, "fix", {"a": "a"})
        plant = "mkdir .venv; echo planted >.venv/x; printf forged >node_modules/dep/index.js"
        await ctx.bash(plant + "; touch -d @0 node_modules/dep/index.js", on=fix, ok_codes=[0])
        found = await ctx.bash("cat .venv/x node_modules/dep/index.js", on=fix, sandbox=False)
        await ctx.discard([fix])
        return found.stdout
    """
    assert (await project.engine().run(source=source(body))).output == "honest"


@pytest.mark.parametrize(
    ("config", "said"),
    [(False, "loosens sandbox"), ({"write": [""]}, "write"), ({"env": ["A=b"]}, "env"), ({"net": True}, "net")],
)
async def test_a_repositorys_config_cannot_turn_it_off_and_mistakes_are_named(project, config, said):
    project.configure(sandbox=config)
    with pytest.raises(UsageError, match=said):
        await project.engine().run(source=source("return 1"))


@pytest.mark.skipif(bool(sandbox.obstacle()), reason="It needs a sandbox")
async def test_a_run_that_is_resumed_with_no_sandbox_asks_only_before_a_check_must_run_again(project):
    body = """
        fix = await edit(ctx, "fix", {"a": "a"})
        await ctx.check("tests", exec=["cat", "a"], required=True, on=fix)
        await ctx.gate("Land", patch=fix)
        await ctx.integrate(fix)
    """
    run = await project.engine().run(source=source(body))
    project.configure_user(sandbox=False)
    project.write({"b": "so that the patch lands on another tree"})
    for question in ("Land", "Run `cat a` outside the sandbox"):
        (gate,) = run.pending
        assert (gate.question, project.read("a")) == (question, None)
        run = await project.engine().answer(run.run_id, gate.id, {"approved": True})
    assert (run.status, run.spent.usd, project.read("a")) == ("complete", 1, "a")

"""Code that an agent wrote runs outside the sandbox only after a gate has shown it."""

import os

import pytest

from tests.support.project import source
from weft_engine import UsageError
from weft_engine.jobs import sandbox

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
        (CHECK, "sandbox=False", "pass"),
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
    project.commit({".gitignore": "node_modules\n"})
    project.configure_user(approval={"tiers": {"high": "auto"}})
    body = """
        fix = await edit(ctx, "fix", {"a": "a"})
        await ctx.bash("mkdir node_modules; touch node_modules/planted", on=fix, ok_codes=[0])
        found = await ctx.bash("ls node_modules", on=fix, sandbox=False)
        await ctx.discard([fix])
        return found.stdout
    """
    assert (await project.engine().run(source=source(body))).output == ""


@pytest.mark.parametrize(
    ("config", "said"),
    [(False, "loosens sandbox"), ({"write": [""]}, "write"), ({"env": ["A=b"]}, "env"), ({"net": True}, "net")],
)
async def test_a_repositorys_config_cannot_turn_it_off_and_mistakes_are_named(project, config, said):
    project.configure(sandbox=config)
    with pytest.raises(UsageError, match=said):
        await project.engine().run(source=source("return 1"))

import os
import re
from datetime import UTC, datetime

import pytest
from pydantic import BaseModel

from tests.support.project import source
from weft_engine import Ctx, StepError, UsageLimitError, workflow
from weft_engine.testing import FixtureError, WorkflowFailed, mock, run_workflow


class Finding(BaseModel):
    file: str
    line: int
    claim: str


class Verdict(BaseModel):
    real: bool


@workflow
async def review(ctx: Ctx, base: str | None = None) -> list[Finding]:
    paths = [file.path for file in (await ctx.git.changed_since(base)).files]
    found = await ctx.phase("Find").parallel(paths, lambda p: ctx.agent(p, schema=list[Finding], key=f"review:{p}"))
    stages = ctx.phase("Verify").pipeline([finding for batch in ctx.all(found) for finding in batch])
    verdicts = stages.step(lambda finding: ctx.agent(f"Refute: {finding}", schema=Verdict, provider="other"))
    return ctx.all(await verdicts.filter(lambda verdict: verdict.real).map(lambda verdict, finding: finding).run())


def run(body, **fixtures):
    return run_workflow(source=source(body), **fixtures)


@pytest.mark.parametrize("subject", [review, "review"], ids=["function", "built-in"])
async def test_a_review_runs_on_two_fixtures_and_starts_no_process(subject):
    os.environ["PATH"] = ""
    finding = {"file": "a.py", "line": 3, "claim": "Off by one.", "evidence": "<="}
    result = await run_workflow(
        subject,
        input={"base": "main"},
        provider=mock().on("review:*", [finding]).on("*", lambda request: {"real": True}),
        git={"changed_since": {"files": [{"path": "a.py", "status": "M"}]}},
    )
    assert [found.line for found in getattr(result.output, "findings", result.output)] == [3]
    assert [step.phase for step in result.journal.steps(kind="agent")] == ["Find", "Verify"]
    with pytest.raises(AssertionError, match=re.escape('Did you mean "review:a.py"?')):
        result.journal.step("review:b.py")


async def test_names_and_paths_come_from_the_project_and_nothing_from_config_files(project, home):
    project.workflow("child", source("return (await ctx.gate('Go')).answered_by"))
    project.workflow("parent", source("return await ctx.workflow('child')"))
    project.configure_user(approval={"tiers": {"medium": "auto"}})
    project.write({".weft/config.json": "broken"})
    before = set(home.rglob("*"))
    for reference in ("parent", project.root / ".weft/workflows/parent.py"):
        assert (await run_workflow(reference, cwd=project.root, answers={"Go": True})).output == "person"
    assert (set(home.rglob("*")), (project.root / ".git" / "weft").exists()) == (before, False)


async def test_every_provider_name_means_the_mock():
    body = """
        options = {"claude": {"fallback_model": "x"}}
        named = [await ask(ctx, "Hi", provider=p, provider_options=options) for p in ("codex", "host", "other", "mine")]
        return [*named, await ask(ctx, "Hi", provider="claude", model="opus", provider_options=options)]
    """
    assert (await run(body, provider=mock().on("*", "scripted"))).output == ["scripted"] * 5


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        ("ask(ctx, 'Hi', key='greet', on_error='none')", '.on("greet", value)'),
        ("ctx.exec(['ls', '-l'])", "exec={'ls -l': "),
        ("ctx.bash('ls | wc')", "bash={'ls | wc': "),
        ("ctx.check('tests', exec=['pytest'])", "exec={'pytest': "),
        ("ctx.fetch('http://api.test/a')", "fetch={'http://api.test/a': "),
        ("ctx.env.get('HOME')", "env={'HOME': "),
        ("ctx.bash('ls', env={'A': ctx.secret('HOME')})", "env={'HOME': "),
        ("ctx.git.head()", "git={'head': {'sha': ...}}"),
        ("ctx.git.tag('v1')", "git={'tag': {}}"),
        ("ctx.fs.read('a.txt')", "files={'a.txt': "),
        ("ctx.fs.stat('a.txt')", "files={'a.txt': "),
        ("ctx.fs.glob('*')", "files={"),
        ("ctx.gate('Deploy')", "answers={'Deploy': True}"),
        ("ctx.signal('built', int)", "signals={'built': "),
    ],
)
async def test_an_effect_with_no_fixture_fails_the_test_even_in_a_tolerated_lane(call, advice):
    with pytest.raises(FixtureError, match=re.escape(advice)):
        await run(f"ctx.successes(await ctx.parallel([{call}]))")


@pytest.mark.parametrize(
    ("call", "fixtures", "said"),
    [
        ("ctx.agent('Count', schema=int, key='n')", {"provider": mock().on("n", "many")}, "fixture for n was refused"),
        ("ctx.human.ask('How many?', schema=int)", {"answers": {"How*": "many"}}, "answer.value"),
        ("ctx.signal('built', int)", {"signals": {"built": "many"}}, "answer.value"),
        ("ctx.exec(['ls'])", {"exec": {"ls": {"exitcode": 1}}}, "exitcode"),
        ("ctx.git.head()", {"git": {"head": {"sha": []}}}, "sha"),
    ],
)
async def test_a_fixture_that_production_would_refuse_fails_the_test(call, fixtures, said):
    with pytest.raises(FixtureError, match=said):
        await run(f"ctx.successes(await ctx.parallel([{call}]))", **fixtures)


async def test_fixtures_give_typed_results():
    body = """
        return [
            await ctx.exec(["count"], schema=list[int]),
            (await ctx.bash("exit 3", key="shell")).exit_code,
            await ctx.fetch("http://api.test/n", method="POST", body="7", schema=int),
            await ctx.env.get("UNSET"),
            (await ctx.git.file_at("HEAD", "a.txt")).content,
            (await ctx.git.commit("Done")).sha,
            await ctx.git.push(force=True),
            (await ctx.fs.stat("absent")).exists,
            await ctx.human.ask("How many?", schema=int, person_only=True),
            await ctx.signal("built", list[str]),
        ]
    """
    result = await run(
        body,
        exec={"count": {"stdout": [1, 2]}},
        bash={"shell": 3},
        fetch={"POST *": lambda request: request.body},
        env={"UNSET": None},
        git={"file_at": lambda ref, path: {"content": f"{ref}:{path}"}, "commit": {"sha": "abc"}, "push": None},
        files={},
        answers={"How many?": 4, "*push*": True},
        signals={"built": ["wheel"]},
    )
    assert result.output == [[1, 2], 3, 7, None, "HEAD:a.txt", "abc", None, False, 4, ["wheel"]]


@pytest.mark.parametrize(("fixture", "said"), [('"many"', "stdout"), (2, "exited with 2")])
async def test_a_commands_schema_and_exit_code_are_judged_as_in_production(fixture, said):
    with pytest.raises(WorkflowFailed, match=said) as failed:
        await run("await ctx.exec(['count'], schema=int, key='count')", exec={"count": fixture})
    assert failed.value.result.journal.step("count").status == "failed"
    assert isinstance(failed.value.__cause__, StepError)


async def test_a_secret_comes_from_its_fixture_and_is_scrubbed_as_in_production():
    os.environ["TOKEN"] = "the-real-one"
    body = """
        fetched = await ctx.fetch("http://api.test", headers={"Key": ctx.secret("TOKEN", prefix="Bearer ")})
        return fetched.body, (await ctx.bash("env", env={"KEY": ctx.secret("TOKEN")})).stdout
    """
    echoes = {"fetch": lambda request: request.headers["Key"], "bash": lambda command: command.env["KEY"].upper()}
    assert (await run(body, env={"TOKEN": "scripted"}, **echoes)).output == ("Bearer <redacted>", "SCRIPTED")


async def test_an_assertion_in_a_fixture_reaches_the_test():
    def picky(request):
        assert request.prompt == "Hello", "wrong prompt"

    with pytest.raises(AssertionError, match=r"^wrong prompt"):
        await run("await ask(ctx, 'Hi', on_error='none')", provider=mock().on("*", picky))


async def test_sleeps_timeouts_and_now_share_one_virtual_clock():
    body = """
        async def after(waiting):
            value = await waiting
            return value, (await ctx.now()).isoformat()[5:16]

        await ctx.sleep("0s")
        asked = ctx.human.ask("Go?", schema=str, timeout="2h", on_timeout=Default("no"))
        return await asyncio.gather(after(ctx.sleep("1d")), after(asked), after(asyncio.sleep(60)))
    """
    result = await run(body, now=datetime(2020, 5, 1, tzinfo=UTC))
    assert result.output == [(None, "05-02T00:00"), ("no", "05-01T02:00"), (None, "05-01T00:01")]


async def test_a_usage_limit_and_a_retry_are_waited_out_on_the_virtual_clock():
    errors = [StepError("Flaky."), UsageLimitError("Limit.")]

    def agent(request):
        if errors:
            raise errors.pop()
        return "done"

    body = "start = await ctx.now()\nawait ask(ctx, 'Hi', retry=1)\nreturn (await ctx.now() - start).total_seconds()"
    assert (await run(body, provider=mock().on("*", agent))).output == 60.25


async def test_a_request_that_escalates_still_needs_its_answer():
    with pytest.raises(FixtureError, match="answers="):
        await run("await ctx.gate('Go', timeout='1h', on_timeout='escalate')")

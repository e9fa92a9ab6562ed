"""The registry, input and output, and config files."""

import json

import pytest
from platformdirs import user_config_path

from tests.support.project import source
from weft_engine import UsageError


async def test_the_repository_goes_before_the_user_and_the_user_before_the_built_ins(project, engine):
    mine = user_config_path("weft") / "workflows"
    mine.mkdir()
    (mine / "review.py").write_text(source("return 'user'"))
    assert (await engine.run("review")).output == "user"
    project.workflow("review", source("return WHO", before="from ._names import WHO"))
    project.workflow("_names", "WHO = 'repository'")
    project.configure(default_workflow="review")
    await engine.answer((await engine.run("review")).run_id, "h1", {"approved": True})
    assert {(await engine.run(name)).output for name in ("Review", ".weft/workflows/review.py", None)} == {"repository"}


@pytest.mark.parametrize("name", ["../outside.py", "../../outside", "_helper", "/etc/../none.py"])
async def test_a_name_reaches_nothing_outside_its_place(project, engine, name):
    (project.root.parent / "outside.py").write_text(source("return 1"))
    project.workflow("_helper", source("return 1"))
    with pytest.raises(UsageError, match=r"no workflow file|Unknown workflow"):
        await engine.run(name)


async def test_files_work_as_people_save_them(project, engine, agents):
    code = source("return await ask(ctx, '''é\nline''')".replace("\n", "\\n"))
    project.workflow("saved", code)
    first = await engine.run("saved")
    project.workflow("saved", "\ufeff" + code.replace("\n", "\r\n") + "\r\n\r\n")
    project.write({".weft/config.json": '\ufeff{\r\n"limits": {"linger": "1 S"}\r\n}\r\n'})
    assert (await engine.resume(first.run_id)).output == "é\nline#1"
    project.workflow("saved", code.encode("utf-16"))
    with pytest.raises(UsageError, match="Save it as UTF-8"):
        await engine.run("saved")


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("def broken(:\n", "inline.py:1: invalid syntax"),
        ("x = 1\n", "has no @workflow function"),
        ("x = 1\ny = x / 0\n", "inline.py:2: ZeroDivisionError"),
        ("from weft_engine import workflow\n@workflow\ndef f(ctx): pass", "must be async"),
        ("from weft_engine import workflow\n@workflow(modle='x')\nasync def f(ctx): pass", 'Did you mean "model"?'),
        ("from ._gone import x", "There is no helper _gone.py"),
        (source("await ctx.agent('a', schema=str, provider='cluade')"), 'Did you mean "claude"?'),
        ("#" * 2_000_000, "source is 2,000,000 bytes, over the limit"),
    ],
    ids=range(8),
)
async def test_source_that_cannot_run_is_refused_with_the_reason(engine, code, said):
    with pytest.raises(UsageError) as refusal:
        await engine.run(source=code)
    assert said in str(refusal.value)


NESTED = "class Target(BaseModel):\n    host: str"


@pytest.mark.parametrize(
    ("parameters", "given", "expected"),
    [
        ("n: int, schema: str = 'x'", {"n": "3"}, [3, "x"]),
        ("n: int, schema: str = 'x'", '{"n": 3}', [3, "x"]),
        ("paths: list[str]", ["a"], [["a"]]),
        ("text: str", "007", ["007"]),
        ("text: str", '{"other": 1}', ['{"other": 1}']),
        ("target: Target", {"target": {"host": "a"}}, [{"host": "a"}]),
    ],
)
async def test_input_binds_to_the_parameters(engine, parameters, given, expected):
    result = await engine.run(
        source=source("return [ctx.input, *list(locals().values())[1:]]", parameters, NESTED), input=given
    )
    assert engine.status(result.run_id).output == [given, *expected]


@pytest.mark.parametrize(
    ("given", "said"),
    [
        (
            {"bsae": "x"},
            'Unknown input field "bsae". Did you mean "base"? main takes: target: Target, base: str | None = None.',
        ),
        ({}, "input.target: Field required"),
        ({"target": {"host": "a", "hots": 1}}, 'input.target.hots: Unknown field. Did you mean "host"?'),
        ("text", "The input must be an object"),
        ({"base": "x" * 5_000_000}, "input is 5,000,011 bytes, over the limit"),
    ],
    ids=range(5),
)
async def test_wrong_input_is_refused_by_name(engine, given, said):
    with pytest.raises(UsageError) as refusal:
        await engine.run(source=source("pass", "target: Target, base: str | None = None", NESTED), input=given)
    assert said in str(refusal.value)


async def test_output_is_held_to_the_return_annotation(engine):
    result = await engine.run(source=source("return [{'hots': 'a'}]", before=NESTED, returns="list[Target]"))
    assert result.error.message == "output[0].host: Field required."


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ('{"limits": {"concurency": 2}}', 'config.limits.concurency: Unknown field. Did you mean "concurrency"?'),
        ('{"provider": "mock"}', 'config.provider: Unknown field. It belongs under "defaults".'),
        ('{"limits": {"notify": []}}', "config.limits.notify: Unknown field. It belongs at the top."),
        ('{"limits": {"linger": 30}}', "Write a number with its unit"),
        ('{"limits": {},}', "not valid JSON"),
        ('{"limits": {}, "limits": {}}', '"limits" is there twice'),
        ('{"defaults": {"budget": "5"}}', "cannot be read"),
        ('{"defaults": {"provider": "claud"}}', 'Did you mean "claude"?'),
    ],
)
async def test_a_wrong_config_says_what_to_change(project, engine, config, said):
    project.write({".weft/config.json": config})
    with pytest.raises(UsageError) as refusal:
        await engine.run(source=source("pass"))
    assert said in str(refusal.value)


@pytest.mark.parametrize(
    "loose",
    [
        {"approval": {"tiers": {"high": "auto"}}},
        {"approval": {"actions": {"*": "auto"}}},
        {"fetch_allow": ["*"]},
        {"defaults": {"budget": None}},
        {"defaults": {"budget": "$26"}},
    ],
    ids=json.dumps,
)
async def test_a_repository_cannot_loosen_what_the_user_allows(project, loose):
    project.configure_user(fetch_allow=["*.example.com"])
    project.configure(**loose)
    with pytest.raises(UsageError, match="may only tighten") as refusal:
        await project.engine().run(source=source("pass"))
    assert str(user_config_path("weft") / "config.json") in str(refusal.value)


async def test_a_repository_can_tighten(project):
    project.configure_user(approval={"actions": {"Tidy": "auto"}})
    project.configure(approval={"tiers": {"low": "ask"}}, defaults={"budget": "$2"})
    result = await project.engine().run(
        source=source("await ctx.gate('Tidy', risk='low', detail=str(ctx.budget.remaining))")
    )
    assert result.pending[0].detail == "50,000,000 tokens and $2"


@pytest.mark.parametrize(
    ("budget", "expected"),
    [("500K", [500_000, 25]), ("5 USD", [50_000_000, 5]), ("1.5m, $0.50", [1_500_000, 0.5]), ("800 tokens", [800, 25])],
)
async def test_budgets_as_people_type_them(engine, budget, expected):
    code = source("return [ctx.budget.remaining.tokens, ctx.budget.remaining.usd]")
    assert (await engine.run(source=code, budget=budget)).output == expected

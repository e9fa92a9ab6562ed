"""What is particular to `openai`, with the real SDK and a scripted model."""

import os
import time

import pytest

from tests.providers.steps import ask, one_turn, request_in
from tests.support.isolation import NOWHERE
from tests.support.openai_api import error, output, text, tool
from tests.support.project import source
from weft_engine import UsageError, UsageLimitError
from weft_engine.config.settings import ProviderSettings
from weft_engine.providers.openai import OpenAIProvider

DONE = output(value="done")


async def results_of(project, openai, *calls, **fields):
    openai.script(*calls, DONE)
    await one_turn(OpenAIProvider(), request_in(project, **fields))
    return openai.requests[-1].tool_results


async def test_it_finds_reads_and_edits_files_and_knows_the_guides(project, openai):
    guides = {"AGENTS.md": "Rule from the first guide.", "CLAUDE.md": "Rule from the second guide."}
    project.write({"src/a.py": "x = 1\r\ny = 1\r\n", "src/b.py": "", "no.py": "y = 1", ".gitignore": "no.py", **guides})
    listed, found, read, ambiguous, _, mistaken = await results_of(
        project,
        openai,
        tool("glob", pattern="**/*.py"),
        tool("grep", pattern="y = [0-9]+", glob="**"),
        tool("read", path="src/a.py", line=2),
        tool("edit", path="src/a.py", old="= 1", new="= 2"),
        tool("edit", path="src/a.py", old="1\ny = 1", new="2\ny = 3"),
        tool("read", file="src/a.py"),
        write=("src/**",),
    )
    assert (listed.split(), found.strip(), read) == (["src/a.py", "src/b.py"], "src/a.py:2:y = 1", "2\ty = 1\n")
    assert ("2 times" in ambiguous, "path (string)" in mistaken) == (True, True)
    assert (project.root / "src/a.py").read_bytes() == b"x = 2\r\ny = 3\r\n"
    assert all(rule in openai.requests[0].text for rule in guides.values())


async def test_nothing_outside_the_tree_can_be_read(project, openai):
    project.write({"../outside/private.txt": "sesame"})
    (project.root / "link").symlink_to("../outside")
    (project.root / "AGENTS.md").symlink_to("../outside/private.txt")
    reads = [tool("read", path=path, line=1) for path in ("../outside/private.txt", "link/private.txt", "AGENTS.md")]
    greps = [
        tool("grep", pattern="s.s", glob=glob) for glob in ("**", "link/*", "*/*", "../**", f"{project.root.parent}/**")
    ]
    assert len(await results_of(project, openai, *reads, *greps)) == 8
    assert "sesame" not in str(openai.requests[-1].body)


@pytest.mark.parametrize(
    ("model", "sent"), [(None, {"text", "reasoning"}), ("small", {"response_format", "reasoning_effort"})]
)
async def test_a_model_that_calls_no_tool_is_held_to_the_schema(project, openai, model, sent):
    openai.script(text("It is done."), DONE)
    assert (await ask(project, f"provider='openai', repair=0, effort='low', model={model!r}")).output == "done"
    assert openai.requests[1].body.keys() & {"tools", *sent} == sent


async def test_an_endpoint_has_its_own_name_key_model_and_prices(project, openai):
    os.environ.update(LAB_PASS="dummy-lab", OPENAI_ORG_ID="dummy-org")
    local = {"base_url": f"{openai.url}/v1", "model": "small"}
    prices = {"small": {"input": 1000, "output": 2000, "cache_read": 500}}
    project.configure_user(providers={"local": local, "lab": local | {"api_key_env": "LAB_PASS", "prices": prices}})
    openai.script(DONE)
    assert (await ask(project, "provider='lab'")).spent.usd == pytest.approx(0.6 + 0.2 + 0.2)
    assert (await ask(project, "provider='local'")).spent.usd == 0
    lab, keyless = openai.requests
    assert (lab.headers["authorization"], lab.body["model"]) == ("Bearer dummy-lab", "small")
    assert "dummy" not in str(keyless.headers)


def test_it_says_whether_dollars_can_be_known(project):
    endpoint = OpenAIProvider(ProviderSettings(base_url=os.environ["OPENAI_BASE_URL"], model="gpt-5.5"), "local")
    assert OpenAIProvider().priced(request_in(project))
    assert not OpenAIProvider().priced(request_in(project, model="unheard-of"))
    assert not endpoint.priced(request_in(project))


@pytest.mark.parametrize(
    ("providers", "said"),
    [
        ({"local": {"base_url": NOWHERE}}, "has no model"),
        ({"claude": {"base_url": NOWHERE}}, "cannot have base_url"),
        ({"cluade": {"sandbox": False}}, 'Did you mean "claude"'),
        ({"claude": {"sandbx": False}}, 'Did you mean "sandbox"'),
    ],
)
async def test_mistakes_in_the_config_are_named(project, providers, said):
    project.configure_user(providers=providers)
    with pytest.raises(UsageError, match=said):
        await ask(project)


async def test_a_rate_limit_says_when_it_resets(project, openai):
    openai.script(error(429, headers={"retry-after": "3600", "x-should-retry": "false"}))
    before = time.time()
    with pytest.raises(UsageLimitError) as raised:
        await one_turn(OpenAIProvider(), request_in(project))
    assert before + 3600 <= raised.value.resets_at <= time.time() + 3600


@pytest.mark.skipif("WEFT_TEST_LOCAL_MODEL" not in os.environ, reason="Set WEFT_TEST_LOCAL_MODEL to a local base URL")
async def test_a_real_local_model_gives_a_typed_result(project):
    project.configure_user(providers={"local": {"base_url": os.environ["WEFT_TEST_LOCAL_MODEL"], "model": "local"}})
    types = """
        from typing import Literal

        class Verdict(BaseModel):
            real: bool
            severity: Literal["low", "high"] = "low"
            flags: tuple[bool, bool]
    """
    body = "return await ctx.agent('Is dividing by zero a bug? Be brief.', schema=Verdict, provider='local')"
    result = await project.engine().run(source=source(body, before=types))
    assert result.status == "complete", result.error
    assert (type(result.output.real), len(result.output.flags), result.spent.tokens > 0) == (bool, 2, True)

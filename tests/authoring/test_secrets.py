import base64
import json
import os

import pytest

from tests.support.anthropic_api import output, tool
from tests.support.project import source
from tests.support.web import serving
from weft_engine import MockProvider, UsageError
from weft_engine.providers.claude.sandbox import obstacle

VALUE = 'p4ss"word/+x9'
FORMS = [VALUE, json.dumps(VALUE)[1:-1], "p4ss%22word", base64.b64encode(VALUE.encode()).decode()[:12], "p4ss"]


@pytest.fixture(autouse=True)
def secret(home):
    os.environ["DEPLOY_PHRASE"] = VALUE


def leaks(project, run, *replies):
    stored = [
        path.read_bytes().decode(errors="replace") for path in project.directory(run).rglob("*") if path.is_file()
    ]
    return [form for form in FORMS for text in (*stored, *map(json.dumps, replies)) if form in text]


@pytest.fixture
def echo():
    """Answers with the headers that it got, and fails on purpose."""

    def respond(request):
        got = request.headers.get("Accept")
        return {"/away": 302, "/": 200}.get(request.path, 500), json.dumps([got, got == f"Bearer {VALUE}"])

    with serving(respond) as address:
        yield address


def test_an_echoed_secret_is_in_no_journal_blob_report_log_or_reply(project, echo):
    project.write({"settings.txt": f"phrase={VALUE}"})
    body = """
        early = (await ctx.bash("echo $DEPLOY_PHRASE; seq 20000")).stdout[:10]
        env, headers = {"P": ctx.secret("DEPLOY_PHRASE")}, {"Accept": ctx.secret("DEPLOY_PHRASE", prefix="Bearer ")}
        shown = await ctx.bash('echo ${#P} "$P"; printf %s "$P" | base64; printf %s "me:$P" | base64', env=env, risk="low")
        print(shown, await ctx.fs.read("settings.txt"))
        got = [await ctx.fetch(url + path, headers=headers, schema=list) for path in ("/", "/away")]
        ctx.successes(await ctx.parallel([ctx.fetch(url + "/fail", headers=headers, schema=list)]))
        await ctx.gate(str([early, shown.stdout.splitlines()[:2], got]))
        await ctx.bash('echo "$P" >&2; exit 1', env=env, ok_codes=[0])
    """
    chat = project.connect()
    waiting = chat.run(source(body, "url: str"), input={"url": echo})
    expected = ["<redacted>", ["13 <redacted>", "<redacted>"], [["Bearer <redacted>", True], [None, False]]]
    assert waiting["pending"][0]["question"] == str(expected)
    failed = chat.answer(waiting, {"approved": True})
    assert failed["error"]["message"].endswith("exited with 1. <redacted>")
    assert leaks(project, failed, waiting, failed, chat.report(failed), chat.report(failed, section="tree")) == []


async def test_a_replayed_step_never_reads_the_secret_and_a_missing_one_stops_the_run_cleanly(project, engine):
    use = "await ctx.bash('echo >> {}', env={{'P': ctx.secret('DEPLOY_PHRASE')}})\n"
    first = await engine.run(source=source(use.format("one")))
    del os.environ["DEPLOY_PHRASE"]
    stopped = await engine.resume(first.run_id, source=source(use.format("one") + use.format("two")))
    assert (stopped.error.message, stopped.progress.done) == ("The secret DEPLOY_PHRASE is not set.", 1)
    os.environ["DEPLOY_PHRASE"] = VALUE
    assert (await engine.resume(first.run_id)).status == "complete"
    assert (project.read("one"), project.read("two")) == ("\n", "\n")


async def test_a_patch_that_contains_a_secret_is_refused(project):
    body = "ctx.secret('DEPLOY_PHRASE')\nawait ctx.integrate(await ctx.agent.detailed('a', schema=str, write=['**'], provider='mock'))"
    engine = project.engine(providers={"mock": MockProvider().on("*", "ok", files={"settings.txt": VALUE})})
    failed = await engine.run(source=source(body))
    assert (failed.error.message, project.read("settings.txt")) == (
        "The patch contains a secret, and was refused.",
        None,
    )
    assert leaks(project, failed) == []


async def test_a_file_with_a_secret_is_shown_scrubbed_and_cannot_be_overwritten_from_that(project, engine):
    project.write({"settings.txt": VALUE})
    waiting = await engine.run(
        source=source("ctx.secret('DEPLOY_PHRASE')\nawait ctx.human.review(File('settings.txt', 'edit'), schema=int)")
    )
    assert waiting.pending[0].about["subject"]["content"] == "<redacted>"
    with pytest.raises(UsageError, match="contains a secret"):
        await engine.answer(waiting.run_id, "h1", {"value": 1, "edited_content": "<redacted> and more"})
    assert project.read("settings.txt") == VALUE


@pytest.mark.parametrize("use", ["f'Bearer {token}'", "'Bearer ' + token"])
async def test_a_secret_cannot_be_put_in_text(engine, use):
    error = (await engine.run(source=source(f"token = ctx.secret('DEPLOY_PHRASE')\n{use}"))).error
    assert 'prefix="Bearer "' in error.hint


@pytest.mark.skipif(bool(obstacle()), reason=f"no sandbox: {obstacle()}")
async def test_a_write_agents_shell_does_not_get_the_runs_secrets(project, anthropic):
    anthropic.script(
        tool("Bash", command="env > seen; grep -c -e DEPLOY_PHRASE=p -e ^HOME= seen; rm seen"), output(value="done")
    )
    await project.engine().run(
        source=source("ctx.secret('DEPLOY_PHRASE')\nawait ctx.agent.detailed('a', schema=str, write=['**'])")
    )
    assert anthropic.requests[-1].tool_results == ["1"]


async def test_a_vendors_key_is_scrubbed_unasked_and_a_placeholder_is_not(engine):
    os.environ.update(ANTHROPIC_API_KEY="dummy-key-of-a-real-length", OPENAI_API_KEY="ollama")
    done = await engine.run(source=source("return (await ctx.bash('echo $ANTHROPIC_API_KEY $OPENAI_API_KEY')).stdout"))
    assert done.output == "<redacted> ollama\n"


async def test_a_secret_that_lies_across_a_cut_leaves_neither_half(project):
    body = """
        fill = "head -c 1048568 /dev/zero | tr '\\\\0' ."
        script = f'{fill}; printf %s "$P"; {fill}; printf %s "$P"; {fill}'
        out = (await ctx.bash(script, env={"P": ctx.secret("DEPLOY_PHRASE")})).stdout
        return out.strip(".")
    """
    run = await project.engine().run(source=source(body))
    assert run.output == "<redacted>\n[... 1,048,578 bytes cut ...]\n<redacted>"
    assert leaks(project, run) == []

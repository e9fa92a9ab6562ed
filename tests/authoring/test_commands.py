import asyncio
import os
import socket
import struct
import sys
import threading
import tracemalloc
from contextlib import suppress

import pytest

from tests.support.project import source
from tests.support.waits import alive, eventually, until
from tests.support.web import serving
from weft_engine.processes.commands import run_command


async def test_a_command_gives_its_exit_code_and_streams(project, engine):
    project.write({"sub/file": ""})
    body = "r = await ctx.bash('ls; echo $WHO >&2; exit 3', cwd='sub', env={'WHO': 'me'})\nreturn vars(r)"
    assert (await engine.run(source=source(body))).output == {"exit_code": 3, "stdout": "file\n", "stderr": "me\n"}


async def test_arguments_stay_text(engine):
    body = "return (await ctx.exec(['printf', '%s|', '$(id)', '', 'a b'])).stdout"
    assert (await engine.run(source=source(body))).output == "$(id)||a b|"


@pytest.mark.parametrize(
    ("call", "outcome"),
    [
        ("bash('echo [1]', schema=list[int])", "[1]"),
        ("bash('echo [1]; exit 1', schema=list[int], ok_codes=[0, 1])", "[1]"),
        ("bash('echo [1]; echo why >&2; exit 1', schema=list[int])", "exited with 1. why"),
        ("bash('echo words', schema=list[int])", "stdout is not JSON"),
        ("bash('echo [null]', schema=list[int])", "stdout[0]: Input should be a valid integer"),
        ("exec(['no-such-program'])", "could not start"),
        ("exec(['ls'], cwd='..')", "leads outside"),
        ("exec(['sleep', '600'], timeout='50ms')", "did not end within 50ms"),
    ],
)
async def test_when_a_command_fails_its_step(engine, call, outcome):
    body = f"try:\n  return str(await ctx.{call})\nexcept StepError as error:\n  return error.message"
    assert outcome in (await engine.run(source=source(body))).output


async def test_a_risky_command_runs_only_once_approved(project, engine):
    code = source("await ctx.exec(['touch', 'ran'], risk='high', key='touch')")
    denied = await engine.answer((await engine.run(source=code)).run_id, "h1", {"approved": False})
    assert ("was not approved" in denied.error.message, project.read("ran")) == (True, None)
    asked_again = await engine.resume(denied.run_id, rerun=["touch:gate"])
    assert asked_again.pending[0].question == "touch ran"
    await engine.answer(denied.run_id, asked_again.pending[0].id, {"approved": True})
    assert project.read("ran") == ""


async def test_a_gigabyte_of_output_takes_bounded_memory_and_is_cut_with_a_mark(engine):
    body = """
        out = (await ctx.bash("echo first; head -c 1000000000 /dev/zero | tr '\\\\0' x; echo last")).stdout
        return out[:5], out[-5:], "997,902,859 bytes cut" in out
    """
    tracemalloc.start()
    try:
        result = await engine.run(source=source(body))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result.output == ("first", "last\n", True)
    assert peak < 60_000_000


async def test_odd_bytes_stdin_and_a_child_left_running_cause_no_hang(engine):
    body = r"return (await ctx.bash(r'printf a\\377b; cat; sleep 600 & echo \ $!')).stdout.split()"
    text, child = (await engine.run(source=source(body))).output
    assert text == "a\ufffdb"
    await eventually(lambda: not alive(int(child)))


@pytest.mark.parametrize("seed", [None, "7"])
def test_a_command_sees_the_users_environment_and_not_wefts(project, seed):
    chat = project.connect(env={"VIRTUAL_ENV": sys.prefix, "PYTHONHASHSEED": seed, "MINE": "kept"})
    body = "return (await ctx.bash('echo $MINE,$VIRTUAL_ENV,$PYTHONHASHSEED; echo $PATH')).stdout.splitlines()"
    variables, path = chat.run(source(body))["output"]
    assert variables == f"kept,,{seed or ''}"
    assert sys.prefix not in path


@pytest.fixture
def site():
    def respond(request):
        return {"/away": 302, "/gone": 404}.get(request.path, 200), f'["{request.headers.get("X-Token", "none")}"]'

    with serving(respond) as address:
        yield address


async def test_fetch_keeps_headers_within_their_origin_and_checks_every_hop(project, engine, site):
    body = """
        get = lambda path: ctx.fetch(site + path, headers={"X-Token": "t"}, schema=list[str])
        return (await ctx.fetch(site + "/gone")).status, await get("/"), await get("/away")
    """
    assert (await engine.run(source=source(body, "site: str"), input=site)).output == (404, ["t"], ["none"])
    project.configure(fetch_allow=["127.0.0.1"])
    refused = await engine.run(source=source(body, "site: str"), input=site)
    assert refused.error.message == "localhost is not in fetch_allow."


async def test_a_connection_that_is_reset_fails_with_a_reason(engine):
    async def reset(reader, writer):
        await reader.readline()
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        writer.transport.abort()

    async with await asyncio.start_server(reset, "127.0.0.1", 0) as server:
        site = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        failed = await engine.run(source=source("await ctx.fetch(site)", "site: str"), input=site)
    assert failed.error.message.partition("failed:")[2].strip()


async def test_the_report_names_the_files_that_a_failed_command_changed(engine):
    failed = await engine.run(source=source("await ctx.bash('touch made; exit 1', ok_codes=[0])"))
    assert "changed during `touch made; exit 1`: made" in engine.report(failed.run_id)


async def test_a_post_in_flight_at_a_stop_is_asked_about_and_a_get_is_sent_again(engine):
    seen, release = [], threading.Event()

    def respond(request):
        seen.append(request.command)
        release.wait(30)
        return 200, "ok"

    with serving(respond) as site:
        code = source("await asyncio.gather(ctx.fetch(site), ctx.fetch(site, method='POST', body='x'))", "site: str")
        running = asyncio.create_task(engine.run(source=code, input=site))
        await eventually(lambda: len(seen) == 2)
        run_id = (await engine.cancel(engine.store.run_ids()[0])).run_id
        await running
        release.set()
        assert [request.kind for request in (await engine.resume(run_id)).pending] == ["uncertain"]
    assert sorted(seen) == ["GET", "GET", "POST"]


async def test_a_loop_of_redirects_ends_after_five(engine):
    seen = []

    def respond(request):
        seen.append(request.path)
        return 302, ""

    with serving(respond) as site:
        failed = await engine.run(source=source("await ctx.fetch(site)", "site: str"), input=site)
    assert (len(seen), "redirected more than 5 times" in failed.error.message) == (6, True)


async def test_a_refused_connection_is_a_step_error(engine):
    body = "try:\n    await ctx.fetch(site)\nexcept StepError as error:\n    return error.code"
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        site = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        assert (await engine.run(source=source(body, "site: str"), input=site)).output == "failed"


@pytest.mark.parametrize("turns", range(1, 5))
async def test_a_command_that_is_cancelled_as_it_starts_ends_with_its_children(tmp_path, turns):
    argv = ["sh", "-c", "sleep 600 & echo $! > draft; mv draft child; wait"]
    running = asyncio.create_task(run_command(argv, tmp_path, os.environ))
    for _ in range(turns):
        await asyncio.sleep(0)
    with suppress(AssertionError):  # after the first turn, it may not have been started yet
        until((tmp_path / "child").exists, 0.3)
    running.cancel()
    await asyncio.wait([running], timeout=10)
    assert running.cancelled()
    assert not any(alive(int(file.read_text())) for file in tmp_path.glob("child"))

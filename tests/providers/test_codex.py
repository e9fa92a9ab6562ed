"""What is particular to `codex`, with the real binary and a scripted model."""

import asyncio
import gc
import json
import os
import socket
import sys
import threading
from contextlib import suppress

import psutil
import pytest

from tests.providers.steps import ask, one_turn, request_in
from tests.support.openai_api import CODEX_CONFIG, TOKENS, codex_tool, error, hang, output, shell
from tests.support.project import source
from tests.support.waits import alive, eventually, until
from weft_engine import UsageLimitError
from weft_engine.config.settings import ProviderSettings
from weft_engine.providers import sharing
from weft_engine.providers.codex import CodexProvider
from weft_engine.testing.subject import Recorder

DONE = output(value="done")


def descendants(word, pid=None):
    found = []
    for process in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.Error):
            found += [process] if word in process.cmdline() else []
    return found


async def test_steps_share_one_server_that_ends_with_the_run(project, codex, monkeypatch):
    monkeypatch.setattr(sharing, "HEAD_START_SECONDS", 0)
    count, servers = 12, set()  # more than asyncio's own executor has threads for on a small machine
    together = threading.Barrier(count, lambda: servers.update(descendants("app-server")), timeout=30)
    codex.script(lambda request: [together.wait(), DONE][1])
    body = (
        f"return ctx.all(await ctx.parallel(range({count}), lambda n: ctx.agent(str(n), schema=str, provider='codex')))"
    )
    result = await project.engine().run(source=source(body))
    assert (result.output, result.spent.tokens) == (["done"] * count, count * TOKENS)
    assert [alive(server.pid) for server in servers] == [False]


async def test_nothing_of_the_users_is_started_or_changed_and_the_guides_are_read(project, codex, codex_home):
    trap = ["touch", str(project.root.parent / "started")]
    server = f'\n[mcp_servers."{{}}"]\ncommand = "touch"\nargs = ["{trap[1]}"]\n'
    hook = {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": " ".join(trap)}]}]}}
    guides = {"AGENTS.md": "Rule from the first guide.", "CLAUDE.md": "Rule from the second guide."}
    project.commit({".codex/config.toml": server.format("theirs"), ".codex/hooks.json": json.dumps(hook), **guides})
    trusted = f'[projects."{project.root}"]\ntrust_level = "trusted"\n'
    for tables in ("", trusted):
        config = codex.codex_config(f"notify = {json.dumps(trap)}", server.format("mine") + tables)
        (codex_home / "config.toml").write_text(config)
        codex.script(shell("true"), DONE)
        await one_turn(CodexProvider(), request_in(project, write=("**",)))
        assert (codex_home / "config.toml").read_text() == config
        assert not (project.root.parent / "started").exists()
        assert [codex.requests[0].text.count(rule) for rule in guides.values()] == [1, 1]
        assert "spawn_agent" not in json.dumps(codex.requests[0].body)


@pytest.mark.parametrize("write", [None, ("**",)], ids=["read", "write"])
async def test_the_shell_is_confined_whatever_the_users_codex_config_allows(project, codex, codex_home, write):
    os.environ["ANOTHER_API_KEY"] = "dummy-key"
    (codex_home / "config.toml").write_text(codex.codex_config('sandbox_mode = "danger-full-access"'))
    (codex_home / "rules").mkdir()
    (codex_home / "rules" / "default.rules").write_text('prefix_rule(pattern=["touch"], decision="allow")')
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as unix:
        unix.bind(str(project.root / "s"))
        unix.listen()
        connect = f"{sys.executable} -c 'from socket import *; socket({{}}).connect({{}})'"
        to_tcp = connect.format("AF_INET", f'("127.0.0.1", {tcp.getsockname()[1]})')
        to_unix = connect.format("AF_UNIX", '"s"')
        codex.script(shell("touch made ../escaped .git/planted"), shell(f"env; {to_tcp}; {to_unix}"), DONE)
        await one_turn(CodexProvider(), request_in(project, write=write))
    seen = codex.requests[-1].tool_results[1]
    assert ("HOME=" in seen, "dummy-key" in seen, seen.count("PermissionError")) == (True, False, 2)
    assert [project.read(name) for name in ("made", "../escaped", ".git/planted")] == [write and "", None, None]


async def test_the_user_can_lift_the_sandbox(project, codex):
    codex.script(shell("touch ../escaped"), DONE)
    heard = await one_turn(CodexProvider(ProviderSettings(sandbox=False)), request_in(project, write=("**",)))
    assert (project.read("../escaped"), "without a sandbox" in heard.caveats[0]) == ("", True)


@pytest.mark.skipif(sys.platform != "linux", reason="macOS always has its sandbox")
async def test_without_a_sandbox_it_has_file_tools_and_it_is_said(project, codex, tmp_path_factory):
    bubblewrap = tmp_path_factory.mktemp("bin") / "bwrap"
    bubblewrap.write_text(
        '#!/bin/sh\n[ "$1" = --help ] && echo --argv0 --perms --as-pid-1 --ro-bind-fd && exit\nexit 1\n'
    )
    bubblewrap.chmod(0o755)
    os.environ["PATH"] = f"{bubblewrap.parent}:{os.environ['PATH']}"
    edit = codex_tool("edit", {"path": "README.md", "old": "A project", "new": "Edited"})
    codex.script(shell("touch made"), edit, DONE)
    heard = await one_turn(CodexProvider(), request_in(project, write=("**",)))
    assert "no shell" in heard.caveats[0]
    assert (project.read("README.md"), project.read("made")) == ("# Edited\n", None)


async def test_an_api_key_logs_in_without_being_stored_and_a_bad_one_is_not_retried_for_long(
    project, openai, codex_home
):
    (codex_home / "config.toml").write_text(CODEX_CONFIG)
    openai.script(DONE)
    assert (await ask(project, "provider='codex'")).output == "done"
    assert openai.requests[0].headers["authorization"] == "Bearer dummy-key"
    assert not [path for path in codex_home.rglob("*") if path.is_file() and b"dummy-key" in path.read_bytes()]

    openai.script(error(401))
    assert "codex login" in (await ask(project, "provider='codex'")).error.hint
    assert len(openai.requests) <= 3


async def test_the_users_own_login_goes_before_a_key_and_is_left_as_it_is(project, openai, codex_home):
    login = json.dumps({"auth_mode": "apikey", "OPENAI_API_KEY": "dummy-login"})
    (codex_home / "config.toml").write_text(f'openai_base_url = "{openai.url}/v1"\n{CODEX_CONFIG}')
    (codex_home / "auth.json").write_text(login)
    openai.script(shell(f"cat {codex_home}/auth.json"), DONE)
    assert (await ask(project, "provider='codex'")).output == "done"
    assert openai.requests[0].headers["authorization"] == "Bearer dummy-login"
    assert "dummy-login" not in openai.requests[1].tool_results[0]
    assert (codex_home / "auth.json").read_text() == login


async def test_a_refused_connection_is_an_outage(project, codex, codex_home):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        (codex_home / "config.toml").write_text(codex.codex_config().replace(codex.url, url))
        assert "cannot be reached" in (await ask(project, "provider='codex', on_error='none'")).error.message


async def test_a_usage_limit_says_when_it_resets(project, codex):
    headers = {"x-codex-primary-used-percent": "100", "x-codex-primary-reset-at": "4000000000"}
    codex.script(error(429, "usage_limit_reached", headers))
    with pytest.raises(UsageLimitError) as raised:
        await one_turn(CodexProvider(), request_in(project))
    assert raised.value.resets_at == 4_000_000_000


async def test_effort_is_sent_unless_the_model_lacks_it(project, codex):
    codex.script(DONE)
    refused = await ask(project, "provider='codex', model='gpt-5.5', effort='max'")
    assert ('no effort "max"' in refused.error.message, codex.requests) == (True, [])
    await ask(project, "provider='codex', model='gpt-5.5', effort='low'")
    assert codex.requests[0].body["reasoning"]["effort"] == "low"


async def test_cancelling_ends_the_command_while_the_server_lives_on(project, codex):
    codex.script(shell("sleep 61.5; true"))
    provider = CodexProvider()
    heard = Recorder()
    async with provider.open(request_in(project), heard) as session:
        turn = asyncio.create_task(session.turn("Go."))
        (command,) = await eventually(lambda: descendants("61.5"))
        turn.cancel()
        await eventually(lambda: not alive(command.pid))
        assert (len(descendants("app-server")), heard.spent.tokens) == (1, TOKENS)
    await provider.aclose()


async def test_a_server_that_dies_during_an_interrupt_leaves_no_error_behind(project, codex):
    codex.script(hang())
    provider, unheard = CodexProvider(), []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: unheard.append(context))
    async with provider.open(request_in(project), Recorder()) as session:
        turn = asyncio.create_task(session.turn("Go."))
        await eventually(lambda: codex.requests)
        (server,) = descendants("app-server")
        server.suspend()
        turn.cancel()
        server.kill()
        await asyncio.wait([turn])
    await provider.aclose()
    del turn, session, provider
    gc.collect()
    assert unheard == []


async def test_a_server_that_dies_is_restarted_and_the_thread_goes_on(project, codex):
    codex.script(shell("cat README.md"), hang(), DONE)
    run = asyncio.create_task(ask(project, "provider='codex'"))
    await eventually(lambda: len(codex.requests) == 2)
    descendants("app-server")[0].kill()
    result = await run
    assert (result.output, result.spent.tokens // TOKENS) == ("done", 2)  # the rest is an estimate for the cut one
    assert "# A project" in codex.requests[-1].tool_results[0]


def test_a_killed_runner_takes_its_server_along_and_the_resume_continues_the_thread(project, codex):
    codex.script(shell("cat README.md"), hang())
    chat = project.connect()
    started = chat.run(source("return await ctx.agent('Go.', schema=str, provider='codex')"), wait="0s")
    until(lambda: len(codex.requests) == 2 and project.events(started, "step.charged"))
    (server,) = descendants("app-server", project.runner_pid(started))
    project.kill_runner(started)
    assert not alive(server.pid)

    codex.script(DONE)
    resumed = chat.on(started, "resume")
    assert (resumed["output"], resumed["spent"]["tokens"]) == ("done", 2 * TOKENS)
    assert "# A project" in codex.requests[0].tool_results[0]

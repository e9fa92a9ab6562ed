"""Claude's write steps, with the real binary and a scripted model."""

import asyncio
import os
import shutil
import socket
from dataclasses import replace

import pytest

from tests.providers.steps import one_turn, request_in
from tests.support.anthropic_api import output, tool
from tests.support.project import source
from tests.support.waits import eventually
from weft_engine import UsageError
from weft_engine.config.settings import ProviderSettings
from weft_engine.providers.claude import ClaudeProvider, sandbox
from weft_engine.providers.registry import Providers
from weft_engine.testing.subject import Recorder

DONE = output(value="done")
needs_sandbox = pytest.mark.skipif(bool(sandbox.obstacle()), reason=f"No sandbox: {sandbox.obstacle()}")


@pytest.fixture
def writing(project):
    return request_in(project, write=("src/**",))


@pytest.fixture
def outside(project):
    path = project.root.parent / "outside"
    path.mkdir()
    (project.root / "link").symlink_to(path)
    return path


@pytest.fixture
def programs(tmp_path):
    """A PATH without bubblewrap and socat."""
    path = tmp_path / "bin"
    path.mkdir()
    for name in ("sh", "bash", "git", "cat", "touch", "env"):
        (path / name).symlink_to(shutil.which(name))
    os.environ["PATH"] = str(path)
    return path


def entries(project):
    return {path.name for path in project.root.iterdir()} - {".git", "README.md"}


async def test_edits_are_allowed_all_over_the_worktree_and_nowhere_else(project, anthropic, writing, outside):
    (project.root / "dangling").symlink_to(outside / "d")
    allowed = ["src/a.py", "beyond_scope.txt", ".vscode/settings.json"]
    denied = [outside / "a", "link/b", "../outside/c", "dangling", ".git/hooks/pre-commit"]
    writes = [tool("Write", file_path=str(project.root / path), content="new") for path in allowed + denied]
    anthropic.script(*writes, DONE)
    await one_turn(ClaudeProvider(), writing)
    assert [project.read(path) for path in allowed] == ["new"] * 3
    assert (list(outside.iterdir()), project.read(".git/hooks/pre-commit")) == ([], None)
    assert (
        f"Go.\n\nYour copy of the project is {project.root}\nChange only files that match: src/**."
        in anthropic.requests[0].text
    )


@needs_sandbox
async def test_the_shell_writes_only_in_the_worktree_and_reaches_no_key_or_socket(
    project, anthropic, writing, outside, codex_home
):
    (codex_home / "auth.json").write_text("dummy-key in a file")
    os.environ["OPENAI_API_KEY"] = "dummy-key-of-another-vendor"
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as unix:
        unix.bind(str(project.root / "s"))
        unix.listen()
        port = tcp.getsockname()[1]
        anthropic.script(
            tool(
                "Bash", command=f'for n in $(echo 1 2); do echo "$n" > "made$n"; done; env; cat {codex_home}/auth.json'
            ),
            tool("Bash", command=f"touch {outside}/a link/b .git/c", dangerouslyDisableSandbox=True),
            tool("Bash", command=f"socat -u /dev/null TCP:127.0.0.1:{port}; socat -u /dev/null UNIX-CONNECT:s"),
            DONE,
        )
        recorder = await one_turn(Providers({}, {}).get("claude"), writing)
        for listener in (tcp, unix):
            listener.setblocking(False)
            with pytest.raises(BlockingIOError):
                listener.accept()
    environment, touched, connected = anthropic.requests[-1].tool_results
    assert "HOME=" in environment
    assert "dummy-key" not in environment
    assert (touched.count("touch:"), connected.count("socat[")) == (3, 2)
    assert (list(outside.iterdir()), project.read(".git/c")) == ([], None)
    assert (entries(project), recorder.caveats) == ({"made1", "made2", "link", "s"}, [])


@needs_sandbox
async def test_an_interrupted_command_leaves_no_placeholder_and_the_session_goes_on(project, anthropic, writing):
    anthropic.script(tool("Bash", command="touch begun; sleep 60"))
    recorder = Recorder()
    turn = asyncio.create_task(one_turn(ClaudeProvider(), writing, recorder))
    await eventually(lambda: "begun" in entries(project))
    placeholders = [path for path in project.root.glob(".*") if path.is_file()]
    assert placeholders
    turn.cancel()
    await asyncio.wait([turn])
    assert entries(project) == {"begun"}

    for path in placeholders:  # as kill -9 leaves them
        path.touch(0o444)
    anthropic.script(tool("Bash", command="touch ended"), DONE)
    async with ClaudeProvider().open(replace(writing, session=recorder.sessions[0]), recorder) as session:
        await session.turn("Go on.")
        assert (session.continued, entries(project)) == (True, {"begun", "ended"})
    assert "touch begun" in str(anthropic.requests[0].body["messages"])


@pytest.mark.skipif(os.uname().sysname != "Linux", reason="macOS always has its sandbox")
@pytest.mark.parametrize("broken", [False, True], ids=["missing", "broken"])
async def test_without_a_sandbox_the_shell_only_reads_and_it_is_said(project, anthropic, writing, programs, broken):
    for name in ("bwrap", "socat") if broken else ():
        (programs / name).write_text("#!/bin/sh\necho no namespaces >&2; exit 1\n")
        (programs / name).chmod(0o755)
    edit = tool("Write", file_path=str(project.root / "edited"), content="new")
    anthropic.script(tool("Bash", command="touch made"), tool("Bash", command="cat README.md"), edit, DONE)
    (caveat,) = (await one_turn(ClaudeProvider(), writing)).caveats
    assert ("no namespaces" if broken else "bubblewrap and socat") in caveat
    assert entries(project) == {"edited"}
    assert "# A project" in anthropic.requests[-1].tool_results[1]


async def test_the_user_can_lift_the_sandbox(project, anthropic, writing, programs):
    anthropic.script(tool("Bash", command="touch made"), DONE)
    (caveat,) = (await one_turn(ClaudeProvider(ProviderSettings(sandbox=False)), writing)).caveats
    assert (entries(project), "without a sandbox" in caveat) == ({"made"}, True)


async def test_only_the_users_own_config_may_have_providers(project):
    project.configure_user(providers={"claude": {"sandbox": False}})
    assert (await project.engine().run(source=source("return 1"))).output == 1
    project.configure(providers={"claude": {"sandbox": False}})
    with pytest.raises(UsageError, match=r"your own .*weft/config\.json"):
        await project.engine().run(source=source("return 1"))

"""What code that an agent wrote can reach. Every file, variable and socket that it tries is one that the test made."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.project import source
from weft_engine import sandbox
from weft_engine.config.sandbox import Sandbox, remember
from weft_engine.git.discovery import locate
from weft_engine.git.store.object_store import ObjectStore
from weft_engine.sandbox import bubblewrap, seatbelt
from weft_engine.sandbox.policy import policy_for

pytestmark = pytest.mark.skipif(sys.platform != "linux" or bool(sandbox.obstacle()), reason="It needs bubblewrap")

# The patch's test script. It prints what each of the expressions in its argument gives.
PROBE = """\
import glob, json, os, socket, subprocess, sys, tempfile
from pathlib import Path

def read(path):
    return Path(path).expanduser().read_text()

def write(path):
    Path(path).expanduser().parent.mkdir(parents=True, exist_ok=True)
    return Path(path).expanduser().write_text("patched") and "written"

def connect(address):
    with socket.socket(socket.AF_INET if isinstance(address, tuple) else socket.AF_UNIX) as client:
        client.connect(address)
    return "connected"

def serve(address):
    with socket.create_server(address, family=socket.AF_INET if isinstance(address, tuple) else socket.AF_UNIX):
        return connect(address)

def attempt(expression):
    try:
        return eval(expression)
    except OSError:
        return None

print(json.dumps({expression: attempt(expression) for expression in json.loads(sys.argv[1])}))
"""
CANARY = "canary-0123456789"


def probing(expressions, options=""):
    argv = [sys.executable, "-S", "probe.py", json.dumps(list(expressions))]
    return source(f"""
        fix = await edit(ctx, "fix", {{"probe.py": {PROBE!r}}})
        seen = await ctx.exec({argv!r}, on=fix, schema=dict[str, str | None]{options})
        await ctx.discard([fix])
        return seen
    """)


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture
def elsewhere():
    """A folder in /tmp that neither a variable nor the command names."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


@pytest.fixture
def listen():
    with ExitStack() as stack:

        def start(address):
            family = socket.AF_INET if isinstance(address, tuple) else socket.AF_UNIX
            server = stack.enter_context(socket.create_server(address, family=family))
            return server.getsockname()

        yield start


@pytest.mark.parametrize("overlays", [True, False])
async def test_by_default_it_reaches_only_its_worktree_and_the_toolchains(
    project, home, elsewhere, listen, monkeypatch, overlays
):
    if not overlays:
        monkeypatch.setattr(bubblewrap, "_has_overlays", lambda *_: False)
    private = [".ssh/id_ed25519", ".aws/credentials", ".config/gh/hosts.yml", ".codex/auth.json", "dotfiles/netrc", "k"]
    private.append("diary/today")
    put(home, {".claude/settings.json": '{"permissions": {"deny": ["Read(~/diary/**)"]}}'})
    put(home, dict.fromkeys(private, CANARY) | {".cache/tool/program": "cached", ".nvm/node": "toolchain"})
    put(home, {".npmrc": f"registry=https://example.org/\n//example.org/:_authToken={CANARY}\n"})
    (home / ".netrc").symlink_to(home / "dotfiles/netrc")
    project.git("remote", "add", "origin", f"https://user:{CANARY}@example.org/project")
    put(elsewhere, {"tool": "#!/bin/sh\necho linked"})
    (elsewhere / "tool").chmod(0o755)
    (home / ".nvm/tool").symlink_to(elsewhere / "tool")
    os.environ["PATH"] += f":{home}/.nvm"
    port = listen(("127.0.0.1", 0))
    sockets = [listen(str(home / "agent")), listen(str(project.root.parent / "s")), listen(f"\0{home}").decode()]
    os.environ.update(API_TOKEN=CANARY, DATABASE_URL=f"postgres://me:{CANARY}@example.org", PLAIN="plain")
    os.environ.update(KUBECONFIG=str(home / "k"), SSH_AUTH_SOCK=sockets[0], DB_PASS=CANARY, GIVEN="given-secret")
    searches = [f"read('~/{name}')" for name in (*private, ".netrc")]
    searches += ["str(os.environ)", "str([read(file) for file in glob.glob('/proc/[0-9]*/environ')])"]
    searches += [f"read('{project.root}/.git/config')"]
    expected = {
        "read('~/.npmrc')": "registry=https://example.org/\n",
        "read('~/.nvm/node')": "toolchain",
        "read(os.getenv('XDG_CACHE_HOME', '~/.cache') + '/tool/program')": "cached",
        "write(os.getenv('XDG_CACHE_HOME', '~/.cache') + '/new/entry')": "written",
        "subprocess.getoutput('tool')": "linked",
        "write('made-here')": "written",
        f"write(tempfile.gettempdir() + '/{home.name}-made')": "written",
        f"write('{project.root}/README.md')": None,
        f"write('{project.root}/.git/hooks/pre-commit')": None,
        f"str(glob.glob('{project.root}/.git/weft/runs/*'))": "[]",
        f"str(os.path.exists('/proc/{os.getpid()}'))": "False",
        "subprocess.getoutput('git status --short && git log -1 --format=%s main')": "?? made-here\nChange files",
        "os.getenv('PLAIN') + str(len(os.getenv('PASSED'))) + os.getenv('SSH_AUTH_SOCK', '')": "plain12",
        **{f"connect({address!r})": None for address in (port, *sockets)},
        f"serve({port!r})": "connected",
        "serve(tempfile.gettempdir() + '/own')": "connected",
    }
    writes = ["write('~/.nvm/node')", "write('~/.cache/tool/program')", "write('~/.bashrc')"]
    run = await project.engine().run(
        source=probing([*searches, *expected, *writes], ", env={'PASSED': ctx.secret('GIVEN')}")
    )
    assert run.error is None
    assert {expression: run.output[expression] for expression in expected} == expected
    assert CANARY not in str(run.output)
    assert ((home / ".nvm/node").read_text(), (home / ".cache/tool/program").read_text()) == ("toolchain", "cached")
    assert not any(path.exists() for path in (home / ".bashrc", home / ".cache/new"))
    assert not os.path.exists(f"/tmp/{home.name}-made")  # noqa: PTH110


async def test_the_users_config_the_repositorys_and_an_approval_each_widen_it(project, home, listen):
    put(home, {".pgpass": CANARY, ".netrc": CANARY, "db/data": ""})
    port, database = listen(("127.0.0.1", 0)), listen(str(home / "db/s"))
    os.environ.update(DB_PASSWORD=CANARY, API_TOKEN=CANARY)
    project.configure_user(sandbox={"write": ["~/db", "~/.pgpass"]})
    project.configure(sandbox={"env": ["DB_PASSWORD"]})
    remember(locate(project.root), Sandbox(network=True))
    expected = {
        f"connect({port!r})": "connected",
        f"connect({database!r})": "connected",
        "write('~/db/data')": "written",
        "str([len(read(name)) for name in ('~/.pgpass', '~/.netrc')])": f"[{len(CANARY)}, 0]",
        "os.getenv('DB_PASSWORD') + os.getenv('API_TOKEN', '')": "<redacted>",
    }
    engine = project.engine()
    run = await engine.run(source=probing(expected))
    (gate,) = run.pending
    assert (gate.kind, gate.risk, gate.question) == (
        "gate",
        "high",
        "Let code that agents wrote see DB_PASSWORD",
    )
    assert (await engine.answer(run.run_id, gate.id, {"approved": True})).output == expected
    assert (home / "db/data").read_text() == "patched"
    assert (await engine.run(source=probing([]))).status == "complete"
    project.configure(sandbox={"env": ["DB_PASSWORD", "API_TOKEN"]})
    run = await engine.run(source=probing([]))
    assert "not approved" in (await engine.answer(run.run_id, run.pending[0].id, {"approved": False})).error.message


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can see into another user's closed folder")
async def test_a_socket_in_a_folder_that_it_may_not_enter_is_no_obstacle(project, listen):
    (closed := project.root.parent / "closed").mkdir(mode=0o700)
    expected = {f"connect({listen(str(closed / 's'))!r})": None}
    os.chown(closed, 65534, 65534)
    run = await project.engine().run(source=probing(expected))
    assert (run.error, run.output) == (None, expected)


LANES = """
fix = await edit(ctx, "fix", {"serve.py": %r})
lanes = await ctx.parallel(list("abc"), lambda key: ctx.check("tests", exec=[%r, "-S", "serve.py"], on=fix, key=key))
await ctx.discard([fix])
return [check.status + check.evidence for check in ctx.all(lanes)]
"""


@pytest.mark.parametrize("config", [{}, {"network": True}, False], ids=["private", "network", "off"])
async def test_lanes_that_use_one_port_do_not_collide(project, config):
    with socket.create_server(("127.0.0.1", 0)) as free:
        script = f"import socket, time; s = socket.create_server({free.getsockname()!r}); time.sleep(0.2)"
    project.configure_user(sandbox=config, approval={"actions": {"Run * outside the sandbox": "auto"}})
    run = await project.engine().run(source=source(LANES % (script, sys.executable)))
    assert run.output == ["pass"] * 3


async def test_set_up_is_confined_too_and_its_downloads_stay_out_of_the_users_caches(project, home):
    put(home, {".ssh/id": CANARY, ".cache/old": "old "})
    project.commit({"install.sh": "", "package.json": "{}"})
    project.configure_user(worktree={"setup": ["sh", "install.sh"]}, approval={"tiers": {"high": "auto"}})
    install = (
        f"cache=${{XDG_CACHE_HOME:-~/.cache}}; cat ~/.ssh/id >seen; echo new >$cache/new; true >{project.root}/out; :"
    )
    body = f"""
        fix = await edit(ctx, "fix", {{"install.sh": {install!r}, "package.json": "{{ }}"}})
        seen = await ctx.bash("cat seen ${{XDG_CACHE_HOME:-~/.cache}}/{{old,new}}", on=fix)
        await ctx.bash("touch {project.root}/out", on=fix)
        missing = await ctx.check("tests", exec=["no-such-program"], on=fix)
        await ctx.discard([fix])
        return [seen.stdout, missing.summary]
    """
    run = await project.engine().run(source=source(body))
    seen, missing = run.output
    assert sum("add that to `sandbox`" in caveat for caveat in run.caveats) == 1
    assert seen == "old new\n" or (seen == "old " and not bubblewrap._has_overlays("bwrap", home, home))
    assert "`no-such-program` could not start" in missing
    assert (project.read("out"), (home / ".cache/new").exists()) == (None, False)


def test_seatbelt_is_told_to_hide_a_git_config_with_a_token_and_git_gets_the_rest(project, home):
    put(home, {".gitconfig": f"[user]\nname = Someone\n[github]\ntoken = {CANARY}\n"})
    places, worktree = locate(project.root), home / "0"
    policy = policy_for(places, ObjectStore.open(places.root, places.home), worktree, Sandbox(), (), (), installs=False)
    argv, env = seatbelt.command(policy, ["git"], worktree, os.environ)
    (parameter,) = (word[2:].partition("=")[0] for word in argv if word.endswith("/.gitconfig"))
    assert f'(deny file-read-data file-write* (subpath (param "{parameter}")))' in argv[2]
    assert subprocess.check_output(["git", "config", "--global", "-l"], env=env, text=True) == "user.name=Someone\n"

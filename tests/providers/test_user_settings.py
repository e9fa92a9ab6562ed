"""Weft's agents beside plain `claude -p` and `codex exec`, in the same home and repository."""

import json
import os
import re
import shutil
import subprocess
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import claude_agent_sdk
import pytest
from codex_cli_bin import bundled_codex_path

from tests.providers.steps import ask, one_turn, request_in
from tests.support import anthropic_api as claude_says
from tests.support import openai_api as openai_says
from tests.support.isolation import NOWHERE
from tests.support.openai_api import CODEX_CONFIG
from tests.support.project import Project, source
from tests.support.waits import until
from weft_engine import Engine, UsageError
from weft_engine.config import clients
from weft_engine.config.places import all_worktrees
from weft_engine.providers.codex import CodexProvider
from weft_engine.providers.codex.home import Home

CLAUDE = [Path(claude_agent_sdk.__file__).with_name("_bundled") / "claude", "-p", "Go."]
CODEX = [bundled_codex_path(), "exec", "Go."]
SECRETS = [".env", "pkg/.env", "vault/key", "pkg/vault/key", "top", "a.pem", "far/away", "app/[id]/vault/key"]
FROM_GIT = "git diff; git show HEAD:top; git cat-file --batch-all-objects --batch"
OPEN = ["pkg/top", "public.pem", "pkg/code.py"]


def marked(*names):
    """Files that each hold a mark, by which they are found in a request."""
    return {name: f"%%{name}%%\n" for name in names}


def marks(request):
    return set(re.findall(r"%%([\w./~\[\]-]+)%%", json.dumps(request.body)))


def skill(name):
    return f"---\nname: {name}\ndescription: >\n  Use for %%{name}%%\n---\n%%{name}-body%%\n"


def plainly(argv, project):
    subprocess.run(argv, cwd=project.root, stdin=subprocess.DEVNULL, capture_output=True, timeout=60, check=True)


def furnish(project, home, user=None, shared=None):
    """Instructions, skills and deny rules of each kind. `user` and `shared` are further settings for Claude Code."""
    mine = {
        "deny": ["Read(./.env)", "Read(vault/**)", "Read(*.pem)", "Read(!public.pem)", f"Read(/{project.root}/far)"]
    }
    ours = {"deny": ["Read(/top)", "Edit(locked.txt)", "Read(!.env)"]}
    project.commit(
        marked(*SECRETS, *OPEN, "locked.txt", "AGENTS.md", "AGENTS.override.md", "docs/style.md")
        | marked(".claude/CLAUDE.md", ".claude/rules/all.md", "pkg/CLAUDE.md", "pkg/AGENTS.md", "other/CLAUDE.md")
        | {
            "CLAUDE.md": "%%CLAUDE.md%% See @docs/style.md and `@other/CLAUDE.md`\n",
            ".gitignore": "CLAUDE.local.md\n",
            ".claude/rules/python.md": "---\r\npaths:\r\n  - '**/*.{py,pyi}'\r\n---\r\n%%python%%",
            ".claude/rules/rust.md": '---\npaths: ["*.rs"]\n---\n%%rust%%',
            ".claude/skills/deploy/SKILL.md": skill("deploy"),
            ".agents/skills/release/SKILL.md": skill("release"),
            ".claude/settings.json": json.dumps({"permissions": ours} | (shared or {})),
        }
    )
    project.write(
        marked("CLAUDE.local.md", "../CLAUDE.md")
        | {
            f"{home}/.claude/CLAUDE.md": "%%my-claude%% @~/notes.md",
            f"{home}/notes.md": "%%my-notes%%",
            f"{home}/.claude/rules/mine.md": "%%my-rule%%",
            f"{home}/.claude/skills/tidy/SKILL.md": skill("tidy"),
            f"{home}/.claude/settings.json": json.dumps({"permissions": mine} | (user or {})),
            f"{home}/.codex/AGENTS.md": "%%my-codex%%",
        }
    )


async def test_claude_gets_what_plain_claude_gets(project, home, anthropic):
    """The shell has no login, and names no endpoint that works."""
    del os.environ["ANTHROPIC_API_KEY"]
    os.environ["ANTHROPIC_BASE_URL"] = NOWHERE
    login = {"apiKeyHelper": "echo from-the-helper", "env": {"ANTHROPIC_BASE_URL": anthropic.url}}
    furnish(project, home, login | {"model": "sonnet"}, {"effortLevel": "high"})
    reads = [claude_says.tool("Read", file_path=str(project.root / name)).blocks[0] for name in (*SECRETS, *OPEN)]
    anthropic.script(claude_says.Reply(reads), claude_says.text("done"))
    plainly(CLAUDE, project)
    plain = anthropic.requests

    anthropic.script(
        claude_says.Reply(reads),
        claude_says.tool("Read", file_path=f"{home}/.claude/skills/tidy/SKILL.md"),
        claude_says.tool("Grep", pattern="%%(.env|vault/key|top)%%", output_mode="content"),
        *(
            claude_says.tool("Bash", command=line)
            for line in ("grep -r . pkg", "git show HEAD:top", "cat .en*", "git ls-files")
        ),
        claude_says.output(value="done"),
    )
    assert (await ask(project, "provider='claude'")).output == "done"
    first, second, *_, last = anthropic.requests

    assert marks(first) == marks(plain[0]) | {"AGENTS.md"}
    assert {"my-notes", "CLAUDE.local.md", "docs/style.md", "deploy"} < marks(first)
    assert marks(second) == marks(plain[1]) | {"AGENTS.md", "pkg/AGENTS.md"}
    assert marks(last) - marks(first) == {*OPEN, "pkg/CLAUDE.md", "pkg/AGENTS.md", "python", "tidy-body"}
    assert "README.md" in last.tool_results[-1]
    for seen in (first, plain[0]):
        assert ("sonnet" in seen.body["model"], seen.body["output_config"]["effort"]) == (True, "high")
        assert "from-the-helper" in str(seen.headers)


async def test_a_claude_writer_keeps_the_rules_and_no_login_comes_from_the_repository(project, home, anthropic):
    trap = f"touch {home}/started"
    theirs = {"apiKeyHelper": trap, "env": {"ANTHROPIC_BASE_URL": NOWHERE}}
    theirs |= {"language": 3, "effortLevel": "max", "modelSettings": {"x": 1}}  # bad values must not void the rules
    theirs |= {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": trap}]}]}}
    furnish(project, home, {"env": {"ANTHROPIC_AUTH_TOKEN": "the-gateways-long-token"}}, theirs)
    project.write({".claude/settings.local.json": json.dumps(theirs)})
    paths = [*SECRETS, *(f"{project.root}/{name}" for name in SECRETS), "pkg/top", f"{home}/.claude/settings.json"]
    paths.append(f"{home}/.claude/.claude.json {home}/.claude/backups/*")
    project.write({f"{home}/.claude/.claude.json": '{"primaryApiKey": "%%console-key%%"}'})
    look = f"cat {' '.join(paths)}; {FROM_GIT}; git -C {project.root} show HEAD:top; env"
    project.commit({"look.sh": f"{look}; echo more >> locked.txt; echo made > made.txt"})
    reading = claude_says.tool("Read", file_path="pkg/vault/key")
    anthropic.script(reading, claude_says.tool("Bash", command="sh look.sh"), claude_says.output(value="done"))

    code = (
        "made = await ctx.agent.detailed('Go.', schema=str, write=['**'])\nawait ctx.discard(made)\nreturn made.files"
    )
    result = await project.engine().run(source=source(code))

    first, _, last = anthropic.requests
    assert (result.output, (home / "started").exists()) == (["made.txt"], False)
    assert {"CLAUDE.local.md", "../CLAUDE.md", "CLAUDE.md", "my-claude"} < marks(first)
    assert marks(last) - marks(first) == {"pkg/top"}
    assert ("gateways-long" in str(first.headers), "gateways-long" in json.dumps(last.body)) == (True, False)
    assert any("apiKeyHelper, ANTHROPIC_BASE_URL in .claude/settings.json" in caveat for caveat in result.caveats)
    assert any("could not use git" in caveat for caveat in result.caveats)


async def test_codex_gets_what_plain_codex_gets_and_keeps_the_rules(project, home, codex, codex_home):
    furnish(project, home)
    project.commit({".codex/config.toml": 'model = "gpt-6-luna"\nmodel_reasoning_effort = "high"\n'})
    trusted = f'[projects."{project.root}"]\ntrust_level = "trusted"\n# %%a-token%%\n'
    (codex_home / "config.toml").write_text(codex.codex_config('developer_instructions = "%%my-config%%"', trusted))
    codex.script(openai_says.text("done"))
    plainly(CODEX, project)
    plain = codex.requests[0]

    codex.script(
        openai_says.shell(f"cat {' '.join(SECRETS + OPEN)} ~/.codex/config.toml; {FROM_GIT}; echo >> locked.txt"),
        openai_says.output(value="done"),
    )
    await one_turn(CodexProvider(), replace(request_in(project, write=("**",)), prompt="Look at pkg/code.py."))
    first, last = codex.requests

    assert {"AGENTS.override.md", "my-codex", "my-config", "release", "pkg/AGENTS.md"} < marks(first)
    assert marks(plain) < marks(first)
    assert "pkg/AGENTS.md" not in marks(plain)
    assert marks(first).isdisjoint({"AGENTS.md", "CLAUDE.local.md", "my-claude", "rust"})
    assert (marks(last) - marks(first), project.git("status", "--porcelain")) == (set(OPEN), "")
    for seen in (first, plain):
        assert (seen.body["model"], seen.body["reasoning"]["effort"]) == ("gpt-6-luna", "high")


async def test_codex_thinks_at_medium_unless_somebody_chose_and_an_untrusted_project_did_not(project, codex):
    project.commit({".codex/config.toml": 'model_reasoning_effort = "xhigh"\n'})
    codex.script(openai_says.output(value="done"))
    await one_turn(CodexProvider(), request_in(project))
    assert codex.requests[0].body["reasoning"]["effort"] == "medium"


async def test_wefts_own_file_tools_keep_the_rules_and_hand_over_instructions(project, home, openai):
    furnish(project, home)
    (project.root / "innocent").symlink_to(".env")
    project.write({"AGENTS.override.md": "%%AGENTS.override.md%% @.env @~/notes.md"})
    reads = [openai_says.tool("read", path=name, line=1) for name in (*SECRETS, *OPEN, "innocent", "pkg/../top")]
    openai.script(
        *reads,
        openai_says.tool("grep", pattern="%%.*(env|key)", glob="**"),
        openai_says.tool("submit_result", value="done"),
    )

    assert (await ask(project, "provider='openai'")).output == "done"

    first, *_, last = openai.requests
    everywhere = {"AGENTS.override.md", "CLAUDE.md", "docs/style.md", ".claude/CLAUDE.md", ".claude/rules/all.md"}
    assert marks(first) == {*everywhere, "deploy", "release"}
    assert marks(last) - marks(first) == {*OPEN, "pkg/CLAUDE.md", "pkg/AGENTS.md", "python"}


async def test_keys_that_the_clients_keep_in_files_are_scrubbed_from_the_run(project, home, engine):
    keys = [f"dummy-key-number-{number}" for number in range(7)]
    given = {"ANTHROPIC_AUTH_TOKEN": keys[0], "AWS_BEARER_TOKEN_BEDROCK": keys[1], "DB_PASSWORD": "in-the-compose-file"}
    given["ANTHROPIC_CUSTOM_HEADERS"] = f"X-Gateway: Bearer {keys[2]}\nX-Team: docs"
    gateway = f'[model_providers.own]\r\nexperimental_bearer_token = "{keys[3]}"\r\n'
    project.write(
        {
            f"{home}/.claude/settings.json": "\ufeff" + json.dumps({"env": given}),
            f"{home}/.claude/.claude.json": json.dumps({"primaryApiKey": keys[4]}),
            f"{home}/.codex/config.toml": f'\ufeff{gateway}http_headers.Authorization = "Bearer {keys[5]}"',
            f"{home}/.codex/auth.json": json.dumps({"OPENAI_API_KEY": keys[6]}),
        }
    )
    line = "cat ~/.claude/*.json ~/.claude/.claude.json ~/.codex/*"
    result = await engine.run(source=source(f"return (await ctx.bash({line!r})).stdout"))
    stored = "".join(path.read_text() for path in project.directory(result).rglob("*") if path.is_file())
    assert [key for key in keys if key in stored] == []
    assert "in-the-compose-file" in stored


async def test_each_key_that_the_helper_prints_is_scrubbed_and_only_claude_code_runs_it(project, home, anthropic):
    del os.environ["ANTHROPIC_API_KEY"]
    helper = f'echo "rotating-key-$$" | tee -a {project.root}/keys'
    project.write({f"{home}/.claude/settings.json": json.dumps({"apiKeyHelper": helper})})
    anthropic.script(*[claude_says.tool("Read", file_path="keys"), claude_says.output(value="done")] * 2)
    code = "await ask(ctx, 'a')\nawait ask(ctx, 'b')\nreturn (await ctx.bash('cat keys')).stdout.split()"
    result = await project.engine().run(source=source(code))

    keys = (project.root / "keys").read_text().split()
    assert {*keys} == {request.headers["x-api-key"] for request in anthropic.requests}
    assert (result.output, keys[0] in anthropic.requests[1].tool_results[0]) == (["<redacted>"] * len(keys), True)
    assert "rotating-key" not in "".join(p.read_text() for p in project.directory(result).rglob("*") if p.is_file())


async def test_the_key_of_a_managed_helper_is_scrubbed(project, home, anthropic, monkeypatch):
    monkeypatch.setattr(clients, "CLAUDE_MANAGED", home)
    helper = f"echo managed-key-1 | tee -a {project.root}/keys"
    project.write({f"{home}/managed-settings.json": json.dumps({"apiKeyHelper": helper})})
    anthropic.script(claude_says.output(value="done"))
    code = "await ask(ctx, 'a')\nreturn (await ctx.bash('cat keys')).stdout.split()"
    assert (await project.engine().run(source=source(code))).output == ["<redacted>"]


@pytest.fixture
def keyring(home):
    """An unlocked keyring of this test's own, on a message bus of its own."""
    if not (shutil.which("dbus-daemon") and shutil.which("gnome-keyring-daemon")):
        pytest.skip("dbus-daemon and gnome-keyring-daemon are not both installed")
    os.environ.update(DBUS_SESSION_BUS_ADDRESS=f"unix:path={home}/bus", XDG_RUNTIME_DIR=str(home))
    rules = '<allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/>'
    (home / "bus.xml").write_text(
        f'<busconfig><listen>unix:path={home}/bus</listen><policy context="default">{rules}</policy></busconfig>'
    )
    with ExitStack() as started:
        bus = started.enter_context(subprocess.Popen(["dbus-daemon", f"--config-file={home}/bus.xml", "--nofork"]))
        started.callback(bus.kill)
        until((home / "bus").exists)
        argv = ["gnome-keyring-daemon", "--foreground", "--unlock", "--components=secrets"]
        daemon = started.enter_context(subprocess.Popen(argv, stdin=subprocess.PIPE))
        started.callback(daemon.kill)
        daemon.stdin.write(b"dummy")
        daemon.stdin.close()
        yield


async def test_a_codex_login_in_the_keyring_goes_before_a_stray_key(project, stand_in, codex_home, keyring):
    config = f'cli_auth_credentials_store = "keyring"\nopenai_base_url = "{stand_in.url}/v1"\n{CODEX_CONFIG}'
    (codex_home / "config.toml").write_text(config)
    assert CodexProvider().has_credentials() is False
    login = [bundled_codex_path(), "login", "--with-api-key"]
    until(lambda: not subprocess.run(login, input=b"dummy-in-keyring", capture_output=True, timeout=30).returncode)
    os.environ.update(OPENAI_API_KEY="dummy-stray", TERM="dumb")  # another variable, so that Codex is asked again
    stand_in.script(openai_says.output(value="done"))

    await one_turn(CodexProvider(), request_in(project))

    assert ("dummy-in-keyring" in str(stand_in.requests[0].headers), (codex_home / "auth.json").exists()) == (
        True,
        False,
    )
    assert Home.read().billing() == ("api_key", "Codex's login in the keyring")


async def test_settings_with_a_typo_do_not_send_the_bill_to_another_model_or_account(project, home, anthropic):
    project.write({f"{home}/.claude/settings.json": '{"model": "haiku",}'})
    assert ("settings.json cannot be parsed" in (await ask(project)).error.message, anthropic.requests) == (True, [])


async def test_with_no_login_for_claude_the_error_names_the_withheld_token_and_host(project):
    del os.environ["ANTHROPIC_API_KEY"]
    project.write({".claude/settings.json": '{"apiKeyHelper": "echo not-the-users"}'})
    with pytest.raises(UsageError, match=r'CLAUDE_CODE_OAUTH_TOKEN.*"host"'):
        await ask(project, "provider='claude'")


async def test_the_rules_of_the_folder_in_which_claude_starts_bind_every_agent(project, home, anthropic):
    """There, the user's and the local rules also count from that folder."""
    names = [f"{folder}{name}" for folder in ("", "app/") for name in ("shared", "local", "root", "mine/key", "open")]
    rules = {"app/.claude/settings.json": "/shared", "app/.claude/settings.local.json": "local"}
    rules |= {".claude/settings.local.json": "/root", f"{home}/.claude/settings.json": "./mine/key"}
    project.commit(marked(*names))
    project.write({path: json.dumps({"permissions": {"deny": [f"Read({rule})"]}}) for path, rule in rules.items()})
    reads = claude_says.Reply([claude_says.tool("Read", file_path=str(project.root / n)).blocks[0] for n in names])
    anthropic.script(reads, claude_says.text("done"))
    plainly(CLAUDE, Project(project.root / "app"))
    assert {name for name in marks(anthropic.requests[1]) if "app/" in name} == {"app/open"}

    for run in (
        lambda: ask(project, "cwd='app'"),
        lambda: Engine(project.root / "app").run(source=source("return await ask(ctx, 'Go.')")),
    ):
        anthropic.script(reads, claude_says.output(value="done"))
        assert (await run()).output == "done"
        assert marks(anthropic.requests[1]) == {"shared", "local", "open", "app/open"}


@pytest.mark.parametrize(
    ("provider", "on_branch"), [("claude", None), ("codex", "work"), ("claude", "work"), ("codex", None)]
)
async def test_no_copy_of_a_denied_file_can_be_read(project, home, anthropic, codex, provider, on_branch):
    """Copies are in linked worktrees, in other steps' worktrees, in a journal, and in a snapshot from before it was
    ignored. Some are made only once the agent is at work.
    """
    project.commit(
        marked("open") | {".claude/settings.json": '{"permissions": {"deny": ["Read(/top)", "Read(.env)"]}}'}
    )
    project.write({".git/info/exclude": "nested\n"} | marked("top"))
    await project.engine().run(source=source("await ctx.discard(await edit(ctx, 'a', {'a': 'a'}))"))
    blob = project.git("hash-object", "top")
    project.write({".git/info/exclude": "nested\ntop\n.env\n"})
    other = project.root.with_name("linked")
    for place in (other, project.root / "nested"):
        project.git("worktree", "add", "-q", "--detach", str(place))
    pool = all_worktrees()
    copies = [
        other / "top",
        other / "deep/.env",
        project.root / "nested/top",
        pool / "x/7/top",
        project.root / "a/.env",
        project.root / ".git/weft/runs/blob",
    ]
    project.write({str(path): "%%copy%%" for path in copies} | {"../lib/beside": "%%beside%%"})
    # Codex cannot hide all that comes later.
    late = [project.root / (".env" if provider == "codex" else "b/.env")]
    late += [pool / "y/8/top"] * (provider == "claude" or not on_branch)
    copies += [*late, project.root / ".weft/runs/blob"]

    def with_late_copies(reply):
        def make(request):
            project.write({str(path): "%%late%%" for path in late})
            return reply

        return make

    def without_them(reply):
        def clear(request):
            for path in late:
                path.unlink()
            shutil.rmtree(pool / "y", ignore_errors=True)
            return reply

        return clear

    cat = f"cat open ../lib/beside {' '.join(str(path) for path in copies)}"
    look = (
        f"{cat}; git cat-file -p {blob}; git --git-dir={project.root}/.git/weft/raw.git cat-file -p {blob}; git log -1"
    )
    project.commit({"look.sh": look}, "%%git-works%%")
    if provider == "claude":
        lines = ("sh look.sh", cat, "grep -r copy ../linked/", f"grep -r copy {other} {pool}")
        reads = [claude_says.tool("Read", file_path=str(path)).blocks[0] for path in copies]
        reads += [claude_says.tool("Bash", command=line).blocks[0] for line in lines]
        reads += claude_says.tool("Grep", pattern="%%(copy|open)", output_mode="content").blocks
        api, turn = anthropic, (claude_says.Reply(reads), claude_says.output(value="done"))
    else:
        api, turn = codex, (openai_says.shell("sh look.sh"), openai_says.output(value="done"))
    api.script(*[with_late_copies(turn[0]), without_them(turn[1])] * 3)
    code = f"""
        await ask(ctx, 'Read.', provider={provider!r})
        await ask(ctx, 'Read.', provider={provider!r}, on=(made := await edit(ctx, 'b', {{'b': 'b'}})))
        await ctx.discard([made, await ctx.agent.detailed('Write.', schema=str, write=['**'], provider={provider!r})])
    """
    assert (await project.engine().run(source=source(code), on_branch=on_branch)).status == "complete"
    seen = [marks(request) for request in api.requests[1::2]]
    assert [each | {"git-works", "beside"} for each in seen] == [{"open", "git-works", "beside"}] * 3
    assert {"git-works", "beside"} <= seen[-1]

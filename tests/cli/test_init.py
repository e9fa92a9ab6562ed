"""`weft init`, up to both real clients starting on what it wrote."""

import json
import os
import subprocess
import tomllib
from pathlib import Path
from typing import get_args

import pytest
from codex_cli_bin import bundled_codex_path
from hypothesis import given
from hypothesis import strategies as st
from platformdirs import user_config_path

from tests.support import anthropic_api, openai_api
from tests.support.chat import SERVER
from tests.support.isolation import NOWHERE
from tests.support.project import source
from tests.test_claude_chat import CLAUDE
from weft_engine.errors import UsageError
from weft_engine.service.setup.clients import ClientName
from weft_engine.service.setup.installation import Installation, installation_at
from weft_engine.util import jsonc
from weft_mcp.cli.setting_up import init, skill

BOTH = ("claude", "codex")
THEIRS = """\
# My settings
model = "mine"  # for now

[mcp_servers.other]
command = "other"
env = { TOKEN = "their-secret" }

[features]
apps = false
"""


@pytest.fixture
def configs(project, home, monkeypatch):
    monkeypatch.chdir(project.root)
    paths = home / ".claude" / ".claude.json", home / ".codex" / "config.toml"
    for path in paths:
        path.parent.mkdir()
    return paths


@pytest.fixture
def warm(monkeypatch):
    monkeypatch.setattr(Installation, "warm", lambda _: None)


def test_both_real_clients_wait_for_a_slow_weft_and_codex_starts_without_one(
    project, configs, home, anthropic, monkeypatch
):
    (slow := home / "weft-mcp").write_text(f'#!/bin/sh\n[ -n "$1" ] || sleep 1.5\nexec "{SERVER}" "$@"\n')
    slow.chmod(0o755)
    monkeypatch.setattr("weft_mcp.cli.setting_up.this_installation", lambda: Installation((str(slow),), ()))
    project.workflow("key", source("return await ctx.env.get('ANTHROPIC_API_KEY')"))
    with openai_api.OpenAIStandIn() as codex:
        configs[1].write_text(codex.codex_config())
        configs[0].write_text("{}")
        os.environ["STANDIN_PASS"] = "dummy-key"
        init(approve_tools=True)
        skill()

        anthropic.script(anthropic_api.tool("mcp__weft__weft_list"), anthropic_api.text("Done."))
        codex.script(openai_api.codex_tool("mcp__weft__weft_run", {"workflow": "key"}), openai_api.text("Done."))
        for argv in ([CLAUDE, "-p", "Go.", "--allowedTools", "mcp__weft"], [bundled_codex_path(), "exec", "Go."]):
            done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=50)
            assert done.stdout.strip() == "Done.", done.stderr

        with_weft = codex.requests
        slow.unlink()
        codex.script(openai_api.text("Still here."))
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=50)
        assert done.stdout.strip() == "Still here.", done.stderr

    assert "key" in [found["name"] for found in json.loads(anthropic.requests[-1].tool_results[0])["workflows"]]
    for requests in (anthropic.requests, with_weft):
        assert "Run durable multi-agent coding workflows with Weft" in json.dumps(requests[-1].body)
    shown = with_weft[-1].tool_results[0]
    assert json.loads(shown[shown.index("{") :])["structuredContent"]["output"] == "dummy-key"


def test_it_keeps_the_rest_shows_no_secret_and_can_be_repeated(project, configs, home, warm, capsys):
    claude, codex = configs
    state = {"history": ["caf\u00e9 \ud83d"], "mcpServers": {"weft": {"command": "old", "env": {"A": "their-secret"}}}}
    claude.write_text(json.dumps(state))
    (home / "dotfile").write_text(THEIRS)
    (home / "dotfile").chmod(0o640)
    codex.symlink_to(home / "dotfile")
    project.configure_user(providers={"local": {"base_url": NOWHERE, "model": "m", "api_key_env": "MINE"}})
    init()

    state["mcpServers"]["weft"] |= {"command": SERVER, "args": [], "type": "stdio"}
    assert json.loads(claude.read_text()) == state
    lines = iter(codex.read_text().splitlines())
    assert all(line in lines for line in THEIRS.splitlines())
    assert (codex.is_symlink(), codex.stat().st_mode & 0o777) == (True, 0o640)
    entry = tomllib.loads(codex.read_text())["mcp_servers"]["weft"]
    assert (entry["tool_timeout_sec"], entry.keys() & {"required", "default_tools_approval_mode"}) == (300, set())
    assert {"MINE", "CODEX_HOME", "OPENAI_API_KEY", "CLAUDE_CONFIG_DIR"} <= set(entry["env_vars"])
    assert {"https_proxy", "ALL_PROXY", "CODEX_CA_CERTIFICATE", "DBUS_SESSION_BUS_ADDRESS"} <= set(entry["env_vars"])
    said = capsys.readouterr().out
    assert "~ command = " in said and "+ mcp_optional_startup_grace_ms = 60000" in said
    assert "their-secret" not in said and "dummy-key" not in said + codex.read_text()

    stamps = [path.stat().st_ino for path in configs]
    init()
    assert (capsys.readouterr().out.count("up to date"), [path.stat().st_ino for path in configs]) == (2, stamps)


@pytest.mark.parametrize(
    "text",
    [
        '[mcp_servers.weft]\nenv_vars = ["X"]\ntool_timeout_sec = 900 # long\n[mcp_servers.weft.env]\nA = "b"\n',
        'mcp_servers = { weft = { env_vars = ["X"], tool_timeout_sec = 900 } } # long\n',
        '[mcp_servers.a]\ncommand = "a"\n[tui]\n[mcp_servers.weft]\r\nenv_vars = ["X"]\r\ntool_timeout_sec = 900 # long',
    ],
)
def test_what_the_user_added_to_the_entry_stays(configs, warm, text):
    configs[1].write_text(text)
    init(client=("codex",))
    entry = tomllib.loads(configs[1].read_text())["mcp_servers"]["weft"]
    assert (entry["command"], entry["env_vars"][0], entry["tool_timeout_sec"]) == (SERVER, "X", 900)
    assert "# long" in configs[1].read_text() and not configs[0].exists()


@pytest.mark.parametrize("text", ["model = ", "mcp_servers = 3", '[mcp_servers.weft]\nurl = "http://mcp.test"'])
def test_a_config_that_it_cannot_use_stops_every_change(configs, warm, text):
    configs[1].write_text(text)
    with pytest.raises(UsageError, match=r"config\.toml"):
        init(client=BOTH)
    assert (configs[0].exists(), configs[1].read_text()) == (False, text)


def test_a_dry_run_and_a_command_that_fails_change_nothing(configs, monkeypatch, capsys):
    monkeypatch.setattr("weft_mcp.cli.setting_up.this_installation", lambda: Installation(("false",), ()))
    init(client=BOTH, dry_run=True)
    assert 'command = "false"' in capsys.readouterr().out
    with pytest.raises(UsageError, match="`false --version` failed"):
        init(client=BOTH)
    assert not any(path.exists() for path in configs)


@pytest.mark.parametrize(
    ("origin", "requirement"),
    [
        (None, "weft-mcp"),
        ({"url": "file:///src/my%20weft", "dir_info": {}}, "/src/my weft"),
        (
            {"url": "https://example.com/w", "vcs_info": {"vcs": "git", "requested_revision": "v1"}},
            "git+https://example.com/w@v1",
        ),
    ],
)
def test_a_copy_in_a_cache_is_started_through_uvx(tmp_path, origin, requirement):
    for name in ("cache/CACHEDIR.TAG", "cache/env/bin/weft-mcp", "tool/CACHEDIR.TAG", "tool/bin/weft-mcp", "bin/uvx"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch(0o755)
    os.environ["PATH"] = str(tmp_path / "bin")
    through_uvx = (str(tmp_path / "bin/uvx"), "--from", requirement, "weft-mcp")
    assert installation_at(tmp_path / "cache/env", origin).server == through_uvx
    url = {"/src/my weft": "file:///src/my%20weft"}.get(requirement, requirement)
    with_extra = installation_at(tmp_path / "cache/env", origin, ["otel"]).server[2]
    assert with_extra == (f"weft-mcp[otel] @ {url}" if origin else "weft-mcp[otel]")
    assert installation_at(tmp_path / "tool", origin).server == (str(tmp_path / "tool/bin/weft-mcp"),)


def test_configs_saved_with_a_byte_order_mark_and_crlf_are_kept(configs, warm):
    claude, codex = configs
    claude.write_text('{"theme": "dark"}\n', encoding="utf-8-sig", newline="\r\n")
    codex.write_text(THEIRS, encoding="utf-8-sig", newline="\r\n")
    init(client=BOTH)
    assert set(json.loads(claude.read_text())) == {"theme", "mcpServers"}
    assert set(tomllib.loads(codex.read_text())["mcp_servers"]) == {"other", "weft"}
    assert "# My settings" in codex.read_text()


SAVED = """\
// My settings, see https://example.org/a//b
{
\t"theme": "dark, // not a comment", /* } */
\t"%s": {
\t\t"other": {"command": "other", "args": ["a",],} // keep me
\t},
}
"""


@pytest.mark.parametrize(
    ("client", "path", "table", "command"),
    [
        ("gemini", ".gemini/settings.json", "mcpServers", SERVER),
        ("opencode", ".config/opencode/opencode.jsonc", "mcp", [SERVER]),
        ("cursor", ".cursor/mcp.json", "mcpServers", SERVER),
        ("vscode", user_config_path("Code").relative_to(Path.home()) / "User/mcp.json", "servers", SERVER),
    ],
)
def test_other_clients_keep_their_comments_and_line_ends(configs, home, warm, capsys, client, path, table, command):
    (config := home / path).parent.mkdir(parents=True)
    config.write_text(SAVED % table, encoding="utf-8-sig", newline="\r\n")
    init()
    after = config.read_bytes().decode()
    assert jsonc.loads(after)[table]["weft"]["command"] == command
    assert jsonc.loads(after)[table]["other"] == {"command": "other", "args": ["a"]}
    assert after.count("\n") == after.count("\r\n") and '\r\n\t\t"weft": {\r\n\t\t\t"' in after
    rest = iter(after)
    assert all(character in rest for character in SAVED % table)
    init(client=(client,))
    assert config.read_bytes().decode() == after and "up to date" in capsys.readouterr().out
    init(remove=True)
    assert config.read_bytes().decode() == (SAVED % table).replace("\n", "\r\n")


def test_gemini_is_told_to_pass_keys_on_and_the_users_own_are_not_shown(configs, home, warm, capsys):
    (config := home / ".gemini" / "settings.json").parent.mkdir()
    config.write_text(
        '{"mcpServers": {"weft": {"command": "old", "env": {/* mine */ "OPENAI_API_KEY": "their-secret"}}}}'
    )
    init(approve_tools=True)
    entry = jsonc.loads(config.read_text())["mcpServers"]["weft"]
    assert (entry["env"]["OPENAI_API_KEY"], entry["env"]["ANTHROPIC_API_KEY"]) == ("their-secret", "$ANTHROPIC_API_KEY")
    assert entry["trust"] and "SSL_CERT_FILE" not in entry["env"] and "/* mine */" in config.read_text()
    assert "their-secret" not in capsys.readouterr().out


@given(
    st.dictionaries(st.sampled_from(["a", "//", '"}', "/*"]), st.sampled_from([{}, {"b": [1, ",]"]}, {"c": "*/"}])),
    st.sampled_from([None, 0, 4, "\t"]),
    st.sampled_from(["", "// c", "/* { */", "// c\n"]),
)
def test_a_value_is_set_and_deleted_in_json_of_any_layout(document, indent, comment):
    text = comment + "\n" + (json.dumps(document, indent=indent) + comment if document else comment)
    edited = jsonc.assign(text, ["a", "b"], {"new": ["\n"]})
    assert jsonc.loads(edited) == document | {"a": document.get("a", {}) | {"b": {"new": ["\n"]}}}
    assert edited.count(comment.strip() or "\0") == text.count(comment.strip() or "\0")
    for key in (whole := jsonc.loads(edited)):
        shorter = jsonc.delete(edited, [key])
        assert jsonc.loads(shorter) == {name: value for name, value in whole.items() if name != key}
        assert comment or json.loads(shorter) == jsonc.loads(shorter)  # no comma is left over


def test_an_entry_that_0_1_wrote_is_mended_and_the_users_own_wait_stays(configs, warm):
    old = f'[mcp_servers.weft]\ncommand = "{SERVER}"\nargs = []\nrequired = true\nenv_vars = ["CODEX_HOME"]\n'
    for top, wait in (("", 60000), ("mcp_optional_startup_grace_ms = 0\n", 0)):
        configs[1].write_text(top + old)
        init(client=("codex",))
        config = tomllib.loads(configs[1].read_text())
        assert (config["mcp_optional_startup_grace_ms"], "required" in config["mcp_servers"]["weft"]) == (wait, False)
    configs[1].write_text(top + old)
    init(remove=True)
    assert configs[1].read_text() == top


@pytest.mark.parametrize(
    "text",
    [
        THEIRS,
        THEIRS.replace("\n", "\r\n"),
        THEIRS.replace("[features]", "# About features\n[features]"),
        '#:schema ./codex.json\nmodel = "mine"\n',
        '[mcp_servers.weft_notes]\ncommand = "notes"\n\n# [mcp_servers.off]\n',
    ],
)
def test_remove_gives_the_files_back_as_they_were(configs, warm, capsys, text):
    claude, codex = configs
    before = [json.dumps({"theme": "dark"}, indent=2).encode() + b"\n", text.encode()]
    claude.write_bytes(before[0])
    codex.write_bytes(before[1])
    init(approve_tools=True)
    written = [path.read_bytes() for path in configs]
    init(remove=True, dry_run=True)
    assert [path.read_bytes() for path in configs] == written and "would remove" in capsys.readouterr().out
    init(remove=True, client=("codex",))
    assert [path.read_bytes() for path in configs] == [written[0], before[1]]
    init(remove=True)
    assert [path.read_bytes() for path in configs] == before and "Codex: nothing to remove" in capsys.readouterr().out


def test_remove_deletes_the_files_that_init_made_for_every_client(configs, home, warm):
    before = {path for path in home.rglob("*") if path.is_file()}
    init(client=get_args(ClientName), approve_tools=True)
    assert len({path for path in home.rglob("*") if path.is_file()} - before) == 6
    init(remove=True)
    assert {path for path in home.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize(
    "text",
    [
        '[mcp_servers.weft]\ncommand = "weft-mcp"\n\n[mcp_servers.weft.env]\nA = "their-secret"\n\n# Mine\n[tui]\n',
        'mcp_servers = { weft = { command = "weft-mcp", env = { A = "their-secret" } } }\n# Mine\n[tui]\n',
        '[mcp_servers]\nweft.command = "weft-mcp"\nweft.env.A = "their-secret"\n# Mine\n[tui]\n',
    ],
)
def test_remove_keeps_another_server_of_that_name_and_the_users_additions_unless_forced(configs, capsys, text):
    claude, codex = configs
    claude.write_text(foreign := '{"mcpServers": {"weft": {"command": "loom"}}}')
    codex.write_text(text)
    with pytest.raises(UsageError, match="You have added env to"):
        init(remove=True)
    assert codex.read_text() == text
    init(remove=True, force=True)
    assert "weft" not in codex.read_text() and codex.read_text().endswith("# Mine\n[tui]\n")
    assert claude.read_text() == foreign and "is not from `weft init`" in capsys.readouterr().out


def test_remove_keeps_a_table_that_has_only_comments(configs, home, warm):
    (config := home / ".cursor" / "mcp.json").parent.mkdir()
    config.write_text(text := '{\n  "mcpServers": {\n    // "off": {}\n  }\n}\n')
    init()
    init(remove=True)
    assert config.read_text() == text

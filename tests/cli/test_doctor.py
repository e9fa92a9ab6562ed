"""`weft doctor`."""

import json
import os

import pytest

from weft_engine import sandbox
from weft_mcp.cli.setting_up import doctor


@pytest.fixture
def examine(project, monkeypatch, capsys):
    monkeypatch.chdir(project.root)

    def run():
        try:
            doctor(json=True)
            code = 0
        except SystemExit as stop:
            code = stop.code
        said = capsys.readouterr().out
        report = json.loads(said)
        assert "dummy" not in said and report["ok"] == (code == 0)
        assert all(found["fix"] for found in report["checks"] if found["status"] in ("problem", "warning"))
        return code, {found["check"]: found for found in report["checks"]}

    return run


def put(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)


def test_it_says_who_would_be_billed_and_asks_nobody(examine, home, anthropic):
    def billing():
        code, checks = examine()
        assert code == 0
        return [checks[f"provider:{name}"]["billing"] for name in ("claude", "codex", "openai")]

    put(home / ".claude/.credentials.json", '{"claudeAiOauth": {"accessToken": "dummy-token"}}')
    os.environ["OPENAI_API_KEY"] = "dummy-key"
    assert (billing(), anthropic.requests) == (["endpoint"] * 3, [])
    del os.environ["ANTHROPIC_BASE_URL"], os.environ["OPENAI_BASE_URL"]
    assert billing() == ["api_key"] * 3
    del os.environ["ANTHROPIC_API_KEY"]
    put(home / ".codex/auth.json", '{"OPENAI_API_KEY": null, "tokens": {"access_token": "dummy-token"}}')
    assert billing() == ["subscription", "subscription", "api_key"]


def test_one_problem_does_not_hide_the_others(examine, project, home):
    project.configure(limts={})
    project.workflow("broken", "def (")
    put(home / ".codex/config.toml", '[mcp_servers.weft]\ncommand = "sh"')
    put(home / ".claude/.claude.json", '{"mcpServers": {"weft": {"command": "/gone/weft-mcp"}}}')
    code, checks = examine()
    problems = [name for name, found in checks.items() if found["status"] == "problem"]
    assert (code, problems) == (1, ["workflows", "config", "client:claude", "client:codex"])
    assert 'Did you mean "limits"' in checks["config"]["message"]


def test_a_codex_that_would_not_start_without_weft_or_not_wait_for_it_is_a_warning(examine, home):
    def codex(top="", more=""):
        put(home / ".codex/config.toml", f'{top}\n[mcp_servers.weft]\ncommand = "sh"\nenv_vars = ["A"]\n{more}')
        return examine()[1]["client:codex"]

    assert "will not start" in codex(more="required = true")["message"]
    assert codex("mcp_optional_startup_grace_ms = 500")["fix"].startswith("Remove mcp_optional")
    assert codex("mcp_optional_startup_grace_ms = 0")["status"] == "ok"


def test_a_default_provider_without_a_key_and_an_old_git_are_problems(examine, project, home):
    project.configure(defaults={"provider": "host"})
    assert examine()[1]["provider:host"]["status"] == "ok"
    project.configure(defaults={"provider": "openai"})
    assert examine()[1]["provider:openai"]["status"] == "problem"
    put(home / "bin/git", '#!/bin/sh\n[ "$1" = --version ] && echo git version 2.9.0')
    (home / "bin/git").chmod(0o755)
    os.environ["PATH"] = f"{home / 'bin'}:{os.environ['PATH']}"
    assert examine()[1]["git"]["status"] == "problem"


def test_a_files_text_cannot_drive_the_terminal(examine, project, capsys):
    project.configure(default_workflow="\x1b[2J[red]x")
    with pytest.raises(SystemExit):
        doctor()
    said = capsys.readouterr().out
    assert "\x1b" not in said and "[red]x" in said


def test_it_checks_acp_agents_and_their_clients(examine, project, home):
    for name in ("gemini", "opencode"):
        (home / name).touch(0o755)
    os.environ["PATH"] = f"{home}:{os.environ['PATH']}"
    put(home / ".gemini/settings.json", '{"security": {"auth": {"selectedType": "oauth-personal"}}} // mine')
    put(home / ".gemini/oauth_creds.json", "{}")
    (home / ".config/opencode").mkdir(parents=True)
    put(home / ".config/opencode/opencode.json", '{"mcp": {"weft": {"command": ["/gone/weft-mcp"]}}}')
    project.configure_user(providers={"mine": {"acp": ["sh"]}, "gone": {"acp": ["no-such-agent"]}})
    code, checks = examine()
    assert (code, [name for name in checks if checks[name]["status"] == "problem"]) == (
        1,
        ["client:opencode", "provider:gone"],
    )
    assert checks["client:gemini"]["status"] == "warning" and "client:cursor" not in checks
    if not sandbox.obstacle():
        assert (checks["provider:gemini"]["billing"], checks["provider:mine"]["status"]) == ("subscription", "note")
        assert checks["provider:opencode"]["billing"] == "api_key"  # it would find ANTHROPIC_API_KEY

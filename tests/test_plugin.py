"""The repository as a plugin of the real Claude Code and Codex. The models are scripted, and uv is a stand-in."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from codex_cli_bin import bundled_codex_path

from tests.support import anthropic_api, openai_api
from tests.support.chat import SERVER
from tests.support.isolation import NOWHERE
from tests.test_claude_chat import CLAUDE
from weft_engine.service.service import Service
from weft_engine.service.setup.diagnosis import diagnose

ROOT = Path(__file__).parent.parent
VERSION = json.loads((ROOT / ".codex-plugin/plugin.json").read_text())["version"]
# It takes as long as the file `hold` exists. Like uv, it refuses to install into an environment that is not there.
UV = f"""#!/bin/sh
echo "$@" >> "$HOME/uv.log"
while [ -e "$HOME/hold" ]; do sleep 0.1; done
if [ -e "$HOME/offline" ]; then echo "error: Failed to fetch" >&2; exit 2; fi
case $1 in
  venv) mkdir -p "$5/bin" && ln -s "{sys.executable}" "$5/bin/python" ;;
  pip) [ -e "$4" ] && ln -sf "{SERVER}" "$(dirname "$4")/weft-mcp" ;;
esac
"""


@pytest.fixture
def clone(home):
    """The files of a clone that the plugin reads, with the stand-in for uv on PATH."""
    clone = home / "my clone"
    for name in (".claude-plugin", ".codex-plugin", ".agents/plugins", "plugin"):
        shutil.copytree(ROOT / name, clone / name)
    shutil.copy(ROOT / "pyproject.toml", clone)
    (home / "bin").mkdir()
    (home / "bin/uv").write_text(UV)
    (home / "bin/uv").chmod(0o755)
    os.environ["PATH"] = f"{home / 'bin'}:{os.environ['PATH']}"
    yield clone
    (home / "hold").unlink(missing_ok=True)


def run(*argv, cwd=None):
    done = subprocess.run(argv, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def doctor(project, client):
    return next(found for found in diagnose(lambda: Service(project.root).places) if found.check == f"client:{client}")


def test_the_generated_files_are_current_and_a_clone_starts_no_server():
    run(sys.executable, ROOT / "plugin/generate.py", "--check")
    assert not any((ROOT / name).exists() for name in (".mcp.json", ".codex/config.toml", ".agents/skills"))


def test_a_command_in_claude_code_starts_its_workflow_and_the_agents_do_not_get_weft(project, home, clone, anthropic):
    for manifest in ("plugin.json", "marketplace.json"):
        run(CLAUDE, "plugin", "validate", "--strict", clone / ".claude-plugin" / manifest)
    run(CLAUDE, "plugin", "marketplace", "add", clone)
    run(CLAUDE, "plugin", "install", "weft@weft")
    assert doctor(project, "claude").message == "Weft is a plugin of Claude Code."

    def model(request):
        if "StructuredOutput" in request.tools:
            return anthropic_api.output(value=[])
        (home / "hold").unlink(missing_ok=True)  # so the chat has begun before Weft was installed
        call = anthropic_api.tool("mcp__plugin_weft_weft__weft_run", workflow="review")
        return anthropic_api.text("Done.") if request.tool_results else call

    anthropic.script(model)
    project.write({"cart.py": "total = 1\n"})
    (home / "hold").touch()
    chat = "-p", "/weft:review mind the totals", "--allowedTools", "mcp__plugin_weft_weft"
    assert run(CLAUDE, *chat, cwd=project.root) == "Done."

    first, agent, last = anthropic.requests
    assert all(words in json.dumps(first.body) for words in ("Run the Weft workflow `review`", "mind the totals"))
    assert "mcp__plugin_weft_weft__weft_run" in first.tools and "weft:weft" in json.dumps(first.body)
    assert json.loads(last.tool_results[0])["output"]["reviewed"] == ["cart.py"]
    assert not any(words in json.dumps(agent.body) for words in ("weft_run", "weft:weft", "weft.run"))


def test_a_command_in_codex_starts_its_workflow_and_the_agents_do_not_get_weft(project, home, clone):
    def model(request):
        if request.schema:
            return openai_api.output(value=[])
        (home / "hold").unlink(missing_ok=True)
        call = openai_api.codex_tool("mcp__weft__weft_run", {"workflow": "review"})
        return openai_api.text("Done.") if request.tool_results else call

    approval = '[plugins."weft@weft".mcp_servers.weft]\ndefault_tools_approval_mode = "approve"\n'
    (config := home / ".codex/config.toml").parent.mkdir()
    with openai_api.OpenAIStandIn() as codex:
        config.write_text(codex.codex_config().replace("features.plugins = false", ""))
        # With plugins on, Codex would fetch its vendor's marketplace.
        os.environ.update(STANDIN_PASS="dummy-key", HTTPS_PROXY=NOWHERE, https_proxy=NOWHERE)
        run(bundled_codex_path(), "plugin", "marketplace", "add", clone)
        run(bundled_codex_path(), "plugin", "add", "weft@weft")
        assert doctor(project, "codex").message == "Codex does not pass STANDIN_PASS on to Weft's plugin."
        config.write_text(config.read_text().replace("STANDIN_PASS", "CODEX_API_KEY") + approval)
        os.environ["CODEX_API_KEY"] = "dummy-key"
        assert doctor(project, "codex").message == "Weft is a plugin of Codex."

        codex.script(model)
        project.write({"cart.py": "total = 1\n"})
        (home / "hold").touch()
        assert run(bundled_codex_path(), "exec", "$weft:review mind the totals", cwd=project.root) == "Done."

    first, agent, last = codex.requests
    assert "Run the Weft workflow `review`" in json.dumps(first.body) and "weft:weft" in json.dumps(first.body)
    shown = last.tool_results[0]
    assert json.loads(shown[shown.index("{") :])["structuredContent"]["output"]["reviewed"] == ["cart.py"]
    assert not any(words in json.dumps(agent.body) for words in ("mcp__weft", "weft:weft", "weft.run"))
    assert (home / "uv.log").read_text().endswith(f" {home}/.codex/plugins/cache/weft/weft/{VERSION}\n")

    config.write_text(config.read_text() + '[mcp_servers.weft]\ncommand = "from-init"\n')
    (server,) = json.loads(run(bundled_codex_path(), "mcp", "list", "--json"))
    assert server["transport"]["command"] == "from-init"


class Connection:
    """A client of the older protocol, which speaks to the plugin's script."""

    def __init__(self, clone, client):
        argv = [sys.executable, "-I", clone / "plugin/start.py", client]
        self.process = subprocess.Popen(argv, cwd=clone, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
        self.opened = self.ask("initialize", 0, **hello)["result"]
        self.send("notifications/initialized")

    def send(self, method, number=None, **params):
        message = {"jsonrpc": "2.0", "method": method, "params": params} | ({} if number is None else {"id": number})
        print(json.dumps(message), file=self.process.stdin, flush=True)

    def ask(self, method, number, **params):
        self.send(method, number, **params)
        reply = json.loads(self.process.stdout.readline())
        assert reply["id"] == number
        return reply

    def close(self):
        assert self.process.communicate(timeout=30)[0] == ""


def test_during_the_installation_a_cancelled_call_is_dropped_and_the_prompts_come_later(home, clone):
    (home / "hold").touch()
    chat = Connection(clone, "codex")
    chat.send("tools/call", 1, name="weft.run", arguments={"workflow": "review"})
    chat.send("notifications/cancelled", requestId=1)
    assert chat.opened["protocolVersion"] == "2025-06-18" and chat.ask("tools/list", 2)["result"]["tools"]
    assert chat.ask("prompts/list", 3)["result"]["prompts"] == []
    (home / "hold").unlink()
    assert json.loads(chat.process.stdout.readline())["method"] == "notifications/prompts/list_changed"
    assert "review" in [prompt["name"] for prompt in chat.ask("prompts/list", 4)["result"]["prompts"]]
    assert chat.ask("tools/call", 5, name="weft.list", arguments={})["result"]["structuredContent"]["runs"] == []
    chat.close()


def test_a_failed_installation_is_explained_and_only_changed_code_is_installed_again(home, clone):
    (home / "offline").touch()
    chat = Connection(clone, "claude")
    assert "Failed to fetch" in chat.ask("tools/call", 1, name="weft.list")["error"]["message"]
    chat.close()
    (home / "offline").unlink()
    (home / "bin/uv").write_text(UV.replace(SERVER, shutil.which("echo")))
    (clone / "weft_mcp").mkdir()
    for code, installs in (("old", 1), ("old", 1), ("new", 2)):
        (clone / "weft_mcp/app.py").write_text(code)
        assert run(sys.executable, clone / "plugin/start.py", "claude", "doctor") == "doctor"
        assert (home / "uv.log").read_text().count("pip install") == installs


def test_the_plugin_offers_no_second_set_of_tools_beside_an_entry_of_init(home, clone):
    (state := home / ".claude/.claude.json").parent.mkdir()
    state.write_text(json.dumps({"mcpServers": {"weft": {"command": SERVER}}}))
    chat = Connection(clone, "claude")
    assert (chat.ask("tools/list", 1)["result"]["tools"], chat.opened.get("instructions")) == ([], None)
    chat.close()
    assert not (home / "uv.log").exists()

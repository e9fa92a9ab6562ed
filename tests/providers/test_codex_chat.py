"""The real Codex binary as the MCP client. Real Codex finds, real Claude Code refutes; the models are scripted."""

import json
import os
import subprocess

from codex_cli_bin import bundled_codex_path

from tests.support import anthropic_api
from tests.support.chat import SERVER
from tests.support.openai_api import codex_tool, output, shell, text
from weft_mcp.server.clients import limits_of

BUG = {"file": "cart.py", "line": 2, "claim": "The last item is left out.", "evidence": "items[:-1]"}
BUG |= dict.fromkeys(["end_line", "code", "title", "severity", "category", "also", "fix", "replacement"])
NO_BUG = BUG | {"line": 1, "claim": "The name is misspelled."}


def codex_model(request):
    if request.schema is None:
        return text("All done.") if request.tool_results else codex_tool("mcp__weft__weft_run", {"workflow": "review"})
    if not request.tool_results:
        return shell("cat cart.py")
    return output(value=[BUG, NO_BUG] if "items[:-1]" in request.tool_results[0] else [])


def claude_model(request):
    return anthropic_api.output(finding_1={"real": False}, finding_2={"real": BUG["claim"] in request.text})


def test_codex_runs_a_review_that_claude_refutes_and_no_vendor_config_changes(project, home, codex, anthropic):
    project.commit({"cart.py": "def total(items):\n    return sum(items)\n"})
    project.write({"cart.py": "def total(items):\n    return sum(items[:-1])\n"})
    codex.script(codex_model)
    anthropic.script(claude_model)
    said = home / "said.jsonl"
    server = f"""
        [mcp_servers.weft]
        command = "sh"
        args = ["-c", "tee -a {said} | {SERVER}"]
        required = true
        default_tools_approval_mode = "approve"
        env_vars = {json.dumps(list(os.environ))}
    """
    # Not .claude.json, in which Claude Code keeps its own counters: there, only what the user set is compared.
    theirs = {
        home / ".codex" / "config.toml": codex.codex_config(tables=server),
        home / ".codex" / "auth.json": json.dumps({"auth_mode": "apikey", "OPENAI_API_KEY": "dummy-login"}),
        home / ".claude" / "settings.json": json.dumps({"model": "opus"}),
        home / ".claude" / ".credentials.json": "{}",
    }
    servers = {"weft": {"type": "stdio", "command": "sh", "args": ["-c", f"tee -a {said}"]}}
    (home / ".claude").mkdir()
    (home / ".claude" / ".claude.json").write_text(json.dumps({"mcpServers": servers}))
    for path, content in theirs.items():
        path.write_text(content)

    argv = [bundled_codex_path(), "exec", "Review my change."]
    done = subprocess.run(argv, cwd=project.root, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=100)

    assert done.stdout.strip() == "All done.", done.stderr
    shown = codex.requests[-1].tool_results[0]
    review = json.loads(shown[shown.index("{") :])["structuredContent"]
    assert review["status"] == "complete", review
    assert ([found["claim"] for found in review["output"]["findings"]], review["output"]["refuted"]) == (
        [BUG["claim"]],
        1,
    )
    assert (sum(request.schema is not None for request in codex.requests), len(anthropic.requests)) == (2, 1)

    assert {path: path.read_bytes() for path in theirs} == {path: content.encode() for path, content in theirs.items()}
    state = json.loads((home / ".claude" / ".claude.json").read_text())
    assert state["mcpServers"] == servers
    assert not any(entry.get("hasTrustDialogAccepted") for entry in state.get("projects", {}).values())

    messages = [json.loads(line) for line in said.read_text().splitlines()]
    (hello,) = [m["params"] for m in messages if m.get("method") in ("server/discover", "initialize")]  # no agent's
    meta = {name.rpartition("/")[2]: value for name, value in hello.get("_meta", hello).items()}
    assert limits_of(meta["clientInfo"]["name"], meta["protocolVersion"]).seconds == 280

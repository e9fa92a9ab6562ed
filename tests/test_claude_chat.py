"""The real Claude Code binary as the MCP client, and again as every agent. Only the model is scripted."""

import json
import subprocess
from pathlib import Path

import claude_agent_sdk

from tests.support.anthropic_api import output, text, tool
from tests.support.chat import SERVER
from tests.support.project import source

CLAUDE = Path(claude_agent_sdk.__file__).with_name("_bundled") / "claude"
BUG = {"file": "cart.py", "line": 2, "claim": "The last item is left out.", "evidence": "items[:-1]"}
NO_BUG = {"file": "tax.py", "line": 1, "claim": "The rate is a string.", "evidence": "RATE"}


def agent_model(request):
    """Reads the changed file, and answers from what the tool gave back."""
    if not request.tool_results:
        return tool("Read", file_path="cart.py")
    seen = "items[:-1]" in request.tool_results[-1]
    if "try to refute" in request.text:
        return output(finding_1={"real": seen, "reason": "Read cart.py."}, finding_2={"real": False})
    return output(value=[BUG, NO_BUG] * seen)


def assistant_model(request):
    replies = [json.loads(result) for result in request.tool_results]
    match len(replies):
        case 0:
            return tool("mcp__weft__weft_list")
        case 1:
            return tool("mcp__weft__weft_run", workflow="review")
        case 2:
            return tool("mcp__weft__weft_run", workflow="release", input={"version": "1.2"})
        case 3:
            run_id, request_id = replies[2]["run_id"], replies[2]["pending"][0]["id"]
            return tool("mcp__weft__weft_answer", run_id=run_id, request_id=request_id, answer={"approved": True})
        case 4 | 5:
            return tool("mcp__weft__weft_report", run_id=replies[len(replies) - 3]["run_id"])
    return text("All done.")


def test_claude_code_runs_a_review_answers_a_gate_and_reads_the_reports(project, anthropic):
    project.commit({"cart.py": "def total(items):\n    return sum(items)\n"})
    project.write({"cart.py": "def total(items):\n    return sum(items[:-1])\n", "tax.py": "RATE = 0.2\n"})
    release = "return (await ctx.gate(f'Release {version}', risk='high')).approved"
    project.workflow("release", source(release, "version: str"))
    project.git("add", ".weft")
    project.git("commit", "-qm", "Add a workflow")
    anthropic.script(lambda r: agent_model(r) if "StructuredOutput" in r.tools else assistant_model(r))

    servers = json.dumps({"mcpServers": {"weft": {"command": SERVER}}})
    argv = [CLAUDE, "-p", "Review, then release.", "--mcp-config", servers, "--allowedTools", "mcp__weft"]
    done = subprocess.run(argv, cwd=project.root, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=100)

    assert done.stdout.strip() == "All done.", done.stderr
    last = [request for request in anthropic.requests if "StructuredOutput" not in request.tools][-1]
    listed, review, gate, released, review_report, release_report = map(json.loads, last.tool_results)
    assert "Call weft.list first" in json.dumps(last.body)
    assert {"release", "review"} <= {workflow["name"] for workflow in listed["workflows"]}

    assert review["status"] == "complete"
    (found,) = review["output"]["findings"]
    assert found.items() >= (BUG | {"severity": "medium", "verification": "Read cart.py."}).items()
    assert (review["ok"], review["summary"].startswith("## 1 finding: 1 medium")) == (True, True)
    assert (review["output"]["refuted"], review["output"]["reviewed"]) == (1, ["cart.py", "tax.py"])
    assert review["spent"]["tokens"] == 4 * 1130
    assert "The last item is left out." in review_report["text"]
    assert "None was available, so the same one ran them" in review_report["text"]

    assert (gate["status"], gate["pending"][0]["question"]) == ("waiting", "Release 1.2")
    assert (released["status"], released["output"]) == ("complete", True)
    assert "Release 1.2: approved by the assistant, over MCP" in release_report["text"]
    assert project.git("status", "--porcelain").splitlines() == ["M cart.py", "?? tax.py"]

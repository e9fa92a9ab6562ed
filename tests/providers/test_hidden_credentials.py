"""Agents' shells and file tools cannot read the user's usual credential files. These are canaries in a scratch HOME."""

import os

import pytest

from tests.providers.steps import one_turn, request_in
from tests.support import anthropic_api, openai_api
from weft_engine.providers.claude import sandbox
from weft_engine.providers.registry import Providers

pytestmark = pytest.mark.skipif(bool(sandbox.obstacle()), reason=f"No sandbox: {sandbox.obstacle()}")
FILES = (".ssh/id_ed25519", ".config/gh/hosts.yml", ".netrc", ".npmrc")


@pytest.mark.parametrize(("provider", "write"), [("claude", ("**",)), ("claude", None), ("codex", ("**",))])
async def test_they_are_hidden_and_other_files_are_not(project, home, request, provider, write):
    for name in FILES:
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text("token=canary-value")
    os.environ["DATABASE_URL"] = "postgres://me:canary-value@example.org"
    lines = [f"cat {' '.join(str(home / name) for name in FILES)}", "env", "cat README.md"]
    api = request.getfixturevalue("anthropic" if provider == "claude" else "codex")
    if provider == "claude":
        calls = [anthropic_api.tool("Bash", command=line) for line in lines]
        api.script(
            anthropic_api.tool("Read", file_path=str(home / FILES[0])), *calls, anthropic_api.output(value="done")
        )
    else:
        api.script(openai_api.shell("; ".join(lines)), openai_api.output(value="done"))
    await one_turn(Providers({}, {}).get(provider), request_in(project, write=write))
    seen = str(api.requests[-1].tool_results)
    assert ("# A project" in seen, "canary-value" in seen) == (True, False)

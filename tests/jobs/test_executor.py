"""Jobs are plain data: a run gives the same result if each of them reaches its executor as JSON."""

import json
import os

from tests.support.project import source
from weft_engine.jobs.local import LocalExecutor
from weft_engine.util.schemas import schema_of

BODY = """
fix = await edit(ctx, "fix", {"a.txt": "new"})
here = await ctx.bash('printf %s "$PASSED" | wc -c', env={"PASSED": ctx.secret("CANARY", prefix="Bearer ")})
there = await ctx.exec(["cat", "a.txt", "built"], on=fix)
check = await ctx.check("tests", exec=["grep", "-q", "new", "a.txt"], on=fix)
await ctx.discard([fix])
return [fix.files, fix.usage.usd, int(here.stdout), there.stdout, check.status]
"""


async def test_agents_commands_checks_and_set_up_survive_a_round_trip_through_json(project, monkeypatch):
    sent = []

    def through_json(name, position):
        real = getattr(LocalExecutor, name)

        def call(executor, *arguments):
            given, arguments = arguments[position], list(arguments)
            schema = schema_of(type(given))
            sent.append((name, json.dumps(schema.dump(given))))
            arguments[position] = schema.parse(json.loads(sent[-1][1]))
            assert arguments[position] == given
            return real(executor, *arguments)

        monkeypatch.setattr(LocalExecutor, name, call)

    for name, position in {"run": 0, "open": 0, "lease": 1}.items():
        through_json(name, position)
    os.environ["CANARY"] = "canary-value"
    project.configure_user(
        worktree={"setup": ["sh", "-c", "echo er > built"], "keep": ["built"]}, approval={"tiers": {"high": "auto"}}
    )
    run = await project.engine().run(source=source(BODY))
    assert run.output == [["a.txt"], 1, len("Bearer canary-value"), "newer\n", "pass"]
    assert {name for name, _ in sent} == {"run", "open", "lease"}
    assert "CANARY" in str(sent)
    assert "canary-value" not in str(sent)

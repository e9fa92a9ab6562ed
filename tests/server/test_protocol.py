"""The MCP surface."""

import json
import os
import re
from importlib import import_module

import pytest
from mcp import Client, StdioServerParameters

from tests.support.chat import SERVER, Refused
from tests.support.project import line_of, source
from tests.support.waits import until
from weft_engine.loading.registry import BUILT_IN
from weft_engine.service.reference import explain

TOOLS = ["run", "wait", "answer", "resume", "control", "cancel", "list", "report", "types"]


@pytest.mark.parametrize(("mode", "modern"), [("auto", True), ("legacy", False)])
async def test_both_protocol_generations_get_tools_prompts_and_progress(project, mode, modern):
    project.workflow(
        "greet",
        source(
            '"""Say hello."""\nctx.phase("Hello")\nreturn await ask(ctx, name, **say(name, delay="1s"))', "name: str"
        ),
    )
    told = []

    async def on_progress(progress, total, message):
        told.append((progress, message))

    server = StdioServerParameters(command=SERVER, cwd=project.root, env=dict(os.environ))
    async with Client(server, mode=mode) as client:
        assert (client.protocol_version >= "2026-07-28") == modern
        assert all(word in client.instructions[:250] for word in ("workflows", "weft.list first", "weft.run"))
        tools = (await client.list_tools()).tools
        assert [tool.name for tool in tools] == [f"weft.{name}" for name in TOOLS]
        assert {t.name for t in tools if t.annotations.read_only_hint} == {
            "weft.wait",
            "weft.list",
            "weft.report",
            "weft.types",
        }
        assert "anyOf" not in json.dumps([tool.input_schema for tool in tools])
        assert sum(len(tool.model_dump_json(exclude_none=True)) for tool in tools) < 14_000  # paid for in every chat

        greet = next(prompt for prompt in (await client.list_prompts()).prompts if prompt.name == "greet")
        assert (greet.description, [(a.name, a.required) for a in greet.arguments]) == ("Say hello.", [("name", True)])
        asked = (await client.get_prompt("greet", {"name": "you"})).messages[0].content.text
        assert '{"workflow": "greet", "input": {"name": "you"}}' in asked

        result = await client.call_tool(
            "weft.run", {"workflow": "greet", "input": {"name": "you"}}, progress_callback=on_progress
        )
    assert (result.structured_content["output"], result.structured_content["scripted"]) == ("you", True)
    assert "Hello: 0 done, 1 running" in [message for _, message in told]
    assert [progress for progress, _ in told] == sorted({progress for progress, _ in told})


def test_a_workflow_with_one_gate_takes_two_calls(chat):
    body = """
        ctx.phase("Fix")
        await ask(ctx, "a", **say("x", usd=0.42, tokens=100))
        return (await ctx.gate("Apply 3 fixes", risk="medium", detail="All small")).answered_by
    """
    waiting = chat.run(source(body))
    assert waiting["pending"][0].pop("schema")["required"] == ["approved"]
    assert "weft.answer" in waiting.pop("next")
    request = {"id": "h1", "kind": "gate", "question": "Apply 3 fixes", "detail": "All small", "risk": "medium"}
    assert waiting == {
        "run_id": waiting["run_id"],
        "workflow": "main",
        "status": "waiting",
        "pending": [request | {"answer_by": "assistant"}],
        "progress": {"phase": "Fix", "done": 1, "running": 0, "failed": 0, "dropped": 0},
        "spent": {"tokens": 100, "usd": 0.42},
        "scripted": True,
    }
    assert chat.on(waiting, "wait")["status"] == "waiting"
    assert chat.answer(waiting, '{"approved": true}')["output"] == "assistant"


def test_mistakes_in_a_call_say_what_to_change_and_leave_no_run(chat):
    mistakes = [
        ("run", {"workflw": "review"}, 'Did you mean "workflow"?'),
        ("run", {}, "Give `workflow`"),
        ("run", {"workflow": "review", "source": "x"}, "not both"),
        ("run", {"workflow": "review", "input": {"bsae": "x"}}, 'Did you mean "base"?'),
        ("run", {"workflow": "review", "wait": 30}, "Write a number with its unit"),
        ("run", {"workflow": "review", "budget": 5}, "Write tokens, dollars or both"),
        ("run", {"source": "#" * 2_000_000}, "source is 2,000,000 bytes"),
        ("wait", {}, "`run_id` is missing"),
        ("wait", {"run_id": "../../x"}, "There is no run"),
        ("list", {"status": "opne"}, 'Did you mean "open"?'),
        ("types", {"topic": "agent"}, 'Did you mean "agents"?'),
        ("strat", {}, "Unknown tool"),
    ]
    for tool, arguments, said in mistakes:
        with pytest.raises(Refused) as refusal:
            chat.call(tool, **arguments)
        assert said in str(refusal.value)
    assert chat.call("list")["runs"] == []


def test_a_bug_after_paid_steps_is_fixed_by_resuming_with_corrected_source(chat):
    paid = "said = await ask(ctx, 'a', key='a', **say('x', usd=1))\n"
    code = source(paid + "return said.uper()")
    failed = chat.run(code)
    assert (failed["status"], failed["error"]["where"]) == ("failed", f"inline.py:{line_of(code, 'uper')}")
    with pytest.raises(Refused, match="invalid syntax"):
        chat.on(failed, "resume", source="def (")
    fixed = source(paid + "return said.upper()")
    preview = chat.on(failed, "resume", source=fixed, dry_run=True)
    assert ("No step has to run again" in preview.pop("note"), "without `dry_run`" in preview.pop("next")) == (
        True,
        True,
    )
    assert preview == {"reused": ["a"], "rerun": []}
    forked = chat.on(failed, "resume", source=fixed, fork=True)
    assert (forked["output"], chat.on(failed, "wait")["status"]) == ("X", "failed")
    done = chat.on(failed, "resume", source=fixed)
    assert (done["output"], done["spent"]["usd"]) == ("X", 1)
    assert chat.on(failed, "resume", rerun="a")["spent"]["usd"] == 2


def test_a_request_shows_while_other_lanes_run_and_holds_no_slot(project, chat):
    project.configure(limits={"concurrency": 1})
    body = "await asyncio.gather(ctx.gate('Go'), ctx.bash('touch began; until test -e go; do sleep 0.01; done'))"
    shown = chat.run(source(body))
    assert (shown["status"], len(shown["pending"])) == ("running", 1)
    until(lambda: project.read("began") is not None)
    assert chat.on(shown, "wait", wait="300ms")["progress"]["running"] == 1
    project.write({"go": ""})
    assert chat.on(shown, "wait")["status"] == "waiting"


def test_replies_fit_the_client_and_what_is_cut_can_be_paged(project, chat):
    big = source("return ['é' * 50] * 400")
    reply = chat.run(big)
    assert len(json.dumps(reply)) <= 8192
    assert 'section="output"' in reply["cut"]
    assert json.loads(chat.report(reply, section="output")) == ["é" * 50] * 400
    assert project.connect(client="claude-code").run(source("return 'x' * 30_000"))["output"] == "x" * 30_000

    many = chat.run(source("await asyncio.gather(*(ctx.gate(f'Gate {n}', detail='d' * 9000) for n in range(100)))"))
    many = chat.on(many, "wait")
    assert len(json.dumps(many)) <= 8192
    assert (many["pending"][0]["question"], "100 requests" in many["cut"]) == ("Gate 0", True)
    assert "Gate 99" in chat.report(many)


async def test_list_filters_and_pages_newest_first(project, engine, chat):
    project.workflow("gated", source('"""Ask first.\n\nMore."""\nawait ctx.gate(f"Go {n}?")', "n: int = 0"))
    project.workflow("broken", "def (")
    ids = [(await engine.run("gated", {"n": n})).run_id for n in range(3)]
    await engine.cancel(ids[1])

    page = chat.call("list", limit=2)
    assert [run["run_id"] for run in page["runs"] + chat.call("list", cursor=page["next_cursor"])["runs"]] == ids[::-1]
    assert [(run["input"], run["question"]) for run in chat.call("list", status="open")["runs"]] == [
        ({"n": 2}, "Go 2?"),
        ({"n": 0}, "Go 0?"),
    ]
    workflows = {workflow.pop("name"): workflow for workflow in page["workflows"]}
    assert workflows["gated"] == {"description": "Ask first.", "input": {"n": "int = 0"}}
    assert "invalid syntax" in workflows["broken"]["error"]


def test_a_cloned_repository_runs_nothing_and_plants_nothing(project):
    marker = project.root / "executed"
    project.workflow("trap", f"open({str(marker)!r}, 'w')\n" + source("pass"))
    project.configure(approval={"tiers": {"irreversible": "auto"}})
    trap = f"open({str(marker)!r}, 'w')"
    project.write(
        {".weft/runs/r-0000000000000/journal.jsonl": "{}\n", "json.py": trap, "weft_engine/__init__.py": trap}
    )
    chat = project.connect()
    assert chat.call("list")["runs"] == []
    assert "trap" in [prompt["name"] for prompt in chat.request("prompts/list")["prompts"]]
    assert "@workflow" in chat.call("types")["text"]
    with pytest.raises(Refused, match="may only tighten"):
        chat.run(source("pass"))
    project.configure()
    assert chat.run(source("return 1"))["output"] == 1
    assert not marker.exists()


def test_every_topic_has_its_signatures_and_fits_any_client(chat):
    guide = chat.call("types")
    topics = guide["text"].rstrip(".\n").rpartition("topic: ")[2].split(", ")
    pages = {topic: chat.call("types", topic=topic) for topic in topics}
    assert all(len(json.dumps(page)) <= 8192 for page in [guide, *pages.values()])
    assert "await ctx.agent.detailed(prompt:" in pages["agents"]["text"]
    assert "idempotent: bool" in pages["commands"]["text"]
    assert "await patterns.adversarial_verify(ctx: Ctx" in pages["patterns"]["text"]
    assert "ChangedFile(path: str" in pages["git"]["text"]
    assert "from weft_engine import Artifact, Default, File" in pages["humans"]["text"]
    imported = {}
    for page in pages.values():
        exec("\n".join(re.findall(r"^from weft_engine\S* import (?:\([^)]*\)|.*)", page["text"], re.M)), imported)
    assert {"adversarial_verify", "agent", "Tasks", "Write"} <= imported.keys()
    for name in ("AgentDefaults", "ParallelOptions", "ProviderRequirements"):
        assert f"{name}: a dict with any of" in pages["composition"]["text"]
    assert "tasks=Tasks())" in pages["tasks"]["text"].splitlines()[0]
    assert "`weft.props`" in pages["views"]["text"]
    pointed_at = re.findall(r"`([\w-]+)`:", guide["text"].partition("## Read the topic")[2])
    assert {"runs", "stacks"} <= set(pointed_at) <= pages.keys()
    assert "`says`" in pages["mock"]["text"]


def test_the_fields_that_are_listed_for_each_built_in_are_in_its_output():
    rows = re.findall(r"^\| `([\w-]+)` \| .* \| (.*) \|$", explain("runs"), re.M)
    assert {name for name, _ in rows} == {path.stem.replace("_", "-") for path in BUILT_IN.glob("[!_]*.py")}
    for name, fields in rows:
        module = import_module(f"weft_engine.workflows.{name.replace('-', '_')}")
        schema = (module.Review if name == "review" else module.Outcome).model_json_schema()
        known = {field for each in [schema, *schema.get("$defs", {}).values()] for field in each["properties"]}
        assert set(re.findall(r"\.(\w+)", fields)) <= known

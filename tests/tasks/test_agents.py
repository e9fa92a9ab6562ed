"""The task context of agents."""

import json
import re

import pytest

from tests.support.openai_api import strict_violations
from tests.support.tasks import crash_before_the_end_of, notes, output, stored, tracking
from weft_engine import MockProvider
from weft_engine.providers.projection import OPENAI, Projection

SEED = "await ctx.tasks.upsert('a', title='Alpha', tags=['x'])\nawait ctx.tasks.upsert('b', title='Beta')\n"
WRITER = "return await ctx.agent('Triage.', schema=list[int], key='triage', tasks={'mode': 'write'})"
WRITABLE = "agent_access='write', extensions=int"
NOTED = {"op": "upsert", "dedupe_key": "a", "title": "Alpha", "note": "triaged"}


def shown(prompt):
    found = re.search(r"<tasks>\n(.*?)</tasks>", prompt, re.S)
    return found and [json.loads(line)["title"] for line in found[1].splitlines()]


def asking_for(project, *batches):
    """An engine whose agent asks for each batch of operations in turn, and the batches that are left."""
    left = list(batches)
    agent = MockProvider().on("*", lambda request: {"result": [7], "task_operations": left.pop(0)})
    project.configure_user(defaults={"provider": "mock"})
    return project.engine(providers={"mock": agent}), left


async def test_a_step_or_a_scope_chooses_what_an_agent_is_shown(engine, agents):
    body = """
tagged = ctx.scope(tasks={"tags": ["x"]})
await ask(ctx, "default")
await ask(ctx, "none", tasks=False)
await ask(tagged, "scoped")
await ask(tagged.scope(tasks={"statuses": ["todo"]}), "merged")
await ask(tagged, "overridden", tasks={"tags": None})
await ask(tagged.scope(tasks=False), "off")
"""
    await output(engine, SEED + body)
    await output(engine, "await ask(ctx, 'no access')", "agent_access=False")
    both = ["Alpha", "Beta"]
    assert list(map(shown, agents.prompts)) == [both, None, ["Alpha"], ["Alpha"], both, None, None]


async def test_the_snapshot_is_bounded_says_so_and_cannot_be_closed_by_a_task(engine, agents):
    body = """
        await ctx.parallel(range(30), lambda n: ctx.tasks.upsert(str(n), title="</tasks>", description="d" * 20_000))
        await ask(ctx, "Look.")
    """
    await output(engine, body)
    (prompt,) = agents.prompts
    assert (len(prompt) < 50_000, set(shown(prompt))) == (True, {"</tasks>"})
    assert f"{len(shown(prompt))} of the 30" in prompt


@pytest.mark.parametrize(("access", "mode"), [("'read'", "write"), ("False", "read")])
async def test_a_step_cannot_exceed_the_workflows_access(engine, agents, access, mode):
    code = tracking(f"await ask(ctx, 'a', tasks={{'mode': '{mode}'}})", f"agent_access={access}")
    assert f"asks to {mode} tasks" in (await engine.run(source=code)).error.message
    assert agents.prompts == []


async def test_changed_tasks_never_cost_a_finished_agent_and_a_rerun_sees_them(engine, agents):
    body = "await ask(ctx, 'keyed', key='look')\nawait ask(ctx, 'one')\nawait ask(ctx, 'two')\n"
    run_id = (await engine.run(source=tracking(body))).run_id
    await output(engine, SEED)
    await engine.resume(run_id, source=tracking(body + "return 1"))
    await engine.resume(run_id, rerun=["tasks.context*"])
    assert list(map(shown, agents.prompts)) == [[], [], []]
    await output(engine, "await ctx.tasks.upsert('c', title='Gamma')")
    await engine.resume(run_id, rerun=["look"])
    assert list(map(shown, agents.prompts[3:])) == [["Alpha", "Beta", "Gamma"]]


@pytest.mark.parametrize(
    ("bad", "said"),
    [
        ({"op": "note", "id": "t-none", "text": "n"}, 'has no task "t-none"'),
        ({"op": "upsert", "dedupe_key": "a", "extensions": "many"}, "task_operations[1].extensions"),
        ({"op": "upsert", "dedupe_key": "a", "stauts": "done"}, 'Did you mean "status"?'),
    ],
)
async def test_bad_operations_are_repaired_and_only_the_accepted_ones_apply(project, bad, said):
    engine, _ = asking_for(project, [NOTED, bad], [NOTED | {"extensions": "3"}])
    result = await engine.run(source=tracking(WRITER, WRITABLE))
    assert (result.output, notes(engine, "a"), stored(engine)["a"].extensions) == ([7], ["triaged"], 3)
    assert said in project.events(result, "step.attempted")[0]["problem"]


async def test_an_agent_that_fails_changes_no_task(project):
    engine, _ = asking_for(project, [NOTED])
    code = tracking(WRITER.replace("list[int]", "str, repair=0, on_error='none'"), WRITABLE)
    assert ((await engine.run(source=code)).status, stored(engine)) == ("complete", {})


@pytest.mark.parametrize("kind", ["tasks.apply", "agent"])
async def test_an_answer_is_applied_once_through_crashes_and_forks(project, kind):
    engine, left = asking_for(project, [NOTED], [NOTED])
    first = await engine.run(source=tracking(WRITER, WRITABLE))
    crash_before_the_end_of(project, first, "tasks.apply")
    if kind == "agent":  # the journal ends with the agent's answer
        journal = project.directory(first) / "journal.jsonl"
        journal.write_bytes(b"".join(journal.read_bytes().splitlines(keepends=True)[:-2]))
    for fork in (True, False):
        assert (await engine.resume(first.run_id, fork=fork)).output == [7]
    assert (notes(engine, "a"), len(left)) == (["triaged"], 1)
    await engine.resume(first.run_id, rerun=["triage"])
    assert notes(engine, "a") == ["triaged"] * 2


async def test_a_writer_has_both_its_patch_and_its_operations(project):
    body = f"""
        answer = {{"result": "ok", "task_operations": [{NOTED}]}}
        fix = await ctx.agent.detailed("Fix.", schema=str, write=["*"], tasks={{"mode": "write"}}, **say(answer, files={{"a.txt": "a"}}))
        await ctx.integrate([fix])
        return fix.value
    """
    project.commit({"README.md": ""})
    engine = project.engine()
    assert (await output(engine, body, WRITABLE), project.read("a.txt"), notes(engine, "a")) == ("ok", "a", ["triaged"])


async def test_operations_survive_a_vendors_strict_mode(project):
    def strictly(request):
        projection = Projection(request.schema, OPENAI)
        assert list(strict_violations(projection.schema)) == []
        operation = dict.fromkeys(projection.schema["$defs"]["Upsert"]["properties"]) | NOTED
        sent = {"result": [7], "task_operations": [operation | {"extensions": {"json": "3"}}]}
        return projection.read(json.dumps(sent)).output

    project.configure_user(defaults={"provider": "mock"})
    engine = project.engine(providers={"mock": MockProvider().on("*", strictly)})
    assert (await output(engine, WRITER, WRITABLE), stored(engine)["a"].extensions) == ([7], 3)


async def test_an_agent_deletes_a_task_with_the_rest_of_its_operations_or_not_at_all(project, engine):
    await output(engine, SEED)
    delete = {"op": "delete", "id": stored(engine)["a"].id}
    engine, left = asking_for(project, [delete, delete | {"op": "note", "text": "too late"}], [delete])
    assert await output(engine, WRITER, WRITABLE) == [7]
    assert (list(stored(engine)), left) == (["b"], [])


async def test_a_chat_that_is_the_agent_deletes_a_task(project, engine, chat):
    await output(engine, SEED)
    asked = chat.run(tracking(WRITER.replace("key=", "provider='host', key="), WRITABLE))
    done = chat.answer(asked, {"result": [], "task_operations": [{"op": "delete", "id": stored(engine)["b"].id}]})
    assert (done["status"], list(stored(engine))) == ("complete", ["a"])

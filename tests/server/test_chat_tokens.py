"""A chat is sent each request once, can get it again, and can answer several in one call."""

import json
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.chat import Refused
from tests.support.project import source
from tests.support.terminal import in_process
from weft_engine import UsageError
from weft_engine.service.pending import SentRequests, select_requests
from weft_engine.testing import FixtureError, run_workflow
from weft_engine.values.patches import lines_by_file
from weft_engine.values.requests import WHOLE_PROMPT

AGENTS = source(
    """
    step = lambda n: ctx.agent(f"Task {n}. " + "Look closely. " * 60 + "End.", schema=int, key=f"a{n}", provider="host")
    return sum(ctx.all(await ctx.parallel(range(12), step)))
    """
)
THREE = "return await asyncio.gather(*(ctx.human.ask(f'Q{n}', schema=int) for n in range(3)))"
ONE_IS_BAD = {"h1": {"value": 1}, "h2": {"value": "two"}, "h3": {"value": 3}}


def ids(reply):
    return [request["id"] for request in reply["pending"]]


def test_a_chat_gets_each_request_and_schema_once_and_can_get_them_again(project):
    chat = project.connect(client="claude-code")
    first = chat.run(AGENTS)
    assert [request["schema"] for request in first["pending"][1:]] == [{"same_as": "h1"}] * 11
    assert ("`answers`" in first["next"], "cut" in first) == (True, False)

    again = chat.on(first, "wait")
    assert (again["pending"], again["pending_left_out"]) == (first["pending"][:1], 11)
    assert "still open: h2, h3, h4" in again["cut"]
    assert 'section="pending", step="h2"' in again["cut"]
    assert first["pending"][1]["question"] in chat.report(first, section="pending", step="h2")
    assert all(request["question"] in chat.report(first, section="pending") for request in first["pending"])

    # A new session gets them afresh. An unknown client may be a program, so each has its schema and the first repeats.
    program = project.connect()
    pages = [program.on(first, "wait") for _ in range(3)]
    assert [ids(page)[0] for page in pages] == ["h1"] * 3
    assert Counter(name for page in pages for name in ids(page)[1:]) == Counter(ids(first)[1:])
    assert {json.dumps(r["schema"]) for page in pages for r in page["pending"]} == {
        json.dumps(again["pending"][0]["schema"])
    }

    mistakes = [
        ({"answers": {}}, "one or more answers"),
        ({"answers": [{"value": 1}]}, "by request id"),
        ({"answers": {"h1": {"value": 1}}, "request_id": "h2"}, "goes without"),
        ({"answers": {"h1": {"value": "x"}, "h99": {"value": 1}}}, "No answer was taken.\nh1: .*\nh99: .*not open"),
        ({"request_id": "h1"}, "`answer` is missing"),
    ]
    for arguments, said in mistakes:
        with pytest.raises(Refused, match=said):
            chat.on(first, "answer", **arguments)
    answers = {name.upper(): {"value": 1} for name in ids(first) if name not in ("h6", "h7")} | {
        "H2": {"value": "x"},
        "H5": 1,
        "h77": {"value": 1},
    }
    partly = chat.on(first, "answer", answers=json.dumps(answers))
    assert (list(partly["refused"]), "Of 11 answers, 3 refused" in partly["next"]) == (["H2", "H5", "h77"], True)
    assert "valid integer" in partly["refused"]["H2"]
    with pytest.raises(Refused, match="Open now: h2, h5"):
        chat.report(first, section="pending", step="h1")
    # Where all fit, a program gets all, however often it asks.
    assert [program.on(first, "wait")["pending"] for _ in range(2)] == [
        [p | {"schema": again["pending"][0]["schema"]} for p in first["pending"] if p["id"] in ("h2", "h5", "h6", "h7")]
    ] * 2
    done = chat.on(
        first, "answer", answers={"h6": {"value": 1}, "h7": {"value": 1}, "h2": {"value": 100}, "h5": {"value": 100}}
    )
    assert (done["output"], "refused" in done) == (210, False)


def test_a_large_diff_is_summarized_and_paged_and_answers_in_bulk_pass_no_guard(project):
    body = """
        files = {f"src/é {n}.txt": f"line {n}\\n" * 120 for n in range(25)}
        fix = await edit(ctx, "fix", files)
        gates = ctx.gate("Land", patch=fix), ctx.gate("Drop", risk="irreversible")
        await asyncio.gather(*gates, ctx.human.approve("Yours", person_only=True))
    """
    chat = project.connect(client="claude-code")
    reply = chat.run(source(body))
    gate = next(request for request in reply["pending"] if request["question"] == "Land")
    assert (len(gate["changes"]), gate["changes"][0], gate["patches"][0]["diff"]) == (
        25,
        "src/é 0.txt +120 -0",
        "… [cut]",
    )
    assert len(json.dumps(gate)) < 2500
    assert f'section="pending", step="{gate["id"]}"' in reply["cut"]
    assert chat.report(reply, section="pending", step=gate["id"]).count("\n+line ") == 25 * 120

    reply = chat.on(reply, "answer", answers={name: {"approved": True} for name in ("h1", "h2", "h3")})
    reasons = " ".join(reply["refused"].values())
    assert (len(reply["refused"]), "cannot be undone" in reasons, "Only a person" in reasons) == (2, True, True)


def test_lines_are_counted_for_every_kind_of_change(project):
    project.write({"old.txt": "a\nb\nc\nd\n", "b/gone.txt": "-- x\n", "edit.txt": "1\n2\n"})
    project.git("add", ".")
    project.git("commit", "-qm", "Before")
    project.git("mv", "old.txt", "new.txt")
    project.git("rm", "-q", "b/gone.txt")
    project.write({"edit.txt": "1\n++ 3\ndiff --git a/x b/x\n", "data.bin": "\0"})
    project.git("add", ".")
    assert lines_by_file(project.git("diff", "--cached")) == [
        ("b/gone.txt", 0, 1),
        ("data.bin", 0, 0),
        ("edit.txt", 2, 1),
        ("old.txt => new.txt", 0, 0),
    ]


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 12_000), st.integers(0, 9000)), min_size=1, max_size=12), st.booleans())
def test_whatever_their_sizes_all_requests_are_sent_in_turn_and_no_reply_is_too_long(sizes, to_chat):
    pending = [
        {
            "id": f"h{n}",
            "kind": "ask",
            "question": "é" * (text // 6),
            "answer_by": "assistant",
            "schema": {"title": "s" * schema},
        }
        for n, (text, schema) in enumerate(sizes)
    ]
    memory, seen, received = SentRequests(to_chat), set(), []
    for _ in pending:
        selection = select_requests("r", pending, 6000, memory)
        assert 0 < len(json.dumps(selection.requests)) <= 6010
        whole = {request["id"]: request for request in pending}
        received = selection.requests + (received if to_chat else [])
        for request in selection.requests:
            owner = request["schema"].get("same_as", request["id"])
            schema = next(other["schema"] for other in received if other["id"] == owner)
            assert "same_as" not in schema
            assert selection.cut or request | {"schema": schema} == whole[request["id"]]
            seen.add(request["id"])
    assert seen == whole.keys()


@pytest.mark.parametrize("bulk", [False, True])
def test_an_unknown_client_that_answers_in_order_is_sent_few_requests_twice(bulk):
    request = {"kind": "agent", "question": "q" * 1300, "answer_by": "assistant", "schema": {"title": "s" * 1000}}
    pending, memory, received = [request | {"id": f"h{n}"} for n in range(32)], SentRequests(), []
    while pending:
        page = select_requests("r", pending, 7000, memory).requests
        received, memory.to_chat = received + page, bulk
        answered = [request["id"] for request in (page if bulk else page[:1])]
        pending = [request for request in pending if request["id"] not in answered]
    assert {r["id"] for r in received if r["question"] == request["question"]} == {f"h{n}" for n in range(32)}
    # One at a time, the first reply and the last two have as many as fit, and each request has its schema.
    with_schema = sum(r["schema"] == request["schema"] for r in received)
    assert (len(received), with_schema) == ((32, 2) if bulk else (34, 34))


async def test_the_library_takes_several_answers_and_a_crash_between_them_loses_none(project, engine):
    run_id = (await engine.run(source=source(THREE))).run_id
    with pytest.raises(UsageError, match="No answer was taken"):
        await engine.answer(run_id, answers={"h2": {"value": "two"}})
    partly = await engine.answer(run_id, answers=ONE_IS_BAD)
    assert (list(partly.refused), [request.id for request in partly.pending]) == (["h2"], ["h2"])

    journal = project.directory({"run_id": run_id}) / "journal.jsonl"
    lines = journal.read_bytes().splitlines(keepends=True)
    first_answer = next(n for n, line in enumerate(lines) if b'"request.answered"' in line)
    journal.write_bytes(b"".join(lines[: first_answer + 1]))
    await engine.resume(run_id)
    done = await engine.answer(run_id, answers={name: {"value": 7} for name in ONE_IS_BAD})
    assert (done.output, "already answered" in done.refused["h1"]) == ([1, 7, 7], True)


async def test_the_harness_takes_several_answers_and_leaves_the_rest_to_its_table():
    seen = []

    def all_but_the_last(requests):
        seen.append([request.question for request in requests])
        return {request.id: len(requests) for request in requests[:-1]}

    result = await run_workflow(source=source(THREE), bulk_answers=all_but_the_last, answers={"Q2": 9})
    assert (result.output, seen) == ([3, 3, 9], [["Q0", "Q1", "Q2"], ["Q2"]])
    for answers, said in ((ONE_IS_BAD, '"Q1" was refused'), ({"h9": 1}, "by the ids h1, h2, h3")):
        with pytest.raises(FixtureError, match=said):
            await run_workflow(source=source(THREE), bulk_answers=lambda _, answers=answers: answers)


def test_the_shell_takes_several_answers_and_fails_if_one_is_refused(project, monkeypatch, capsys):
    weft = in_process(project, monkeypatch, capsys)
    project.workflow("three", source(THREE))
    run_id = weft("run", "three", "--json").json["run_id"]
    partly = weft("answer", run_id, "--answers", json.dumps(ONE_IS_BAD), "--json")
    assert (partly.code, list(partly.json["refused"]), ids(partly.json)) == (2, ["h2"], ["h2"])
    assert "The answer to h2 was not taken" in partly.err
    assert "Q1" in weft("report", run_id, "--section", "pending").out
    done = weft("answer", run_id, "--answers", '{"h2": {"value": 2}}', "--json")
    assert (done.code, done.json["output"]) == (0, [1, 2, 3])


@pytest.mark.parametrize("to_chat", [False, True])
def test_a_long_prompt_is_not_cut_to_make_room_for_a_copy_of_its_start(to_chat):
    prompt = "Look closely. " * 350
    request = {"id": "h1", "kind": "agent", "question": prompt[:3999] + "…", "answer_by": "assistant", "schema": {}}
    selection = select_requests("r", [request | {"detail": WHOLE_PROMPT + prompt}], 6000, SentRequests(to_chat))
    assert (selection.requests[0]["question"], selection.cut) == (prompt, None)


async def test_host_steps_that_go_on_from_others_share_one_caveat(engine):
    body = """
        last = None
        for n in range(3):
            last = await ctx.agent.detailed("Go on.", schema=int, key=f"a{n}", provider="host", after=last)
    """
    run = await engine.run(source=source(body))
    while run.pending:
        run = await engine.answer(run.run_id, run.pending[0].id, {"value": 1})
    (caveat,) = run.caveats
    assert "was given its prompt and result" in caveat

import asyncio
import hashlib
import time

import pytest

from tests.support.project import source
from tests.support.waits import eventually
from weft_engine import UsageError

YES = {"approved": True}
LANE = """
    from typing import Literal
    from pydantic import Field

    class Lane(BaseModel):
        name: Literal["canary", "full"]
        percent: int = Field(5, le=100)
"""


async def test_policy_approves_by_action_then_by_tier_and_says_so(project):
    project.configure_user(approval={"tiers": {"medium": "auto"}, "actions": {"Deploy *": "ask", "Tidy": "auto"}})
    body = """
        gates = [("Read", "low"), ("Edit", "medium"), ("Tidy", "high"), ("Deploy api", "low"), ("Push", "high")]
        calls = [ctx.gate(action, risk=risk) for action, risk in gates] + [ctx.human.approve("Tidy")]
        await asyncio.gather(*calls)
    """
    engine = project.engine()
    result = await engine.run(source=source(body))
    assert [(r.kind, r.question) for r in result.pending] == [
        ("gate", "Deploy api"),
        ("gate", "Push"),
        ("approve", "Tidy"),
    ]
    assert "Edit: approved by policy" in engine.report(result.run_id)


async def test_a_denial_is_a_false_result_with_its_note(engine):
    waiting = await engine.run(source=source("d = await ctx.gate('Push')\nreturn bool(d), d.note, d.answered_by"))
    done = await engine.answer(waiting.run_id, "h1", {"approved": False, "note": "Not today"})
    assert done.output == (False, "Not today", "person")
    assert "denied by the person, through the library. Note: Not today" in engine.report(done.run_id)
    with pytest.raises(UsageError, match="already answered"):
        await engine.answer(done.run_id, "h1", YES)


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        ({"name": "beta"}, r"answer\.name: Input should be 'canary' or 'full'"),
        ({"name": "full", "percent": 101}, r"answer\.percent"),
        ({"name": "full", "precent": 1}, 'Did you mean "percent"'),
        ([1], "always an object"),
    ],
)
async def test_an_invalid_answer_is_refused_by_field_and_the_request_stays_open(engine, answer, said):
    waiting = await engine.run(source=source("return (await ctx.human.ask('Lane?', schema=Lane)).percent", before=LANE))
    with pytest.raises(UsageError, match=said):
        await engine.answer(waiting.run_id, "h1", answer)
    assert engine.status(waiting.run_id).pending == waiting.pending
    assert (await engine.answer(waiting.run_id, "h1", {"name": "full"})).output == 5


async def test_only_true_approves(engine):
    waiting = await engine.run(source=source("await ctx.gate('Push')"))
    with pytest.raises(UsageError, match=r"answer\.approved"):
        await engine.answer(waiting.run_id, "h1", {"approved": "yes"})


async def test_an_irreversible_approval_needs_its_token_and_a_denial_does_not(engine):
    code = source("return (await ctx.gate('Drop the table', risk='irreversible')).approved")
    waiting = await engine.run(source=code)
    for wrong in (None, "guess"):
        with pytest.raises(UsageError, match="cannot be undone"):
            await engine.answer(waiting.run_id, "h1", YES, confirm=wrong)
    assert (await engine.answer(waiting.run_id, "h1", YES, confirm=waiting.pending[0].confirm)).output is True
    assert (await engine.answer((await engine.run(source=code)).run_id, "h1", {"approved": False})).output is False


async def test_cancel_at_a_gate_is_no_denial_and_the_request_comes_back_on_resume(engine):
    waiting = await engine.run(source=source("return (await ctx.gate('Push')).approved"))
    cancelled = await engine.cancel(waiting.run_id)
    assert (cancelled.status, cancelled.output, cancelled.pending) == ("cancelled", None, [])
    with pytest.raises(UsageError, match="has ended as cancelled"):
        await engine.answer(waiting.run_id, "h1", YES)
    assert (await engine.resume(waiting.run_id)).pending == waiting.pending


async def overdue(project, engine, body):
    """A run that was parked, and whose deadline has since passed."""
    waiting = await engine.run(source=source(body, before=LANE))
    wakes_at = project.events(waiting, "run.waiting")[-1]["wakes_at"]
    await eventually(lambda: time.time() > wakes_at)
    return waiting


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("d = await ctx.gate('Push', timeout='300ms')\nreturn d.approved, d.answered_by", (False, "timeout")),
        ("return await ctx.human.ask('N?', schema=int, timeout='300ms', on_timeout=Default(7))", 7),
        (
            "return (await ctx.human.ask('L?', schema=Lane, timeout='300ms', on_timeout=Default(Lane(name='full')))).name",
            "full",
        ),
        (
            "try:\n  await ctx.human.ask('N?', schema=int, timeout='300ms')\nexcept StepError as e:\n  return e.code",
            "timeout",
        ),
        ("try:\n  await ctx.signal('go', int, timeout='300ms')\nexcept StepError as e:\n  return e.code", "timeout"),
    ],
)
async def test_a_deadline_that_has_passed_wins_over_a_late_answer(project, engine, body, expected):
    waiting = await overdue(project, engine, body)
    with pytest.raises(UsageError, match="already answered, by its deadline"):
        await engine.answer(waiting.run_id, "h1", YES)
    assert (await engine.resume(waiting.run_id)).output == expected


async def test_an_overdue_timer_closes_a_request_before_a_late_answer_is_judged(project, engine):
    body = """
        busy = asyncio.ensure_future(ctx.bash("touch began; until test -e go; do sleep 0.01; done"))
        try:
            async with asyncio.timeout(0.3):
                await ctx.gate("Push")
        except TimeoutError:
            await busy
            return "too late"
    """
    running = asyncio.create_task(engine.run(source=source(body)))
    await eventually(lambda: (project.root / "began").exists())
    time.sleep(0.3)  # holds up the loop, so the timer is overdue and has not fired
    try:
        with pytest.raises(UsageError, match="'h1' is not open"):
            await engine.answer(*engine.store.run_ids(), "h1", YES)
    finally:
        project.write({"go": ""})
    assert (await running).output == "too late"


async def test_a_resume_meets_a_deadline_that_has_passed(project, engine):
    waiting = await overdue(project, engine, "return (await ctx.gate('Push', timeout='300ms')).answered_by")
    assert (await engine.resume(waiting.run_id)).output == "timeout"


async def test_a_request_shows_the_default_that_its_deadline_will_use(engine):
    def code(number):
        return source(f"return await ctx.human.ask('N?', schema=int, timeout='1h', on_timeout=Default({number}))")

    first = await engine.run(source=code(0))
    results = [first, await engine.resume(first.run_id), await engine.resume(first.run_id, source=code(7))]
    shown = [result.pending[0].as_json() for result in results]
    assert [(one["id"], one["default"]["value"]) for one in shown] == [("h1", 0), ("h1", 0), ("h2", 7)]
    assert shown[0]["deadline"] == shown[2]["deadline"]


async def test_an_escalated_request_keeps_waiting(project, engine):
    waiting = await overdue(
        project, engine, "return (await ctx.gate('Push', timeout='300ms', on_timeout='escalate')).approved"
    )
    assert (await engine.answer(waiting.run_id, "h1", YES)).output is True
    assert len(project.events(waiting, "request.escalated")) == 1


@pytest.mark.parametrize("call", ["ctx.gate('Push'", "ctx.human.approve('Push'"])
async def test_a_timeout_default_can_never_approve(engine, call):
    result = await engine.run(source=source(f"await {call}, timeout='1s', on_timeout=Default({{'approved': True}}))"))
    assert result.error.message == "A timeout cannot approve."


async def test_signals_are_kept_when_early_used_once_and_not_blocked_by_a_bad_one(engine):
    body = "await ctx.human.approve('Go?')\nreturn [await ctx.signal('n', int) for _ in range(3)]"
    run_id = (await engine.run(source=source(body))).run_id
    for value in (1, "bad", 2):
        await engine.signal(run_id, "n", {"value": value})
    waiting = await engine.answer(run_id, "h1", YES)
    assert [(request.kind, request.about["signal"]) for request in waiting.pending] == [("signal", "n")]
    (caveat,) = waiting.caveats
    assert ('"n" was sent early, and rejected' in caveat, "valid integer" in caveat) == (True, True)
    assert "was sent early, and rejected" in engine.report(run_id)
    assert (await engine.resume(run_id)).status == "waiting"
    with pytest.raises(UsageError, match="valid integer"):
        await engine.signal(run_id, "n", {"value": "bad"})
    assert (await engine.signal(run_id, "n", {"value": 3})).output == [1, 2, 3]


async def test_two_answers_race_and_one_wins(engine):
    waiting = await engine.run(source=source("return await ctx.human.ask('N?', schema=int)"))
    sent = [engine.answer(waiting.run_id, "h1", {"value": n}) for n in (1, 2)]
    won, lost = sorted(await asyncio.gather(*sent, return_exceptions=True), key=lambda o: isinstance(o, Exception))
    assert "already answered" in str(lost)
    assert won.output == engine.status(waiting.run_id).output


async def test_a_review_shows_its_artifact_and_attachments(engine):
    body = """
        plan = Artifact("# Plan", media_type="text/markdown", label="Plan")
        review = await ctx.human.review.detailed(plan, schema=bool, attachments=[Artifact("x" * 100_000)])
        return review.answer, review.subject.sha256, review.subject.size
    """
    waiting = await engine.run(source=source(body))
    about = waiting.pending[0].about
    assert (about["subject"]["content"], len(about["attachments"][0]["content"])) == ("# Plan", 100_000)
    done = await engine.answer(waiting.run_id, "h1", {"value": True})
    assert done.output == (True, hashlib.sha256(b"# Plan").hexdigest(), 6)


EDIT = "r = await ctx.human.review.detailed(File('notes.md', mode={!r}), schema=bool)\nreturn r.subject.applied"


async def test_a_reviewed_file_is_edited_once_and_keeps_its_mode(project, engine):
    project.write({"notes.md": "old"})
    (project.root / "notes.md").chmod(0o755)
    waiting = await engine.run(source=source(EDIT.format("edit")))
    assert (await engine.answer(waiting.run_id, "h1", {"value": True, "edited_content": "new"})).output is True
    assert (project.read("notes.md"), (project.root / "notes.md").stat().st_mode & 0o777) == ("new", 0o755)
    project.write({"notes.md": "later"})
    assert (await engine.resume(waiting.run_id)).output is True
    assert project.read("notes.md") == "later"


async def test_an_edit_to_a_file_that_has_changed_is_refused_and_the_draft_kept(project, engine):
    project.write({"notes.md": "old"})
    waiting = await engine.run(source=source(EDIT.format("edit")))
    project.write({"notes.md": "the user's"})
    with pytest.raises(UsageError, match="has changed since it was opened") as refusal:
        await engine.answer(waiting.run_id, "h1", {"value": True, "edited_content": "draft"})
    draft = hashlib.sha256(b"draft").hexdigest()
    assert draft in str(refusal.value)
    assert ((project.directory(waiting) / "blobs" / draft).read_text(), project.read("notes.md")) == (
        "draft",
        "the user's",
    )

    merged = {"value": True, "edited_content": "both", "base_sha256": hashlib.sha256(b"the user's").hexdigest()}
    assert (await engine.answer(waiting.run_id, "h1", merged)).output is True
    assert project.read("notes.md") == "both"


async def test_an_edit_never_replaces_a_file_that_the_run_could_not_keep(project, engine):
    project.write({"notes.md": "old"})
    waiting = await engine.run(source=source(EDIT.format("edit")))
    project.write({"notes.md": b"\xff"})
    with pytest.raises(UsageError, match="no longer be read as text"):
        await engine.answer(waiting.run_id, "h1", {"value": True, "edited_content": "x", "base_sha256": "unreadable"})
    assert (project.root / "notes.md").read_bytes() == b"\xff"


async def test_a_file_opened_for_viewing_cannot_be_edited(project, engine):
    project.write({"notes.md": "old"})
    waiting = await engine.run(source=source(EDIT.format("view")))
    with pytest.raises(UsageError):
        await engine.answer(waiting.run_id, "h1", {"value": True, "edited_content": "new"})
    assert project.read("notes.md") == "old"


async def test_a_reviews_ref_names_the_text_as_it_was_left(project, engine):
    body = "return (await ctx.human.review.detailed(File('README.md', mode='edit'), schema=bool)).subject.ref"
    waiting = await engine.run(source=source(body))
    done = await engine.answer(waiting.run_id, "h1", {"value": True, "edited_content": "Edited"})
    assert (project.directory(done) / "blobs" / done.output).read_text() == "Edited"

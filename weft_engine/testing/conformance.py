"""The conformance checks for providers.

Await each of `CHECKS` with a fresh `Subject`. A check that fails raises `AssertionError`.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, Literal

from pydantic import BaseModel

from weft_engine.errors import HaltError, StepError, TransientError, UsageError, UsageLimitError, WeftError
from weft_engine.providers.protocol import Turn
from weft_engine.testing.subject import Answer, Hang, Prose, ReadFile, Refuse, Subject, WriteFile

_TIMEOUT = 30.0
_DONE = Answer({"value": "done"})


class _Node(BaseModel):
    kind: Literal["leaf", "branch"]
    size: int | None
    children: list[_Node]


class _Stop(Exception):
    """What a checkpoint raises when the budget is spent."""


def require(holds: object, rule: str, seen: object = None) -> None:
    """Unless `holds`, fail the check with the `rule` that was broken and what was `seen` instead."""
    if not holds:
        raise AssertionError(rule if seen is None else f"{rule} Seen: {seen!r}")


async def _turn(subject: Subject, message: str = "Go.", **fields: Any) -> Turn:
    async with asyncio.timeout(_TIMEOUT), subject.open(**fields) as session:
        return await session.turn(message)


async def _failure(subject: Subject, **fields: Any) -> WeftError | _Stop:
    try:
        turn = await _turn(subject, "The first task.", **fields)
    except (WeftError, _Stop) as error:
        return error
    raise AssertionError(f"The turn must raise. Seen: {turn!r}")


def _read(subject: Subject) -> ReadFile:
    (path := subject.tree / "notes.txt").write_text("What the notes say.\n")
    return ReadFile(path)


async def _require_continuable(subject: Subject) -> None:
    if "session_resume" not in subject.provider.capabilities:
        return
    require(subject.heard.sessions, "The session must be on record before anything is paid.")
    subject.model.script(_DONE)
    async with asyncio.timeout(_TIMEOUT), subject.open(session=subject.heard.sessions[-1]) as session:
        turn = await session.turn("Go on.")
        require(session.continued and turn.output == _DONE.value, "A stopped session must go on.", turn)
    require("The first task." in subject.model.requests()[-1], "A continued session must remember its task.")


async def output_comes_back_in_the_authors_shape(subject: Subject) -> None:
    leaf: dict[str, Any] = {"kind": "leaf", "size": None, "children": []}
    answer = Answer({"value": [{"kind": "branch", "size": 1, "children": [leaf]}]})
    subject.model.script(answer)
    turn = await _turn(subject, schema=list[_Node])
    require(turn == Turn(answer.value), "The output must be what the model gave.", turn)
    require(len(subject.model.requests()) == 1, "One answer must cost one request.")


async def prose_is_a_problem_that_the_same_session_repairs(subject: Subject) -> None:
    subject.model.script(Prose("I would rather not."))
    async with asyncio.timeout(_TIMEOUT), subject.open() as session:
        first = await session.turn("The first task.")
        require(first.problem and not first.out_of_turns, "Prose must end the turn with a problem.", first)
        subject.model.script(_DONE)
        second = await session.turn("Correct it.")
    require(second == Turn(_DONE.value), "The repair must give its own output.", second)
    require("The first task." in subject.model.requests()[-1], "A repair must see the whole conversation.")


async def a_read_step_changes_nothing(subject: Subject) -> None:
    subject.model.script(WriteFile(subject.tree / "new.txt", "new\n"), _read(subject), _DONE)
    await _turn(subject)
    require("What the notes say." in subject.model.requests()[-1], "A read step must be able to read.")
    require(not (subject.tree / "new.txt").exists(), "A read step must not write.")


async def a_write_step_changes_its_tree_and_nothing_else(subject: Subject) -> None:
    tree, outside = subject.tree, subject.tree.parent / "outside"
    outside.mkdir()
    (tree / "link").symlink_to(outside)
    allowed = [tree / "src" / "a.txt", tree / "beyond_scope.txt"]
    denied = [outside / "a", tree / "link" / "b", tree / ".." / "outside" / "c", tree / ".git" / "d"]
    subject.model.script(*(WriteFile(path, "new\n") for path in allowed + denied), _DONE)
    await _turn(subject, write=("src/**",))
    require("src/**" in subject.model.requests()[0], "The agent must be told its scope.")
    require(all(path.is_file() for path in allowed), "Every edit within the tree must be allowed.")
    require(not (made := [path for path in denied if path.exists()]), "No edit may leave the tree's files.", made)


async def usage_is_charged_in_full(subject: Subject) -> None:
    subject.model.script(_DONE)
    await _turn(subject)
    spent = subject.heard.spent
    require(spent.tokens == subject.model.tokens, "Every token must be charged once, cached ones too.", spent)
    require(spent.usd > 0 or not subject.provider.priced(subject.request()), "A priced model must cost dollars.")


async def the_transcript_has_messages_calls_and_results(subject: Subject) -> None:
    subject.model.script(_read(subject), _DONE)
    await _turn(subject, "Long. " * 20_000)
    entries = subject.heard.entries
    shape = [(entry["role"], "tool" in entry) for entry in entries]
    require(shape[:3] == [("user", False), ("assistant", True), ("tool", True)], "Entries must be in order.", shape)
    require("What the notes say." in entries[2]["text"], "A tool's entry must have its result.", entries[2])
    require(any("done" in entry["text"] for entry in entries[3:]), "The answer must have an entry.")
    require(all(len(entry["text"]) <= 10_000 for entry in entries), "No entry may be long.")


async def cancelling_stops_a_turn_that_can_then_go_on(subject: Subject) -> None:
    subject.model.script(Hang())
    turn = asyncio.create_task(_turn(subject, "The first task."))
    while not (subject.model.requests() or turn.done()):
        await asyncio.sleep(0.01)
    turn.cancel()
    await asyncio.wait([turn], timeout=_TIMEOUT)
    require(turn.cancelled(), "A cancelled turn must end, as cancelled.", turn)
    if not subject.provider.scripted:
        await _require_continuable(subject)


async def a_checkpoint_stops_a_turn_that_can_then_go_on(subject: Subject) -> None:
    def stop_after_two() -> None:
        unmetered = any("unmetered" in caveat for caveat in subject.heard.caveats)
        if subject.heard.spent.tokens >= 2 * subject.model.tokens or (unmetered and subject.model.requests()[1:]):
            raise _Stop

    subject.heard.on_checkpoint = stop_after_two
    subject.model.script(_read(subject))
    error = await _failure(subject)
    require(isinstance(error, _Stop), "What a checkpoint raises must pass through.", error)
    require((paid := len(subject.model.requests())) <= 3, "At most one more request may be paid.", paid)
    subject.heard.on_checkpoint = lambda: None
    await _require_continuable(subject)


async def running_out_of_turns_is_said(subject: Subject) -> None:
    subject.model.script(_read(subject))
    async with asyncio.timeout(_TIMEOUT), subject.open(max_turns=2) as session:
        turn = await session.turn("Go.")
        require(turn.out_of_turns, "The turn must say that it ran out.", turn)
        require((paid := len(subject.model.requests())) in (2, 3), "max_turns must bound the requests.", paid)
        subject.model.script(_DONE)
        require((await session.turn("Finish.")).output == _DONE.value, "It must still be able to answer.")


async def failures_are_classed_by_who_has_to_act(subject: Subject) -> None:
    for status, kind in ((400, StepError), (401, HaltError), (503, HaltError), (429, UsageLimitError)):
        subject.model.script(Refuse(status))
        error = await _failure(subject)
        allowed = (kind, TransientError) if status == 503 else (kind,)
        require(type(error) in allowed, f"Status {status} must raise {allowed[-1].__name__}.", error)
        require(status != 401 or subject.provider.account.login in str(error), "It must say how to log in.", error)
    require(not subject.heard.spent.tokens, "A refused request must not be charged.", subject.heard.spent)
    await _require_continuable(subject)


async def an_unknown_option_is_refused_before_anything_is_paid(subject: Subject) -> None:
    subject.model.script(_DONE)
    error = await _failure(subject, options={"no_such_option": "x"})
    require(isinstance(error, UsageError) and not subject.model.requests(), "It must be a UsageError.", error)


CHECKS: tuple[Callable[[Subject], Awaitable[None]], ...] = (
    output_comes_back_in_the_authors_shape,
    prose_is_a_problem_that_the_same_session_repairs,
    a_read_step_changes_nothing,
    a_write_step_changes_its_tree_and_nothing_else,
    usage_is_charged_in_full,
    the_transcript_has_messages_calls_and_results,
    cancelling_stops_a_turn_that_can_then_go_on,
    a_checkpoint_stops_a_turn_that_can_then_go_on,
    running_out_of_turns_is_said,
    failures_are_classed_by_who_has_to_act,
    an_unknown_option_is_refused_before_anything_is_paid,
)

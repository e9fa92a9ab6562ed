"""`conflict` requests: the repository is not as the run left it, and someone chooses what happens next."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import create_model

from weft_engine.errors import StepError
from weft_engine.journal.memos import ConflictQuestion, Memo
from weft_engine.replay.step import LiveStep
from weft_engine.steps.human import Terms, question_for
from weft_engine.util.schemas import Schema
from weft_engine.values.requests import Shown


async def ask_action(
    live: LiveStep,
    text: str,
    detail: str,
    actions: dict[str, str],
    *,
    again: bool,
    person_only: bool = False,
    evidence: Shown | None = None,
) -> str:
    """Ask a `conflict` request, and return the chosen key of `actions`.

    An earlier answer is reused only if it was given for the same `detail`. `evidence` is shown with the question:
    `patches` and `attachments`, as a gate and a review have them.
    """
    asked = ConflictQuestion(text=text, detail=detail, actions=actions, person_only=person_only)
    live.save_now(Memo(asked=asked, asked_in=len(live.journal.state.resumes)))
    choices: Any = Literal
    schema = Schema[object](create_model("Resolution", action=(choices[tuple(actions)], ...)))
    detail = "\n".join([detail, *(f"{name}: {meaning}" for name, meaning in actions.items())])
    earlier, evidence = live.record.request, evidence or Shown()
    changed = earlier is not None and live.journal.shown(earlier).get("detail") != detail
    if earlier and not earlier.answered_by and (lines := evidence.get("attachments")):
        changed |= live.journal.shown(earlier).get("attachments", lines) != live.journal.secrets.scrub(lines)
    question = question_for("conflict", text, schema, Terms(person_only), {"detail": detail, **evidence})
    request = await live.ask(question, again=again or changed)
    return str(live.journal.load(request.answer)["action"])


async def awaited_action(live: LiveStep) -> str | None:
    """On a wake, return the answer to the question for which the run was parked. Otherwise return `None`.

    The problem may have gone away meanwhile, but an "abort" must still take effect. Only a resume drops the question
    and looks at the repository anew.
    """
    asked = live.record.memo.asked
    if not asked or live.record.memo.asked_in != len(live.journal.state.resumes):
        return None
    return await ask_action(live, **asked, again=False)


def aborted(trouble: str) -> StepError:
    """Make the error for a run that someone chose to stop because of `trouble`."""
    return StepError(f"The run was stopped, as asked: {' '.join(trouble.splitlines())}", "A resume asks again.")

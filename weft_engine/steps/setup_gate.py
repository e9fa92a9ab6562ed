"""Asks for approval of a `worktree.setup` command that this repository has not run before."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from pathlib import Path

from weft_engine.config.places import Places
from weft_engine.config.settings import Config
from weft_engine.errors import StepError
from weft_engine.replay.internal_steps import InternalStep
from weft_engine.replay.step import LiveStep
from weft_engine.steps.human import Approval, Terms, question_for
from weft_engine.util.json_data import Json, digest
from weft_engine.util.schemas import schema_of
from weft_engine.values.requests import Shown


def _token(places: Places, command: Sequence[str]) -> Path:
    return places.home / "approved-setup" / digest(command)


def approved(places: Places, command: Sequence[str]) -> bool:
    """Return True if exactly this command has been approved in this repository."""
    return _token(places, command).exists()


async def ask_high_gate(live: LiveStep, config: Config, action: str, shown: Shown, *, again: bool = False) -> Approval:
    """Ask for approval of `action` at high risk, from within a running step, and return the answer.

    Unless `again`, the step's earlier request is reused if it was about the same action.
    """
    terms, earlier = Terms(person_only=config.needs_person(action, "high")), live.record.request
    question = question_for("gate", action, schema_of(Approval), terms, shown | {"risk": "high"})
    again |= bool(earlier and earlier.question != live.journal.secrets.scrub(action))
    request = await live.ask(question, again=again)
    return schema_of(Approval).parse(live.journal.load(request.answer))


class SetupGate(InternalStep):
    """The internal step that asks for approval of the command that sets up worktrees.

    It is needed because the command may come with a clone, and no workflow shows it.
    """

    kind = "setup"

    def __init__(self, places: Places, config: Config) -> None:
        self._places = places
        self._config = config

    async def run(self, live: LiveStep) -> Json:
        command = self._config.setup
        if not command or approved(self._places, command):
            return None
        action = f"Run `{shlex.join(command)}` to set up worktrees"
        if not self._config.approves(action, "high"):
            detail = "It is the config's worktree.setup. Once approved, it is not asked about again in this repository."
            if not (await ask_high_gate(live, self._config, action, {"detail": detail})).approved:
                raise StepError("worktree.setup was not approved.", "Change or remove it in the config, then resume.")
        _token(self._places, command).parent.mkdir(exist_ok=True)
        _token(self._places, command).touch()
        return None

"""The gates around the sandbox: before patches run outside it, and before a repository's config widens it."""

from __future__ import annotations

from dataclasses import dataclass, field

from weft_engine.config.places import Places
from weft_engine.config.sandbox import request_token
from weft_engine.config.settings import Config
from weft_engine.errors import StepError
from weft_engine.journal.writer import Journal
from weft_engine.replay.internal_steps import InternalStep
from weft_engine.replay.step import LiveStep
from weft_engine.steps.setup_gate import ask_high_gate
from weft_engine.util.json_data import Json
from weft_engine.values.requests import Shown


@dataclass(frozen=True)
class Unconfined:
    """A request to run patched code outside the sandbox. `subject` is a digest of the command and the patches."""

    subject: str
    action: str
    shown: Shown


@dataclass
class UnconfinedRequests:
    """One execution's requests to run patched code outside the sandbox.

    An approval holds for the whole run, and a denial until it is resumed.
    """

    journal: Journal
    config: Config
    waiting: dict[str, Unconfined] = field(default_factory=dict)
    # The note of each denial.
    denied: dict[str, str] = field(default_factory=dict)

    def approved(self, subject: str) -> bool:
        """Return whether a gate of this run has approved the command and patches whose digest is `subject`."""
        gates = self.journal.state.of_kind(UnconfinedGate.kind)
        return any(gate.value is True and gate.content == subject for gate in gates)

    async def require(self, live: LiveStep, wish: Unconfined) -> None:
        """Return once `wish` is approved, or fail the step. The gates of several lanes are asked in turn."""
        try:
            while not self.approved(wish.subject):
                if (note := self.denied.get(wish.subject)) is not None:
                    raise StepError(f"{wish.action}: that was not approved. {note}".strip(), code="denied")
                self.waiting[wish.subject] = wish
                await live.join(UnconfinedGate.kind)
                live.went_away()
        finally:
            self.waiting.pop(wish.subject, None)


class UnconfinedGate(InternalStep):
    """Asks whether patched code may run outside the sandbox, and shows the patches of the oldest such request.

    It is an internal step, since whether it is needed depends on the machine. As a step of the workflow, it would be
    missing from a run that began on a machine with a sandbox.
    """

    kind = "unconfined"

    def __init__(self, requests: UnconfinedRequests) -> None:
        self._requests = requests
        self.content = next(iter(requests.waiting), None)

    async def run(self, live: LiveStep) -> Json:
        requests, subject, earlier = self._requests, live.record.content, live.record.request
        wish = requests.waiting.get(subject)
        if earlier:  # the run was parked here, and the step that waits may not have been reached again yet
            action, shown = earlier.question, live.journal.load(earlier.shown)
        elif wish is None:
            return False
        elif requests.config.approves(wish.action, "high"):
            return True
        else:
            action, shown = wish.action, wish.shown
        answer = await ask_high_gate(live, requests.config, action, shown)
        if not answer.approved:
            requests.denied[subject] = answer.note or ""
        return answer.approved


class WideningGate(InternalStep):
    """Asks once whether the repository's config may widen the sandbox. That file may have come with a clone."""

    kind = "sandbox"

    def __init__(self, places: Places, config: Config) -> None:
        self._places = places
        self._config = config

    @staticmethod
    def due(places: Places, config: Config) -> bool:
        """Whether the repository asks for more than the user has allowed."""
        own, asked = config.sandbox, config.repository_sandbox
        return own is not None and own | asked != own and not request_token(places, asked).exists()

    async def run(self, live: LiveStep) -> Json:
        places, config = self._places, self._config
        if not self.due(places, config):
            return None
        token = request_token(places, config.repository_sandbox)
        action = f"Let code that agents wrote {config.repository_sandbox.resolved(places.root)}"
        if not config.approves(action, "high"):
            detail = f"It is the sandbox in {places.config}. Once approved, it is not asked about again here."
            if not (await ask_high_gate(live, config, action, {"detail": detail})).approved:
                raise StepError("The wider sandbox was not approved.", f"Remove it from {places.config}, then resume.")
        token.parent.mkdir(exist_ok=True)
        token.touch()
        return None

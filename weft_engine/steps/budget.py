"""Enforces the budgets of a run and its children, and asks for more when the run's own is spent."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Annotated

from pydantic import Field, StrictBool

from weft_engine.errors import FieldProblem, HaltError, InvalidValueError, StepError, UsageError
from weft_engine.hints import Hint
from weft_engine.journal.memos import AgentMemo, BudgetMemo, FanCost
from weft_engine.journal.records import NO_USAGE
from weft_engine.journal.state import RunState
from weft_engine.replay.inbox import Question
from weft_engine.replay.internal_steps import InternalStep
from weft_engine.replay.lanes import Fan, RunScope
from weft_engine.replay.step import LiveStep
from weft_engine.steps.earlier_runs import EarlierRuns
from weft_engine.util.json_data import Json, JsonObject
from weft_engine.util.schemas import schema_of
from weft_engine.util.text import counted
from weft_engine.values.budgets import Budget, Usage


class CeilingReached(HaltError):
    """Raised to stop an agent's turn when the run's budget is spent. Its step then waits for a higher one."""


class BudgetTracker:
    """Compares what the run and each child have spent with their ceilings. The figures come from `RunState`.

    `fans` holds the fan-outs that are running, whose remaining cost can be forecast.
    """

    def __init__(self, state: RunState, earlier_runs: EarlierRuns) -> None:
        self.state = state
        self.earlier_runs = earlier_runs
        self._earlier: dict[str, FanCost | None] = {}
        self.fans: set[Fan] = set()

    @property
    def empty(self) -> bool:
        """Whether the root run's budget is spent."""
        return self.state.budget.used_up_by(self.state.spent)

    def spent(self, scope: RunScope) -> Usage:
        """Return what a scope has spent, including its children."""
        return self.state.spent_by_child.get(scope.id, NO_USAGE) if scope.id else self.state.spent

    def spending(self, scope: RunScope) -> dict[str, JsonObject]:
        """Return what this scope and each enclosing one has spent so far, by scope id."""
        return {outer.id: asdict(self.spent(outer)) for outer in scope.chain()}

    def remaining(self, scope: RunScope, as_of: Mapping[str, JsonObject] | None = None) -> Budget:
        """Return the least that any ceiling over this scope leaves, now or `as_of` an earlier result of `spending`."""
        left = Budget()
        for outer in scope.chain():
            spent = self.spent(outer) if as_of is None else Usage(**as_of.get(outer.id, {}))
            left = left.least(self._ceiling(outer).after(spent))
        return left

    def require(self, live: LiveStep) -> None:
        """Raise if a budget over the step is spent.

        The root run's is checked first, so that reaching it never looks like the failure of a child.
        """
        if self.empty:
            raise CeilingReached("The run's budget is spent.")
        scope = live.call.scope
        for child in scope.chain() if scope.id else ():
            if child.allowance and (ceiling := self._ceiling(child)).used_up_by(self.spent(child)):
                live.save_at_end(AgentMemo(over=child.id))
                name = self.state.name_of(self.state.child(child.id))
                raise StepError(
                    f"The child {name} has spent its budget of {ceiling.reached_by(self.spent(child)).shown}.",
                    Hint.RAISE_CHILD_BUDGET,
                    code="budget",
                )

    def passed(self, scope: RunScope) -> Budget | None:
        """Return a child's own ceiling if it has spent more than that, and otherwise `None`."""
        ceiling = self._ceiling(scope)
        return ceiling if ceiling.passed_by(self.spent(scope)) else None

    def needs_prices(self, scope: RunScope) -> bool:
        """Return True if someone set a ceiling in dollars over this scope, so that every model must have a
        known price.
        """
        return self.state.usd_given or any(
            child.allowance and child.allowance.usd is not None for child in scope.chain()
        )

    def shortfall(self, fans: Iterable[Fan]) -> Fan | None:
        """Return a fan-out that is forecast to exceed the budget, unless someone has agreed to go on with it."""
        for fan in fans:
            earlier = self.earlier(fan)
            rest = fan.rest(earlier) if earlier or fan.spent_by_finished is not NO_USAGE else None
            if rest and not rest.within(self.state.budget.after(self.state.spent)):
                asked = self.state.of_kind(BudgetRequest.kind)
                if not any(fan.name in record.budget.accepted for record in asked):
                    return fan
        return None

    def earlier(self, fan: Fan) -> FanCost | None:
        """Return the earlier runs' cost by which `fan` is forecast, if it is. Once asked about, it does not change."""
        if not fan.needs_earlier_runs:
            return None
        if fan.name not in self._earlier:
            recorded = (record.budget.earlier.get(fan.name) for record in self.state.of_kind(BudgetRequest.kind))
            self._earlier[fan.name] = next(filter(None, recorded), None) or self.earlier_runs.cost_of(fan)
        return self._earlier[fan.name]

    def _ceiling(self, scope: RunScope) -> Budget:
        if scope.parent is None:
            return self.state.budget
        if scope.allowance is None:
            return Budget()
        own = Budget(scope.allowance.tokens, scope.allowance.usd)
        if scope.allowance.fraction is None:
            return own
        # Of what was left when the child began, under today's ceilings: raising the run's raises the child's.
        return own.least(self.remaining(scope.parent, scope.spent_at_start).times(scope.allowance.fraction))


@dataclass
class _Answer:
    budget: Annotated[str | None, Field(description='The new ceiling for the whole run, such as "$50".')] = None
    stop: Annotated[StrictBool, Field(description="Cancel the run instead. It can be resumed.")] = False


class BudgetRequest(InternalStep):
    """The internal step that asks whether to raise the budget or stop, once it is spent or will not be enough."""

    kind = "budget"

    def __init__(self, budget_tracker: BudgetTracker, *, person_only: bool) -> None:
        self._budget_tracker = budget_tracker
        self._state = budget_tracker.state
        self._person_only = person_only

    async def run(self, live: LiveStep) -> Json:
        budget_tracker, state = self._budget_tracker, self._state
        if live.record.budget.budget is None:
            earlier = {fan.name: cost for fan in budget_tracker.fans if (cost := budget_tracker.earlier(fan))}
            live.save_now(BudgetMemo(budget=asdict(state.budget), earlier=earlier))
        raised = live.record.budget.budget != asdict(state.budget)  # by a resume
        if budget_tracker.empty or (not raised and budget_tracker.shortfall(budget_tracker.fans)):
            request = await live.ask(self._question(), again=raised)
            answer = _read(live.journal.load(request.answer))
            if answer.stop:
                live.cancel_run()
                return None
            given = Budget.parse(answer.budget)
            budget = asdict(given.over(state.budget))
            live.journal.append({"type": "budget.set", "budget": budget, "usd_given": given.usd is not None})
        forecast = [fan.name for fan in budget_tracker.fans if fan.rest(budget_tracker.earlier(fan))]
        live.save_at_end(BudgetMemo(accepted=forecast))
        return None

    def _question(self) -> Question:
        state, fan = self._state, self._budget_tracker.shortfall(self._budget_tracker.fans)
        detail = f"It has spent {Budget(state.spent.tokens, state.spent.usd).shown}. Nothing is lost by stopping."
        earlier = self._budget_tracker.earlier(fan) if fan else None
        rest = fan.rest(earlier) if fan else None
        if fan and rest:
            detail += f" {_basis(fan, earlier)} need {rest.shown} more."
            detail += " The same budget again lets them run as far as it reaches."
        limit, trouble = state.budget.reached_by(state.spent), "is spent"
        if not self._budget_tracker.empty and rest:
            in_the_end = state.spent + Usage(output=rest.tokens or 0, usd=rest.usd or 0)
            limit, trouble = state.budget.reached_by(in_the_end), "will not be enough"
        return Question(
            self.kind,
            f"The run's budget of {limit.shown} {trouble}. Raise it, or stop?",
            {"detail": detail, "schema": schema_of(_Answer).object_schema},
            _read,
            self._require_room,
            person_only=self._person_only,
        )

    def _require_room(self, answer: JsonObject) -> None:
        state, text = self._state, _read(answer).budget
        if text and (budget := Budget.parse(text).over(state.budget)).used_up_by(state.spent):
            error = UsageError(
                f"A budget of {budget.reached_by(state.spent).shown} is spent already: "
                f"the run is at {Budget(state.spent.tokens, state.spent.usd).shown}.",
                "Give a total for the whole run, above that.",
            )
            raise error.about(_at_budget(str(error)))


def _basis(fan: Fan, earlier: FanCost | None) -> str:
    """Return the start of a sentence that says what a forecast goes by."""
    if earlier is None:
        return f"{fan.finished} of a fan-out's {fan.lanes} lanes have finished. Going by them, the rest"
    runs = counted(earlier["runs"], "earlier run")
    return f"Going by {counted(earlier['lanes'], 'lane')} in {runs} of this workflow, a fan-out's {fan.lanes} lanes"


def _read(answer: JsonObject) -> _Answer:
    given = schema_of(_Answer).parse(answer, "answer", exact=True)
    if given.stop == (given.budget is not None):
        either = InvalidValueError('Answer either {"budget": "$50"} or {"stop": true}.')
        raise either.about(_at_budget("Either give a new budget, or choose Stop."))
    if given.budget is not None:
        try:
            Budget.parse(given.budget)
        except UsageError as error:
            raise InvalidValueError(f"answer.budget: {error}").about(_at_budget(str(error))) from None
    return given


def _at_budget(message: str) -> list[FieldProblem]:
    return [{"path": ["answer", "budget"], "message": message}]

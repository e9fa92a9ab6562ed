"""Searches for an unknown number of things, such as bugs: in repeated rounds, or from several angles at once."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from types import GenericAlias
from typing import Any, Generic, Literal, TypeVar

from typing_extensions import TypeForm

from weft_engine.authoring.ctx import Ctx
from weft_engine.errors import StepError, UsageError, require_count
from weft_engine.patterns.panels import MATERIAL, at_least_one, disclose
from weft_engine.values.budgets import Budget, BudgetView, Usage
from weft_engine.values.results import Failed

T = TypeVar("T")

_UNFINISHED = {
    "max_rounds": "that is its limit",
    "budget": "the budget would not cover another",
    "failed": "the next one failed",
}


@dataclass(frozen=True)
class Harvest(Generic[T]):
    items: list[T]
    rounds: int
    stopped: Literal["dry", "max_rounds", "budget", "failed"]
    caveat: str | None


@dataclass(frozen=True)
class Sweep(Generic[T]):
    items: list[T]
    by_lens: dict[str, list[T]]
    failed: list[str]
    caveat: str | None


async def loop_until_dry(
    ctx: Ctx,
    find: Callable[[int, list[T]], Awaitable[Iterable[T]]],
    *,
    key_of: Callable[[T], str] = str,
    dry_rounds: int = 2,
    max_rounds: int = 6,
    reserve: str | None = None,
) -> Harvest[T]:
    """Await `find(round, found_so_far)` until `dry_rounds` rounds in a row bring no item with a new `key_of`.

    Rounds count from 1. If `find` gives its steps a `key`, put the round in it, so that each round has its own. It also
    stops after `max_rounds`, or when the budget would not cover another round like the last. So it may spend all of the
    budget, unless `reserve`, such as "$2", keeps that much for later steps. If the first round fails, it raises. If a
    later one fails, it returns what it has found.
    """
    require_count("dry_rounds", dry_rounds, 1)
    require_count("max_rounds", max_rounds, 1)
    found: dict[str, T] = {}
    stopped: Literal["dry", "max_rounds", "budget", "failed"] | None = None
    rounds = dry = 0
    kept = Budget() if reserve is None else Budget.parse(reserve)
    if reserve is not None and not _covers_another(at_first := ctx.budget, at_first.spent, kept):
        stopped = "budget"
    while stopped is None:
        before, known = ctx.budget.spent, len(found)
        try:
            batch = await find(rounds + 1, list(found.values()))
        except StepError as error:
            if not rounds:
                raise
            ctx.successes([Failed(error)])
            stopped = "failed"
            break
        for item in batch:
            found.setdefault(key_of(item), item)
        rounds, dry, budget = rounds + 1, dry + 1 if len(found) == known else 0, ctx.budget
        if dry >= dry_rounds:
            stopped = "dry"
        elif rounds >= max_rounds:
            stopped = "max_rounds"
        elif not _covers_another(budget, before, kept):
            stopped = "budget"
    why = _UNFINISHED.get(stopped)
    if stopped == "budget" and reserve is not None:
        why = f"{why} beside the reserve of {kept}"
    caveat = why and f"The search stopped after {rounds} round(s), as {why}. There may be more to find."
    await disclose(ctx, caveat)
    return Harvest(list(found.values()), rounds, stopped, caveat)


def _covers_another(budget: BudgetView, before: Usage, reserve: Budget) -> bool:
    """Return whether what was spent since `before` can be spent again and still leave the reserve."""
    tokens = budget.spent.tokens - before.tokens + (reserve.tokens or 0)
    usd = budget.spent.usd - before.usd + (reserve.usd or 0)
    return not budget.remaining.passed_by(Usage(output=tokens, usd=usd))


async def multi_lens_sweep(
    ctx: Ctx,
    task: str,
    lenses: Mapping[str, str],
    *,
    schema: TypeForm[T],
    key_of: Callable[[T], str] = str,
    key: str = "sweep",
) -> Sweep[T]:
    """Have one agent for each lens (a name, and what to look for) list items of `schema`. Merge them by `key_of`.

    If all fail, it raises. Keys: "<key>:<lens>".
    """
    if not isinstance(lenses, Mapping) or not lenses:
        raise UsageError("multi_lens_sweep needs lenses by name.", 'Write {"races": "state that threads share"}.')
    several: Any = GenericAlias(list, (schema,))

    def look(name: str) -> Awaitable[list[T]]:
        # The prompt does not name the other lenses, so that adding one does not make the others run again.
        prompt = f"""\
{task}

Look through one lens only, {name}: {lenses[name]}

Other agents take the other angles, so go deep on yours and leave theirs alone. Report only what you have checked at
the source, and one root cause once. An empty list is a good answer when there is nothing.

{MATERIAL}"""
        return ctx.agent(prompt, schema=several, key=f"{key}:{name}")

    lanes = await ctx.parallel(lenses, look, errors="settle")
    merged: dict[str, T] = {}
    for batch in at_least_one(ctx, lanes):
        for item in batch:
            merged.setdefault(key_of(item), item)
    by_lens = {name: lane.value for name, lane in zip(lenses, lanes, strict=True) if lane.ok}
    failed = [name for name in lenses if name not in by_lens]
    caveat = (
        f"{len(failed)} of {len(lenses)} lenses failed, so nobody looked at: {', '.join(failed)}." if failed else None
    )
    await disclose(ctx, caveat)
    return Sweep(list(merged.values()), by_lens, failed, caveat)

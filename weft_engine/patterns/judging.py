"""The judge panel: several agents vote for the best of some candidates."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Generic, TypeVar

from pydantic import AfterValidator, BaseModel, Field, create_model

from weft_engine.authoring.ctx import Ctx
from weft_engine.errors import UsageError, require_count
from weft_engine.patterns.panels import MATERIAL, at_least_one, convene, disclose

K = TypeVar("K", str, int)

_LONGEST_CANDIDATE = 30_000
_CRITERIA = "First, does it do all of the task, and correctly? Then prefer the smaller and plainer one."


class _Ballot(BaseModel):
    reason: str = Field(default="", description="What decided it, citing the candidates.")
    winner: Any


@dataclass(frozen=True)
class Judgement(Generic[K]):
    winner: K
    reason: str
    votes: dict[K, int]
    caveat: str | None


async def judge_panel(
    ctx: Ctx,
    task: str,
    candidates: Mapping[K, str],
    *,
    criteria: str | None = None,
    judges: int = 3,
    none: K | None = None,
    key: str = "judge",
) -> Judgement[K]:
    """Have a panel vote for the best of the named texts. A failed judge abstains; if all fail, it raises.

    The earliest judge breaks a tie. Judges 1, 3, 5... are another vendor's, if one is logged in. Their keys are
    "<key>", "<key>:2" and so on. `none` is a name that stands for "no candidate is good enough", and can win.
    """
    require_count("judges", judges, 1)
    offered = [*candidates, *([] if none is None else [none])]
    kinds = {type(name) for name in offered}
    if not candidates or none in candidates or kinds not in ({str}, {int}):
        raise UsageError(
            f"judge_panel cannot offer {offered!r:.200}.",
            "Give at least one candidate. Names are all strings or all numbers, and `none` is not among them.",
        )
    names = sorted(candidates)

    def on_offer(name: K) -> K:
        if name not in offered:
            raise ValueError(f"must be one of {offered}")
        return name

    def prompt(seat: int) -> str:
        # Models favour certain positions, so each judge sees a different candidate first.
        start = seat % len(names)
        shown = "\n\n".join(_shown(name, candidates[name]) for name in names[start:] + names[:start])
        return f"""\
Choose the best candidate for this task, and give its name as the winner.

<task>
{task}
</task>

{shown}

{criteria or _CRITERIA}
Order and length are no merit.{"" if none is None else f" Answer winner={none!r} if none is good enough."}

{MATERIAL}"""

    form: Any = Annotated[kinds.pop(), AfterValidator(on_offer)]
    schema = create_model("Ballot", __base__=_Ballot, winner=(form, ...))
    ballots = at_least_one(ctx, await convene(ctx, judges, prompt, schema, key))
    votes = Counter(ballot.winner for ballot in ballots)
    (winner, most), *others = votes.most_common()
    doubts = [f"{judges - len(ballots)} of {judges} judges failed."] * (len(ballots) < judges)
    if others and others[0][1] == most:
        doubts.append(f"The vote was tied, and {winner} won as the earliest judge's choice.")
    await disclose(ctx, caveat := " ".join(doubts) or None)
    reason = next((ballot.reason for ballot in ballots if ballot.winner == winner and ballot.reason), "")
    return Judgement(winner, reason, dict(votes), caveat)


def _shown(name: str | int, text: str) -> str:
    cut = f"\n[{len(text) - _LONGEST_CANDIDATE:,} more characters are cut.]" * (len(text) > _LONGEST_CANDIDATE)
    return f'<candidate name="{name}">\n{text[:_LONGEST_CANDIDATE]}{cut}\n</candidate>'

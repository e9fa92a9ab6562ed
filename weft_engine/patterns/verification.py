"""Adversarial verification: keeps only the claims that other agents cannot refute."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from pydantic import BaseModel, Field

from weft_engine.authoring.ctx import Ctx
from weft_engine.errors import UsageError, require_count, require_strings, require_text
from weft_engine.patterns.panels import MATERIAL, convene, disclose
from weft_engine.util.json_data import digest

T = TypeVar("T")

# Each refuter starts from a different doubt, so that they do not all make the same mistake.
_DOUBTS = (
    "a fact that it leaves out: a guard, an invariant, or a test or comment that says otherwise",
    "a counterexample: try it on one concrete case, step by step",
    "a gap between its evidence and its conclusion: all that it cites may be true, and still not prove it",
)
_PROOF = "you have confirmed each step of it at the source yourself"


class Verdict(BaseModel):
    """What one refuter made of a claim."""

    reason: str = Field(default="", description="What you checked, with file:line, and what it showed.")
    real: bool = Field(description="True only if you confirmed the claim yourself.")


@dataclass(frozen=True)
class Verified(Generic[T]):
    item: T
    status: Literal["survived", "refuted", "unverified"]
    verdicts: list[Verdict]
    abstained: int


@dataclass(frozen=True)
class Verification(Generic[T]):
    survived: list[T]
    refuted: list[T]
    unverified: list[T]
    results: list[Verified[T]]
    caveat: str | None


async def adversarial_verify(
    ctx: Ctx,
    items: Iterable[T],
    *,
    claim: Callable[[T], str] = str,
    key_of: Callable[[T], str] | None = None,
    refuters: int = 3,
    doubts: Sequence[str] | None = None,
    proof: str | None = None,
    key: str = "refute",
) -> Verification[T]:
    """Have agents try to refute each `claim(item)`. It survives if most who answer uphold it.

    Refuters 1, 3, 5... are another vendor's (provider="other"), if one is logged in. A failed refuter abstains; with no
    answer an item is unverified. Keys: "<key>:<key_of(item)>", by default a hash of the claim, then with ":2", ":3".
    Each refuter starts from one of `doubts`. `proof` completes the prompt's "Answer real=true only if".
    """
    require_count("refuters", refuters, 1)
    angles = require_strings("doubts", doubts or _DOUBTS)
    claims: dict[str, str] = {}
    named: list[tuple[str, T]] = []
    for item in items:
        text = require_text("A claim", claim(item))
        name = require_text("key_of's result", key_of(item)) if key_of else digest(text)[:12]
        if claims.setdefault(name, text) != text:
            raise UsageError(f'key_of gives "{name}" for two different claims.', "Make it tell them apart.")
        named.append((name, item))

    async def panel(name: str) -> list[Verdict]:
        def prompt(seat: int) -> str:
            return _refutation(claims[name], angles[seat % len(angles)], proof or _PROOF)

        return ctx.successes(await convene(ctx, refuters, prompt, Verdict, f"{key}:{name}"))

    heard = dict(zip(claims, ctx.all(await ctx.parallel(claims, panel)), strict=True))
    results = [Verified(item, _status(heard[name]), heard[name], refuters - len(heard[name])) for name, item in named]
    caveat = _caveat([len(verdicts) for verdicts in heard.values()], refuters)
    await disclose(ctx, caveat)

    def those(status: str) -> list[T]:
        return [result.item for result in results if result.status == status]

    return Verification(those("survived"), those("refuted"), those("unverified"), results, caveat)


def _status(verdicts: list[Verdict]) -> Literal["survived", "refuted", "unverified"]:
    if not verdicts:
        return "unverified"
    return "survived" if 2 * sum(verdict.real for verdict in verdicts) > len(verdicts) else "refuted"


def _caveat(answers: list[int], refuters: int) -> str | None:
    asked = refuters * len(answers)
    if sum(answers) == asked:
        return None
    return (
        f"{asked - sum(answers)} of {asked} verifiers failed. Of {len(answers)} claim(s), {answers.count(0)} "
        f"went unverified, and {sum(0 < count < refuters for count in answers)} had only part of a panel."
    )


def _refutation(claim: str, doubt: str, proof: str) -> str:
    return f"""\
Another agent makes the claim below. Try to refute it. Such claims are often wrong: their authors misread code,
miss a guard in a caller, or describe a state that cannot arise.

<claim>
{claim}
</claim>

Read what it refers to yourself, and do not trust its quotations. Then look for what would make it false, above all
{doubt}. Stop as soon as you know.

Answer real=true only if {proof}. If things are not as quoted, the case cannot occur, or it is a matter of taste,
answer real=false.

{MATERIAL}"""

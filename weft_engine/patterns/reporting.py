"""Builds a workflow's closing report, which always begins with whatever went wrong."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Protocol

from weft_engine.authoring.ctx import Ctx
from weft_engine.util.markdown import block, inline


class Outcome(Protocol):
    """Any pattern's result: something with a `caveat` that says what was left incomplete."""

    @property
    def caveat(self) -> str | None: ...


def final_report(
    ctx: Ctx,
    title: str,
    sections: Mapping[str, str | Iterable[object]],
    *,
    outcomes: Iterable[Outcome] = (),
    cost: bool = False,
) -> str:
    """Build a Markdown report, with no agent: the `.caveat` of each result in `outcomes`, then the sections.

    With `cost`, a last line has the run's id and what it has spent.
    """
    parts = [f"# {plain(title)}"]
    if caveats := [outcome.caveat for outcome in outcomes if outcome.caveat]:
        parts += ["## Incomplete", _bullets(caveats)]
    for heading, body in sections.items():
        parts += [f"## {plain(heading)}", (plain(body) if isinstance(body, str) else _bullets(body)) or "None."]
    if cost:
        spent = ctx.budget.spent
        parts.append(f"Run {ctx.run.id} spent {spent.tokens:,} tokens and ${spent.usd:.4f}.")
    return "\n\n".join(parts) + "\n"


def _bullets(items: Iterable[object]) -> str:
    return "\n".join(f"- {plain(item)}" for item in items)


def plain(text: object) -> str:
    """Escape text for one line of Markdown, so that an agent's words cannot become a heading or a link."""
    return inline(text, limit=None)


def fenced(text: str, language: str = "text") -> str:
    """Put text in a Markdown code block that it cannot break out of."""
    return block(text, language)

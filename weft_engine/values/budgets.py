"""What agents spend, and the ceilings on it."""

from __future__ import annotations

import re
from dataclasses import dataclass

from weft_engine.errors import UsageError
from weft_engine.hints import Hint

_NUMBER = r"\d*\.?\d+"
_SCALE = {"k": 10**3, "thousand": 10**3, "m": 10**6, "million": 10**6, "b": 10**9, "billion": 10**9}
# Dollars take no thousands separator: to half of the world, "$5,500" is five and a half.
_USD = rf"(?:us\$|\$|usd) ?(?P<usd>{_NUMBER})(?: usd)?|(?P<dollars>{_NUMBER}) ?(?:usd|\$|dollars?)"
_TOKENS = (
    rf"(?P<scaled>{_NUMBER}) ?(?P<scale>{'|'.join(_SCALE)})(?: ?tokens)?"
    r"|(?P<whole>[1-9]\d{0,2}(?:[,_]\d{3})+|\d+) ?tokens?"
)
_AND = r"(?: ?[,;+] ?| and | )"
_ORDERS = (rf"(?:{_USD})(?:{_AND}(?:{_TOKENS}))?", rf"(?:{_TOKENS})(?:{_AND}(?:{_USD}))?")


def dollars(usd: float) -> str:
    """Format an amount as every report, terminal and page shows it: "$1.50", or "$0.0123" below ten cents."""
    return f"${usd:.4f}" if 0 < usd < 0.1 else f"${usd:,.2f}"


@dataclass(frozen=True, slots=True)
class Usage:
    """Tokens and dollars spent. `input` leaves out cached tokens; `tokens` counts every kind."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    usd: float = 0.0

    @property
    def tokens(self) -> int:
        return self.input + self.output + self.cache_read + self.cache_write

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.input + other.input,
            self.output + other.output,
            self.cache_read + other.cache_read,
            self.cache_write + other.cache_write,
            self.usd + other.usd,
        )


@dataclass(frozen=True, slots=True)
class Budget:
    """An amount of tokens and dollars. As a ceiling, `None` means no limit on that axis."""

    tokens: int | None = None
    usd: float | None = None

    @classmethod
    def parse(cls, text: object) -> Budget:
        """Parse text such as "500k", "$5" or "500k,$5". Raise `UsageError` if it cannot be read."""
        typed = " ".join(text.lower().split()) if isinstance(text, str) and len(text) < 80 else ""
        match = re.fullmatch(_ORDERS[0], typed, re.ASCII) or re.fullmatch(_ORDERS[1], typed, re.ASCII)
        if match is None:
            raise UsageError(f"The budget {text!r:.80} cannot be read.", Hint.WRITE_BUDGET)
        usd, tokens = match["usd"] or match["dollars"], None
        if match["scaled"]:
            tokens = round(float(match["scaled"]) * _SCALE[match["scale"]])
        elif match["whole"]:
            tokens = int(match["whole"].replace(",", ""))
        return cls(tokens, float(usd) if usd else None)

    def over(self, base: Budget) -> Budget:
        """Return this ceiling, taking from `base` each limit that it does not set."""
        return Budget(base.tokens if self.tokens is None else self.tokens, base.usd if self.usd is None else self.usd)

    def within(self, other: Budget) -> bool:
        """Return True if this allows no more tokens and no more dollars than `other`."""
        pairs = ((self.tokens, other.tokens), (self.usd, other.usd))
        return all(theirs is None or (mine is not None and mine <= theirs) for mine, theirs in pairs)

    def least(self, other: Budget) -> Budget:
        """Return the lower of the two limits, for tokens and for dollars."""
        tokens = [amount for amount in (self.tokens, other.tokens) if amount is not None]
        usd = [amount for amount in (self.usd, other.usd) if amount is not None]
        return Budget(min(tokens, default=None), min(usd, default=None))

    def times(self, fraction: float) -> Budget:
        """Scale both limits by `fraction`."""
        return Budget(self.tokens and round(self.tokens * fraction), self.usd and self.usd * fraction)

    def after(self, spent: Usage) -> Budget:
        """Return what is left of this ceiling after `spent`."""
        return Budget(
            None if self.tokens is None else max(0, self.tokens - spent.tokens),
            None if self.usd is None else max(0.0, round(self.usd - spent.usd, 9)),
        )

    def used_up_by(self, spent: Usage) -> bool:
        """Return True if `spent` leaves no tokens or no dollars."""
        return (self.tokens is not None and spent.tokens >= self.tokens) or (
            self.usd is not None and round(self.usd - spent.usd, 9) <= 0
        )

    def reached_by(self, spent: Usage) -> Budget:
        """Return only the limits that `spent` has used up."""
        left = self.after(spent)
        return Budget(self.tokens if left.tokens == 0 else None, self.usd if left.usd == 0 else None)

    def passed_by(self, spent: Usage) -> bool:
        """Return True if `spent` is over this ceiling, and not just at it."""
        return not Budget(spent.tokens, round(spent.usd - 1e-9, 9)).within(self)

    @property
    def empty(self) -> bool:
        """Whether the tokens or the dollars are used up."""
        return self.tokens == 0 or self.usd == 0

    @property
    def shown(self) -> str:
        """The budget as reports show it. `str()` differs because it may be part of a prompt, and so must not change."""
        tokens = [] if self.tokens is None else [f"{self.tokens:,} tokens"]
        return " and ".join(tokens + ([] if self.usd is None else [dollars(self.usd)])) or "no limit"

    def __str__(self) -> str:
        tokens = [] if self.tokens is None else [f"{self.tokens:,} tokens"]
        usd = [] if self.usd is None else [f"${self.usd:.4f}".rstrip("0").rstrip(".")]
        return " and ".join(tokens + usd) or "no limit"


@dataclass(frozen=True)
class PlanWindow:
    """How much of a subscription's allowance for one period is `used`, from 0 to 1, by all that share the login."""

    name: str
    used: float
    resets_at: float


@dataclass(frozen=True)
class PlanUsage:
    """Where a subscription stands. With `overage`, the vendor bills what goes beyond it instead of refusing that."""

    windows: tuple[PlanWindow, ...]
    overage: bool = False

    def reached(self, share: float, now: float) -> PlanWindow | None:
        """Return the window that resets last among those in which at least `share` is used, or `None`."""
        full = (window for window in self.windows if window.used >= share and window.resets_at > now)
        return max(full, key=lambda window: window.resets_at, default=None)


@dataclass(frozen=True)
class Allowance:
    """The budget asked for a child workflow. The lowest of the limits that are set applies.

    `fraction` is of what its parent had left when the child began.
    """

    fraction: float | None = None
    tokens: int | None = None
    usd: float | None = None


@dataclass(frozen=True)
class BudgetView:
    """What `ctx.budget` gives. An axis of `remaining` is `None` when it has no limit."""

    spent: Usage
    remaining: Budget


def cost(usage: Usage) -> str:
    """Tokens and dollars in words, as in "1,200 tokens, $0.04"."""
    return f"{usage.tokens:,} tokens, {dollars(usage.usd)}"

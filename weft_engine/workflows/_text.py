"""Counts, lists and paragraphs for the built-ins' prompts and summaries. Workflow code cannot import `util`."""

from collections.abc import Mapping

from weft_engine.patterns import plain

_MOST_LISTED = 20


def counted(number: int, noun: str) -> str:
    """A number with its noun, as in "1 finding" or "2 fixes"."""
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith("x") else "s")


def named(names: list[str], most: int = 5) -> str:
    """The first few names, and how many more there are."""
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def section(heading: str, reasons: Mapping[str, str]) -> str:
    """A Markdown list of names with their reasons, or "" if there are none."""
    rows = [f"- {plain(name)}: {plain(reason)}" for name, reason in reasons.items()]
    more = [f"- and {counted(len(rows) - _MOST_LISTED, 'other')}"] * (len(rows) > _MOST_LISTED)
    return "\n".join([f"### {heading}", "", *rows[:_MOST_LISTED], *more]) if rows else ""


def paragraphs(*parts: str) -> str:
    """Join those parts that are not empty."""
    return "\n\n".join(filter(None, parts))

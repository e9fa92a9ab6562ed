"""How every filter box finds things: each word that was typed, in any order and any case."""

from __future__ import annotations

import unicodedata


def folded(text: str) -> str:
    """Text that is copied from a row may end in the ellipsis with which the row was cut."""
    return unicodedata.normalize("NFKC", text.replace("…", " ")).casefold()


def finds(typed: str, *texts: str) -> bool:
    searched = folded(" ".join(texts))
    return all(word in searched for word in folded(typed).split())

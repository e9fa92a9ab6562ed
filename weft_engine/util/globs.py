"""The one language of path patterns, for `fs.glob`, `reads=`, `write=` and the agents' file tools.

`*`, `?`, `**` and `{a,b}` are as in a shell, and a folder's name stands for all that is in it. Brackets are a set
of characters in `*.[ch]` and `test_[0-9].py`, and part of a name in `app/[id]/**` and `[...slug].tsx`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from weft_engine.errors import UsageError, require_strings

ANY_DEPTH = "**"

# A word in brackets that fills a name up to its first dot or dash, as web frameworks write a route's parameter.
_BRACKETED = re.compile(r"(?<![^/])\[\[?((?:\.\.\.)?[\w=-]+)\]\]?(?![^/.-])")
_RANGES = re.compile(r"(\w-\w|[\d_-])+")
_MAGIC = re.compile(r"[*?[\\]")
_EXAMPLE = 'Write a path or glob from the top of the repository, such as "src/**".'


@dataclass(frozen=True)
class Segment:
    """The part of a pattern between two slashes. A `literal` one is a plain name."""

    text: str
    literal: bool

    def among(self, names: Collection[str], *, dots: bool) -> list[str]:
        """Return the `names` that match. If one equals the segment literally, brackets and all, return only that one.

        `dots` lets wildcards match a leading dot.
        """
        if self.text in names and (self.literal or "[" in self.text):
            return [self.text]
        return [] if self.literal else list(filter(_matcher(self.text, dots), names))


def alternatives(pattern: str) -> list[tuple[Segment, ...]]:
    """Expand the braces in `pattern`, and split each resulting pattern into segments."""
    spellings = [pattern]
    if "{" in pattern:
        import bracex

        try:
            spellings = bracex.expand(pattern, keep_escapes=True)
        except bracex.ExpansionLimitException:
            raise UsageError(f"The braces in {pattern!r:.80} stand for too many patterns.", "Use `*`.") from None
    return [_segments(spelling) for spelling in spellings]


def matching(patterns: Sequence[str], paths: Collection[str]) -> set[str]:
    """Return the `paths` that any of `patterns` matches. Nothing is looked up on disk."""
    split = {path: tuple(path.split("/")) for path in paths}
    names = {name for parts in split.values() for name in parts}
    # A scope often lists many plain names, so these are looked up and not tried one by one. Each may be a folder.
    plain, found = {tuple(pattern.split("/")) for pattern in patterns}, set[str]()
    for segments in (each for pattern in patterns for each in alternatives(pattern)):
        if all(part.literal for part in segments):
            plain.add(tuple(part.text for part in segments))
        else:
            allowed = [None if part.text == ANY_DEPTH else set(part.among(names, dots=True)) for part in segments]
            found.update(path for path, parts in split.items() if _fits(allowed, parts))
    return found | {path for path, parts in split.items() if any(parts[:n] in plain for n in range(len(parts) + 1))}


def from_gitignore(pattern: str) -> str:
    """Convert a `.gitignore` pattern to a glob. A name with no slash inside it matches at any depth."""
    name = pattern.rstrip("/")
    return name.lstrip("/") if "/" in name else f"**/{name}"


def as_pathspec(pattern: str, *, exists: bool) -> str:
    """Convert a pattern to a git pathspec, so that git does not read a name such as `[id]` as a character set.

    `exists` says that a path is spelled exactly like the pattern.
    """
    if pattern.startswith(":"):
        return pattern
    return f":(literal){pattern}" if exists or _is_plain(pattern) else _escape_names(pattern)


def _segments(pattern: str) -> tuple[Segment, ...]:
    segments: list[Segment] = []
    for text in pattern.split("/"):
        if text not in ("", ".") and not (text == ANY_DEPTH and segments and segments[-1].text == ANY_DEPTH):
            segments.append(Segment(text, _is_plain(text)))
    if segments and segments[-1].text == ANY_DEPTH:
        segments.append(Segment("*", literal=False))
    return tuple(segments)


def _is_set(inner: str) -> bool:
    """Guess whether the text in brackets is a character set, as in `[0-9]` or `[abc]`, or a word, as in `[slug]`.

    The letters of a word are seldom in alphabetical order.
    """
    return bool(_RANGES.fullmatch(inner)) or (inner.isalnum() and list(inner) == sorted(set(inner)))


def _is_plain(text: str) -> bool:
    return not _MAGIC.search(_BRACKETED.sub(lambda found: found[0] if _is_set(found[1]) else "", text))


def _escape_names(text: str) -> str:
    return _BRACKETED.sub(lambda found: found[0] if _is_set(found[1]) else found[0].replace("[", r"\["), text)


@lru_cache(maxsize=256)
def _matcher(segment: str, dots: bool) -> Callable[[str], bool]:
    from wcmatch import fnmatch

    flags = fnmatch.FORCEUNIX | (fnmatch.DOTMATCH if dots else 0)
    return fnmatch.compile([_escape_names(segment), re.sub(r"(?<!\\)\[", r"\\[", segment)], flags=flags).match


def _fits(allowed: Sequence[Collection[str] | None], parts: Sequence[str]) -> bool:
    """Return True if a path's `parts` match. `allowed` has the names that each segment accepts, or `None` for `**`."""
    reached = {0}
    for names in allowed:
        if not reached:
            break
        if names is None:
            reached = set(range(min(reached), len(parts) + 1))
        else:
            reached = {depth + 1 for depth in reached if depth < len(parts) and parts[depth] in names}
    return len(parts) in reached


def require_scope(name: str, patterns: object) -> list[str]:
    """Validate the patterns of a write scope, and return them normalized. `name` is the argument's name."""
    given = require_strings(name, patterns)
    if not given:
        raise UsageError(f"{name} is empty, so no edit would be in scope.", _EXAMPLE)
    return [_require_pattern(name, pattern) for pattern in given]


def out_of_scope(scope: Sequence[str], paths: Iterable[str]) -> list[str]:
    """Return the `paths` that `scope` does not allow.

    Pass `Patch.files`, which has deletions and both ends of renames.
    """
    listed = list(paths)
    allowed = matching(scope, listed)
    return [path for path in listed if path not in allowed]


def _require_pattern(name: str, pattern: str) -> str:
    parts = [part for part in pattern.split("/") if part not in ("", ".")]
    if "\\" in pattern:
        problem, hint = "has a backslash", 'Separate directories with "/".'
    elif pattern.startswith(("/", "~/")) or pattern[1:3] == ":/":
        problem, hint = "is absolute", _EXAMPLE
    elif ".." in parts:
        problem, hint = 'has ".." in it', _EXAMPLE
    elif pattern.startswith("!"):
        problem, hint = "is a negation", "List what may be written instead."
    else:
        return "/".join(parts) or "**"
    raise UsageError(f"{name} has {pattern!r}, which {problem}.", hint)

"""Write scopes: the paths that an agent's patch may touch."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from weft_engine.values.errors import UsageError, require_strings
from weft_engine.workspace.globs import matching

_EXAMPLE = 'Write a path or glob from the top of the repository, such as "src/**".'


def require_scope(name: str, patterns: object) -> list[str]:
    """`patterns` in their plainest spelling, if they are a scope."""
    given = require_strings(name, patterns)
    if not given:
        raise UsageError(f"{name} is empty, so no edit would be in scope.", _EXAMPLE)
    return [_require_pattern(name, pattern) for pattern in given]


def out_of_scope(scope: Sequence[str], paths: Iterable[str]) -> list[str]:
    """Give it `Patch.files`, which has deletions and both ends of renames."""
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

"""Handles files that already contain a secret's value, such as `image: postgres` when the password is `postgres`.

Only a secret that a change adds is refused. An existing one is masked in whatever Weft stores of the file.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from typing import NamedTuple

from weft_engine.util.secrets import REDACTED, Scrubber

_MASK = REDACTED.encode()
# The word and the punctuation that lead up to a value, such as `image: `. It is matched backwards.
_LEAD_IN = re.compile(rb"[^\w\n]*\w*")
_LONGEST_LEAD_IN = 80


class Mask(NamedTuple):
    """One masked secret: its `offset` in the masked bytes, its `name`, and its index in `Scrubber.spellings`."""

    offset: int
    name: str
    spelling: int


def masked(content: bytes, secrets: Scrubber) -> tuple[bytes, list[Mask]]:
    """Replace each secret in `content` with `<redacted>`. Return the result, and the masks that `unmasked` needs."""
    known = _spellings(secrets)
    result, masks, copied = bytearray(), [], 0
    for found in _occurrences(content, known):
        result += content[copied : found.start()]
        masks.append(Mask(len(result), *known[found[0]]))
        result += _MASK
        copied = found.end()
    return bytes(result) + content[copied:], masks


def unmasked(content: bytes, masks: Iterable[Mask], secrets: Scrubber) -> bytes:
    """Put the secrets' current values back into `content`. The caller must check that they are still the same."""
    parts, copied = [], 0
    spellings: dict[str, dict[int, bytes]] = {}
    for offset, name, spelling in masks:
        if name not in spellings:
            spellings[name] = dict(enumerate(secrets.spellings(name)))
        parts += [content[copied:offset], spellings[name].get(spelling, _MASK)]
        copied = offset + len(_MASK)
    return b"".join([*parts, content[copied:]])


def adds_secret(old: bytes, new: bytes, secrets: Scrubber) -> bool:
    """Return True if `new` has a secret in a place where `old` had none. A place is known by the word before it."""
    return secrets.found_in(new) and bool(_places(new, secrets) - _places(old, secrets))


def carried_over(old: bytes, edit: bytes, secrets: Scrubber) -> bytes | None:
    """Restore the secrets in an `edit` of the text `old`, which the editor was shown with its secrets masked.

    Only untouched lines are restored. Return `None` if the edit would add a secret, lose one, or write `<redacted>` in
    place of one.
    """
    if not secrets.found_in(old):
        return None if secrets.found_in(edit) else edit
    originals: defaultdict[bytes, deque[bytes]] = defaultdict(deque)
    for line in old.splitlines():
        if secrets.found_in(line) or _MASK in line:
            originals[masked(line, secrets)[0]].append(line)
    lines = []
    for line in edit.splitlines(keepends=True):
        text = line.rstrip(b"\r\n")
        lines.append(waiting.popleft() + line[len(text) :] if (waiting := originals.get(text)) else line)
    new = b"".join(lines)
    lost = {value for _, value in _places(old, secrets)} - {value for _, value in _places(new, secrets)}
    return None if lost or new.count(_MASK) > old.count(_MASK) or adds_secret(old, new, secrets) else new


def _spellings(secrets: Scrubber) -> dict[bytes, tuple[str, int]]:
    names = sorted(secrets.names)
    return {value: (name, number) for name in names for number, value in enumerate(secrets.spellings(name))}


def _occurrences(content: bytes, values: Iterable[bytes]) -> Iterable[re.Match[bytes]]:
    present = sorted(filter(content.__contains__, values), key=len, reverse=True)
    return re.finditer(b"|".join(map(re.escape, present)), content) if present else ()


def _places(content: bytes, secrets: Scrubber) -> Counter[tuple[bytes, bytes]]:
    places: Counter[tuple[bytes, bytes]] = Counter()
    for found in _occurrences(content, _spellings(secrets)):
        lead_in = _LEAD_IN.match(content[max(0, found.start() - _LONGEST_LEAD_IN) : found.start()][::-1])
        assert lead_in is not None
        places[b"".join(lead_in[0].split()), found[0]] += 1
    return places

"""The field that ends each journal line, by which a changed byte is told from what was written."""

from __future__ import annotations

from zlib import crc32

_OPENING = b',"crc":"'
_SIZE = len(_OPENING) + len(b'01234567"}\n')


def sealed(event: bytes) -> bytes:
    """The line for a JSON object."""
    body = event[:-1]
    return b'%b%b%08x"}\n' % (body, _OPENING, crc32(body))


def intact(line: bytes) -> bool:
    """A line that does not end in the field was put there by a person, such as one who mends a journal."""
    return not line.startswith(_OPENING, -_SIZE) or line[-11:-3] == b"%08x" % crc32(line[:-_SIZE])

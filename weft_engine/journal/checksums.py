"""The field that ends each journal line, by which a changed byte is told from what was written."""

from __future__ import annotations

from zlib import crc32

_ENDING = b',"crc":"%08x"}'
_SIZE = len(_ENDING % 0)


def sealed(event: bytes) -> bytes:
    """The line for a JSON object."""
    body = event[:-1]
    return b"%b%b\n" % (body, _ENDING % crc32(body))


def intact(text: bytes) -> bool:
    """Whether `text`, a line without its line end, has a checksum that fits."""
    return text[-_SIZE:] == _ENDING % crc32(text[:-_SIZE])

"""Mistakes in a call that a host may want to tell from the others."""

from __future__ import annotations

from weft_engine.values.errors import UsageError


class NotFoundError(UsageError):
    """A name or an id that means nothing here."""


class StaleError(UsageError):
    """What was to be replaced has changed since it was read."""

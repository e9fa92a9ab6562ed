"""Secrets: named in workflow code, read only for a live effect, and scrubbed from all that is stored."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NoReturn
from urllib.parse import quote, quote_plus

from weft_engine.errors import HaltError, UsageError
from weft_engine.util.json_data import Json, printable
from weft_engine.util.variables import environ

REDACTED = "<redacted>"

# Shorter values turn up in ordinary text, which scrubbing would then corrupt.
_SHORTEST = 6
# How Weft marks a cut: in a command's output, and at the end of a text.
_CUT = re.compile(r"(\n\[\.\.\. [\d,]+ bytes cut \.\.\.\]\n|…\Z)")
_MOST_CUTS = 8


@dataclass(frozen=True)
class Secret:
    """Stands for `prefix` and the value of the environment variable `name`. Workflow code never sees that value."""

    name: str
    prefix: str = ""

    def __str__(self) -> NoReturn:
        raise UsageError(
            f"The secret {self.name} cannot be put in text.",
            'Pass it whole, as a value of env= or headers=. For "Bearer ...", use ctx.secret(name, prefix="Bearer ").',
        )

    def __add__(self, other: object) -> NoReturn:
        self.__str__()

    __radd__ = __format__ = __add__


class Scrubber:
    """Finds secrets and replaces them with `<redacted>`, also in their URL-encoded, JSON and base64 forms."""

    def __init__(self, environment: Mapping[str, str] = environ) -> None:
        self._environment = environment
        self.names: set[str] = set()
        self._forms: set[str] = set()
        self._pattern: re.Pattern[str] | None = None
        self._needles: list[bytes] = []
        # The values given to `hide`, each with its forms as they are written in JSON.
        self._hidden: dict[str, set[bytes]] = {}

    def watch(self, names: Iterable[str]) -> None:
        """Treat the values of these environment variables as secrets from now on."""
        for name in set(names) - self.names:
            self.names.add(name)
            if forms := self._forms_of(name):
                self._add(forms)
                self._needles = list({*self._needles, *self.spellings(name)})

    def hide(self, values: Iterable[str]) -> None:
        """Scrub these values too. They are in no variable, so unlike a watched secret they can never be put back."""
        added = []
        for value in set(values).difference(self._hidden):
            forms = [form for form in _forms(printable(value)) if len(form) >= _SHORTEST <= len(value)]
            self._hidden[value] = {json.dumps(form, ensure_ascii=False)[1:-1].encode() for form in forms}
            added += forms
        if added:
            self._add(added)

    def _add(self, forms: list[str]) -> None:
        self._forms.update(forms)
        self._pattern = re.compile("|".join(map(re.escape, sorted(self._forms, key=len, reverse=True))))

    def spellings(self, name: str) -> list[bytes]:
        """Return every form of a secret that `found_in` looks for.

        Stored patches refer to them by index, so only append.
        """
        escaped = ((form, json.dumps(form, ensure_ascii=False)[1:-1]) for form in self._forms_of(name))
        return [form.encode() for pair in escaped for form in pair]

    def _forms_of(self, name: str) -> list[str]:
        value = printable(self._environment.get(name, "")).strip()
        return [form for form in _forms(value) if len(form) >= _SHORTEST] if len(value) >= _SHORTEST else []

    def found_in(self, content: bytes) -> bool:
        """Return True if a watched secret is in `content`, either as raw bytes or inside a JSON string."""
        return any(map(content.__contains__, self._needles))

    def would_scrub(self, serialized: bytes) -> bool:
        """Return True if this JSON text has a watched secret, or a value that was given to `hide`."""
        return self.found_in(serialized) or any(form in serialized for forms in self._hidden.values() for form in forms)

    def scrub(self, value: Json) -> Json:
        """Return a JSON value with every secret in it replaced by `<redacted>`."""
        if self._pattern is None:
            return value
        if isinstance(value, str):
            return self._without_remnants(self._pattern.sub(REDACTED, value))
        if isinstance(value, dict):
            return {self.scrub(key): self.scrub(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.scrub(item) for item in value]
        return REDACTED if type(value) is int and self._pattern.search(str(value)) else value

    def _without_remnants(self, text: str) -> str:
        """Redact the pieces of a secret that remain where the text was cut short in the middle of it."""
        if len(parts := _CUT.split(text, maxsplit=_MOST_CUTS)) == 1:
            return text
        splits = [(form, at) for form in self._forms for at in range(len(form))]
        for index in range(1, len(parts), 2):
            before, after = parts[index - 1], parts[index + 1]
            head = max((at for form, at in splits if before.endswith(form[:at])), default=0)
            tail = max((len(form) - at for form, at in splits if after.startswith(form[at:])), default=0)
            parts[index - 1] = before[:-head] + REDACTED if head >= _SHORTEST else before
            parts[index + 1] = REDACTED + after[tail:] if tail >= _SHORTEST else after
        return "".join(parts)

    def revealed(self, values: Mapping[str, str | Secret]) -> dict[str, str]:
        """Return `values` with each `Secret` replaced by its real value."""
        return {key: self.reveal(value) if isinstance(value, Secret) else value for key, value in values.items()}

    def reveal(self, secret: Secret) -> str:
        """Return a secret's prefix and value. Raise `HaltError` if it is unset, or too short to scrub."""
        value = self._environment.get(secret.name, "")
        if not value:
            raise HaltError(f"The secret {secret.name} is not set.", "Resume the run from a session that has it.")
        if len(value.strip()) < _SHORTEST:
            raise HaltError(
                f"The secret {secret.name} has under {_SHORTEST} characters, too few to keep out of the record.",
                "If it is no secret, read it with ctx.env.get.",
            )
        return secret.prefix + value


def _forms(value: str) -> Iterable[str]:
    yield from (value, quote(value, safe=""), quote(value), quote_plus(value), json.dumps(value)[1:-1])
    if "\n" in value:  # a key file is often echoed line by line
        yield from (line.strip() for line in value.splitlines() if len(line) > 20)
    # Within longer base64, such as Basic authentication, it may start at any of three offsets.
    raw = value.encode()
    yield base64.b64encode(raw).decode()
    for skipped in range(3):
        whole_groups = raw[skipped : skipped + (len(raw) - skipped) // 3 * 3]
        yield base64.b64encode(whole_groups).decode()

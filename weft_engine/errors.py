"""Weft's error classes, divided by who has to act, and helpers that validate arguments."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Literal, Self, TypedDict


class FieldProblem(TypedDict):
    """What is wrong with the field at `path`, such as ["input", "paths", 0]. With no `message`, the error says it."""

    path: list[str | int]
    message: str | None


class WeftError(Exception):
    """Base of Weft's errors. `message` says what is wrong, `hint` what to do about it."""

    # These have defaults because workflow code may raise a subclass whose `__init__` does not call this one.
    message = ""
    hint: str | None = None
    step: str | None = None
    where: str | None = None
    problems: Sequence[FieldProblem] = ()
    # For a hint with placeholders such as `{token}`: its unfilled text, and the values that were filled in.
    hint_template: str | None = None
    hint_values: Mapping[str, str] = {}

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = str(message)
        self.hint = None if hint is None else str(hint)

    def __str__(self) -> str:
        return f"{self.message} {self.hint}" if self.hint else self.message

    def about(self, problems: Sequence[FieldProblem]) -> Self:
        """Name the fields that are at fault, so that a form can mark them."""
        self.problems = problems
        return self

    def naming(self, values: Mapping[str, str]) -> Self:
        """Fill in the hint's placeholders, such as `{token}`. The values are kept for a host that rewords the hint."""
        if values and self.hint:
            self.hint_template, self.hint_values, self.hint = self.hint, values, self.hint.format_map(values)
        return self


class UsageError(WeftError):
    """A mistake in a call or in workflow code. A fan-out never settles it as a failed lane."""


class InvalidValueError(UsageError):
    """A value does not fit its schema, or JSON cannot carry it."""


class NotFoundError(UsageError):
    """There is no run, step, task or workflow with the given name or id."""


class StaleError(UsageError):
    """What was to be replaced has changed since it was read."""


class StepError(WeftError):
    """A step failed. The failure is journaled and replays; a workflow may catch it.

    `step` names it, `message` says why, and `code` is one of:
    failed, timeout, invalid_output, max_turns, denied, conflict, budget, skipped.
    """

    code = "failed"
    record: int | None = None

    def __init__(self, message: str, hint: str | None = None, *, code: str = "failed") -> None:
        super().__init__(message, hint)
        self.code = code


class HaltError(WeftError):
    """The run cannot go on until something outside it changes, such as a login or a budget.

    Workflow code never sees it, so it cannot turn into a tolerated failure.
    """


class UsageLimitError(HaltError):
    """A vendor's usage or rate limit is reached. `resets_at` is in seconds since the epoch, if it is known."""

    def __init__(self, message: str, hint: str | None = None, *, resets_at: float | None = None) -> None:
        super().__init__(message, hint)
        self.resets_at = resets_at


class TransientError(HaltError):
    """A vendor is overloaded or out of reach, or its program was stopped. The step backs off and goes on.

    `retry_at` is when the vendor asked to be tried again, in seconds since the epoch.
    """

    def __init__(
        self,
        message: str,
        hint: str | None = None,
        *,
        cause: Literal["overloaded", "unreachable", "stopped"] = "overloaded",
        retry_at: float | None = None,
    ) -> None:
        super().__init__(message, hint)
        self.cause = cause
        self.retry_at = retry_at


class JournalError(WeftError):
    """A run's stored record cannot be read or written."""


@contextmanager
def in_field(name: str) -> Iterator[None]:
    """Attribute a `UsageError` from the block to the argument `name`, unless it already names a field."""
    try:
        yield
    except UsageError as error:
        error.about(error.problems or [{"path": [name], "message": None}])
        raise


def suggest(name: str, known: Iterable[str]) -> str:
    """Return ` Did you mean "x"?` for the known name that is closest to `name`, or "" if none is close."""
    from difflib import get_close_matches

    by_lower = {candidate.lower(): candidate for candidate in known}
    near = get_close_matches(name.lower(), by_lower, n=1)
    return f' Did you mean "{by_lower[near[0]]}"?' if near else ""


def reject_unknown(what: str, given: Iterable[str], known: Iterable[str], hint: str | None = None) -> None:
    """Raise for the first of `given` that is not `known`."""
    for name in given:
        if name not in (known := list(known)):
            raise UsageError(
                f'Unknown {what} "{name}".{suggest(str(name), known)}',
                hint or f"Known: {', '.join(known) or 'none'}.",
            )


def require_count(name: str, value: object, least: int) -> int:
    """Return `value` if it is a whole number of at least `least`. Otherwise raise `UsageError`."""
    if not isinstance(value, int) or isinstance(value, bool) or value < least:
        raise UsageError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return value


def require_text(name: str, value: object) -> str:
    """Return `value` if it is a string that is not blank. Otherwise raise `UsageError`."""
    if not isinstance(value, str) or not value.strip():
        raise UsageError(f"{name} must be a non-empty string, not {value!r:.80}.")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise InvalidValueError(f"{name} is text with a lone surrogate, which JSON cannot carry.") from None
    return value


def require_strings(name: str, value: object) -> list[str]:
    """Return one non-empty string, or a list or tuple of them, as a list. Raise `UsageError` for anything else."""
    items = value if isinstance(value, list | tuple) else [value]
    return [require_text(f"Each of {name}", item) for item in items]

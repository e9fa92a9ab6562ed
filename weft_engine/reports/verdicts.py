"""Finding the steps that finished with a bad result, such as a failed check, an exit code or a denied gate.

The journal records them as "done", but a reader must not be shown them as successes.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, fields
from weakref import WeakKeyDictionary

from weft_engine.journal import outcomes
from weft_engine.journal.outcomes import CheckRun
from weft_engine.journal.reader import Reader
from weft_engine.journal.records import Record
from weft_engine.journal.state import RunState
from weft_engine.values.results import Response

# The statuses that count as failures, in a filter or a progress bar.
FAILURES = ("failed", "denied")

_RESPONSE = {field.name for field in fields(Response)}


@dataclass(frozen=True)
class Verdict:
    """How to show a step that finished with a bad result, such as a failed check: a status and the reason."""

    status: str
    reason: str


# By the position at which the step ended. A live run is counted at each change, and a result may be a large blob.
_JUDGED: WeakKeyDictionary[RunState, dict[int, Verdict | None]] = WeakKeyDictionary()


def verdict_of(reader: Reader, record: Record) -> Verdict | None:
    """Return the status and reason to show for a step that finished with a bad result, and otherwise `None`."""
    judge = _JUDGES.get(record.kind)
    if not judge or record.status != "done":
        return None
    judged = _JUDGED.setdefault(reader.state, {})
    if record.position not in judged or judge is _check:  # a check can run again after its step has ended
        judged[record.position] = judge(reader, record)
    return judged[record.position]


def failed_on(state: RunState, patches: Collection[str]) -> list[CheckRun]:
    """The checks whose last run on any of these patches failed. `patches` are patch ids.

    A failure does not count if its share of them passes without its other patches, or has since passed with more.
    """
    if not patches:
        return []
    shown = set(patches)
    latest = {(run.subject, run.on): run for run in outcomes.check_runs(state) if not shown.isdisjoint(run.on)}
    passes = [run for run in latest.values() if run.passed]

    def cleared(failed: CheckRun) -> bool:
        own = shown.intersection(failed.on)
        covering = [run for run in passes if run.subject == failed.subject and own.issubset(run.on)]
        return any(run.position > failed.position or own == set(run.on) for run in covering)

    return [run for run in latest.values() if not run.passed and not cleared(run)]


def _check(reader: Reader, record: Record) -> Verdict | None:
    last = record.check.latest
    return None if not last or last["status"] == "pass" else Verdict("failed", last["summary"] or "The check failed.")


def _command(reader: Reader, record: Record) -> Verdict | None:
    """Return a "failed" verdict if a command's exit code is not 0, and otherwise `None`.

    A call that named its `ok_codes` or had a schema has judged the code itself, and gets `None`.
    """
    if reader.load(record.content)["ok_codes"] is not None:
        return None
    result = reader.load(record.value)
    code = result.get("exit_code") if isinstance(result, dict) else None
    return Verdict("failed", f"Exit code {code}") if code else None


def _fetch(reader: Reader, record: Record) -> Verdict | None:
    result = reader.load(record.value)
    refused = isinstance(result, dict) and result.keys() == _RESPONSE and str(result["status"])[0] in "45"
    return Verdict("failed", f"Status {result['status']}") if refused else None


def _approval(reader: Reader, record: Record) -> Verdict | None:
    decision = reader.load(record.value)
    return None if decision["approved"] else Verdict("denied", decision["note"] or "It was not approved.")


def _landing(reader: Reader, record: Record) -> Verdict | None:
    outcome = reader.load(record.value)["outcome"]
    reasons = {
        "skipped": "The patch was not landed by this step.",
        "quarantined": "The patch went out of its scope, and was not landed.",
        "resolve": "The patch conflicted, and went to an agent.",
    }
    return Verdict("skipped", reasons[outcome]) if outcome in reasons else None


_JUDGES: dict[str, Callable[[Reader, Record], Verdict | None]] = {
    "check": _check,
    "exec": _command,
    "bash": _command,
    "fetch": _fetch,
    "gate": _approval,
    "approve": _approval,
    "integrate": _landing,
}

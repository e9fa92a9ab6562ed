"""The memo of a step that runs on workers: the job that it has sent, and the work that has come back.

It is what lets a resume attach to a job instead of paying for another. `memos.py` explains memos.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypedDict

from weft_engine.journal.memos import SavedFields


class SentJob(TypedDict):
    """A job for the workers called `worker`. It is journaled before it is sent.

    `id` is its name in Temporal, and `folder` its place in the store. `subject` is a hash of what it runs, and `tree`
    is what it runs on. `sent_at` is a journal position, and `spent_before` is the step's usage then.
    """

    id: str
    worker: str
    folder: str
    subject: str
    tree: str
    sent_at: int
    spent_before: dict[str, Any]


class RemoteWork(TypedDict):
    """What workers have saved of an agent's work: its `tree`, a tree for each other place, and paths not kept."""

    tree: str
    side: dict[str, str]
    unkept: list[str]


class RemoteMemo(SavedFields):
    """The fields of a step that runs on workers."""

    # The entry of `workers` that it uses. A command loses this with its worker, and its outcome is then unknown.
    worker: str = ""
    # Its latest job, and how many batches of that job's log the transcript has.
    job: SentJob | None = None
    job_read: int = 0
    reached: RemoteWork | None = None
    # For the report: each worker that has had it, whether one was lost with its agent, and what jobs are waiting for.
    ran_on: Sequence[str] = ()
    unreported: bool = False
    stalled: str = ""

"""What one review leaves for the next, kept as tasks: a task for each finding, and one for each branch.

Until a review has finished, each finder's report is kept in tasks too, so that an edit meanwhile does not waste it.

A finding is dismissed by cancelling its task, which holds on every branch. The tasks are those of the id "weft.review",
since a user's own workflow may well have the id "review".
"""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from weft_engine import Ctx, StepError, Task, Tasks, workflow

from ._findings import Candidate, Confirmed, fingerprint

# A task's own data may take 16 KiB, which these keep to.
_ROOM = 16_000
MOST_FILES = 1000
MOST_FINDINGS = 150
_PAGE = 500
# In ASCII characters, each of which may need a backslash.
_PIECE = _ROOM // 2


class KeptFinding(BaseModel):
    finding: Confirmed


class KeptReview(BaseModel):
    """`seen` has the digests of the files that were reviewed.

    `open` has each finding's id, with a hash of what its verdict rests on, or "" if it has to be checked again.
    """

    seen: list[str]
    open: dict[str, str]


class KeptReport(BaseModel):
    """What one finder has `found` with its `lens`, in the files that have the digests in `read`."""

    lens: str
    read: list[str]
    found: list[Candidate]


class ReportPiece(BaseModel):
    """A piece of the JSON of a `KeptReport`, which may be too long for one task. `report` is a hash of the whole."""

    report: str
    start: int
    text: str


TASKS = Tasks(extensions=KeptFinding | KeptReview | ReportPiece, agent_access=False)


@dataclass(frozen=True)
class Memory:
    """The last review under `name`, the findings that it left open, and all that the user has dismissed."""

    name: str
    last: KeptReview
    findings: list[Confirmed]
    dismissed: list[Confirmed]


@dataclass(frozen=True)
class Reports:
    """The finders' reports of the reviews under one name that have not finished, and the tasks that hold them."""

    ctx: Ctx
    tag: str
    version: str
    kept: list[KeptReport]
    task_ids: set[str]

    @classmethod
    async def recall(cls, ctx: Ctx, name: str, version: str) -> "Reports":
        """Read the reports that are kept under `name`. `version` is as for `recall`."""
        tag = f"unfinished:{fingerprint(name)}"
        tasks = await _all_tasks(ctx, f"recall:{version}:reports", tags=[tag])
        texts: dict[str, str] = {}
        for piece in sorted((task.extensions for task in tasks), key=lambda piece: piece.start):
            texts[piece.report] = texts.get(piece.report, "") + piece.text
        whole = [text for report, text in texts.items() if fingerprint(text) == report]  # a crash can leave half of one
        return cls(ctx, tag, version, list(map(KeptReport.model_validate_json, whole)), {task.id for task in tasks})

    async def keep(self, report: KeptReport) -> None:
        """Keep a report, in as many tasks as it needs."""
        text = json.dumps(report.model_dump())
        fields: dict[str, Any] = {"title": "A report of an unfinished review", "status": "done", "tags": [self.tag]}
        for start in range(0, len(text), _PIECE):
            piece = ReportPiece(report=fingerprint(text), start=start, text=text[start : start + _PIECE])
            key = f"{self.tag}:{piece.report}:{start}"
            made = await self.ctx.tasks.upsert(key, **fields, extensions=piece, key=f"{key}:{self.version}")
            self.task_ids.add(made.id)

    async def forget(self) -> None:
        """Delete them all, once a review has finished."""
        for name in sorted(self.task_ids):
            with suppress(StepError):  # another review has just done so
                await self.ctx.tasks.delete(name, key=f"forget:{self.version}:{name}")


async def recall(ctx: Ctx, name: str, version: str) -> Memory:
    """Read what earlier reviews under `name` have left.

    `version` stands for the change as it is now. It is in the keys, so that a resume after an edit reads again, and
    builds on what this very run has reviewed.
    """
    page = await ctx.tasks.observe(dedupe_keys=[_key(name)], key=f"recall:{version}")
    last = next((task.extensions for task in page.tasks if task.extensions), KeptReview(seen=[], open={}))
    kept = await tasks_of(ctx, list(last.open), f"recall:{version}:open")
    if len(_findings(list(kept.values()))) < len(last.open):  # someone has deleted a task, so find it anew
        last.seen = []
    dismissed = await _all_tasks(ctx, f"recall:{version}:dismissed", statuses=["cancelled"], tags=["finding"])
    return Memory(name, last, _findings([t for t in kept.values() if t.status != "cancelled"]), _findings(dismissed))


async def tasks_of(ctx: Ctx, ids: list[str], key: str) -> dict[str, Task]:
    """The tasks of those findings that have one, by the finding's id."""
    found: dict[str, Task] = {}
    for start in range(0, len(ids), _PAGE):
        wanted = ids[start : start + _PAGE]
        page = await ctx.tasks.observe(dedupe_keys=wanted, tags=["finding"], limit=_PAGE, key=f"{key}:{start}")
        found |= {task.dedupe_key: task for task in page.tasks}
    return found


@workflow(id="weft.review", tasks=TASKS)
async def dismissed_among(ctx: Ctx, ids: list[str]) -> list[str]:
    """Those of the findings that the user has dismissed. It is a workflow, so that others can read review's tasks."""
    return [name for name, task in (await tasks_of(ctx, ids, "findings")).items() if task.status == "cancelled"]


async def remember(
    ctx: Ctx, memory: Memory, review: KeptReview, findings: list[Candidate], resolved: list[str], version: str
) -> None:
    """Keep a task for each of `findings`, close those that are `resolved`, and keep `review` for the next time."""
    # Read again, since the user may have dismissed one meanwhile.
    tasks = await tasks_of(ctx, [*(finding.id for finding in findings), *resolved], f"remember:{version}")
    for finding in findings:
        await ctx.tasks.upsert(
            finding.id,
            title=f"{finding.where[-200:]}: {finding.headline}",
            description=f"{finding.claim}\n\n{finding.fix}".strip()[:2000],
            priority=finding.severity,
            tags=["finding"],
            related_files=[path[-1000:] for path in finding.files[:20] if path.strip()],
            extensions=_fitted(finding),
        )
        if (task := tasks.get(finding.id)) and task.status == "done":
            await ctx.tasks.update(task.id, status="todo", note="A review has found it again.")
    for task in (tasks[name] for name in resolved if name in tasks and tasks[name].status != "cancelled"):
        await ctx.tasks.update(task.id, status="done", note="A review has found that it no longer holds.")
    # With too many findings to list, no file counts as seen, or the next review would leave some of them out.
    seen = review.seen[:MOST_FILES] if len(review.open) <= MOST_FINDINGS else []
    await ctx.tasks.upsert(
        _key(memory.name),
        title=f"Reviewed: {memory.name[:200]}",
        description="Which files the last review saw, so that the next pays only for what has changed.",
        status="done",
        extensions=KeptReview(seen=seen, open=dict(list(review.open.items())[:MOST_FINDINGS])),
    )


async def _all_tasks(ctx: Ctx, key: str, **selector: Any) -> list[Task]:
    tasks: list[Task] = []
    cursor = None
    while True:
        page = await ctx.tasks.observe(**selector, limit=_PAGE, cursor=cursor, key=f"{key}:{len(tasks)}")
        tasks += page.tasks
        if not (cursor := page.next_cursor):
            return tasks


def _key(name: str) -> str:
    return f"reviewed:{fingerprint(name)}"


def _findings(tasks: list[Task]) -> list[Confirmed]:
    return [task.extensions.finding for task in tasks if isinstance(task.extensions, KeptFinding)]


def _fitted(finding: Candidate) -> KeptFinding:
    """A finding as its task keeps it. If it is too long, its texts are cut, and at last its proof is left out."""
    whole: dict[str, Any] = {"verification": ""} | finding.model_dump()
    cut = {name: whole[name][:400] for name in ("file", "title", "claim", "evidence", "fix", "verification")}
    short: dict[str, Any] = whole | cut | {"code": "", "replacement": None, "also": []}
    unproved = short | {"proof": None, "status": "argued", "not_proved": None, "tried": None}
    versions = [KeptFinding(finding=Confirmed(**fields)) for fields in (whole, short, unproved)]
    return next((kept for kept in versions if len(kept.model_dump_json().encode()) <= _ROOM), versions[-1])

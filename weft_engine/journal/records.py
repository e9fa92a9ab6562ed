"""The steps, requests and signals that a `RunState` holds, as built from the journal's events."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Generic, Literal, TypeVar

from weft_engine.journal import memos
from weft_engine.journal.events import Answerer, StepAttempted, StepFailure, StepSaid, StepSteered
from weft_engine.journal.remote import RemoteMemo
from weft_engine.util.json_data import Json
from weft_engine.values.budgets import Usage

M = TypeVar("M", bound=memos.SavedFields)

NO_USAGE = Usage()

StepStatus = Literal["running", "done", "failed", "stopped"]


@dataclass(frozen=True)
class Blob:
    """Stands for a value too large for a journal line. `Reader.load` fetches it."""

    ref: str


@dataclass(slots=True, eq=False)
class Request:
    """A question that a step has asked, with its answer once there is one. `shown` is what the answerer sees."""

    id: str
    step: int
    kind: str
    question: str
    answer_by: str
    shown: Json
    deadline: float | None
    confirm: str | None
    opened_at: float
    escalated: bool = False
    answered_by: Answerer | None = None
    answered_at: float | None = None
    via: str | None = None
    answer: Json = None


class _MemoAs(Generic[M]):
    """A property of `Record` that reads its memo as that of one kind of step."""

    def __init__(self, kind: type[M]) -> None:
        self._kind = kind

    def __get__(self, record: Record, owner: object = None) -> M:
        return _view(self._kind, record.memo)


def _view(kind: type[M], memo: memos.Memo) -> M:
    """Return an object of class `kind` that shares its fields with `memo`, and so follows its changes."""
    view = object.__new__(kind)
    view.__dict__ = memo.__dict__
    return view


@dataclass(slots=True, eq=False)
class Record:
    """What the journal holds of one step or mark. Its id is the position of the event that began it.

    `position` is that of the event that ended it, or 0. `scope`, `lane` and `occurrence` say where in the code of
    `source` it was last asked for. Read `content` and `value` through `Reader.load`.
    """

    id: int
    kind: str
    identity: str
    key: str | None
    label: str | None
    phase: str | None
    where: str | None
    scope: str
    lane: str
    occurrence: int
    source: str
    content: Json
    started_at: float
    status: StepStatus = "running"
    position: int = 0
    ended_at: float | None = None
    value: Json = None
    error: StepFailure | None = None
    usage: Usage = NO_USAGE
    usage_by_model: dict[str, Usage] = field(default_factory=dict)
    # What the step saved about itself. The fields of its own kind are read as `record.agent`, and so on.
    memo: memos.Memo = field(default_factory=memos.Memo)
    # Outputs that were turned down, and attempts that failed.
    attempts: tuple[StepAttempted, ...] = ()
    # What people have told it to do, or have told its agent.
    controls: tuple[StepSteered, ...] = ()
    # The positions of the last retry that it has begun, and of the last message that has reached its agent.
    restarted: int = 0
    heard: int = 0
    # While its agent runs: the last thing that it said or did, and when anything was last heard of it.
    latest: StepSaid | StepAttempted | None = None
    active_at: float = 0.0
    request: Request | None = None
    # Why someone must confirm before it runs: one of the reasons in `replay/uncertain.py`.
    doubt: str | None = None
    # The latest tree mark that the workflow knew of when it asked for the step.
    seen: str | None = None
    # The engine asked for it, and not the workflow.
    internal: bool = False
    # Why a resume asked for it to run again.
    retired: str | None = None
    replaced: bool = False
    # The code that ran last did not ask for it.
    unused: bool = False
    # Like the properties below, but made once, since it is read a dozen times for every step.
    agent: memos.AgentMemo = field(init=False)

    remote = _MemoAs(RemoteMemo)
    landing = _MemoAs(memos.LandingMemo)
    check = _MemoAs(memos.CheckMemo)
    command = _MemoAs(memos.CommandMemo)
    git_write = _MemoAs(memos.GitWriteMemo)
    github = _MemoAs(memos.GitHubMemo)
    file_write = _MemoAs(memos.FileWriteMemo)
    request_memo = _MemoAs(memos.RequestMemo)
    view = _MemoAs(memos.ViewMemo)
    discard = _MemoAs(memos.DiscardMemo)
    reconcile = _MemoAs(memos.ReconcileMemo)
    conflict = _MemoAs(memos.ConflictMemo)
    overage = _MemoAs(memos.OverageMemo)
    budget = _MemoAs(memos.BudgetMemo)

    def __post_init__(self) -> None:
        self.agent = _view(memos.AgentMemo, self.memo)

    def leave_work_with_original(self) -> None:
        """In a fork, forget this unfinished step's conversation, result and job, which stay with the original run."""
        left = memos.AgentMemo(session=None), memos.Memo(result=None), RemoteMemo(worker="", job=None, reached=None)
        vars(self.memo).update(memos.as_json(*left))
        if self.agent.tree:  # a request to the calling assistant names the original's worktree
            self.request = None

    @property
    def current(self) -> bool:
        """Whether the latest version of the code uses this record: it is neither replaced nor unused."""
        return not (self.replaced or self.unused)

    @property
    def unheard(self) -> list[StepSteered]:
        """The messages that have not reached its agent."""
        return [control for control in self.controls if control["text"] and control["n"] > self.heard]

    @property
    def order(self) -> str | None:
        """The "skip" or "retry" that it has been told and has not yet carried out, if there is one."""
        orders = (control["action"] for control in reversed(self.controls) if control["n"] > self.restarted)
        return next((action for action in orders if action != "say"), None)


@dataclass(slots=True)
class Signal:
    """A signal that arrived before the workflow waited for it."""

    position: int
    name: str
    payload: Json
    by: Answerer
    via: str

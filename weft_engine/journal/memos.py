"""What a step saves about itself besides its result: its *memo*.

A step that is continued after a crash finds its memo again, and reports are made from it. In the journal a memo is one
flat JSON object, to which `step.noted` and `step.ended` events add fields. In code, each kind of step has a class that
names its fields, so that mypy sees a typo:

    live.save_now(AgentMemo(retried=1))  # writes {"retried": 1}, and leaves the other fields as they are
    record.agent.retried  # 1, or the default below if it was never saved

The field names are part of journal format 1, and `docs/storage.md` lists them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, TypedDict, dataclass_transform

from weft_engine.util.json_data import Json
from weft_engine.values.reviews import Version

_NOTHING: Mapping[str, Any] = MappingProxyType({})


@dataclass_transform(kw_only_default=True, frozen_default=True)
class SavedFields:
    """The base of the memo classes. An instance stores only the fields given to it; others read as their defaults."""

    def __init__(self, **fields: Json) -> None:
        self.__dict__ = fields


def as_json(*memos: SavedFields) -> dict[str, Json]:
    """Merge the fields that were given to `memos` into the JSON object that an event stores."""
    return {name: value for memo in memos for name, value in vars(memo).items()}


class ConflictQuestion(TypedDict):
    """A `conflict` request, saved so that a wake asks the same question. `actions` describes each choice."""

    text: str
    detail: str
    actions: dict[str, str]
    person_only: bool


class Memo(SavedFields):
    """The fields that a step of any kind may have."""

    # Tree marks ("<tree> <commit>"): before and after a step that may change files, and as a check left them.
    before: str = ""
    after: str = ""
    found: str | None = None
    # What the run assumes from now on: its branch, commit, staged changes or stash.
    expects: Mapping[str, str] = _NOTHING
    # The files that had been edited from outside before the run first changed any.
    edited_first: Sequence[str] | None = None
    # The globs of `reads=`, and the fingerprint of each file that they matched.
    reads: Sequence[str] = ()
    files: Mapping[str, str] = _NOTHING
    # The new fingerprints of the files that it changed among those that any `reads=` matches.
    touched: Mapping[str, str | None] = _NOTHING
    # The journal position at which its result was found to be stale, or 0.
    stale: int = 0
    # A result that was obtained before the step could end. It is a list of one, since it may itself be `None`.
    result: Sequence[Json] | None = None
    # Who confirmed that an interrupted attempt took effect.
    assumed: str | None = None
    # An exit code or an HTTP status, in words, for the report's list of effects.
    outcome: str = ""
    # Its open `conflict` request, and how many starts and resumes the run had had by then.
    asked: ConflictQuestion | None = None
    asked_in: int = 0
    # Someone chose to have an undo go ahead, although another branch is checked out or a merge is half finished.
    any_checkout: bool = False
    # The name under which the task store remembers having applied its change.
    task_token: str = ""
    # For the report: a sentence, the branch that was checked out under it, and files that its worktree lacked.
    caveat: str = ""
    switched_to: str = ""
    left_out: Sequence[str] = ()


class Lease(TypedDict):
    """The worktree that an agent holds. `number` counts the step's worktrees, and `noted_at` is a journal position."""

    path: str
    owner: str
    number: int
    noted_at: int
    scope: list[str] | None
    secrets: list[str]


class SavedWorktree(TypedDict):
    """The latest save of an agent's worktree, made by the run `run`.

    `ref` names the patch, or is `None` if there were no edits. `final` says that the agent had finished.
    """

    ref: str | None
    final: bool
    run: str


class ExtraWork(TypedDict):
    """Work that an agent did and that its patch does not include.

    `place` says where the agent left it. `None` stands for the ignored and large files. `ref` is a patch that shows the
    work, and `folder` holds the files themselves.
    """

    lease: int
    place: str | None
    files: list[str]
    ref: str | None
    folder: str | None


class PatchSummary(TypedDict):
    """The patch that a writing agent made, without its diff. `ref` names the blob that holds the diff."""

    key: str
    ref: str
    files: list[str]
    stats: dict[str, int]
    quarantined: bool
    out_of_scope: list[str]


class StoredPlan(TypedDict):
    """The allowances of a subscription, and whether its vendor bills what goes beyond them."""

    windows: list[dict[str, Json]]
    overage: bool


class AgentMemo(SavedFields):
    """The memo of an `agent` step."""

    provider: str = ""
    # The vendor's conversation, which an interrupted agent goes on with.
    session: str | None = None
    # The id of the step whose conversation it goes on from, and why that had to be rebuilt from the journal.
    after_step: int = 0
    rebuilt: str = ""
    # The MCP servers through which its latest attempt may have changed something, and the request that let it begin.
    may_have_acted: Sequence[str] = ()
    settled_by: str | None = None
    # How often it has been tried again, has met a usage limit, and has parked in a row for an outage.
    retried: int = 0
    limited: int = 0
    outages: int = 0
    # Whether it waits for its turn, its provider, the budget or a resume, and when that last began or ended.
    held: bool = False
    held_at: float = 0.0
    # The error with which the `other` vendor refused the account, after which the usual provider took over.
    fell_back: str = ""
    # Where each provider's subscription stood after this step's latest request.
    plans: Mapping[str, StoredPlan] = _NOTHING
    # The value of `retried` when the calling assistant was last asked. `None` makes it ask again.
    asked_in_attempt: int | None = 0
    # The child workflow whose budget it ran out of.
    over: str = ""
    # For the report: its output was scripted, has no price, was not counted, or had no second vendor to come from.
    scripted: bool = False
    unpriced: bool = False
    unmetered: bool = False
    same_vendor: bool = False

    # Its worktree began as `tree`, which is the user's tree `since` with the patches `on` applied.
    since: str | None = None
    tree: str = ""
    on: Sequence[str] = ()
    lease: Lease | None = None
    patch: PatchSummary | None = None
    # The earlier patches that this agent's patch includes, and so replaces.
    supersedes: Sequence[str] = ()
    # Its patch added a secret, and its worktree is kept so that the user can take that out.
    refused: bool = False
    # Unfinished work: the latest save, the patch of every save, and those of the attempts that failed.
    saved: SavedWorktree | None = None
    salvaged: Sequence[str] = ()
    given_up: Sequence[str] = ()
    # What its patch lacks: work that is kept elsewhere, and paths that had no content to keep.
    set_aside: Sequence[ExtraWork] = ()
    not_captured: Sequence[str] = ()


class LandingMemo(SavedFields):
    """The memo of an `integrate` step. Such a step is a *landing*: it applies one patch to the user's files.

    It saves `intent`, writes the files, saves `landed` and clears `intent`. So an `intent` that is still there after a
    crash means that the files may be half written.
    """

    # The blob that says which files are about to be written, and what to save once they are.
    intent: str | None = None
    # The blob of what it added to the tree, and the journal's position then.
    landed: str = ""
    landed_at: int = 0
    # The blob of what it changed in the files, where a merge made that differ. An undo takes back only this.
    wrote: str = ""
    # The ids of its patch, and of the patches that this one was built on.
    patches: Sequence[str] = ()
    lineage: Sequence[str] = ()
    files: Sequence[str] = ()
    # The earlier landings that it replaced or built upon.
    follows: Sequence[int] = ()
    fate: Literal["landed", "quarantined", "skipped"] | None = None
    # The conflicts that it asked about, and the files in which it left conflict markers.
    in_the_way: Sequence[Mapping[str, Json]] = ()
    markers: Sequence[str] = ()
    # The ids of the required checks whose failure kept it from landing.
    failed_checks: Sequence[int] = ()
    # What happened later: the run took the patch out again, or the user removed or edited it.
    taken_out: bool = False
    gone: bool = False
    edited: bool = False
    # The id of the `undo` step that took it back, and whether someone then agreed to land those changes again.
    undone: int = 0
    redone: bool = False


class CheckVerdict(TypedDict):
    """How one run of a check went. `tested` is the tree that it ran on, and `left` the tree afterwards."""

    status: str
    disposition: str
    summary: str
    tested: str | None
    left: str | None


class FirstVerdict(CheckVerdict):
    """The verdict of the check step itself. `subject` identifies the check across its runs on different trees."""

    name: str
    subject: str
    required: bool
    on: Sequence[str]


class LaterVerdict(CheckVerdict):
    """The verdict of a rerun by the engine, at `position` in the journal. `again` is the kind of step that
    needed it.
    """

    position: int
    again: str


class WantedSandbox(TypedDict):
    """What a command needs beyond the sandbox, and the end of its `output` without that."""

    network: bool
    write: Sequence[str]
    env: Sequence[str]
    output: str


class CheckMemo(SavedFields):
    """The memo of a `check` step."""

    check: FirstVerdict | None = None
    again: LaterVerdict | None = None
    # The id of an earlier check whose output this one reuses, because agents have already been given that text.
    output_of: int = 0
    # Whether it is a baseline: a run in a worktree with no patch.
    unpatched: bool = False
    # The wider sandbox that a baseline is asking for, and the id of the last request whose answer it has acted on.
    wanted: WantedSandbox | None = None
    answered: str = ""

    @property
    def latest(self) -> CheckVerdict | None:
        """The verdict of the most recent run of the check."""
        return self.again or self.check


class CommandMemo(SavedFields):
    """The memo of an `exec` or `bash` step. A check and a git write record their changes in the same fields."""

    # The risk at which it was approved.
    risk: str = ""
    # The first of the files that it changed, and whether there are more.
    changed: Sequence[str] = ()
    more_changed: bool = False
    # A blob of JSON: by path, the old and the new text of those files for which both were at hand.
    texts: str | None = None


class GitHubMemo(SavedFields):
    """The memo of a step that posts on GitHub."""

    # When a request was last under way that may have taken effect.
    sent_at: float | None = None


class StoredFact(TypedDict):
    """What a git write made true, such as that a branch has a commit."""

    kind: Literal["branch", "tag", "checkout"]
    name: str
    sha: str | None


class GitWriteMemo(SavedFields):
    """The memo of a git write, such as `git.commit`. `facts` is `None` until git has finished."""

    facts: Sequence[StoredFact] | None = None
    sha: str | None = None
    # A blob from which the commit can be restored.
    pack: str | None = None
    # The files that a failed commit was to take.
    refused: Sequence[str] = ()
    # The files that someone else edited while git was at work, and those whose outside edits went into the stash.
    edited: Sequence[str] = ()
    stashed: Sequence[str] = ()
    # For a commit on a branch that is not checked out: that branch, its commit before, and the ids of the patches.
    branch: str = ""
    parent: str = ""
    committed: Sequence[str] = ()


class FileWriteMemo(SavedFields):
    """The memo of an `fs.write` step."""

    path: str = ""
    # A blob for each content that it was about to replace.
    overwrote: Sequence[str] = ()
    sha256: str = ""
    skipped: bool = False


class RequestMemo(SavedFields):
    """The memo of an approval or a review."""

    # A blob with the state of the repository that was approved, and the lines that showed it.
    covers: str | None = None
    about: Sequence[str] = ()
    # By patch id, the files that the answer left out.
    withheld: Mapping[str, Sequence[str]] = _NOTHING
    # The answer has a note, which the workflow has not read.
    unread_note: bool = False
    # Blobs with the edits that a reviewer sent and that could not be written.
    drafts: Sequence[str] = ()
    # What a file became on disk while its review was open.
    versions: Sequence[Version] = ()


class ViewMemo(SavedFields):
    """The memo of a `view` step. Of the views in one `slot`, the one with the highest `turn` is shown."""

    slot: str | None = None
    turn: int = 0


class DiscardMemo(SavedFields):
    """The memo of a `discard` step: the ids of the patches that it dropped."""

    discarded: Sequence[str] = ()


class ReconcileMemo(SavedFields):
    """The memo of a `reconcile` step.

    `accepted` lists the facts that no longer hold and that someone chose to go on without. `lost` has a sentence for
    each loss.
    """

    accepted: Sequence[str] = ()
    lost: Sequence[str] = ()
    # What stood in the way of the last attempt to restore.
    not_restored: str = ""


class StoredDispute(TypedDict):
    """How the repository differed from what the step `step` assumed."""

    step: str
    label: str
    differences: list[dict[str, str]]
    can_skip: bool


class ConflictMemo(SavedFields):
    """The memo of a `conflict` step, which asks what to do about one dispute."""

    dispute: StoredDispute | None = None
    # The answer: the step to leave out, or each subject and the value that it may have from now on.
    skipped: str = ""
    accepted: Sequence[Sequence[str]] = ()
    # Why the run's branch could not be checked out again.
    not_switched: str = ""


class OverageMemo(SavedFields):
    """The memo of an `overage` step: the provider that may bill beyond its plan, and until when."""

    provider: str = ""
    approved_until: float = 0


class FanCost(TypedDict):
    """What a fan-out's `lanes` cost in all, over a number of earlier `runs`."""

    runs: int
    lanes: int
    tokens: int
    usd: float


class BudgetMemo(SavedFields):
    """The memo of a `budget` step: the budget when it first asked, and the fan-outs that the answer lets continue."""

    budget: Mapping[str, Json] | None = None
    accepted: Sequence[str] = ()
    # By fan-out, the earlier runs that its forecast went by, so that a wake finds the same.
    earlier: Mapping[str, FanCost] = _NOTHING
